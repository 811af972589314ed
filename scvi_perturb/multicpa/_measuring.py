"""The measured mean profile of each condition, and its noise."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from .._core._matrix import Matrix, blocks, dense

FEWEST_CELLS, _MOST_CONDITIONS = 5, 3000
_SMALLEST_PANEL_FOR_BRIGHTNESS = 3


class Measured(NamedTuple):
    """The conditions that have enough cells, the control first."""

    codes: np.ndarray
    means: Tensor
    n_cells: Tensor
    variances: Tensor
    """Each feature's variance in one cell, on the scale of log1p of the mean."""


def _measure(
    read: Callable[[np.ndarray], Any], n_features: int, codes: np.ndarray, scales: np.ndarray
) -> Measured:
    """Average what `read` gives for cells, times their `scales`. Code -1 leaves a cell out."""
    sizes = np.bincount(codes + 1, minlength=2)[1:]
    largest = np.argsort(-sizes, kind="stable")[:_MOST_CONDITIONS]
    kept = np.union1d([0], largest[sizes[largest] >= FEWEST_CELLS])
    moments = np.zeros((2, len(kept), n_features))
    for rows in blocks(len(codes), n_features):
        cells = rows.start + np.flatnonzero(np.isin(codes[rows], kept))
        if not len(cells):
            continue
        block = read(cells)
        present, groups = np.unique(np.searchsorted(kept, codes[cells]), return_inverse=True)
        for power, values in enumerate([block, block.power(2) if sparse.issparse(block) else block**2], 1):
            weights = (scales[cells] ** power).astype(np.float32)
            membership = sparse.csr_matrix((weights, (groups, range(len(cells)))))
            moments[power - 1, present] += dense(membership @ values)
    n_cells = sizes[kept].astype(float)
    means, squares = moments / np.maximum(n_cells, 1)[:, None]
    variances = n_cells @ (np.maximum(squares - means**2, 0) / (1 + means) ** 2) / max(n_cells.sum(), 1)
    return Measured(kept, *map(torch.from_numpy, (means, n_cells, variances + 1e-4)))


def measure_rna(rna: Matrix, depth: float, codes: np.ndarray) -> Measured:
    """Means of cells that are normalised to `depth`."""
    scales = depth / np.maximum(rna.totals, 1e-12)
    return _measure(rna.unlogged, rna.shape[1], np.where(rna.totals > 0, codes, -1), scales)


def measure_proteins(proteins: Matrix, codes: np.ndarray) -> Measured:
    """Mean counts, in which cells that are bright for every antibody count for less.

    Such cells cause most of a mean's noise. Brightness is relative to a cell's own condition, so the
    loss of one protein does not raise the others.
    """
    codes, n_proteins = np.where(proteins.rows >= 0, codes, -1), proteins.shape[1]
    plain = _measure(proteins.stored, n_proteins, codes, np.ones(len(codes)))
    if n_proteins < _SMALLEST_PANEL_FOR_BRIGHTNESS:
        return plain
    brightness = np.concatenate([np.log1p(proteins.values(rows)).mean(1) for rows in blocks(*proteins.shape)])
    usual = np.bincount(codes + 1, brightness) / np.maximum(np.bincount(codes + 1), 1)
    damped = _measure(proteins.stored, n_proteins, codes, np.exp((usual[codes + 1] - brightness) / 2))
    level = plain.n_cells @ plain.means / (damped.n_cells @ damped.means).clamp(min=1e-12)
    return damped._replace(means=damped.means * level)
