"""Which genes and proteins a perturbation is predicted to change."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from ._cells import Cells
from ._locate import Data, group_cells
from ._profiles import ProfilesMixin
from ._requests import read_requests

_PSEUDOCOUNT = 0.1
_FEWEST_CELLS_OF_A_DONOR = 5
_TAILS = 5  # degrees of freedom: a model's errors have heavy tails


class DifferentialMixin(ProfilesMixin):
    """Predicted differential expression."""

    def _donors(self, cells: Cells, donor_key: str | None) -> np.ndarray:
        keys = self._schema.keys
        if donor_key is None:
            usual = [*keys.cell_type_keys[:0:-1], keys.batch_key]
            donor_key = next((key for key in usual if key in cells.obs), None)
        return group_cells(cells.obs, donor_key)[0]

    def differential_expression(
        self,
        adata: Data | None = None,
        perturbation: Any = None,
        *,
        dose: Any = None,
        indices: Any = None,
        donor_key: str | None = None,
        level: float = 0.9,
        delta: float = 0.25,
    ) -> pd.DataFrame:
        """Compare a group of cells under a perturbation with the model's own picture of them without it.

        The interval is for the fold change that an experiment with as many cells would measure. It adds
        the model's expected error, the spread between donors, and counting noise. Only the last shrinks
        with more cells.

        Parameters
        ----------
        adata, indices
            The unperturbed cells of the group, as in `predict`.
        perturbation, dose
            One perturbation, as in `predict`. Only MultiCPA has doses.
        donor_key
            The column of donors or replicates. By default the last of several `cell_type_key` columns,
            or else the batch.
        level
            The probability that the interval is meant to cover.
        delta
            The smallest log2 fold change that counts as real.

        Returns
        -------
        A row for each gene and protein, the most raised first. Proteins' names end in ``_protein``.

        - ``score``: the change over the spread between cells, for ranking.
        - ``lfc``, ``lfc_low``, ``lfc_high``: the log2 fold change and its interval.
        - ``proba_de``: the probability that the true change is beyond `delta`.
        - ``mean_control``, ``mean_perturbed``: on the scale of `predict_profiles`. The fold change adds
          0.1 to both.
        - ``modality``: "rna" or "protein".
        """
        if not 0 < level < 1 or delta < 0:
            raise ValueError("`level` must lie between 0 and 1, and `delta` must not be negative.")
        cells, requests = self._query(adata, indices), read_requests(self._schema, perturbation, dose)
        if len(requests) > 1 or not requests[0].condition:
            raise ValueError("Name one perturbation, other than the control, and call again for the next.")
        donors = self._donors(cells, donor_key)
        moments, sizes = self._moments(cells, [(), requests[0].condition], donors), np.bincount(donors)
        weights = sizes / len(cells)
        means, error = weights @ moments.means, weights @ moments.verdicts[1, :, 1]
        variances = weights @ (moments.variances + (moments.means - means[:, None]) ** 2)
        modality = self._features.get_level_values("modality")

        lfc = np.diff(np.log2(means + _PSEUDOCOUNT), axis=0)[0]
        doubt = _donor_variance(moments.means, sizes)
        for own in (modality == name for name in modality.unique()):
            doubt[own] += _model_variance(means[:, own], error)
        noise = (variances / (means + _PSEUDOCOUNT) ** 2).sum(0) / len(cells) / np.log(2) ** 2
        unit = stats.t(_TAILS, scale=np.sqrt(1 - 2 / _TAILS))
        width, spread = unit.ppf((1 + level) / 2) * np.sqrt(doubt + noise), np.sqrt(doubt + 1e-12)
        table = {
            "score": (means[1] - means[0]) / np.sqrt(variances.mean(0)),
            "lfc": lfc,
            "lfc_low": lfc - width,
            "lfc_high": lfc + width,
            "proba_de": unit.sf((delta - lfc) / spread) + unit.cdf((-delta - lfc) / spread),
            "mean_control": means[0],
            "mean_perturbed": means[1],
            "modality": modality,
        }
        index = pd.Index(self._feature_names, name="feature", dtype=object)
        return pd.DataFrame(table).set_axis(index).sort_values("score", ascending=False)


def _model_variance(means: np.ndarray, relative_error: float) -> np.ndarray:
    """Share the expected squared error out over features, as a variance of their log2 fold change.

    Half goes by the size of a feature's predicted change, and half by its expression, as the model may
    have missed a change altogether.
    """
    changes, level = np.diff(np.log1p(means), axis=0)[0] ** 2, means.mean(0)
    exposure = ((level + _PSEUDOCOUNT) / (1 + level)) ** 2
    error = relative_error * (changes + changes.sum() * exposure / exposure.sum()) / 2
    return error / exposure / np.log(2) ** 2


def _donor_variance(means: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The variance of the mean of the donors' own fold changes; 0 with fewer than two."""
    large = sizes >= _FEWEST_CELLS_OF_A_DONOR
    if large.sum() < 2:
        return np.zeros(means.shape[-1])
    changes = np.diff(np.log2(means[:, large] + _PSEUDOCOUNT), axis=0)[0]
    return changes.var(0, ddof=1) / large.sum()
