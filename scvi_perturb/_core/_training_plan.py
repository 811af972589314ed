"""The optimisation that both models share."""

from collections import defaultdict
from typing import Any

import torch
from scvi.module.base import BaseModuleClass, LossOutput
from scvi.train import TrainingPlan
from torch import Tensor

from ._cells import Tensors

_STEPS_BETWEEN_SNAPSHOTS = 20


class OneCycleTrainingPlan(TrainingPlan):
    """Fused AdamW on a one-cycle schedule, which remembers the last good weights.

    Parameters
    ----------
    module
        The module to train.
    n_steps
        The length of the schedule.
    lr
        The peak learning rate.
    weight_decay
        Decoupled weight decay, on the weights of linear layers.
    kl_weight
        The weight of the KL divergence, reached after a fifth of training.
    """

    def __init__(
        self,
        module: BaseModuleClass,
        n_steps: int,
        *,
        lr: float = 5e-3,
        weight_decay: float = 0.1,
        kl_weight: float = 1.0,
    ) -> None:
        super().__init__(
            module,
            lr=lr,
            weight_decay=weight_decay,
            max_kl_weight=kl_weight,
            n_epochs_kl_warmup=None,
            n_steps_kl_warmup=n_steps // 5,
        )
        self.n_steps = n_steps
        self.good_state: dict[str, Tensor] | None = None
        self._lowest_loss = float("inf")
        self._sums: dict[str, dict[str, Any]] = {mode: defaultdict(float) for mode in ("train", "validation")}

    def configure_optimizers(self) -> Any:
        """The optimiser and its schedule."""
        weights = {id(m.weight) for m in self.module.modules() if isinstance(m, torch.nn.Linear)}
        trained = [p for p in self.module.parameters() if p.requires_grad]
        groups = [
            {"params": [p for p in trained if id(p) in weights], "weight_decay": self.weight_decay},
            # Embeddings and dispersions have far to move in few steps.
            {"params": [p for p in trained if id(p) not in weights], "weight_decay": 0.0, "lr": 4 * self.lr},
        ]
        optimizer = torch.optim.AdamW(groups, lr=self.lr, betas=(0.9, 0.99), fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, self._share_of_peak)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def _share_of_peak(self, step: int) -> float:
        return min((step + 1) / (0.1 * self.n_steps), 1.0, (self.n_steps - step) / (0.7 * self.n_steps))

    def extra_loss(self, batch: Tensors, inference: dict[str, Any]) -> Tensor | float:
        """What a subclass adds to the module's loss in training."""
        return 0.0

    def training_step(self, batch: Tensors, batch_idx: int) -> Tensor:
        """The loss of one minibatch."""
        inference, _, losses = self.module(batch, loss_kwargs={"kl_weight": self.kl_weight})
        loss = losses.loss + self.extra_loss(batch, inference)
        # Summed over processes, so that they all stop together.
        self._guard(float(self.trainer.strategy.reduce(loss.detach().clone())))
        self._record_losses("train", losses)
        return loss

    def on_train_batch_end(self, outputs: Any, batch: Tensors, batch_idx: int) -> None:
        """Check the weights of the last step, which no later loss would."""
        if self.global_step == self.n_steps:
            with torch.no_grad():
                loss = self.module(batch, loss_kwargs={"kl_weight": self.kl_weight})[2].loss
            self._guard(float(self.trainer.strategy.reduce(loss)))

    def validation_step(self, batch: Tensors, batch_idx: int) -> None:
        """Record the losses of one minibatch."""
        self._record_losses("validation", self.module(batch, loss_kwargs={"kl_weight": self.kl_weight})[2])

    def _guard(self, loss: float) -> None:
        if not abs(loss) < float("inf"):
            raise ValueError(
                f"The loss became NaN or infinite in epoch {self.current_epoch + 1}, so training stopped. "
                "The model keeps its last good weights. The usual cause is too high a learning rate: "
                f"train again with plan_kwargs={{'lr': {min(self.lr / 5, 1e-3):g}}}."
            )
        self._lowest_loss = min(self._lowest_loss, loss)
        diverging = loss > self._lowest_loss + abs(self._lowest_loss)
        if self.global_step % _STEPS_BETWEEN_SNAPSHOTS == 0 and not diverging:
            self.good_state = {name: value.clone() for name, value in self.module.state_dict().items()}

    def record(self, mode: str, n_cells: int, **means: Tensor) -> None:
        """Add to this epoch's averages. Lightning's logging would cost a tenth of each step."""
        for name, mean in means.items():
            self._sums[mode][name] += torch.stack(
                [mean.detach().double() * n_cells, mean.new_tensor(n_cells)]
            )

    def _record_losses(self, mode: str, losses: LossOutput) -> None:
        n = losses.n_obs_minibatch
        reconstruction, kl = losses.reconstruction_loss_sum.detach() / n, losses.kl_local_sum.detach() / n
        self.record(mode, n, loss=losses.loss, reconstruction_loss=reconstruction, kl_local=kl)

    def _log_epoch(self, mode: str) -> None:
        means = {name: float(total / n) for name, (total, n) in self._sums[mode].items()}
        self._sums[mode].clear()
        if means:
            self.log(f"{mode}_loss", means.pop("loss"), prog_bar=True, sync_dist=self.use_sync_dist)
            means["elbo"] = means["reconstruction_loss"] + means["kl_local"]
            self.log_dict({f"{name}_{mode}": x for name, x in means.items()}, sync_dist=self.use_sync_dist)

    def on_train_epoch_end(self) -> None:
        """Log the epoch's averages."""
        self._log_epoch("train")

    def on_validation_epoch_end(self) -> None:
        """Log the epoch's averages."""
        self._log_epoch("validation")
