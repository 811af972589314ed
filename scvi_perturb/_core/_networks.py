"""Layers that both models are built from."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.distributions import Normal


class CovariateEmbedding(nn.Module):
    """The sum of an embedding for each categorical covariate and a linear map of the continuous ones."""

    def __init__(self, n_categories: Sequence[int], n_continuous: int, n_output: int) -> None:
        super().__init__()
        self.tables = nn.ParameterList(nn.Parameter(torch.zeros(n, n_output)) for n in n_categories)
        self.slopes = nn.ParameterList(nn.Parameter(torch.zeros(n_output)) for _ in range(n_continuous))
        self.n_output = n_output

    def forward(self, tensors: dict[str, Tensor]) -> Tensor:
        """Cells by `n_output`."""
        categories, continuous = tensors["categories"], tensors["continuous"]
        total = continuous.new_zeros(len(continuous), self.n_output)
        for table, codes in zip(self.tables, categories.T, strict=True):
            total = total + nn.functional.embedding(codes, table)
        for slope, values in zip(self.slopes, continuous.T, strict=True):
            total = total + values[:, None] * slope
        return total


class Network(nn.Module):
    """A perceptron whose first layer also takes an additive context."""

    def __init__(
        self, n_input: int, n_hidden: int, n_output: int, n_layers: int, dropout_rate: float
    ) -> None:
        super().__init__()
        self.first = nn.Linear(n_input, n_hidden)
        layers: list[nn.Module] = []
        for width in [n_hidden] * (n_layers - 1) + [n_output]:
            layers += [
                nn.LayerNorm(n_hidden),
                nn.SiLU(),
                nn.Dropout(dropout_rate),
                nn.Linear(n_hidden, width),
            ]
        self.rest = nn.Sequential(*layers)

    def forward(self, x: Tensor, context: Tensor | float = 0.0) -> Tensor:
        """Cells by `n_output`."""
        return self.rest(self.first(x) + context)


class Encoder(Network):
    """A network that gives a diagonal normal. Its inputs are centred on their training mean."""

    centre: Tensor

    def __init__(
        self, n_input: int, n_hidden: int, n_latent: int, n_layers: int, dropout_rate: float
    ) -> None:
        super().__init__(n_input, n_hidden, 2 * n_latent, n_layers, dropout_rate)
        self.register_buffer("centre", torch.zeros(n_input))

    def posterior(self, x: Tensor, context: Tensor) -> Normal:
        """The distribution of each cell's latent state."""
        loc, spread = self(x - self.centre, context).float().chunk(2, dim=-1)
        return Normal(loc, nn.functional.softplus(spread - 1) + 1e-4, validate_args=False)


def kl_from_unit_normal(q: Normal) -> Tensor:
    """One value a cell."""
    return (0.5 * (q.loc.square() + q.scale.square() - 1) - q.scale.log()).sum(-1)
