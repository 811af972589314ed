"""Adversarial training, and the counterfactual error on validation cells."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call

from .._core._cells import Tensors
from .._core._splitting import CellSplitter
from .._core._training_plan import OneCycleTrainingPlan
from ._module import MultiCPAModule
from ._validation import counterfactual_error

_CELLS_FOR_COUNTERFACTUALS = 600


class AdversarialPlan(OneCycleTrainingPlan):
    """Trains the adversary to read the basal state, and the encoder to stop it.

    Each side's loss treats the other side's weights as constants, so one backward pass serves both.

    Parameters
    ----------
    module
        The module to train.
    n_steps
        The length of the schedule.
    splitter
        The split of the cells.
    adversary_weight
        The weight of the adversary's cross-entropy against the encoder.
    penalty_weight
        The weight of the adversary's gradient penalty.
    **kwargs
        ``lr``, ``weight_decay`` and ``kl_weight``.
    """

    module: MultiCPAModule

    def __init__(
        self,
        module: MultiCPAModule,
        n_steps: int,
        splitter: CellSplitter,
        *,
        adversary_weight: float = 20.0,
        penalty_weight: float = 0.1,
        **kwargs: float,
    ) -> None:
        super().__init__(module, n_steps, **kwargs)
        self.adversary_weight, self.penalty_weight = adversary_weight, penalty_weight
        is_control = splitter.cells.is_control
        self._controls, self._perturbed = (
            splitter.cells.subset(rows).at_most(_CELLS_FOR_COUNTERFACTUALS)
            for rows in (np.flatnonzero(is_control), splitter.val_idx[~is_control[splitter.val_idx]])
        )

    def on_validation_epoch_end(self) -> None:
        """Log the epoch's averages, and the counterfactual error."""
        super().on_validation_epoch_end()
        if len(self._perturbed):
            error = counterfactual_error(self.module, self._perturbed, self._controls)
            self.log("counterfactual_error_validation", error, sync_dist=self.use_sync_dist)

    def extra_loss(self, batch: Tensors, inference: dict[str, Any]) -> Tensor:
        """Both sides' losses, averaged over the joint, RNA and protein states."""
        # Predictions start from posterior means, which reveal more than samples do.
        states = [q.loc for q in (inference["qz"], *inference["unimodal"])]
        z = torch.cat(states)
        labels = self.module.adversary.labels(batch).repeat(len(states), 1)
        constants = {name: value.detach() for name, value in self.module.adversary.named_parameters()}
        # The encoder wants the adversary to guess base rates. Wanting it to be wrong makes them circle.
        base_rates = labels.mean(0).expand_as(labels)
        confusion = functional_call(self.module.adversary, constants, (z, base_rates)).mean()

        probe = z.detach().requires_grad_()
        guesses = self.module.adversary(probe, labels)
        (slope,) = torch.autograd.grad(guesses.sum(), probe, create_graph=True)
        self.record("train", len(batch["X"]), adversary_loss=guesses.mean())
        adversary_loss = guesses.mean() + self.penalty_weight * slope.square().sum(-1).mean()
        return adversary_loss + self.adversary_weight * confusion
