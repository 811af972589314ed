"""A user's matrix, checked once and then read a few rows at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata.abc import CSCDataset
from scipy import sparse

from ._messages import listing
from ._scales import (
    LARGEST_LOG,
    RECOVERABLE,
    Scale,
    count_units,
    detect_scale,
    is_whole,
    proven_scales,
    unlog,
)

_VALUES_PER_BLOCK = 4_000_000
_CELLS_FOR_DETECTION = 200
_USE_COUNTS = "Pass raw counts or log-normalised values, in X or through `layer`."
_ONE_SCALE = "Join the raw counts first, and normalise all cells together."


def blocks(n_rows: int, n_columns: int) -> Iterator[slice]:
    """Cut rows into runs that are small as dense matrices."""
    step = max(1, _VALUES_PER_BLOCK // max(n_columns, 1))
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def dense(block: Any) -> np.ndarray:
    """A block as a dense array."""
    return block.toarray() if sparse.issparse(block) else block


@dataclass(frozen=True)
class Matrix:
    """Chosen cells and features of a matrix that stays where it is, in memory or on disk."""

    source: Any
    rows: np.ndarray
    """Each cell's row in `source`; -1 for a cell that was not measured."""
    columns: np.ndarray | None = None
    scale: Scale = "counts"
    units: np.ndarray | None = None
    """The unlogged value of one count in each cell, where counts were recovered."""
    totals: np.ndarray = None  # type: ignore[assignment]
    """Each cell's sum of unlogged values; set by :meth:`checked`."""

    @classmethod
    def of(cls, source: Any, rows: np.ndarray | None = None, columns: np.ndarray | None = None) -> "Matrix":
        """Wrap any matrix that AnnData can hold."""
        if isinstance(source, CSCDataset):
            source = source.to_memory()
        if isinstance(source, pd.DataFrame):
            source = source.to_numpy(np.float32, na_value=np.nan)
        elif isinstance(source, np.ndarray):
            source = np.asarray(source)
        elif sparse.issparse(source):
            source = sparse.csr_matrix(source)
        if columns is not None and np.array_equal(columns, np.arange(source.shape[1])):
            columns = None
        return cls(source, np.arange(source.shape[0]) if rows is None else rows, columns)

    @property
    def shape(self) -> tuple[int, int]:
        """Cells and features."""
        return len(self.rows), self.source.shape[1] if self.columns is None else len(self.columns)

    def subset(self, cells: np.ndarray) -> "Matrix":
        """Keep these cells."""
        units = None if self.units is None else self.units[cells]
        return replace(self, rows=self.rows[cells], units=units, totals=self.totals[cells])

    def stored(self, cells: np.ndarray | slice) -> Any:
        """These cells as the user stored them: a float32 copy, sparse if the source is."""
        rows = np.maximum(self.rows[cells], 0)
        if isinstance(self.source, np.ndarray | sparse.csr_matrix):
            block = self.source[rows]
        else:  # Files are read in increasing order, and much faster as one run.
            rows, order = np.unique(rows, return_inverse=True)
            if rows[-1] - rows[0] < 20 * len(rows):
                block = self.source[rows[0] : rows[-1] + 1][(rows - rows[0])[order]]
            else:
                block = self.source[rows][order]
        if self.columns is not None:
            block = block[:, self.columns]
        if sparse.issparse(block):
            return sparse.csr_matrix(block, dtype=np.float32)
        return np.ascontiguousarray(block, dtype=np.float32)

    def some(self) -> Any:
        """Enough evenly spaced cells to tell their scale, as stored."""
        return self.stored(np.unique(np.linspace(0, len(self.rows) - 1, _CELLS_FOR_DETECTION).astype(int)))

    def unlogged(self, cells: np.ndarray | slice) -> Any:
        """These cells without their logarithm, sparse if the source is."""
        block = self.stored(cells)
        if not sparse.issparse(block):
            return unlog(block, self.scale)
        block.data = unlog(block.data, self.scale)
        return block

    def values(self, cells: np.ndarray | slice) -> np.ndarray:
        """What a model sees of these cells, dense: counts, unless the scale is "log values"."""
        if self.units is None:
            return dense(self.stored(cells))
        return np.rint(dense(self.unlogged(cells)) / self.units[cells, None])

    def checked(self, name: str, expected: Scale | None = None) -> "Matrix":
        """Read every cell once: refuse bad values, and find the scale, units and totals."""
        n_cells = len(self.rows)
        sample = self.some()
        require_valid(sample, name)
        sample = _nonzero(sample)
        scale = detect_scale(sample, expected)
        if scale is None or scale == "log values":
            _require_one_scale(proven_scales(sample), name)
        if scale is None:
            raise ValueError(
                f"{name} is neither counts nor logged, and its counts cannot be recovered. "
                f"{_USE_COUNTS} If it is normalised, run scanpy.pp.log1p; round fractional counts."
            )
        matrix = replace(self, scale=scale)
        totals, units = np.empty(n_cells, np.float32), np.ones(n_cells, np.float32)
        for cells in blocks(*self.shape):
            block = self.stored(cells)
            require_valid(block, name)
            values = block.data if sparse.issparse(block) else block
            too_large = scale.startswith("log") and values.max(initial=0) > LARGEST_LOG
            has_counts = scale == "log values" and _has_raw_cells(_nonzero(block))
            if too_large or has_counts or (scale == "counts" and not is_whole(values)):
                raise ValueError(f"{name} mixes scales: some cells are {scale}, and some not. {_ONE_SCALE}")
            if scale in RECOVERABLE:
                nonzero = _nonzero(block)
                units[cells], fits = count_units(nonzero, scale)
                _require_one_scale({scale} | proven_scales(nonzero[~fits]), name)
            values[...] = unlog(values, scale)
            totals[cells] = np.asarray(block.sum(axis=1)).ravel()
        return replace(matrix, totals=totals, units=units if scale in RECOVERABLE else None)


def _nonzero(block: Any) -> sparse.csr_matrix:
    block = sparse.csr_matrix(block, copy=True)
    block.eliminate_zeros()
    return block


def _require_one_scale(scales: set[Scale], name: str) -> None:
    if len(scales) > 1:
        raise ValueError(f"{name} mixes scales: its cells are {listing(sorted(scales))}. {_ONE_SCALE}")


def _has_raw_cells(block: sparse.csr_matrix) -> bool:
    """Whether a cell has too many distinct values, all whole, to be logged."""
    fractions = sparse.csr_matrix((block.data % 1, block.indices, block.indptr), block.shape).sum(axis=1)
    return bool(proven_scales(block[np.asarray(fractions).ravel() == 0]))


def require_valid(block: Any, name: str) -> None:
    """Refuse values that no expression matrix holds."""
    values = block.data if sparse.issparse(block) else block
    lowest, highest = values.min(initial=0), values.max(initial=0)
    if not np.isfinite([lowest, highest]).all():
        raise ValueError(f"{name} holds NaN or infinite values. Remove those cells or features.")
    if lowest < 0:
        raise ValueError(f"{name} holds negative values, so it was scaled or corrected. {_USE_COUNTS}")
