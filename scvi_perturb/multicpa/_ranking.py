"""Which combination to try next."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from .._core._cells import Cells
from .._core._labels import Condition, as_list
from .._core._locate import Data, match_features, modality
from .._core._matrix import require_valid
from .._core._posterior import feature_positions
from .._core._profiles import ProfilesMixin
from .._core._reading import read_rna
from .._core._requests import read_requests
from .._core._responses import verdict_table
from ._measuring import measure_rna
from ._prediction import CompositionMixin

Aim = Callable[[np.ndarray], np.ndarray]
"""From changes, conditions by features, to a score for each condition."""

_CELLS_FOR_START = 5000


class RankingMixin(CompositionMixin, ProfilesMixin):
    """Ranks untried combinations."""

    def _untried_pairs(self) -> list[str]:
        schema, separator = self._schema, self._schema.keys.separator
        tried = {schema.label(condition) for condition in schema.conditions}
        pairs = map(separator.join, combinations(schema.perturbations, 2)) if separator else ()
        untried = [pair for pair in pairs if pair not in tried]
        if not untried:
            raise ValueError("This model has no untried pairs. Name what to rank, as `candidates`.")
        return untried

    def _reaching(self, target: Data | pd.Series, start: Cells) -> Aim:
        """Minus the distance that a change leaves between the mean RNA of `start` and of `target`."""
        schema, n_genes = self._schema, len(self._schema.genes)
        if isinstance(target, pd.Series):
            means = target.to_numpy(float)[match_features(target.index, schema.genes, "gene")]
            require_valid(means, "`target`")
        else:
            rna = read_rna(modality(target, schema.keys.rna_modality), schema)
            means = measure_rna(rna, schema.depth, np.zeros(rna.shape[0], int)).means[0].numpy()
        goal = np.log1p(means * schema.depth / max(means.sum(), 1e-12))
        wanted = goal - np.log1p(self._profiles(start, [()])[0, :n_genes])
        return lambda changes: -np.linalg.norm(changes[:, :n_genes] - wanted, axis=1)

    def _following(self, signature: Mapping[str, float] | Sequence[str]) -> Aim:
        """The weighted mean change."""
        is_weighted = isinstance(signature, Mapping | pd.Series)
        weights = pd.Series(signature if is_weighted else dict.fromkeys(as_list(signature), 1), dtype=float)
        columns = feature_positions(weights.index, self._feature_names, "feature")
        if not 0 < weights.abs().sum(skipna=False) < np.inf:
            raise ValueError("`signature` needs finite weights, at least one of them not 0.")
        return lambda changes: changes[:, columns] @ weights.to_numpy() / weights.abs().sum()

    def _rna_length(self, changes: np.ndarray) -> np.ndarray:
        return np.linalg.norm(changes[:, : len(self._schema.genes)], axis=1)

    def _changes(self, cells: Cells, conditions: list[Condition]) -> tuple[np.ndarray, np.ndarray]:
        """Each condition's change from the control, on the log1p scale, and its mean verdict."""
        profiles, verdicts = self._averages(
            cells, [(), *conditions], lambda response: [self._expected(response), response.verdicts()]
        )
        return np.log1p(profiles[1:, 0]) - np.log1p(profiles[0]), verdicts[1:]

    def _sums_of_parts(self, cells: Cells, conditions: list[Condition]) -> np.ndarray:
        """Each condition's change, if its parts' changes added up."""
        parts = sorted({part for condition in conditions for part in condition})
        membership = np.array([[part in condition for part in parts] for condition in conditions], np.float32)
        return membership @ self._changes(cells, [(part,) for part in parts])[0]

    def rank_perturbations(
        self,
        adata: Data | None = None,
        *,
        target: Data | pd.Series | None = None,
        signature: Mapping[str, float] | Sequence[str] | None = None,
        synergy: bool = False,
        candidates: Sequence[str] | None = None,
        indices: Any = None,
        n_cells: int | None = 128,
    ) -> pd.DataFrame:
        """Rank combinations by an aim: a `target`, a `signature`, or `synergy`.

        Changes are on the log1p scale, from the model's own control, with every part at its top dose.

        Parameters
        ----------
        adata, indices
            The unperturbed cells to start from, as in `predict`.
        n_cells
            How many of them to perturb, chosen at random; None for all.
        target
            The state to reach: cells, or their mean RNA by gene, not logged. Only their RNA is read.
            The score is minus the Euclidean distance to it.
        signature
            Features to raise, or a weight for each, negative for those to lower. End a protein's name in
            ``_protein``. The score is the weighted mean change.
        synergy
            Score what a combination does beyond the sum of its parts: to the `signature` if there is
            one, and otherwise as a length over all genes.
        candidates
            What to rank. By default every pair that was not in the training data.

        Returns
        -------
        The best first, with ``rank``, ``score``, and the means over cells of the ``confidence``,
        ``expected_error`` and ``trusted`` that `predict` gives.
        """
        if (target is not None) == (signature is not None or synergy):
            raise ValueError(
                "Give one aim: a `target`, a `signature`, or synergy=True, alone or with a signature."
            )
        query = self._query(adata, indices)
        cells = query.at_most(n_cells)
        requests = read_requests(self._schema, self._untried_pairs() if candidates is None else candidates)
        conditions = [request.condition for request in requests]
        if target is not None:
            # From more of the query's cells, as the few that are perturbed have a mean of their own.
            aim = self._reaching(target, query.at_most(_CELLS_FOR_START))
        else:
            aim = self._rna_length if signature is None else self._following(signature)
        changes, verdicts = self._changes(cells, conditions)
        if synergy:
            changes -= self._sums_of_parts(cells, conditions)
        table = verdict_table(verdicts).set_axis(self._request_index(requests))
        table.insert(0, "score", aim(changes))
        table = table.sort_values("score", ascending=False, kind="stable")
        table.insert(0, "rank", np.arange(1, len(table) + 1))
        return table
