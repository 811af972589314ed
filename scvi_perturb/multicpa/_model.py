"""The MultiCPA model."""

from collections.abc import Sequence
from typing import Any

from anndata import AnnData
from mudata import MuData

from .._core._adapting import AdaptingMixin
from .._core._confidence import ConfidenceMixin
from .._core._differential import DifferentialMixin
from .._core._likelihoods import GeneLikelihood
from .._core._locate import USUAL_MODALITIES, modality_names
from .._core._messages import unknown
from .._core._reading import require_kind
from .._core._schema import Keys
from .._core._splitting import CellSplitter
from ._explaining import ExplainingMixin
from ._module import Fusion, MultiCPAModule
from ._proteins import ProteinMixin
from ._ranking import RankingMixin
from ._training_plan import AdversarialPlan


class MultiCPA(
    ExplainingMixin, RankingMixin, ProteinMixin, DifferentialMixin, ConfidenceMixin, AdaptingMixin
):
    """Predicts RNA and surface protein under combinations and doses that were never measured.

    A compositional autoencoder after Inecik et al., "MultiCPA: Multimodal Compositional Perturbation
    Autoencoder" (2022). See :doc:`/multicpa`.

    Parameters
    ----------
    adata
        Data registered with :meth:`setup_mudata` or :meth:`setup_anndata`.
    fusion
        How RNA and protein are joined: in one encoder ("concat"), or by a product of experts ("poe").
    n_hidden
        The width of each hidden layer.
    n_latent
        The dimension of the latent space.
    n_layers
        Hidden layers in each encoder and decoder.
    dropout_rate
        Dropout in the encoders.
    gene_likelihood
        "auto" is "nb" for counts, also those recovered from normalised values, and "hurdle" for other
        log values. Counts may also be "poisson".
    registry
        Used by :meth:`load` in place of data.

    Examples
    --------
    >>> from scvi_perturb import MultiCPA, datasets
    >>> mdata = datasets.simulate_screen(n_cells=1000)
    >>> modalities = {"rna_layer": "rna", "protein_layer": "prot"}
    >>> MultiCPA.setup_mudata(mdata, "perturbation", control="control", modalities=modalities)
    >>> model = MultiCPA(mdata)
    >>> model.train(enable_progress_bar=False)
    >>> model.predict(perturbations=["A+B", "C"], n_cells=20).n_obs
    40
    """

    module: MultiCPAModule
    _encoder_takes_labels = True
    _batch_size = 256
    _passes_factor = 2000

    def __init__(
        self,
        adata: AnnData | MuData | None = None,
        fusion: Fusion = "concat",
        n_hidden: int = 128,
        n_latent: int = 64,
        n_layers: int = 1,
        dropout_rate: float = 0.0,
        gene_likelihood: GeneLikelihood = "auto",
        registry: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(adata, registry)
        self._set_module(
            MultiCPAModule(self._schema, fusion, n_hidden, n_latent, n_layers, dropout_rate, gene_likelihood)
        )
        self.init_params_ = self._get_init_params(locals())

    def _new_plan(self, splitter: CellSplitter, n_steps: int, **kwargs: Any) -> AdversarialPlan:
        return AdversarialPlan(self.module, n_steps, splitter, **kwargs)

    @classmethod
    def setup_anndata(
        cls,
        adata: AnnData,
        perturbation_key: str,
        control: Any,
        *,
        separator: str | None = "+",
        dose_key: str | None = None,
        protein_expression_obsm_key: str | None = None,
        protein_names_uns_key: str | None = None,
        layer: str | None = None,
        batch_key: str | None = None,
        categorical_covariate_keys: Sequence[str] | None = None,
        continuous_covariate_keys: Sequence[str] | None = None,
    ) -> None:
        """Check and register RNA, alone or with proteins in ``obsm``.

        Parameters
        ----------
        adata
            Raw counts or log-normalised values. It may be backed.
        perturbation_key
            The column of ``obs`` that says what each cell got, such as ``"A"`` or ``"A+B"``.
        control
            The label of unperturbed cells, or a list of such labels.
        separator
            What joins the parts of a combination, and their doses. None if no label is a combination.
        dose_key
            The column with each part's dose, in the label's order, such as ``"10+0.5"``. Any unit will do.
        protein_expression_obsm_key
            Raw protein counts. Cells that were not stained may be all NaN or all zero.
        protein_names_uns_key
            The proteins' names, if their counts are not a DataFrame.
        layer
            The layer to read instead of ``X``.
        batch_key
            The column of technical batches.
        categorical_covariate_keys, continuous_covariate_keys
            Columns such as the cell type, which get their own embeddings.
        """
        setup = cls._get_setup_method_args(**locals())
        keys = Keys.of(
            perturbation_key,
            control,
            categorical_covariate_keys,
            continuous_covariate_keys,
            separator=separator,
            dose_key=dose_key,
            layer=layer,
            batch_key=batch_key,
            protein_obsm_key=protein_expression_obsm_key,
            protein_names_uns_key=protein_names_uns_key,
        )
        cls._setup(adata, setup, keys)

    @classmethod
    def setup_mudata(
        cls,
        mdata: MuData,
        perturbation_key: str,
        control: Any,
        *,
        modalities: dict[str, str] | None = None,
        separator: str | None = "+",
        dose_key: str | None = None,
        rna_layer: str | None = None,
        protein_layer: str | None = None,
        batch_key: str | None = None,
        categorical_covariate_keys: Sequence[str] | None = None,
        continuous_covariate_keys: Sequence[str] | None = None,
    ) -> None:
        """Check and register RNA and protein modalities. Other modalities are ignored.

        The cells are those of the RNA, in its order. Proteins are paired with them by name, and may
        lack some. Columns of ``obs`` are found on the MuData or on its RNA modality.

        Parameters
        ----------
        mdata
            RNA as raw counts or log-normalised values, and proteins as raw counts.
        perturbation_key, control, separator, dose_key
            As in :meth:`setup_anndata`.
        modalities
            Which is which: ``{"rna_layer": "rna", "protein_layer": "prot"}``. Protein is optional.
            By default, those named ``rna`` or ``gex``, and ``prot``, ``adt`` or ``protein``.
        rna_layer, protein_layer
            Layers to read instead of ``X``.
        batch_key, categorical_covariate_keys, continuous_covariate_keys
            As in :meth:`setup_anndata`.
        """
        setup = cls._get_setup_method_args(**locals())
        # As in scvi-tools, `modalities` may also place the columns; those are found anyway.
        for argument in modalities or {}:
            if argument not in setup["setup_args"]:
                raise unknown("key of `modalities`", argument, USUAL_MODALITIES)
        require_kind(mdata, MuData)
        rna_modality, protein_modality = modality_names(mdata, modalities)
        keys = Keys.of(
            perturbation_key,
            control,
            categorical_covariate_keys,
            continuous_covariate_keys,
            separator=separator,
            dose_key=dose_key,
            layer=rna_layer,
            batch_key=batch_key,
            rna_modality=rna_modality,
            protein_modality=protein_modality,
            protein_layer=protein_layer,
        )
        cls._setup(mdata, setup, keys)
