"""Layers that turn a decoder's output into a distribution of RNA values."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.nn.functional import softplus

from ._distributions import GeneNegativeBinomial, GenePoisson, HurdleNormal
from ._messages import unknown
from ._scales import Scale

GeneLikelihood = Literal["auto", "nb", "poisson", "hurdle"]


class Likelihood(nn.Module):
    """What both kinds of data need: a depth for each cell, and an input for the encoder."""

    typical_library: Tensor
    typical_logit: Tensor

    def __init__(self, n_genes: int) -> None:
        super().__init__()
        self.register_buffer("typical_library", torch.zeros(()))
        self.register_buffer("typical_logit", torch.zeros(n_genes))

    def log_library(self, x: Tensor) -> Tensor:
        """Each cell's log depth, cells by one."""
        return x.sum(1, keepdim=True).clamp(min=1).log()

    def encoder_input(self, x: Tensor, log_library: Tensor) -> Tensor:
        """Log-normalised values."""
        return (x * (self.typical_library - log_library).exp()).log1p_()

    def initialise(self, x: Tensor) -> None:
        """Start at the average of these cells, so that training goes on what differs between cells."""
        self.typical_library = self.log_library(x).median()
        self.typical_logit = (x.mean(0) + 1 / len(x)).log()


class NegativeBinomialLikelihood(Likelihood):
    """A negative binomial at the cell's observed depth."""

    def __init__(self, n_genes: int) -> None:
        super().__init__(n_genes)
        self.log_theta = nn.Parameter(torch.full((n_genes,), 1.5))

    def forward(self, logits: Tensor, log_library: Tensor) -> Distribution:
        """The distribution of each cell's counts."""
        log_scale = (logits + self.typical_logit).log_softmax(-1)
        return GeneNegativeBinomial(log_scale, log_library, self.log_theta.exp())


class PoissonLikelihood(Likelihood):
    """A Poisson at the cell's observed depth."""

    def forward(self, logits: Tensor, log_library: Tensor) -> Distribution:
        """The distribution of each cell's counts."""
        scale = (logits + self.typical_logit).softmax(-1)
        return GenePoisson(scale * log_library.exp() + 1e-8, validate_args=False, scale=scale)


class HurdleLikelihood(Likelihood):
    """A hurdle normal. Its depth is the number of genes detected."""

    typical_level: Tensor

    def __init__(self, n_genes: int) -> None:
        super().__init__(n_genes)
        # Rows: an intercept, and the slopes on the decoder's output and on depth.
        self.detection = nn.Parameter(torch.tensor([[0.0], [1.0], [1.0]]).repeat(1, n_genes))
        self.level = nn.Parameter(torch.tensor([[0.0], [0.3], [-0.5]]).repeat(1, n_genes))
        self.log_std = nn.Parameter(torch.full((n_genes,), -1.0))
        self.register_buffer("typical_level", torch.ones(n_genes))

    def log_library(self, x: Tensor) -> Tensor:
        """Each cell's log depth, cells by one."""
        return super().log_library(x.sign())

    def encoder_input(self, x: Tensor, log_library: Tensor) -> Tensor:
        """The values themselves, which are log-normalised already."""
        return x

    def initialise(self, x: Tensor) -> None:
        """Start at the average of these cells, so that training goes on what differs between cells."""
        n_detected = x.sign().sum(0)
        self.typical_library = self.log_library(x).median()
        self.typical_logit = ((n_detected + 0.5) / (len(x) + 1)).logit()
        self.typical_level = ((x.sum(0) + 0.5) / (n_detected + 1)).expm1().log()

    def forward(self, logits: Tensor, log_library: Tensor) -> Distribution:
        """The distribution of each cell's log values."""
        depth = log_library - self.typical_library
        detection, level = (w[0] + w[1] * logits + w[2] * depth for w in (self.detection, self.level))
        loc = softplus(self.typical_level + level)
        return HurdleNormal(self.typical_logit + detection, loc, self.log_std.exp() + 0.05)


_LIKELIHOODS = {"nb": NegativeBinomialLikelihood, "poisson": PoissonLikelihood, "hurdle": HurdleLikelihood}


def make_likelihood(name: GeneLikelihood, scale: Scale, n_genes: int) -> Likelihood:
    """The named likelihood, if it suits the data's scale."""
    suitable = ["hurdle"] if scale == "log values" else ["nb", "poisson"]
    if name != "auto" and name not in suitable:
        raise unknown(f"gene_likelihood for {scale}:", name, ["auto", *suitable])
    return _LIKELIHOODS[suitable[0] if name == "auto" else name](n_genes)
