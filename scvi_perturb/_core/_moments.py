"""Means and variances of predicted cells in groups, without making the cells."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ._cells import Cells
from ._labels import Condition, encode
from ._messages import unknown
from ._predicted import require_room
from ._prediction import PredictionMixin
from ._responses import Response


class Moments(NamedTuple):
    """Conditions by groups, then by features or by the fields of a verdict."""

    means: np.ndarray
    variances: np.ndarray
    """Between measured cells, so with counting noise."""
    verdicts: np.ndarray


def group_cells(obs: pd.DataFrame, key: Any) -> tuple[np.ndarray, list[str]]:
    """Each cell's group and the groups' names; one group if there is no `key`."""
    if key is None:
        return np.zeros(len(obs), np.int64), [""]
    if key not in obs:
        raise unknown("obs column", key, obs.columns)
    return encode(obs[key])


class MomentsMixin(PredictionMixin):
    """What differential expression and confidence are computed from."""

    def _noise(self, response: Response) -> Tensor:
        """Each cell's counting variance, on the scale of `_expected`."""
        px, py = response.px, response.py
        rna = px.mu_variance if self._schema.scale == "log values" else px.variance
        rna = rna * (self._schema.depth / px.mu.sum(1, keepdim=True).clamp(min=1.0)).square()
        if py is None:
            return rna
        squares = torch.lerp(py.mu2.square(), py.mu1.square(), py.mixture_probs) * (1 + 1 / py.theta1)
        return torch.cat([rna, py.mean + squares - py.mean.square()], dim=1)

    @torch.no_grad()
    def _moments(self, cells: Cells, conditions: Sequence[Condition], groups: np.ndarray) -> Moments:
        sizes, n_features = np.bincount(groups), len(self._features)
        require_room(4 * len(sizes), len(conditions), self._schema)
        totals = torch.zeros(len(conditions), len(sizes), 2 * n_features + 3, dtype=torch.float64)
        for number, rows, response in self._responses(cells, conditions):
            expected = self._expected(response)
            values = torch.cat([expected, expected.square() + self._noise(response)], dim=1).cpu()
            values = torch.cat([values, torch.from_numpy(response.verdicts())], dim=1)
            totals[number].index_add_(0, torch.from_numpy(groups[rows]), values.double())
        means, squares, verdicts = np.split(totals.numpy() / sizes[:, None], [n_features, -3], axis=-1)
        return Moments(means, np.maximum(squares - means**2, 1e-12), verdicts)
