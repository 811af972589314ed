"""Random draws that repeat with ``scvi.settings.seed``, and that add little noise to a mean."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from scvi import settings
from scvi.distributions import NegativeBinomial
from torch import Tensor
from torch.distributions import Distribution

_LARGEST_STRATIFIED = 60


@contextmanager
def seeded(device: torch.device) -> Iterator[None]:
    """Start from scvi-tools' seed, if it is set, and leave the caller's random state as it was."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus, enabled=settings.seed is not None):
        if settings.seed is not None:
            torch.manual_seed(settings.seed)
        yield


def draw(distribution: Distribution) -> Tensor:
    """One value for each cell and feature.

    Negative binomial counts come from Latin hypercube sampling: each cell's distribution is exact, but
    for each gene the cells take different quantiles. With few cells, independent draws would add about
    as much error to a gene's mean as the model has.
    """
    if not isinstance(distribution, NegativeBinomial):
        return distribution.sample()
    mu, theta = distribution.mu, distribution.theta
    strata = torch.rand(mu.shape[::-1], device=mu.device).argsort(1).T
    quantiles = (strata + torch.rand_like(mu)) / len(mu)
    wide = mu + 3 * distribution.variance.sqrt() > _LARGEST_STRATIFIED
    counts = _quantile(mu, theta, quantiles.masked_fill_(wide, 0))
    counts[wide] = NegativeBinomial(mu=mu[wide], theta=theta[wide]).sample()
    return counts


def _quantile(mu: Tensor, theta: Tensor, quantiles: Tensor) -> Tensor:
    """Walk up the negative binomial's probabilities, with only the entries that have not arrived."""
    counts = torch.zeros(mu.numel(), device=mu.device)
    mass = (-theta * (mu / theta).log1p()).exp()
    state = torch.stack([quantiles - mass, mass, mu / (mu + theta), theta]).flatten(1)
    active, count = torch.arange(mu.numel(), device=mu.device), 0
    while len(active):
        # Rounding can leave a quantile above the sum of all masses, so vanishing masses end a walk too.
        left = ((state[0] > 0) & ((state[1] > 1e-9) | (count < _LARGEST_STRATIFIED))).nonzero()[:, 0]
        active, state = active[left], state.index_select(1, left)
        state[1] *= state[2] * (state[3] + count) / (count + 1)
        state[0] -= state[1]
        count += 1
        counts[active] = count
    return counts.view(mu.shape)
