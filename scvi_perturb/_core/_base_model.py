"""A model's tie to its data: setup, the registry and queries."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import torch

from ._cells import Cells
from ._locate import Data, fingerprint
from ._module import PerturbationModule
from ._reading import control_rows, learn_schema
from ._registry import make_manager, schema_of
from ._saving import SavingMixin
from ._schema import Keys, Schema

_CELLS_FOR_STARTING_VALUES = 2000


class PerturbationModel(SavingMixin):
    """What SCPRAM and MultiCPA share as scvi-tools models."""

    module: PerturbationModule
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

    def _query(self, adata: Data | None, indices: Any = None, n_cells: int | None = None) -> Cells:
        """Unperturbed cells for a trained model: those given, or the registered controls."""
        self._require_trained()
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

    @contextmanager
    def _ready_to_predict(self) -> Iterator[None]:
        if not self.is_trained_:
            yield
        elif self.trainer is None or self.trainer.state.status != "running":
            self._require_trained()
            yield
        else:  # A checkpoint. Fitting adjusts the weights, and training must go on from those it had.
            weights, was_training = deepcopy(self.module.state_dict()), self.module.training
            self.module.eval()
            self.fitted_ = None
            try:
                self._require_trained()
                yield
            finally:
                self.module.train(was_training).load_state_dict(weights)
                self.fitted_ = None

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
