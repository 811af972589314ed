"""The parts of MultiCPA's module."""

from collections.abc import Sequence
from typing import Any

import torch
from scvi.distributions import NegativeBinomialMixture
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence
from torch.nn.functional import softplus

from .._core._cells import Tensors
from .._core._networks import CovariateEmbedding, Network


def product_of_experts(experts: Sequence[Normal], present: Sequence[Tensor | float]) -> Normal:
    """The normalised product of the unit normal and those experts that are present (1) for each cell."""
    precisions = [weight / expert.variance for expert, weight in zip(experts, present, strict=True)]
    total = 1 + torch.stack(precisions).sum(0)
    loc = torch.stack([p * expert.loc for p, expert in zip(precisions, experts, strict=True)]).sum(0) / total
    return Normal(loc, total.rsqrt(), validate_args=False)


class DoseResponse(nn.Module):
    """A Hill curve for each perturbation: 0 at dose 0, and 1 at its top dose, which is 1."""

    def __init__(self, n_perturbations: int) -> None:
        super().__init__()
        self.log_midpoint = nn.Parameter(torch.zeros(n_perturbations))
        self.log_steepness = nn.Parameter(torch.zeros(n_perturbations))

    def initialise(self, parts: Tensor, doses: Tensor) -> None:
        """Start each curve at the middle of its doses, which may span decades."""
        given = doses > 0
        self.log_midpoint.data.scatter_reduce_(
            0, parts[given], doses[given].log(), "mean", include_self=False
        )

    def forward(self, parts: Tensor, doses: Tensor) -> Tensor:
        """The strength of each part."""
        midpoint, steepness = self.log_midpoint[parts], self.log_steepness[parts].exp()
        response = torch.sigmoid(steepness * (doses.clamp(min=1e-30).log() - midpoint))
        return (doses > 0) * response / torch.sigmoid(-steepness * midpoint)


class PartEmbedding(nn.Module):
    """The sum of the embeddings of a combination's parts, each times its strength."""

    def __init__(self, n_perturbations: int, n_output: int, spread: float = 0.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(spread * torch.randn(n_perturbations, n_output))

    def forward(self, parts: Tensor, strengths: Tensor) -> Tensor:
        """Cells by `n_output`."""
        return nn.functional.embedding_bag(parts, self.weight, mode="sum", per_sample_weights=strengths)


class ProteinDecoder(nn.Module):
    """totalVI's protein model: each count is background, or a foreground that lies above it."""

    def __init__(self, n_input: int, n_hidden: int, n_proteins: int, n_layers: int, n_batches: int) -> None:
        super().__init__()
        self.network = Network(n_input, n_hidden, 4 * n_proteins, n_layers, 0.0)
        self.start = nn.Parameter(torch.zeros(4, n_proteins))
        self.log_theta = nn.Parameter(torch.full((n_proteins,), 2.0))
        self.prior_loc = nn.Parameter(torch.zeros(n_proteins))
        self.prior_log_std = nn.Parameter(torch.full((n_proteins,), -2.0))
        self.prior_by_batch = CovariateEmbedding([n_batches] if n_batches else [], 0, n_proteins)

    def initialise(self, counts: Tensor) -> None:
        """Start as totalVI does, since the likelihood cannot name the component of a one-peaked protein.

        The prior is the panel's background, and the foreground has the first claim on counts. A protein
        that is usually dimmer than the panel's background starts as background.
        """
        logs = (counts + 0.5).log()
        dim, usual, bright = logs.quantile(logs.new_tensor([0.25, 0.5, 0.85]), dim=0)
        panel = logs.quantile(0.3, dim=1).mean()
        faint = usual < panel
        self.prior_loc.data = torch.where(faint, usual, dim.clamp(max=panel))
        background = self.prior_loc.data - 2.0 * ~faint
        excess = (bright - background).clamp(min=0.5).expm1().log()
        self.start.data = torch.stack([background, torch.full_like(dim, -2.0), excess, 4.0 * faint - 2])

    def scale_mixing_logits(self, gains: Tensor) -> None:
        """Multiply each protein's logits by its gain, in the weights that produce them."""
        last: Any = self.network.rest[-1]
        n_proteins = len(gains)
        last.weight.data[-n_proteins:] *= gains[:, None]
        last.bias.data[-n_proteins:] *= gains
        self.start.data[-1] *= gains

    def forward(self, latent: Tensor, tensors: Tensors) -> dict[str, Any]:
        """The counts' distribution ``py``, and each cell's divergence from the background prior."""
        outputs = self.network(latent).float().unflatten(-1, self.start.shape) + self.start
        loc, spread, excess, background_logits = outputs.unbind(-2)
        log_background = Normal(loc, softplus(spread) + 1e-4, validate_args=False)
        batch = {"categories": tensors["categories"][:, : len(self.prior_by_batch.tables)]}
        batch_effect = self.prior_by_batch(batch | {"continuous": tensors["continuous"][:, :0]})
        prior = Normal(self.prior_loc + batch_effect, self.prior_log_std.exp(), validate_args=False)
        # Outside training the background is its median, so that expected values are not random.
        drawn = log_background.rsample() if self.training else loc
        background = drawn.clamp(max=15).exp()
        foreground = background * (1 + excess.clamp(max=15).exp())
        return {
            "py": NegativeBinomialMixture(background, foreground, self.log_theta.exp(), background_logits),
            "background_kl": kl_divergence(log_background, prior).sum(-1),
        }


class Adversary(nn.Module):
    """Guesses a cell's perturbations and categorical covariates from its basal state."""

    def __init__(self, n_latent: int, n_perturbations: int, n_categories: Sequence[int]) -> None:
        super().__init__()
        self.sizes = [n_perturbations, *n_categories]
        head = nn.Linear(64, sum(self.sizes))
        # Most perturbations are absent from most cells.
        head.bias.data[:n_perturbations] = -torch.tensor(float(n_perturbations)).log()
        self.network = nn.Sequential(nn.Linear(n_latent, 64), nn.SiLU(), head)

    def labels(self, tensors: Tensors) -> Tensor:
        """What there is to guess: a 0 or 1 for each perturbation and category."""
        given = tensors["doses"].new_zeros(len(tensors["doses"]), self.sizes[0])
        given.scatter_add_(1, tensors["parts"], tensors["doses"].sign())
        categories = zip(tensors["categories"].T, self.sizes[1:], strict=True)
        return torch.cat([given, *(nn.functional.one_hot(codes, size) for codes, size in categories)], dim=1)

    def forward(self, z: Tensor, labels: Tensor) -> Tensor:
        """Each cell's cross-entropy: multi-label for perturbations, plus one for each covariate."""
        (logits, given), *covariates = zip(
            self.network(z).split(self.sizes, dim=1), labels.split(self.sizes, dim=1), strict=True
        )
        loss = nn.functional.binary_cross_entropy_with_logits(logits, given, reduction="none").sum(-1)
        for logits, given in covariates:
            loss = loss + nn.functional.cross_entropy(logits, given, reduction="none")
        return loss
