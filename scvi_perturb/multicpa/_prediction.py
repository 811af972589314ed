"""MultiCPA's predictions."""

from typing import Any

import numpy as np
import torch
from anndata import AnnData
from mudata import MuData
from scvi.distributions import NegativeBinomialMixture

from .._core._cells import Cells, condition_tensors
from .._core._labels import Condition
from .._core._prediction import Output, PredictionMixin
from .._core._requests import read_requests
from .._core._responses import MOST_TRUSTED_DISTANCE, Responder, Response, Verdict, certain, misfit
from ._calibration import Calibration
from ._disentangling import settle_basal_state
from ._module import MultiCPAModule


class CompositionMixin(PredictionMixin):
    """Predicts by decoding each cell's basal state with other embeddings."""

    module: MultiCPAModule

    def _fit_to_weights(self, cells: Cells) -> dict[str, Any]:
        settle_basal_state(self.module, cells)
        tensors = condition_tensors(cells.conditions, self._schema)
        parts, given = (
            tensors["parts"].numpy()[cells.condition_codes],
            tensors["doses"].numpy()[cells.condition_codes] > 0,
        )
        measured_in = {}
        for (key, categories), codes in zip(self._schema.categories.items(), cells.categories.T, strict=True):
            if key != self._schema.keys.batch_key:
                measured_in[key] = np.zeros((len(self._schema.perturbations), len(categories)), bool)
                measured_in[key][parts[given], codes[given.nonzero()[0]]] = True
        return {"calibration": Calibration.fit(self.module, cells).to_dict(), "measured_in": measured_in}

    def _in_measured_category(self, condition: Condition, categories: torch.Tensor) -> torch.Tensor:
        """Whether each part was measured in each cell's own cell type, or other categorical covariates."""
        parts = [self._schema.perturbations.index(part) for part, _ in condition]
        found = torch.ones(len(categories), dtype=torch.bool, device=categories.device)
        for key, table in self._require_trained()["measured_in"].items():
            # The last entry stands for categories that load_query_data added.
            known = torch.tensor([*table[parts].all(0).tolist(), False], device=categories.device)
            found &= known[categories[:, list(self._schema.categories).index(key)].clamp(max=len(known) - 1)]
        return found

    def _responder(self, condition: Condition, **options: Any) -> Responder:
        schema, n_genes = self._schema, len(self._schema.genes)
        calibration = Calibration.from_dict(self._require_trained()["calibration"], self.device)
        correction = calibration.correction(self.module, schema, condition)
        given = {name: x.to(self.device) for name, x in condition_tensors([condition], schema).items()}

        def respond(encoded: dict[str, Any]) -> Response:
            z, log_library, source = encoded["z"], encoded["log_library"], encoded["tensors"]
            tensors = encoded["target"] | {name: x.expand(len(z), -1) for name, x in given.items()}
            decoded = self.module.generative(z, log_library, tensors)
            py, factors = decoded.get("py"), correction.factors[n_genes:]
            if py is not None:
                py = NegativeBinomialMixture(py.mu1 * factors, py.mu2 * factors, py.theta1, py.mixture_logits)

            def judge() -> Verdict:
                if not condition:
                    return certain(len(z), z.device)
                if "distance" not in encoded:
                    unperturbed = self.module.generative(z, log_library, source)["px"]
                    distance = (
                        misfit(source["X"], unperturbed, schema) / calibration.population.typical_misfit
                    )
                    encoded["distance"] = distance.clamp(min=1)
                familiar = encoded["distance"] <= MOST_TRUSTED_DISTANCE
                in_range = familiar & self._in_measured_category(condition, tensors["categories"])
                error = z.new_full((len(z),), correction.expected_error)
                return Verdict(
                    correction.confidence / encoded["distance"] ** 2, error, in_range & correction.in_range
                )

            return Response(decoded["px"].rescaled(correction.factors[:n_genes]), py, judge)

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
