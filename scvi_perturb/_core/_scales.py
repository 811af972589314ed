"""What scale a matrix is on, and the way from it to counts and back."""

from typing import Literal

import numpy as np
from scipy import sparse

Scale = Literal["counts", "normalised counts", "log counts", "log2 counts", "log10 counts", "log values"]
"""All but "log values" are counts that can be recovered: times a factor per cell, then maybe log1p."""

RECOVERABLE: tuple[Scale, ...] = ("log counts", "normalised counts", "log2 counts", "log10 counts")
_LOG_OF_BASE = {"log counts": 1.0, "log2 counts": np.log(2), "log10 counts": np.log(10), "log values": 1.0}
LARGEST_LOG = 20.0  # log2 of a million
_MOST_MISFIT = 0.02  # mean distance from whole numbers; arbitrary values have 0.25
_LARGEST_LOWEST_COUNT = 12


def unlog(values: np.ndarray, scale: Scale) -> np.ndarray:
    """Undo the scale's logarithm, if it has one."""
    if scale not in _LOG_OF_BASE:
        return values
    return np.expm1(np.minimum(values, LARGEST_LOG) * np.float32(_LOG_OF_BASE[scale]))


def relog(values: np.ndarray, scale: Scale) -> np.ndarray:
    """The inverse of :func:`unlog`."""
    return np.log1p(values) / np.float32(_LOG_OF_BASE[scale]) if scale in _LOG_OF_BASE else values


def is_whole(values: np.ndarray) -> bool:
    """Whether every value is an integer, to within rounding."""
    return values.dtype.kind != "f" or bool(np.abs(values - np.rint(values)).max(initial=0) < 1e-3)


def count_units(block: sparse.csr_matrix, scale: Scale) -> tuple[np.ndarray, np.ndarray]:
    """The unlogged value of one count in each cell, and whether the cell is whole multiples of it.

    A cell's smallest value is nearly always one count. Where that fails, it is tried as two, and so on.
    """
    units, fits = np.ones(block.shape[0]), np.diff(block.indptr) == 0
    for lowest_count in range(1, _LARGEST_LOWEST_COUNT + 1):
        todo = np.flatnonzero(~fits)
        if not len(todo):
            break
        rows = block[todo]
        values, starts = unlog(rows.data, scale).astype(np.float64), rows.indptr[:-1]
        unit = np.minimum.reduceat(values, starts) / lowest_count
        counts = values / np.repeat(unit, np.diff(rows.indptr))
        # The smallest values are whole by construction, and huge ones by rounding: neither is evidence.
        misfit = np.where(counts < 1e6, np.abs(counts - np.rint(counts)), 0.25)
        n_informative = np.add.reduceat(counts > lowest_count * 1.0001, starts, dtype=np.int64)
        fits[todo] = np.add.reduceat(misfit, starts) <= _MOST_MISFIT * np.maximum(n_informative, 1)
        keep = fits[todo] | (lowest_count == 1)
        units[todo[keep]] = unit[keep]
    return units, fits


def detect_scale(block: sparse.csr_matrix, prefer: Scale | None = None) -> Scale | None:
    """The scale of these non-negative cells; None if they are neither logged nor recoverable."""
    if is_whole(block.data):
        return "counts" if block.nnz or prefer is None else prefer
    maybe_log = block.data.max() <= LARGEST_LOG
    if prefer == "log values" and maybe_log:
        return prefer
    for scale in sorted(RECOVERABLE, key=lambda s: s != prefer):
        if (maybe_log or scale == "normalised counts") and count_units(block, scale)[1].mean() >= 0.95:
            return scale
    totals = np.asarray(block.sum(axis=1)).ravel()
    totals = totals[totals > 0]
    equal_totals = len(totals) > 1 and np.ptp(totals) < 1e-3 * totals.mean()
    return "log values" if maybe_log and not equal_totals else None
