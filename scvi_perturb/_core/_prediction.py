"""Predicted cells and profiles, for any model that can say how a block of cells responds."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from ._base_model import PerturbationModel
from ._cells import Cells, Tensors
from ._labels import Condition
from ._locate import Data
from ._messages import unknown
from ._predicted import assemble, predicted_obs, require_room
from ._reading import read_covariates
from ._requests import Request, read_requests
from ._responses import Responder, Response, normalised, shares, verdict_table
from ._sampling import draw, seeded
from ._scales import RECOVERABLE, relog

Output = Literal["sample", "mean"]


class PredictionMixin(PerturbationModel):
    """The prediction methods that both models have."""

    def _encode(self, tensors: Tensors) -> dict[str, Any]:
        """What every perturbation of a block of cells starts from."""
        inference = self.module.inference(tensors)
        return {"z": inference["qz"].loc, "log_library": inference["log_library"], "tensors": tensors}

    def _responder(self, condition: Condition, **options: Any) -> Responder:
        raise NotImplementedError

    def _responses(
        self,
        cells: Cells,
        conditions: Sequence[Condition],
        batch_size: int | None = None,
        changed: Cells | None = None,
        **options: Any,
    ) -> Iterator[tuple[int, slice, Response]]:
        """Each condition's number, and its response for each run of cells, which is encoded once.

        Cells are decoded with the covariates of `changed`, where that is given.
        """
        responders = [self._responder(condition, **options) for condition in conditions]
        for rows, tensors in zip(cells.runs(batch_size), cells.batches(self.device, batch_size), strict=True):
            encoded = self._encode(tensors)
            covariates = {} if changed is None else changed.covariates(rows)
            encoded["target"] = tensors | {name: x.to(self.device) for name, x in covariates.items()}
            for number, responder in enumerate(responders):
                yield number, rows, responder(encoded)

    def _with_covariates(self, cells: Cells, covariates: dict[str, Any] | None) -> Cells:
        if not covariates:
            return cells
        for key in covariates:
            if key not in self._schema.keys.covariates:
                raise unknown("covariate", key, self._schema.keys.covariates)
        obs = cells.obs.assign(**covariates)
        categories, continuous = read_covariates(obs, self._schema)
        return replace(cells, obs=obs, categories=categories, continuous=continuous)

    def _rna_values(self, response: Response, totals: np.ndarray, output: Output) -> np.ndarray:
        """On the scale of the input. `totals` are those of the source cells."""
        scale = self._schema.scale
        values = draw(response.px) if output == "sample" else response.px.mu
        if scale in RECOVERABLE:
            values = shares(values) * values.new_tensor(totals)[:, None] * response.total_factor
        already_logged = scale == "log values" and output == "sample"
        return values.cpu().numpy() if already_logged else relog(values.cpu().numpy(), scale)

    @torch.no_grad()
    def _predict(
        self,
        cells: Cells,
        requests: Sequence[Request],
        output: Output,
        batch_size: int | None,
        covariates: dict[str, Any] | None = None,
        **options: Any,
    ) -> Data:
        if output not in ("sample", "mean"):
            raise unknown("output", output, ["sample", "mean"])
        schema, changed = self._schema, self._with_covariates(cells, covariates)
        shape = len(requests), len(cells)
        require_room(len(cells), len(requests), schema)
        means = np.empty((*shape, len(schema.genes) if output == "mean" else 0), np.float32)
        samples: list[list[sparse.csr_matrix]] = [[] for _ in requests]
        proteins = np.empty((*shape, len(schema.proteins)), np.float32)
        verdicts = np.empty((*shape, 3), np.float32)
        conditions = [request.condition for request in requests]
        with seeded():
            for number, rows, response in self._responses(cells, conditions, batch_size, changed, **options):
                values = self._rna_values(response, cells.rna.totals[rows], output)
                if output == "sample":
                    samples[number].append(sparse.csr_matrix(values))
                else:
                    means[number, rows] = values
                if response.py is not None:
                    counts = draw(response.py) if output == "sample" else response.py.mean
                    proteins[number, rows] = counts.cpu().numpy()
                verdicts[number, rows] = response.verdicts()
        obs = predicted_obs(changed.obs, requests, schema)
        obs = obs.assign(**verdict_table(verdicts.reshape(-1, 3)).set_axis(obs.index))
        blocks = [block for run in samples for block in run]
        rna = sparse.vstack(blocks, format="csr") if blocks else means.reshape(len(obs), -1)
        return assemble(rna, proteins.reshape(len(obs), -1) if schema.proteins else None, obs, schema, output)

    def _expected(self, response: Response) -> torch.Tensor:
        """Normalised RNA, then protein counts."""
        rna = normalised(response.px, self._schema)
        return rna if response.py is None else torch.cat([rna, response.py.mean], dim=1)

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

    @torch.no_grad()
    def _profiles(self, cells: Cells, conditions: Sequence[Condition]) -> tuple[np.ndarray, np.ndarray]:
        """Each condition's mean of `_expected`, and of its verdicts."""
        totals, verdicts = (np.zeros((len(conditions), n), np.float32) for n in (len(self._features), 3))
        for number, _, response in self._responses(cells, conditions):
            totals[number] += self._expected(response).sum(0).cpu().numpy()
            verdicts[number] += response.verdicts().sum(0)
        return totals / len(cells), verdicts / len(cells)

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
        adata, perturbations, doses, indices, n_cells
            As in `predict`.

        Returns
        -------
        One row a perturbation. ``table["rna"]`` is normalised to the median training cell's count and is
        not logged; ``table["protein"]`` is counts. Ask for the control too, and compare with that row.
        """
        cells = self._query(adata, indices, n_cells)
        requests = read_requests(self._schema, perturbations, doses)
        require_room(1, len(requests), self._schema)
        profiles = self._profiles(cells, [request.condition for request in requests])[0]
        return pd.DataFrame(profiles, self._request_index(requests), self._features)
