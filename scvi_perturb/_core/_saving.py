"""Saving and loading."""

import os
from contextlib import AbstractContextManager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NoReturn, Self

import anndata
import mudata
import pandas as pd
from scvi.train import Trainer

from ._locate import Data
from ._managers import ManagerMixin
from ._quiet import quiet


class SavingMixin(ManagerMixin):
    """scvi-tools' files, written whole or not at all, and readable under any supported version."""

    history_: dict[str, pd.DataFrame] | None
    trainer: Trainer | None = None
    saved_data_: str | None = None
    """The data file of the last save. Any other in its folder is not this model's."""

    def _get_user_attributes(self) -> list[tuple[str, Any]]:
        # A pickled DataFrame does not open under an older pandas.
        history = {name: frame[name].to_dict() for name, frame in (self.history_ or {}).items()}
        return list((dict(super()._get_user_attributes()) | {"history_": history}).items())

    @classmethod
    def convert_legacy_save(cls, *args: Any, **kwargs: Any) -> NoReturn:
        """Not supported."""
        raise NotImplementedError("This model has no legacy format. Open saved models with `load`.")

    def _ready_to_predict(self) -> AbstractContextManager[None]:
        """While this lasts, all that is saved belongs to the module's weights."""
        raise NotImplementedError

    def save(
        self,
        dir_path: str | os.PathLike[str],
        prefix: str | None = None,
        overwrite: bool = False,
        save_anndata: bool = False,
        save_kwargs: dict[str, Any] | None = None,
        **anndata_write_kwargs: Any,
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
        save_kwargs
            Passed to :func:`torch.save`.
        **anndata_write_kwargs
            Passed to the data's ``write``, such as ``compression="gzip"``.
        """
        if self.trainer is not None and not self.trainer.is_global_zero:
            return  # Under DDP every process runs the user's script.
        folder = Path(dir_path)
        if folder.exists() and not overwrite:
            raise ValueError(f"{folder} already exists. Choose another folder, or pass overwrite=True.")
        data = self._data(None) if save_anndata else None
        name = "adata.h5ad" if isinstance(data, anndata.AnnData) else "mdata.h5mu"
        self.saved_data_ = None if data is None else name
        folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder if folder.exists() else folder.parent) as scratch, quiet():
            with self._ready_to_predict():
                super().save(scratch, prefix, overwrite=True, save_kwargs=save_kwargs)
            if data is not None:
                # Writing turns text columns into categories, and moves a backed object to the new file.
                _detached(data).write(Path(scratch, f"{prefix or ''}{name}"), **anndata_write_kwargs)
            folder.mkdir(exist_ok=True)
            for file in sorted(Path(scratch).iterdir()):
                file.replace(folder / file.name)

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
        file = Path(dir_path, f"{prefix or ''}model.pt")
        if not file.exists() and kwargs.get("backup_url") is None:
            raise ValueError(
                f"There is no {file}. Pass the folder, and any prefix, that were given to `save`."
            )
        with quiet():
            model = super().load(os.fspath(dir_path), False, accelerator, device, prefix, **kwargs)
            saved = Path(dir_path, f"{prefix or ''}{model.saved_data_}")
            if adata is None and model.saved_data_ is not None and saved.exists():
                adata = anndata.read_h5ad(saved) if saved.suffix == ".h5ad" else mudata.read_h5mu(saved)
        model.history_ = {
            name: pd.Series(values, name=name).rename_axis("epoch").to_frame()
            for name, values in model.history_.items()
        } or None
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
