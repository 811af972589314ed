"""Adapt a trained model to control cells from a new batch or donor."""

import os
from copy import deepcopy
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from ._base_model import PerturbationModel
from ._cells import Cells
from ._labels import encode
from ._locate import Data, observations
from ._module import PerturbationModule
from ._networks import CovariateEmbedding
from ._splitting import CellSplitter
from ._training import TrainingMixin
from ._training_plan import OneCycleTrainingPlan


class NewCategoryPlan(OneCycleTrainingPlan):
    """Trains only the embeddings of new categories. `n_known` counts the old ones of each covariate."""

    def __init__(self, module: PerturbationModule, n_steps: int, n_known: list[int], **kwargs: float) -> None:
        super().__init__(module, n_steps, **kwargs)
        embeddings = [m for m in module.modules() if isinstance(m, CovariateEmbedding)]
        pairs = [pair for m in embeddings for pair in zip(m.tables, n_known, strict=False)]
        self._tables = [(table, n) for table, n in pairs if table.requires_grad]
        module.requires_grad_(False)
        for table, _ in self._tables:
            table.requires_grad_(True)

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        """Keep the old rows as they are."""
        for table, n_known in self._tables:
            table.grad[:n_known] = 0


def _grown(old: Tensor, new: Tensor) -> Tensor:
    """`old` with as many rows as `new`. A new category starts as the average one."""
    if old.shape == new.shape:
        return old
    return torch.cat([old, old.mean(0, keepdim=True).expand_as(new[len(old) :])])


class AdaptingMixin(TrainingMixin):
    """`load_query_data`, and training that leaves the reference as it is."""

    reference_: dict[str, Any] | None = None

    def _new_plan(self, splitter: CellSplitter, n_steps: int, **kwargs: Any) -> OneCycleTrainingPlan:
        raise NotImplementedError

    def _make_plan(self, splitter: CellSplitter, n_steps: int, **kwargs: Any) -> OneCycleTrainingPlan:
        if self.reference_ is None:
            # Like a prior, weight decay counts for less as the data grows.
            return self._new_plan(
                splitter, n_steps, **{"weight_decay": min(1600 / splitter.n_train, 2)} | kwargs
            )
        return NewCategoryPlan(self.module, n_steps, self.reference_["n_known"], **kwargs)

    def _require_labels(self, cells: Cells) -> None:
        if self.reference_ is None:
            super()._require_labels(cells)

    def _require_trained(self, cells: Cells | None = None) -> dict[str, Any]:
        if self.reference_ is not None:
            self.fitted_ = self.reference_["fitted"]
        return super()._require_trained(cells)

    @classmethod
    def load_query_data(
        cls, adata: Data, reference_model: PerturbationModel | str | os.PathLike[str], **train_kwargs: Any
    ) -> Self:
        """A copy of a trained model, adapted to control cells from new batches or donors.

        Only the new categories' embeddings are learned, so predictions for the old ones do not change.
        The copy is ready to predict; `train` goes on adapting it.

        Parameters
        ----------
        adata
            Unperturbed cells, with new categories in the batch or a categorical covariate.
        reference_model
            A trained model, or the folder that it was saved in.
        **train_kwargs
            Passed to `train`.
        """
        is_path = isinstance(reference_model, str | os.PathLike)
        reference = cls.load(reference_model, adata=False) if is_path else reference_model  # type: ignore[arg-type]
        if not isinstance(reference, cls):
            raise ValueError(f"`reference_model` is no {cls.__name__}. Use its own class's load_query_data.")
        fitted, schema = reference._require_trained(), reference._schema
        obs = observations(adata, schema.keys.rna_modality, schema.keys.covariates)
        categories = {
            key: list(dict.fromkeys([*known, *encode(obs[key])[1]]))
            for key, known in schema.categories.items()
        }
        if categories == schema.categories:
            raise ValueError(
                "These cells have no new batch or categorical covariate, so there is nothing to adapt. "
                "Pass them straight to the model's `predict`."
            )
        registry = deepcopy(reference.registry_) | {
            "schema": replace(schema, categories=categories).to_dict()
        }
        model = cls(None, registry=registry, **reference.init_params_["non_kwargs"])
        shapes = model.module.state_dict()
        weights = {name: _grown(x, shapes[name]) for name, x in reference.module.state_dict().items()}
        model.module.load_state_dict(weights)
        model.to_device(reference.device)
        model.reference_ = {"fitted": fitted, "n_known": [len(known) for known in schema.categories.values()]}
        model.is_trained_ = True
        model._query(adata)
        model.adata = adata
        model.train(**train_kwargs)
        return model
