"""A model's tie to its data: setup, the registry, saving and loading."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NoReturn, Self

import anndata
import mudata
import numpy as np
import pandas as pd
import rich
import torch
from scvi.data import AnnDataManager
from scvi.model.base import BaseModelClass

from ._cells import Cells
from ._locate import Data, select_rows
from ._module import PerturbationModule
from ._reading import control_rows, learn_schema, read_cells
from ._registry import make_manager, schema_of
from ._schema import Keys, Schema

_CELLS_FOR_STARTING_VALUES = 2000


class PerturbationModel(BaseModelClass):
    """What SCPRAM and MultiCPA share as scvi-tools models."""

    module: PerturbationModule
    registry_: dict[str, Any]
    history_: dict[str, pd.DataFrame] | None
    is_trained_: bool
    test_indices_: np.ndarray | None

    def __init__(self, adata: Data | None, registry: dict[str, Any] | None) -> None:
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
            rows = np.random.default_rng(0).permutation(self.summary_stats.n_cells)
            sample = self._cells(None, np.sort(rows[:_CELLS_FOR_STARTING_VALUES]))
            module.initialise(sample.tensors(slice(None)))

    @classmethod
    def _setup(cls, data: Data, setup: dict[str, Any], keys: Keys) -> None:
        schema = learn_schema(data, keys)
        cls._check_design(data, schema)
        cls.register_manager(make_manager(data, schema, setup, cls._setup_adata_manager_store))

    @classmethod
    def _check_design(cls, data: Data, schema: Schema) -> None:
        """Refuse an experiment that this model cannot learn from."""

    def _data(self, adata: Data | None) -> Data:
        if adata is None and self.adata is None:
            raise ValueError("This model was loaded without its data. Pass cells here, or to `load`.")
        return self.adata if adata is None else adata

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
                cells = cells.subset(np.delete(select_rows(None, len(cells)), self.test_indices_))
            with torch.no_grad():
                self.fitted_ = self._fit_to_weights(cells)
        return self.fitted_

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
        return make_manager(adata, self._schema, self.registry_, self._setup_adata_manager_store)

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

    @classmethod
    def convert_legacy_save(cls, *args: Any, **kwargs: Any) -> NoReturn:
        """Not supported."""
        raise NotImplementedError("This model has no legacy format. Open saved models with `load`.")

    def _get_user_attributes(self) -> list[tuple[str, Any]]:
        # A pickled DataFrame does not open under an older pandas.
        history = {name: frame[name].to_dict() for name, frame in (self.history_ or {}).items()}
        return list((dict(super()._get_user_attributes()) | {"history_": history}).items())

    def save(
        self,
        dir_path: str | os.PathLike[str],
        prefix: str | None = None,
        overwrite: bool = False,
        save_anndata: bool = False,
        **kwargs: Any,
    ) -> None:
        """Save the model. A save that fails leaves an earlier one whole.

        Parameters
        ----------
        dir_path
            The folder to write ``model.pt`` in.
        prefix
            Put before each file's name.
        overwrite
            Whether the folder may exist already.
        save_anndata
            Whether to save the training data too. Predictions do not need it.
        **kwargs
            Passed to scvi-tools' ``save``.
        """
        folder = Path(dir_path)
        if folder.exists() and not overwrite:
            raise ValueError(f"{folder} already exists. Choose another folder, or pass overwrite=True.")
        if self.is_trained_:
            self._require_trained()
        data = self._data(None) if save_anndata else None
        folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder if folder.exists() else folder.parent) as scratch:
            super().save(scratch, prefix, overwrite=True, **kwargs)
            if data is not None:
                # Writing turns text columns into categories, and moves a backed object to the new file.
                _detached(data).write(self._data_path(scratch, prefix))
            folder.mkdir(exist_ok=True)
            for file in sorted(Path(scratch).iterdir()):
                file.replace(folder / file.name)

    def _data_path(self, folder: str | os.PathLike[str], prefix: str | None) -> Path:
        name = "adata.h5ad" if self._schema.keys.rna_modality is None else "mdata.h5mu"
        return Path(folder, f"{prefix or ''}{name}")

    @classmethod
    def load(
        cls,
        dir_path: str | os.PathLike[str],
        adata: Data | bool | None = None,
        accelerator: str = "auto",
        device: int | str = "auto",
        prefix: str | None = None,
        **kwargs: Any,
    ) -> Self:
        """Open a saved model. It is a pickle, which can run code: open only files that you trust.

        Parameters
        ----------
        dir_path
            The folder that was given to `save`.
        adata
            Cells to register, with features in any order. By default the saved data, if there is any.
            False loads none.
        accelerator, device
            Where to put the model.
        prefix
            The prefix that was given to `save`.
        **kwargs
            Passed to scvi-tools' ``load``.
        """
        model = super().load(os.fspath(dir_path), False, accelerator, device, prefix, **kwargs)
        model.history_ = {
            name: pd.Series(values, name=name).rename_axis("epoch").to_frame()
            for name, values in model.history_.items()
        } or None
        saved = model._data_path(dir_path, prefix)
        if adata is None and saved.exists():
            adata = anndata.read_h5ad(saved) if saved.suffix == ".h5ad" else mudata.read_h5mu(saved)
        if adata is not None and adata is not False:
            model.adata = adata
        return model


def _detached(data: Data) -> Data:
    """A copy in memory."""
    if isinstance(data, anndata.AnnData):
        return data.to_memory(copy=True)
    if data.isbacked:
        raise ValueError("A backed MuData is on disk already. Save with save_anndata=False.")
    return data.copy()
