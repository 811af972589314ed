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
_FEW_CELLS = 5
_FEWEST_LEVELS, _MOST_LEVELS = 5, 10  # distinct values of a cell that prove its scale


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
    """The scale of these non-negative cells; None if they are neither logged nor recoverable.

    A few cells can fit several scales, or none. They are then on the one to `prefer`.
    """
    block = block[np.diff(block.indptr) > 0]
    n_cells = block.shape[0]
    if not n_cells:
        return prefer or "counts"
    if is_whole(block.data):
        # Normalised values are whole when the cell's total divides the target.
        by_chance = prefer == "normalised counts" and (n_cells < _FEW_CELLS or block.data.min() > 1)
        return prefer if by_chance else "counts"
    maybe_log = block.data.max() <= LARGEST_LOG
    if prefer == "log values" and maybe_log:
        return prefer
    n_misfits = {}
    for scale in sorted(RECOVERABLE, key=lambda s: s != prefer):
        if not maybe_log and scale != "normalised counts":
            continue
        units, fits = count_units(block, scale)
        if scale == "normalised counts" != prefer and _is_rounding(units):
            continue
        n_misfits[scale] = np.count_nonzero(~fits)
        if n_misfits[scale] <= 0.05 * n_cells and (prefer in (None, scale) or n_cells >= _FEW_CELLS):
            return scale
    # Rounded training data may only just have passed, and its queries must pass too.
    if prefer in n_misfits and (n_cells < _FEW_CELLS or n_misfits[prefer] <= max(0.3 * n_cells, 2)):
        return min(proven_scales(block) - {prefer}, default=prefer)
    totals = np.asarray(block.sum(axis=1)).ravel()
    equal_totals = n_cells > 1 and np.ptp(totals) < 1e-3 * totals.mean()
    return "log values" if maybe_log and not equal_totals else None


def _is_rounding(units: np.ndarray) -> bool:
    """Values rounded to a few decimals are all multiples of 0.1 or 0.01, say, which is no cell's count."""
    powers = np.log10(units)
    return bool(np.mean((powers < -0.5) & (np.abs(powers - np.rint(powers)) < 1e-3)) > 0.1)


def proven_scales(block: sparse.csr_matrix) -> set[Scale]:
    """Each scale that some cell fits too well for chance. Raw counts pass as "normalised counts"."""
    found: set[Scale] = set()
    rounded = is_whole(block.data * 100)
    for cell in np.split(block.data, block.indptr[1:-1]):
        levels = np.unique(cell)[:_MOST_LEVELS]
        if len(levels) < _FEWEST_LEVELS or (rounded and not is_whole(levels)):
            continue
        for scale in RECOVERABLE:
            counts = unlog(levels, scale) / unlog(levels[0], scale)
            if counts[-1] < 1000 and is_whole(counts) and np.diff(counts).min() > 0.5:
                found.add(scale)
    return found
