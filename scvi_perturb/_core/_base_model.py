"""A model's tie to its data: setup, the registry and queries."""

from typing import Any, NoReturn

import numpy as np
import rich.pretty  # scvi-tools 1.4 prints a setup with it, but does not import it.
import torch
from anndata import AnnData
from scvi.data import AnnDataManager

from ._cells import Cells
from ._locate import Data, fingerprint, modality
from ._module import PerturbationModule
from ._reading import control_rows, learn_schema, read_cells
from ._registry import key_of, make_manager, schema_of
from ._saving import SavingMixin
from ._schema import Keys, Schema

_CELLS_FOR_STARTING_VALUES = 2000


class PerturbationModel(SavingMixin):
    """What SCPRAM and MultiCPA share as scvi-tools models."""

    module: PerturbationModule
    registry_: dict[str, Any]
    _adata: Data | None
    is_trained_: bool
    train_indices_: np.ndarray | None
    validation_indices_: np.ndarray | None
    test_indices_: np.ndarray | None
    split_cells_: str | None = None
    """The fingerprint of the cells that those indices count."""

    def __init__(self, adata: Data | None, registry: dict[str, Any] | None) -> None:
        if adata is not None and not isinstance(adata, Data):
            raise ValueError(f"Expected an AnnData or MuData, not {type(adata).__name__}.")
        super().__init__(adata, registry)
        self._schema = schema_of(self.registry_)
        self.fitted_: dict[str, Any] | None = None

    def _set_module(self, module: PerturbationModule) -> None:
        self.module = module.eval()
        self._model_summary_string = (
            f"{type(self).__name__} model of {len(self._schema.genes)} genes ({self._schema.scale}), "
            f"{len(self._schema.proteins)} proteins and {len(self._schema.perturbations)} perturbations"
        )
        if self.adata is not None:
            rows = np.random.default_rng(0).permutation(len(self._rna(None)))
            sample = self._cells(None, np.sort(rows[:_CELLS_FOR_STARTING_VALUES]))
            module.initialise(sample.tensors(slice(None)))

    @classmethod
    def _setup(cls, data: Data, setup: dict[str, Any], keys: Keys) -> None:
        schema = learn_schema(data, keys)
        cls._check_design(data, schema)
        cls.register_manager(make_manager(data, schema, setup))

    @classmethod
    def _check_design(cls, data: Data, schema: Schema) -> None:
        """Refuse an experiment that this model cannot learn from."""

    def _data(self, adata: Data | None) -> Data:
        if adata is None and self.adata is None:
            raise ValueError("This model was loaded without its data. Pass cells here, or to `load`.")
        return self.adata if adata is None else adata

    def _rna(self, adata: Data | None) -> AnnData:
        return modality(self._data(adata), self._schema.keys.rna_modality)

    def _cells(self, adata: Data | None, indices: Any = None) -> Cells:
        return read_cells(self._data(adata), self._schema, indices)

    def _query(self, adata: Data | None, indices: Any = None, n_cells: int | None = None) -> Cells:
        """Unperturbed cells for a trained model: those given, or the registered controls."""
        self._require_trained()
        if n_cells is not None and n_cells < 1:
            raise ValueError(f"`n_cells` is {n_cells}. Pass 1 or more, or None for all.")
        if adata is None and indices is None:
            indices = control_rows(self._data(None), self._schema.keys)
        cells = self._cells(adata, indices)
        if not cells.is_control.all():
            keys = self._schema.keys
            raise ValueError(
                f"{(~cells.is_control).sum()} of {len(cells)} query cells are already perturbed. Pass only "
                f"cells whose obs[{keys.perturbation_key!r}] is {keys.controls[0]!r}."
            )
        return cells.at_most(n_cells)

    def _fit_to_weights(self, cells: Cells) -> dict[str, Any]:
        """Whatever predictions need besides the weights, as built-in types and arrays."""
        raise NotImplementedError

    def _require_trained(self, cells: Cells | None = None) -> dict[str, Any]:
        if not self.is_trained_:
            raise ValueError("This model is not trained. Call `train` first.")
        if self.fitted_ is None:
            cells = self._cells(None) if cells is None else cells
            if self.test_indices_ is not None and len(self.test_indices_):
                if fingerprint(cells.obs.index) != self.split_cells_:
                    raise ValueError("The model's cells changed after it was trained. Call `train` again.")
                cells = cells.subset(np.delete(np.arange(len(cells)), self.test_indices_))
            with torch.no_grad():
                self.fitted_ = self._fit_to_weights(cells)
        return self.fitted_

    @property
    def adata(self) -> Data | None:
        """The registered cells. Other cells may take their place, which forgets the training split."""
        return self._adata

    @adata.setter
    def adata(self, adata: Data) -> None:
        if adata is None:
            raise ValueError("`adata` cannot be None. To drop the data, save the model and load it.")
        manager = self.transfer_fields(adata)
        if self.is_trained_ and self._adata is not None:
            self._require_trained()  # After an interruption this is still to do, on the training cells.
        self._adata, self._adata_manager = adata, manager
        self.registry_, self.summary_stats = manager.registry, manager.summary_stats
        if fingerprint(self._rna(adata).obs_names) != self.split_cells_:
            self.train_indices_ = self.validation_indices_ = self.test_indices_ = None

    @classmethod
    def _get_most_recent_anndata_manager(cls, adata: Data, required: bool = False) -> AnnDataManager | None:
        manager = cls._setup_adata_manager_store.get(key_of(adata))
        if manager is None and required:
            method = "setup_anndata" if isinstance(adata, AnnData) else "setup_mudata"
            raise ValueError(
                f"This object is not set up. Call {cls.__name__}.{method} on it; a copy or a subset "
                "needs its own call."
            )
        return manager

    # scvi-tools keeps every object that a model has met in a store. Here cells are read by name on
    # each call, so a model needs only its own manager, and queries can be freed.

    def _register_manager_for_instance(self, adata_manager: AnnDataManager) -> None:
        pass

    def _validate_anndata(self, adata: Data | None = None, copy_if_view: bool = True) -> Data:
        self._cells(adata)
        return self._data(adata)

    def transfer_fields(self, adata: Data, **kwargs: Any) -> AnnDataManager:
        """Check other cells against this model, and return a manager of them."""
        self._cells(adata)
        return make_manager(adata, self._schema, self.registry_)

    def get_anndata_manager(self, adata: Data | None, required: bool = False) -> AnnDataManager:
        """The manager of these cells."""
        data, own = self._data(adata), self.adata_manager
        return own if own is not None and own.adata is data else self.transfer_fields(data)

    def deregister_manager(self, adata: Data | None = None) -> None:
        """Drop the class's reference to `adata`, or to all other data, so that it can be freed."""
        store = self._setup_adata_manager_store
        for key, manager in list(store.items()):
            if manager.adata is adata or (adata is None and manager.adata is not self.adata):
                del store[key]

    def get_var_names(self, legacy_mudata_format: bool = False) -> np.ndarray:
        """The model's genes, in its order."""
        return np.array(self._schema.genes)

    def view_anndata_setup(self, adata: Data | None = None, hide_state_registries: bool = False) -> None:
        """Print how the data was set up."""
        if adata is None and self.adata is None:
            self.view_setup_method_args()
            rich.print(self._view_summary_stats(self.summary_stats))
        else:
            super().view_anndata_setup(adata, hide_state_registries)

    def view_registry(self, hide_state_registries: bool = False) -> None:
        """Print how the data was set up."""
        self.view_anndata_setup(hide_state_registries=hide_state_registries)

    def update_setup_method_args(self, setup_method_args: dict[str, Any]) -> NoReturn:
        """Not supported."""
        raise NotImplementedError("A model's setup is fixed. Run the setup again and make a new model.")

    @classmethod
    def setup_annbatch(cls, *args: Any, **kwargs: Any) -> NoReturn:
        """Not supported."""
        raise NotImplementedError("To train from disk, open the file with backed='r' and set it up as usual.")
