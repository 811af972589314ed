"""One modality of observed or predicted data, brought to the scale on which it is scored."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from scipy import sparse

from .._core._locate import Data, expression, match_features, modality
from .._core._matrix import Matrix, blocks, require_valid
from .._core._proteins import find_proteins, read_proteins, without_zero_cells, zeros_are_unmeasured
from .._core._scales import Scale
from ._keys import Keys

Kind = Literal["gene", "protein"]
# Over the total of a few antibodies, losing one would raise the rest.
_LARGEST_RAW_PANEL = 10


@dataclass(frozen=True)
class Assay:
    """The measured cells of one modality."""

    name: str
    kind: Kind
    features: pd.Index
    matrix: Matrix
    cells: np.ndarray
    """The position, among the RNA's cells, of each row of `matrix`."""
    target_sum: float | None = None
    """What each cell is normalised to; None for a small panel."""

    def select(self, features: pd.Index) -> "Assay":
        """Keep these features, in this order. Call it on the result of :func:`locate`."""
        columns = match_features(self.features, features.tolist(), self.kind)
        return replace(
            self, features=features, matrix=Matrix.of(self.matrix.source, self.matrix.rows, columns)
        )

    def expressed(self) -> np.ndarray:
        """Whether each feature is other than zero in any cell."""
        found = np.zeros(len(self.features), bool)
        for rows in blocks(*self.matrix.shape):
            found |= np.asarray((self.matrix.stored(rows) != 0).sum(axis=0)).ravel() > 0
            if found.all():
                break
        return found

    def measured(self, what: str) -> "Assay":
        """Refuse bad values, and drop the cells that hold no measurement."""
        matrix = self.matrix
        if self.kind == "protein":
            matrix = read_proteins(matrix.source, matrix.rows, matrix.columns)
            if len(self.features) > _LARGEST_RAW_PANEL or zeros_are_unmeasured(matrix):
                matrix = without_zero_cells(matrix)
            keep = np.flatnonzero(matrix.rows >= 0)
        else:
            totals = np.empty(matrix.shape[0], np.float32)
            for rows in blocks(*matrix.shape):
                require_valid(block := matrix.stored(rows), what)
                totals[rows] = np.asarray(block.sum(axis=1)).ravel()
            matrix, keep = replace(matrix, totals=totals), np.flatnonzero(totals)
        if not len(keep):
            raise ValueError(f"{what} is zero or missing in every cell. Pass data with measurements.")
        return replace(self, matrix=matrix.subset(keep), cells=keep)

    def observed(self, controls: np.ndarray, target_sum: float | None = None) -> "Assay":
        """Find the scale of measured data. By default it is normalised to its controls' median count."""
        what = f"The observed {self.name!r} matrix"
        assay = self.measured(what)
        matrix, rows = assay.matrix.checked(what), assay.among(controls)
        if not len(rows):
            raise ValueError(f"{what} has no measured control cell. Add some, or leave the modality out.")
        if target_sum is not None and not 0 < target_sum < np.inf:
            raise ValueError(f"`target_sum` must be a positive number, not {target_sum}.")
        if len(self.features) <= _LARGEST_RAW_PANEL:
            target_sum = None
        elif target_sum is None:
            counts = matrix.totals if matrix.units is None else matrix.totals / matrix.units
            target_sum = float(np.median(counts[rows]))
        return replace(assay, matrix=matrix, target_sum=target_sum)

    def on_scale(self, scale: Scale, target_sum: float | None) -> "Assay":
        """Declare the scale of a prediction, whose values need not be counts in disguise."""
        return replace(self, matrix=replace(self.matrix, scale=scale), target_sum=target_sum)

    def among(self, cells: np.ndarray) -> np.ndarray:
        """The rows of those of these cells that were measured."""
        rows = np.minimum(np.searchsorted(self.cells, cells), len(self.cells) - 1)
        return rows[self.cells[rows] == cells]

    def normalised(self, rows: np.ndarray) -> sparse.csr_matrix:
        """These rows, without a logarithm, each summing to `target_sum`."""
        parts = [self.matrix.unlogged(rows[run]) for run in blocks(len(rows), len(self.features))]
        values = sparse.vstack([sparse.csr_matrix(part) for part in parts], format="csr")
        values.sum_duplicates()
        values.eliminate_zeros()
        if self.target_sum is not None:
            values.data /= np.repeat(np.asarray(values.sum(axis=1)).ravel(), np.diff(values.indptr))
            values.data *= np.float32(self.target_sum)
        return values


def locate(data: Data, keys: Keys, *, is_prediction: bool = False) -> dict[Kind, Assay]:
    """Find the RNA and, if there are any, the proteins. A prediction is in X, and may lack proteins."""
    where = keys.within(data)
    rna = modality(data, where.rna_modality)
    if is_prediction:
        where = replace(where, layer=None, protein_layer=None)
        modalities = getattr(data, "mod", ())
        has_proteins = where.protein_obsm_key in rna.obsm or where.protein_modality in modalities
    else:
        has_proteins = where.protein_obsm_key is not None or where.protein_modality is not None
    cells, matrix = np.arange(rna.n_obs), Matrix.of(expression(rna, where.layer))
    found: dict[Kind, Assay] = {
        "gene": Assay(where.rna_modality or "rna", "gene", rna.var_names.astype(str), matrix, cells)
    }
    if has_proteins:
        source, names, rows = find_proteins(data, where)
        name = where.protein_modality or "protein"
        found["protein"] = Assay(name, "protein", names.astype(str), Matrix.of(source, rows), cells)
    return found
