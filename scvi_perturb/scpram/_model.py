"""The SCPRAM model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from anndata import AnnData

from .._core._adapting import AdaptingMixin
from .._core._confidence import ConfidenceMixin
from .._core._differential import DifferentialMixin
from .._core._labels import as_list, encode
from .._core._likelihoods import GeneLikelihood
from .._core._messages import listing, require_choice
from .._core._schema import Keys, Schema
from .._core._splitting import CellSplitter
from .._core._training_plan import OneCycleTrainingPlan
from ._explaining import ExplainingMixin
from ._module import SCPRAMModule
from ._transport import Transport


class SCPRAM(ExplainingMixin, DifferentialMixin, ConfidenceMixin, AdaptingMixin):
    """Predicts the response of a cell type, donor or species that was never seen perturbed.

    A VAE, optimal transport and attention, after Jiang et al., "scPRAM accurately predicts single-cell
    gene expression perturbation response based on attention mechanism" (2024). See :doc:`/scpram`.

    Parameters
    ----------
    adata
        Data registered with :meth:`setup_anndata`.
    n_hidden
        The width of each hidden layer.
    n_latent
        The dimension of the latent space.
    n_layers
        Hidden layers in the encoder and in the decoder.
    dropout_rate
        Dropout in the encoder.
    gene_likelihood
        "auto" is "nb" for counts, also those recovered from normalised values, and "hurdle" for other
        log values. Counts may also be "poisson".
    transport
        How controls are paired with perturbed cells: "sinkhorn" or "exact".
    registry
        Used by :meth:`load` in place of data.

    Examples
    --------
    >>> from scvi_perturb import SCPRAM, datasets
    >>> adata = datasets.simulate_cell_types(n_cells=1000)
    >>> SCPRAM.setup_anndata(adata, "condition", control="control", cell_type_key="cell_type")
    >>> model = SCPRAM(adata)
    >>> model.train(enable_progress_bar=False)
    >>> model.predict(n_cells=20).obs["condition"].unique().tolist()
    ['stimulated']
    """

    module: SCPRAMModule
    _encoder_takes_labels = False
    _batch_size = 128
    _passes_factor = 1100

    def __init__(
        self,
        adata: AnnData | None = None,
        n_hidden: int = 256,
        n_latent: int = 32,
        n_layers: int = 1,
        dropout_rate: float = 0.0,
        gene_likelihood: GeneLikelihood = "auto",
        transport: Transport = "sinkhorn",
        registry: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(adata, registry)
        require_choice("transport", transport, Transport)
        self._transport = transport
        self._set_module(
            SCPRAMModule(self._schema, n_hidden, n_latent, n_layers, dropout_rate, gene_likelihood)
        )
        self.init_params_ = self._get_init_params(locals())

    def _new_plan(self, splitter: CellSplitter, n_steps: int, **kwargs: Any) -> OneCycleTrainingPlan:
        return OneCycleTrainingPlan(self.module, n_steps, **{"kl_weight": 0.5} | kwargs)

    @classmethod
    def setup_anndata(
        cls,
        adata: AnnData,
        perturbation_key: str,
        control: Any,
        *,
        cell_type_key: str | Sequence[str] | None = None,
        layer: str | None = None,
        batch_key: str | None = None,
        categorical_covariate_keys: Sequence[str] | None = None,
        continuous_covariate_keys: Sequence[str] | None = None,
    ) -> None:
        """Check and register the data.

        Parameters
        ----------
        adata
            Raw counts or log-normalised values. It may be backed.
        perturbation_key
            The column of ``obs`` that says what each cell got. Each label is its own perturbation.
        control
            The label of unperturbed cells, or a list of such labels.
        cell_type_key
            The column, or columns, within whose groups cells are paired. List the broadest first, as in
            ``["cell_type", "donor"]``: groups that are too small are pooled from the end.
        layer
            The layer to read instead of ``X``.
        batch_key
            The column of technical batches.
        categorical_covariate_keys, continuous_covariate_keys
            Other columns whose effect is kept out of the latent space.
        """
        setup = cls._get_setup_method_args(**locals())
        keys = Keys.of(
            perturbation_key,
            control,
            categorical_covariate_keys,
            continuous_covariate_keys,
            cell_type_keys=tuple(as_list(cell_type_key)),
            layer=layer,
            batch_key=batch_key,
        )
        cls._setup(adata, setup, keys)

    @classmethod
    def _check_design(cls, data: AnnData, schema: Schema) -> None:
        keys = schema.keys
        if len(schema.conditions) < 2:
            raise ValueError(
                f"Every cell is a control. Add perturbed cells to obs[{keys.perturbation_key!r}]."
            )
        if keys.cell_type_keys:
            codes = keys.parser.read(data.obs[keys.perturbation_key])[0]
            types = encode(data.obs[keys.cell_type_keys[0]])[0]
            alone = np.setdiff1d(codes, codes[np.isin(types, types[codes == 0])])
            if len(alone):
                raise ValueError(
                    f"No group of obs[{keys.cell_type_keys[0]!r}] has both controls and cells with "
                    f"{listing(schema.label(schema.conditions[code]) for code in alone)}, so they cannot be "
                    "paired. Use broader labels as `cell_type_key`, or leave it out."
                )
