"""Averages over predicted cells, without making the cells."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ._cells import Cells
from ._labels import Condition
from ._locate import Data
from ._predicted import require_room
from ._prediction import PredictionMixin
from ._requests import Request, read_requests
from ._responses import Response, expected_features


class Moments(NamedTuple):
    """Conditions by groups, then by features or by the fields of a verdict."""

    means: np.ndarray
    variances: np.ndarray
    """Between measured cells, so with counting noise."""
    verdicts: np.ndarray


class ProfilesMixin(PredictionMixin):
    """Mean profiles, and the moments that differential expression and confidence are computed from."""

    @property
    def _features(self) -> pd.MultiIndex:
        pairs = [("rna", gene) for gene in self._schema.genes]
        pairs += [("protein", protein) for protein in self._schema.proteins]
        return pd.MultiIndex.from_tuples(pairs, names=["modality", "feature"])

    @property
    def _feature_names(self) -> list[str]:
        """One name a feature, as a gene and a protein may share theirs."""
        return [*self._schema.genes, *(f"{protein}_protein" for protein in self._schema.proteins)]

    def _request_index(self, requests: Sequence[Request]) -> pd.Index:
        keys = self._schema.keys
        if keys.dose_key is None:
            return pd.Index([request.label for request in requests], name=keys.perturbation_key)
        return pd.MultiIndex.from_tuples([(r.label, r.dose) for r in requests], names=keys.labels)

    def _expected(self, response: Response) -> Tensor:
        return expected_features(response.px, response.py, self._schema)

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
    def _averages(
        self,
        cells: Cells,
        conditions: Sequence[Condition],
        of: Callable[[Response], Sequence[Tensor]],
        groups: np.ndarray | None = None,
    ) -> list[np.ndarray]:
        """For each matrix that `of` gives for cells, its means: conditions by groups by columns."""
        groups = np.zeros(len(cells), np.int64) if groups is None else groups
        sizes, codes = np.bincount(groups), torch.tensor(groups, device=self.device)
        require_room(len(conditions), len(sizes) * self._schema.n_features, "Ask for {} perturbations")
        sums: list[Tensor] = []
        for number, rows, response in self._responses(cells, conditions):
            matrices = of(response)
            sums = sums or [x.new_zeros(len(conditions), len(sizes), x.shape[1]) for x in matrices]
            membership = torch.nn.functional.one_hot(codes[rows], len(sizes)).T.float()
            for total, matrix in zip(sums, matrices, strict=True):
                total[number] += membership @ matrix
        return [total.cpu().numpy() / sizes[:, None].astype(np.float32) for total in sums]

    def _profiles(self, cells: Cells, conditions: Sequence[Condition]) -> np.ndarray:
        """Conditions by features."""
        return self._averages(cells, conditions, lambda response: [self._expected(response)])[0][:, 0]

    def _moments(self, cells: Cells, conditions: Sequence[Condition], groups: np.ndarray) -> Moments:
        def of(response: Response) -> list[Tensor]:
            expected = self._expected(response)
            return [expected, expected.square() + self._noise(response), response.verdicts()]

        means, squares, verdicts = (x.astype(float) for x in self._averages(cells, conditions, of, groups))
        return Moments(means, np.maximum(squares - means**2, 1e-12), verdicts)

    def predict_profiles(
        self,
        adata: Data | None = None,
        perturbations: Any = None,
        *,
        doses: Any = None,
        indices: Any = None,
        n_cells: int | None = 128,
    ) -> pd.DataFrame:
        """The mean expression under each perturbation, without making its cells.

        Parameters
        ----------
        adata, perturbations, doses, indices
            As in `predict`. Only MultiCPA has doses.
        n_cells
            How many of the query's cells to average over, chosen at random; None for all.

        Returns
        -------
        One row a perturbation. ``table["rna"]`` is normalised to the median training cell's count and is
        not logged; ``table["protein"]`` is counts. Ask for the control too, and compare with that row.
        """
        cells = self._query(adata, indices, n_cells)
        requests = read_requests(self._schema, perturbations, doses)
        profiles = self._profiles(cells, [request.condition for request in requests])
        return pd.DataFrame(profiles, self._request_index(requests), self._features)
