"""The `train` method."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil
from typing import Any

import pandas as pd
import torch
from scvi.train import Trainer, TrainRunner

from ._base_model import PerturbationModel
from ._cells import Cells
from ._labels import as_list
from ._locate import fingerprint
from ._quiet import quiet
from ._splitting import CellSplitter
from ._training_plan import OneCycleTrainingPlan


@contextmanager
def _matmul_precision(precision: str) -> Iterator[None]:
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision(precision)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


class TrainingMixin(PerturbationModel):
    """Trains through scvi-tools' trainer, for a time that follows from the size of the data."""

    _batch_size: int
    _passes_factor: float
    """By default training visits this times the square root of the number of cells."""

    def _make_plan(self, splitter: CellSplitter, n_steps: int, **kwargs: Any) -> OneCycleTrainingPlan:
        raise NotImplementedError

    def train(
        self,
        max_epochs: int | None = None,
        *,
        accelerator: str = "auto",
        devices: int | list[int] | str = "auto",
        train_size: float | None = None,
        validation_size: float | None = None,
        batch_size: int | None = None,
        plan_kwargs: dict[str, Any] | None = None,
        matmul_precision: str = "medium",
        **trainer_kwargs: Any,
    ) -> None:
        """Train the model. A second call continues from the first, and adds to `history`.

        After a NaN loss or Ctrl-C the error is raised, and the model is usable at its last good state.

        Parameters
        ----------
        max_epochs
            Passes over the data. By default the number of steps grows with the square root of the
            number of cells.
        accelerator, devices
            Where to train, as in Lightning.
        train_size, validation_size
            Shares of the cells. By default 5%, and at most 2,000, are for validation. Cells in neither
            share are not used at all.
        batch_size
            Cells in a minibatch, over all processes. By default 128 for SCPRAM, and 256 for MultiCPA.
        plan_kwargs
            ``lr`` (0.005), ``weight_decay`` (1,600 over the number of cells, and at most 2) and
            ``kl_weight`` (0.5 for SCPRAM, 1 for MultiCPA). For MultiCPA also ``adversary_weight`` (20)
            and ``penalty_weight`` (0.1).
        matmul_precision
            See :func:`torch.set_float32_matmul_precision`. "medium" lets hardware that has bfloat16
            use it inside matrix products, in training only.
        **trainer_kwargs
            Passed to :class:`scvi.train.Trainer`, such as ``strategy="ddp"``,
            ``enable_checkpointing=True`` or ``enable_progress_bar=False``.
        """
        cells = self._cells(None)
        self._require_labels(cells)
        batch_size = self._batch_size if batch_size is None else batch_size
        splitter = CellSplitter(cells, train_size, validation_size, batch_size)
        if max_epochs is None:
            visits = self._passes_factor * max(splitter.n_train, 400) ** 0.5
            max_epochs = ceil(visits / max(splitter.n_train, self._batch_size) - 0.25) or 1
        if max_epochs < 1:
            raise ValueError(f"`max_epochs` is {max_epochs}. Pass 1 or more.")
        plan = self._make_plan(splitter, max_epochs * splitter.steps_per_epoch, **plan_kwargs or {})
        defaults = {
            "check_val_every_n_epoch": ceil(max_epochs / 15),
            "limit_val_batches": None if splitter.n_val else 0,
            "log_every_n_steps": 1,
            "use_distributed_sampler": False,
        }
        options = defaults | trainer_kwargs | {"callbacks": as_list(trainer_kwargs.get("callbacks"))}
        with quiet(*() if options.get("early_stopping") else ["early_stopping was automatically disabled"]):
            if "strategy" in options and "log_save_dir" not in options:
                # Under DDP scvi-tools would write its history to the working directory.
                options.setdefault("logger", Trainer("cpu", 1).logger)
            runner = TrainRunner(self, plan, splitter, max_epochs, accelerator, devices, **options)
        # Set now, so that a checkpoint is fitted without the test cells.
        self.train_indices_, self.validation_indices_ = splitter.train_idx, splitter.val_idx
        self.test_indices_, self.split_cells_ = splitter.test_idx, fingerprint(cells.obs.index)
        self.trainer = runner.trainer
        self.module.train()
        try:
            with _matmul_precision(matmul_precision), quiet():
                runner.trainer.fit(plan, datamodule=splitter)
        except BaseException as error:
            self.module.eval()
            if plan.good_state is not None:
                self.module.load_state_dict(plan.good_state)
                self._finish_training(runner)
            # Lightning turns Ctrl-C into an exit, which would end a script that can still save.
            if isinstance(error, SystemExit) and isinstance(error.__context__, KeyboardInterrupt):
                raise KeyboardInterrupt from None
            raise
        self._finish_training(runner)
        self._require_trained(cells)

    def _require_labels(self, cells: Cells) -> None:
        keys = self._schema.keys
        if not cells.is_control.any() or (cells.is_control.all() and len(self._schema.conditions) > 1):
            raise ValueError(
                f"Training needs both control and perturbed cells in obs[{keys.perturbation_key!r}]. "
                "Load the model with its training data."
            )

    def _finish_training(self, runner: TrainRunner) -> None:
        self.module.eval()
        self.to_device(runner.device)
        self.is_trained_, self.fitted_ = True, None
        history = self.history_ or {}
        first_epoch = max((frame.index.max() + 1 for frame in history.values()), default=0)
        logged = getattr(runner.trainer.logger, "history", {}) if runner.trainer.is_global_zero else {}
        for name, frame in logged.items():
            new = frame.astype(float).set_axis(frame.index.astype(int) + first_epoch)
            history[name] = pd.concat([history.get(name), new])
        self.history_ = history
