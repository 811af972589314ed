"""Predicted cells, for any model that can say how a block of cells responds."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities import move_data_to_device
from scipy import sparse

from ._base_model import PerturbationModel
from ._cells import Cells, Tensors
from ._labels import Condition
from ._locate import Data
from ._messages import require_choice
from ._predicted import Output, assemble, predicted_obs, require_room
from ._reading import read_covariates, with_covariates
from ._requests import Request
from ._responses import N_VERDICT_FIELDS, Responder, Response, shares, verdict_table
from ._sampling import draw, seeded
from ._scales import RECOVERABLE, relog


class PredictionMixin(PerturbationModel):
    """Turns a model's responses into predicted cells."""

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
            encoded["target"] = tensors | move_data_to_device(covariates, self.device)
            for number, responder in enumerate(responders):
                yield number, rows, responder(encoded)

    def _with_covariates(self, cells: Cells, covariates: dict[str, Any] | None) -> Cells:
        if not covariates:
            return cells
        obs = with_covariates(cells.obs, covariates, self._schema)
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
        require_choice("output", output, Output)
        schema, changed = self._schema, self._with_covariates(cells, covariates)
        shape = len(requests), len(cells)
        cure = "Ask for fewer perturbations, use predict_profiles for means, or pass n_cells={}"
        require_room(len(cells), len(requests) * schema.n_features, cure)
        means = np.empty((*shape, len(schema.genes) if output == "mean" else 0), np.float32)
        samples: list[list[sparse.csr_matrix]] = [[] for _ in requests]
        proteins = np.empty((*shape, len(schema.proteins)), np.float32)
        verdicts = np.empty((*shape, N_VERDICT_FIELDS), np.float32)
        conditions = [request.condition for request in requests]
        with seeded(self.device):
            for number, rows, response in self._responses(cells, conditions, batch_size, changed, **options):
                values = self._rna_values(response, cells.rna.totals[rows], output)
                if output == "sample":
                    samples[number].append(sparse.csr_matrix(values))
                else:
                    means[number, rows] = values
                if response.py is not None:
                    counts = draw(response.py) if output == "sample" else response.py.mean
                    proteins[number, rows] = counts.cpu().numpy()
                verdicts[number, rows] = response.verdicts().cpu().numpy()
        obs = predicted_obs(changed.obs, requests, schema.keys)
        obs = obs.assign(**verdict_table(verdicts).set_axis(obs.index))
        blocks = [block for run in samples for block in run]
        rna = sparse.vstack(blocks, format="csr") if blocks else means.reshape(len(obs), -1)
        record = schema.keys.record() | {"scale": schema.scale, "output": output}
        protein_values = (proteins.reshape(len(obs), -1), schema.proteins) if schema.proteins else None
        return assemble((rna, schema.genes), protein_values, obs, schema.keys, record)
