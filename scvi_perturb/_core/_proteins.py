"""Protein counts, paired with the RNA's cells, with unmeasured cells told apart from zeros."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ._locate import Data, expression, layer_of, match_cells, modality
from ._matrix import Matrix, blocks, dense, require_valid
from ._messages import unknown
from ._scales import is_whole
from ._schema import Keys


def find_proteins(data: Data, keys: Keys) -> tuple[Any, pd.Index, np.ndarray]:
    """The protein matrix, its feature names, and the row of each RNA cell (-1 if it has none)."""
    rna = modality(data, keys.rna_modality)
    if keys.protein_modality is not None:
        if keys.protein_modality == keys.rna_modality:
            raise ValueError(f"`modalities` names {keys.rna_modality!r} twice. Give the proteins their own.")
        adata = modality(data, keys.protein_modality)
        rows = match_cells(rna.obs_names, adata.obs_names, f"the modality {keys.protein_modality!r}")
        if not adata.n_obs:  # A subset of cells that were not stained.
            return np.zeros((1, adata.n_vars)), adata.var_names, rows
        return expression(adata, layer_of(adata, keys.protein_layer)), adata.var_names, rows
    if keys.protein_obsm_key not in rna.obsm:
        raise unknown("obsm key", keys.protein_obsm_key, rna.obsm)
    source = rna.obsm[keys.protein_obsm_key]
    if isinstance(source, pd.DataFrame):
        return source, source.columns, np.arange(rna.n_obs)
    names = range(source.shape[1])
    if keys.protein_names_uns_key is not None:
        if keys.protein_names_uns_key not in rna.uns:
            raise unknown("uns key", keys.protein_names_uns_key, rna.uns)
        names = rna.uns[keys.protein_names_uns_key]
        if len(names) != source.shape[1]:
            raise ValueError(f"There are {len(names)} names for {source.shape[1]} proteins. Give one each.")
    return source, pd.Index(names), np.arange(rna.n_obs)


def read_proteins(
    source: Any, rows: np.ndarray, columns: np.ndarray | Sequence[int] | None, require_counts: bool = False
) -> Matrix:
    """Wrap a protein matrix and total each cell. A cell that is absent or all NaN gets row -1."""
    matrix = Matrix.of(source, rows, None if columns is None else np.asarray(columns))
    rows, totals = rows.copy(), np.zeros(len(rows), np.float32)
    for cells in blocks(*matrix.shape):
        block = dense(matrix.stored(cells))
        absent = np.isnan(block).all(axis=1) | (rows[cells] < 0)
        block[absent] = 0
        if require_counts and np.isfinite(block).all() and (block.min() < 0 or not is_whole(block)):
            raise ValueError(
                "The protein matrix has negative or fractional values, so it was normalised or scaled. "
                "Pass raw protein counts: their background is part of the model."
            )
        require_valid(block, "The protein matrix")
        rows[cells] = np.where(absent, -1, rows[cells])
        totals[cells] = block.sum(axis=1)
    return replace(matrix, rows=rows, totals=totals)


def zeros_are_unmeasured(proteins: Matrix) -> bool:
    """Whether all-zero cells were never stained. Real zeros come with many totals of one or two."""
    totals = proteins.totals[proteins.rows >= 0]
    n_faint = np.count_nonzero((totals > 0) & (totals <= 2))
    return bool(n_faint < 0.01 * len(totals) or np.count_nonzero(totals == 0) > 10 * n_faint)


def without_zero_cells(proteins: Matrix) -> Matrix:
    """Mark all-zero cells as unmeasured."""
    return replace(proteins, rows=np.where(proteins.totals > 0, proteins.rows, -1))
