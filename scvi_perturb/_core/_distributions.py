"""Distributions of RNA values. Each has `mu`, its expected unlogged values, and `scale`, their shares."""

from typing import Any

import torch
from scvi.distributions import NegativeBinomial, Poisson
from torch import Tensor, nn
from torch.distributions import Distribution, Normal, constraints
from torch.distributions.utils import lazy_property
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

_TABULATED_COUNTS = 16


class _LogitTerms(torch.autograd.Function):
    """``x t - (x + theta) softplus(t)`` for ``t = log(mu / theta)``, in few passes over memory."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, log_mu: Tensor, theta: Tensor) -> Tensor:
        logits = log_mu - theta.log()
        log_normaliser, trials = softplus(logits), x + theta
        residual = torch.addcmul(x, trials, torch.sigmoid(logits), value=-1)
        ctx.save_for_backward(residual, log_normaliser, theta)
        return logits.mul_(x).addcmul_(trials, log_normaliser, value=-1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, Tensor]:
        residual, log_normaliser, theta = ctx.saved_tensors
        by_log_mu = grad * residual
        return None, by_log_mu, -(grad * log_normaliser).sum(0) - by_log_mu.sum(0) / theta


def _log_coefficient(x: Tensor, theta: Tensor) -> Tensor:
    """``log C(x + theta - 1, x)``. Most counts are small, so a table for each gene replaces lgamma."""
    below = torch.arange(_TABULATED_COUNTS - 1, device=x.device, dtype=x.dtype)[:, None]
    table = nn.functional.pad(((theta + below) / (below + 1)).log().cumsum(0), (0, 0, 1, 1))
    result = table.gather(0, x.clamp(max=_TABULATED_COUNTS).long())
    cells, genes = large = (x >= _TABULATED_COUNTS).nonzero(as_tuple=True)
    count, dispersion = x[cells, genes], theta[genes]
    exact = (count + dispersion).lgamma() - theta.lgamma()[genes] - (count + 1).lgamma()
    return result.index_put_(large, exact, accumulate=True)


class GeneNegativeBinomial(NegativeBinomial):
    """scvi-tools' negative binomial, with a faster `log_prob` for one dispersion a gene.

    `log_scale` is cells by genes, `log_library` cells by one, and `theta` has one value a gene.
    """

    def __init__(self, log_scale: Tensor, log_library: Tensor, theta: Tensor) -> None:
        self.log_scale, self.log_library, self.gene_theta = log_scale, log_library, theta
        self.theta = theta.expand_as(log_scale)
        # The parent's constructor needs mu, which training never does.
        Distribution.__init__(self, validate_args=False)

    @lazy_property
    def scale(self) -> Tensor:
        """Each gene's share of its cell."""
        return self.log_scale.exp()

    @lazy_property
    def mu(self) -> Tensor:
        """Expected counts."""
        return self.scale * self.log_library.exp()

    def sample(self, sample_shape: Any = None) -> Tensor:
        """Draw counts, through a parent that has been constructed in full."""
        return NegativeBinomial(mu=self.mu, theta=self.theta).sample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        """The log probability of whole counts, cells by genes."""
        terms = _LogitTerms.apply(value, self.log_scale + self.log_library, self.gene_theta)
        return terms.add_(_log_coefficient(value, self.gene_theta))

    def rescaled(self, factors: Tensor) -> "GeneNegativeBinomial":
        """Multiply each gene's share by its factor, at the same depth."""
        log_scale = (self.log_scale + factors.log()).log_softmax(-1)
        return GeneNegativeBinomial(log_scale, self.log_library, self.gene_theta)


class GenePoisson(Poisson):
    """scvi-tools' Poisson, with its mean under the negative binomial's name."""

    @property
    def mu(self) -> Tensor:
        """Expected counts."""
        return self.rate

    def rescaled(self, factors: Tensor) -> "GenePoisson":
        """Multiply each gene's share by its factor, at the same depth."""
        scale = nn.functional.normalize(self.scale * factors, p=1, dim=-1)
        return GenePoisson(scale * self.rate.sum(-1, keepdim=True), validate_args=False, scale=scale)


class HurdleNormal(Distribution):
    """Log expression that is zero, or else normal: log-normalised data has a gap above zero."""

    arg_constraints: dict[str, constraints.Constraint] = {}  # noqa: RUF012

    def __init__(self, detection_logits: Tensor, loc: Tensor, std: Tensor) -> None:
        self.detection_logits, self.detected = detection_logits, Normal(loc, std, validate_args=False)
        super().__init__(loc.shape, validate_args=False)

    @property
    def mean(self) -> Tensor:
        """Expected log values."""
        return torch.sigmoid(self.detection_logits) * self.detected.loc

    @property
    def variance(self) -> Tensor:
        """The variance of the log values."""
        square = self.detected.loc.square() + self.detected.variance
        return torch.sigmoid(self.detection_logits) * square - self.mean.square()

    @property
    def mu(self) -> Tensor:
        """Expected values without their logarithm."""
        log_mean = self.detected.loc + self.detected.variance / 2
        return torch.sigmoid(self.detection_logits) * log_mean.expm1()

    @property
    def mu_variance(self) -> Tensor:
        """The variance of the values without their logarithm."""
        loc, variance = self.detected.loc, self.detected.variance
        square = (2 * loc + 2 * variance).exp() - 2 * (loc + variance / 2).exp() + 1
        return torch.sigmoid(self.detection_logits) * square - self.mu.square()

    @property
    def scale(self) -> Tensor:
        """Each gene's share of its cell."""
        return nn.functional.normalize(self.mu, p=1, dim=-1)

    def log_prob(self, value: Tensor) -> Tensor:
        """The log probability of zeros, and the log density of other values."""
        seen = (value > 0).to(value.dtype)
        detection = binary_cross_entropy_with_logits(self.detection_logits, seen, reduction="none")
        return seen * self.detected.log_prob(value) - detection

    def sample(self, sample_shape: Any = ()) -> Tensor:
        """Draw log values."""
        values = self.detected.sample(sample_shape).clamp_(min=0)
        return values * (torch.rand_like(values) < torch.sigmoid(self.detection_logits))

    def rescaled(self, factors: Tensor) -> "HurdleNormal":
        """Multiply each gene's `mu` by its factor. As with counts, part of that goes to detection."""
        missed = (-softplus(self.detection_logits) * factors).clamp(-15, -1e-9)
        detection = -missed.expm1()
        loc = (self.mu * factors / detection).log1p() - self.detected.variance / 2
        return HurdleNormal(detection.log() - missed, loc, self.detected.scale)
