"""MultiCPA's predictions."""

from typing import Any

import numpy as np
import torch
from anndata import AnnData
from mudata import MuData
from scvi.distributions import NegativeBinomialMixture

from .._core._cells import Cells, condition_tensors, repeated
from .._core._labels import Condition
from .._core._predicted import Output
from .._core._prediction import PredictionMixin
from .._core._requests import read_requests
from .._core._responses import MOST_TRUSTED_DISTANCE, Responder, Response, Verdict, certain, misfit
from ._calibration import Calibration
from ._disentangling import settle_basal_state
from ._module import MultiCPAModule
from ._population import Population
from ._sharpening import sharpen_protein_mixture


def _rescaled(py: NegativeBinomialMixture, factors: torch.Tensor) -> NegativeBinomialMixture:
    return NegativeBinomialMixture(py.mu1 * factors, py.mu2 * factors, py.theta1, py.mixture_logits)


def _measured_in(cells: Cells) -> dict[str, np.ndarray]:
    """For each categorical covariate but the batch, a table of the categories that each part was given in."""
    schema, tables = cells.schema, {}
    tensors = condition_tensors(cells.conditions, schema)
    parts, doses = (tensors[name].numpy()[cells.condition_codes] for name in ("parts", "doses"))
    rows, columns = doses.nonzero()
    for (key, categories), codes in zip(schema.categories.items(), cells.categories.T, strict=True):
        if key != schema.keys.batch_key:
            tables[key] = np.zeros((len(schema.perturbations), len(categories)), bool)
            tables[key][parts[rows, columns], codes[rows]] = True
    return tables


class CompositionMixin(PredictionMixin):
    """Predicts by decoding each cell's basal state with other embeddings."""

    module: MultiCPAModule

    def _fit_to_weights(self, cells: Cells) -> dict[str, Any]:
        settle_basal_state(self.module, cells)
        sharpen_protein_mixture(self.module, cells)
        return {
            "calibration": Calibration.fit(self.module, cells).to_dict(),
            "measured_in": _measured_in(cells),
        }

    def _calibration(self) -> Calibration:
        return Calibration.from_dict(self._require_trained()["calibration"], self.device)

    def _in_measured_category(self, condition: Condition, categories: torch.Tensor) -> torch.Tensor:
        """Whether each part was measured in each cell's own cell type, or other categorical covariates."""
        parts = [self._schema.perturbations.index(part) for part, _ in condition]
        found = torch.ones(len(categories), dtype=torch.bool, device=categories.device)
        for key, table in self._require_trained()["measured_in"].items():
            # The last entry stands for categories that load_query_data added.
            known = torch.tensor([*table[parts].all(0).tolist(), False], device=categories.device)
            found &= known[categories[:, list(self._schema.categories).index(key)].clamp(max=len(known) - 1)]
        return found

    def _distance(self, encoded: dict[str, Any], population: Population) -> torch.Tensor:
        """How badly each cell is reconstructed, relative to the training controls. Found once a block."""
        if "distance" not in encoded:
            tensors = encoded["tensors"]
            px = self.module.generative(encoded["z"], encoded["log_library"], tensors)["px"]
            fit = misfit(tensors["X"], px, self._schema)
            encoded["distance"] = (fit / population.typical_misfit).clamp(min=1)
        return encoded["distance"]

    def _responder(self, condition: Condition, **options: Any) -> Responder:
        schema, n_genes = self._schema, len(self._schema.genes)
        calibration = self._calibration()
        factors, _, trust = calibration.correction(self.module, schema, condition)
        given = condition_tensors([condition], schema)

        def judge(encoded: dict[str, Any]) -> Verdict:
            if not condition:
                return certain(len(encoded["z"]), self.device)
            distance = self._distance(encoded, calibration.population)
            in_category = self._in_measured_category(condition, encoded["target"]["categories"])
            in_range = (distance <= MOST_TRUSTED_DISTANCE) & in_category & trust.in_range
            return Verdict(
                trust.confidence / distance**2, torch.full_like(distance, trust.expected_error), in_range
            )

        def respond(encoded: dict[str, Any]) -> Response:
            tensors = encoded["target"] | repeated(given, len(encoded["z"]), self.device)
            decoded = self.module.generative(encoded["z"], encoded["log_library"], tensors)
            px = decoded["px"].rescaled(factors[:n_genes])
            py = _rescaled(decoded["py"], factors[n_genes:]) if schema.proteins else None
            return Response(px, py, lambda: judge(encoded))

        return respond

    def predict(
        self,
        adata: AnnData | MuData | None = None,
        perturbations: Any = None,
        *,
        doses: Any = None,
        covariates: dict[str, Any] | None = None,
        output: Output = "sample",
        indices: Any = None,
        n_cells: int | None = None,
        batch_size: int | None = None,
    ) -> AnnData | MuData:
        """Predict what unperturbed cells would look like under each perturbation.

        Parameters
        ----------
        adata
            Unperturbed cells with the model's features and covariates, in any order. By default the
            registered controls.
        perturbations
            One label or several, such as ``["A+B", "C"]``. Any combination of known parts is valid, and
            so is the control. May be left out if the model knows only one perturbation.
        doses
            One for each perturbation, such as ``["10+0.5", 3]``, in the training data's unit. Several doses
            of one perturbation are valid too. By default each part has its highest training dose.
        covariates
            New values for covariates or the batch, such as ``{"cell_type": "B cells"}``.
        output
            "sample" gives cells that can be treated like measured ones; "mean" their expected values.
        indices
            Positions or a mask: which cells of `adata` to use.
        n_cells
            Use a random subset of at most this many cells, the same for each perturbation.
        batch_size
            Cells to decode at a time.

        Returns
        -------
        A new object of the query's kind and scale, with a row for each perturbation and cell. Its ``obs``
        is the query's, with the perturbation, ``source_cell``, ``confidence``, ``expected_error`` and
        ``trusted``.
        """
        cells = self._query(adata, indices, n_cells)
        requests = read_requests(self._schema, perturbations, doses)
        return self._predict(cells, requests, output, batch_size, covariates)
