"""scvi-tools' methods on registered data, for models that read cells by name on every call."""

from typing import Any, NoReturn

import numpy as np
import rich.pretty  # scvi-tools 1.4 prints a setup with it, but does not import it.
from anndata import AnnData
from scvi.data import AnnDataManager
from scvi.model.base import BaseModelClass

from ._cells import Cells
from ._locate import Data, modality
from ._reading import read_cells
from ._registry import key_of, make_manager
from ._schema import Schema


class ManagerMixin(BaseModelClass):
    """Reads cells against the model's schema, and keeps no query alive."""

    registry_: dict[str, Any]
    _schema: Schema

    def _data(self, adata: Data | None) -> Data:
        if adata is None and self.adata is None:
            raise ValueError("This model was loaded without its data. Pass cells here, or to `load`.")
        return self.adata if adata is None else adata

    def _rna(self, adata: Data | None) -> AnnData:
        return modality(self._data(adata), self._schema.keys.rna_modality)

    def _cells(self, adata: Data | None, indices: Any = None) -> Cells:
        return read_cells(self._data(adata), self._schema, indices)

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
