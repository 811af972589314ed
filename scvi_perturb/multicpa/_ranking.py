"""Which combination to try next."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from .._core._labels import as_list
from .._core._locate import Data, match_features
from .._core._matrix import require_valid
from .._core._posterior import feature_positions
from .._core._predicted import require_room
from .._core._reading import read_cells
from .._core._requests import read_requests
from .._core._responses import verdict_table
from ._measuring import measure_rna
from ._prediction import CompositionMixin


class RankingMixin(CompositionMixin):
    """Ranks untried combinations."""

    def _untried_pairs(self) -> list[str]:
        schema, separator = self._schema, self._schema.keys.separator
        tried = {schema.label(condition) for condition in schema.conditions}
        pairs = (
            [] if separator is None else [separator.join(p) for p in combinations(schema.perturbations, 2)]
        )
        untried = [pair for pair in pairs if pair not in tried]
        if not untried:
            raise ValueError("This model has no untried pairs. Name what to rank, as `candidates`.")
        return untried

    def _target_profile(self, target: Data | pd.Series) -> np.ndarray:
        """The log of mean normalised RNA."""
        schema = self._schema
        if isinstance(target, pd.Series):
            means = target.to_numpy(float)[match_features(target.index, schema.genes, "gene")]
            require_valid(means, "`target`")
        else:
            # The target's own label may be one that the model does not know.
            cells = read_cells(target, replace(schema, keys=replace(schema.keys, perturbation_key="")))
            means = measure_rna(cells, np.zeros(len(cells), int)).means[0].numpy()
        return np.log1p(means * schema.depth / max(means.sum(), 1e-12))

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
        adata, indices, n_cells
            The unperturbed cells to start from, as in `predict`.
        target
            The state to reach: cells, or their mean RNA by gene, not logged. The score is minus the
            Euclidean distance to it.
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
        The best first, with ``rank``, ``score``, and the columns of :meth:`get_confidence`.
        """
        if (target is not None) == (signature is not None or synergy):
            raise ValueError(
                "Give one aim: a `target`, a `signature`, or synergy=True, alone or with a signature."
            )
        cells, n_genes = self._query(adata, indices, n_cells), len(self._schema.genes)
        goal = None if target is None else self._target_profile(target)
        if signature is not None:
            weights = pd.Series(
                signature
                if isinstance(signature, Mapping | pd.Series)
                else dict.fromkeys(as_list(signature), 1),
                dtype=float,
            )
            columns = feature_positions(weights.index, self._feature_names, "feature")
            if not 0 < weights.abs().sum(skipna=False) < np.inf:
                raise ValueError("`signature` needs finite weights, at least one of them not 0.")
        requests = read_requests(self._schema, self._untried_pairs() if candidates is None else candidates)
        require_room(1, len(requests), self._schema)
        conditions = [request.condition for request in requests]
        singles = sorted({part for condition in conditions for part in condition}) if synergy else []
        profiles, verdicts = self._profiles(cells, [*conditions, *((part,) for part in singles), ()])
        control = np.log1p(profiles[-1])
        changes = np.log1p(profiles) - control
        changes, alone = changes[: len(requests)], dict(zip(singles, changes[len(requests) :], strict=False))
        if synergy:
            changes -= np.array([sum((alone[part] for part in c), 0 * control) for c in conditions])
        if goal is not None:
            # Against all of the query's cells, as the few that were decoded have a mean of their own.
            start = self._profiles(self._query(adata, indices, 5000), [()])[0][0, :n_genes]
            scores = -np.linalg.norm(changes[:, :n_genes] + np.log1p(start) - goal, axis=1)
        elif signature is not None:
            scores = changes[:, columns] @ weights.to_numpy() / weights.abs().sum()
        else:
            scores = np.linalg.norm(changes[:, :n_genes], axis=1)
        table = verdict_table(verdicts[: len(requests)]).set_axis(self._request_index(requests))
        table.insert(0, "score", scores)
        table = table.sort_values("score", ascending=False, kind="stable")
        table.insert(0, "rank", np.arange(1, len(table) + 1))
        return table
