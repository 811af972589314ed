"""What both simulators draw: effects, each cell's condition, and counts."""

import numpy as np
from scipy import sparse

from .._core._matrix import blocks

N_STATES = 6
_DISPERSION = 8.0


def numbered(prefix: str, n: int) -> list[str]:
    """Names such as "type0" and "type1"."""
    if n < 1:
        raise ValueError(f"Ask for at least one {prefix}, not {n}.")
    return [f"{prefix}{i}" for i in range(n)]


def require_enough(n_cells: int, n_features: int, n_needed: int) -> None:
    """Refuse sizes that would leave a condition empty."""
    if n_features < 1 or n_cells < n_needed:
        raise ValueError(f"Ask for at least one feature and {n_needed} cells, to fill every condition.")


def programmes(rng: np.random.Generator, n: int, n_features: int, share: float) -> np.ndarray:
    """Rows of log fold changes near 1, in either direction, on a share of the features."""
    sizes = rng.choice([-1, 1], (n, n_features)) * rng.uniform(0.5, 1.5, (n, n_features))
    return sizes * rng.permuted(np.tile(np.arange(n_features) < share * n_features, (n, 1)), axis=1)


def assign_cells(
    rng: np.random.Generator, weights: np.ndarray, n_replicates: int, n_cells: int
) -> np.ndarray:
    """Each cell's row of the design: conditions by weight, their replicates in turn, then shuffled."""
    cells = np.arange(n_cells)
    conditions = np.searchsorted(np.cumsum(weights) / weights.sum(), (cells + 0.5) / n_cells)
    return rng.permutation(conditions * n_replicates + cells % n_replicates)


def size_factors(rng: np.random.Generator, n_cells: int, spread: float) -> np.ndarray:
    """A log-normal factor for each cell, with a mean of 1."""
    return rng.lognormal(-(spread**2) / 2, spread, (n_cells, 1)).astype(np.float32)


def state_factors(states: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    """Log-normal factors with a mean of 1, which leave the true means as they are."""
    return np.exp(states @ loadings - (loadings**2).sum(axis=0) / 2)


def draw_counts(rng: np.random.Generator, rates: np.ndarray) -> np.ndarray:
    """Negative binomial counts with these means."""
    noise = rng.standard_gamma(_DISPERSION, rates.shape, dtype=np.float32) / np.float32(_DISPERSION)
    return rng.poisson(rates * noise).astype(np.float32)


def draw_rna(
    rng: np.random.Generator, means: np.ndarray, groups: np.ndarray, states: np.ndarray
) -> sparse.csr_matrix:
    """Each cell's counts, from its group's row of `means` and its own states."""
    means = means.astype(np.float32)
    loadings = rng.normal(0, 0.15, (N_STATES, means.shape[1])).astype(np.float32)
    sizes, parts = size_factors(rng, len(groups), 0.35), []
    for cells in blocks(len(groups), means.shape[1]):
        rates = means[groups[cells]] * state_factors(states[cells], loadings) * sizes[cells]
        parts.append(sparse.csr_matrix(draw_counts(rng, rates)))
    return sparse.vstack(parts, format="csr")
