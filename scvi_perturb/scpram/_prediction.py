"""SCPRAM's predictions."""

from typing import Any

import torch
from anndata import AnnData
from lightning.pytorch.utilities import move_data_to_device
from scvi.distributions import NegativeBinomial

from .._core._cells import Cells, Tensors
from .._core._labels import Condition
from .._core._predicted import Output
from .._core._prediction import PredictionMixin
from .._core._requests import read_requests
from .._core._responses import Responder, Response, certain
from ._errors import ErrorModel
from ._fitting import fit_pairs
from ._module import SCPRAMModule
from ._pairs import N_DEPTHS, Pairs
from ._transport import Transport


def _keeping_own_excess(px: Any, before: Any, x: torch.Tensor) -> Any:
    """Carry over what the latent state does not explain of a cell.

    A negative binomial is a Poisson whose rate has a gamma factor. Given the cell's counts, that factor
    has shape ``theta + x`` and rate ``theta + mu``, and the perturbation leaves it as it is.
    """
    if not isinstance(px, NegativeBinomial):
        return px
    shape = px.theta + x
    return NegativeBinomial(mu=px.mu * shape / (px.theta + before.mu), theta=shape)


def _unchanged(encoded: dict[str, Any]) -> Response:
    x, before = encoded["tensors"]["X"], encoded["before"]
    return Response(_keeping_own_excess(before, before, x), None, lambda: certain(len(x), x.device))


class AttentionMixin(PredictionMixin):
    """Predicts by giving each cell the shift of the paired controls that it attends to."""

    module: SCPRAMModule
    _transport: Transport

    def _fit_to_weights(self, cells: Cells) -> dict[str, Any]:
        return fit_pairs(self.module, cells, self._transport)

    def _fitted(self, condition: Condition) -> dict[str, Any]:
        if not condition:
            raise ValueError("The control has no pairs and no shift. Name a perturbation.")
        name, fitted = condition[0][0], self._require_trained()
        if name not in fitted:
            raise ValueError(f"No cell of {name!r} has counts and controls to pair with. Add such cells.")
        return fitted[name]

    def _pairs(self, condition: Condition) -> Pairs:
        return Pairs(**move_data_to_device(self._fitted(condition)["pairs"], self.device))

    def _encode(self, tensors: Tensors) -> dict[str, Any]:
        encoded = super()._encode(tensors)
        return encoded | {"before": self.module.generative(**encoded)["px"]}

    def _responder(self, condition: Condition, **options: Any) -> Responder:
        if not condition:
            return _unchanged
        pairs = self._pairs(condition)
        calibration = move_data_to_device(self._fitted(condition)["errors"], self.device)
        errors = ErrorModel(self.module, self._schema, **calibration)

        def shifted(encoded: dict[str, Any]) -> Response:
            tensors, before = encoded["tensors"], encoded["before"]
            attention = pairs.attend(encoded["z"], options.get("ratio"))
            shift = pairs.shift(attention)
            depth, total = shift[:, -N_DEPTHS:].split(1, dim=1)
            z, log_library = encoded["z"] + shift[:, :-N_DEPTHS], encoded["log_library"] + depth
            px = self.module.generative(z, log_library, tensors)["px"]
            return Response(
                _keeping_own_excess(px, before, tensors["X"]),
                None,
                lambda: errors.judge(tensors, pairs, attention, before, px),
                total.exp(),
            )

        return shifted

    def predict(
        self,
        adata: AnnData | None = None,
        perturbations: Any = None,
        *,
        output: Output = "sample",
        ratio: float | None = None,
        indices: Any = None,
        n_cells: int | None = None,
        batch_size: int | None = None,
    ) -> AnnData:
        """Predict what unperturbed cells would look like under each perturbation.

        Parameters
        ----------
        adata
            Unperturbed cells with the model's genes and covariates, in any order. Their cell type may
            be new, and need not be labelled. By default the registered controls.
        perturbations
            One label or several; the control is valid too. May be left out if the model knows only one.
        output
            "sample" gives cells that can be treated like measured ones; "mean" their expected values.
        ratio
            The share of paired controls that each cell attends to, as in the paper. By default the
            model uses what worked best on held-out training contexts.
        indices
            Positions or a mask: which cells of `adata` to use.
        n_cells
            Use a random subset of at most this many cells, the same for each perturbation.
        batch_size
            Cells to decode at a time.

        Returns
        -------
        A new object on the query's scale, with a row for each perturbation and cell. Its ``obs`` is the
        query's, with the perturbation, ``source_cell``, ``confidence``, ``expected_error`` and ``trusted``.
        """
        cells = self._query(adata, indices, n_cells)
        requests = read_requests(self._schema, perturbations)
        return self._predict(cells, requests, output, batch_size, ratio=ratio)
