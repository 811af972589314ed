"""Adversarial training, and the counterfactual error on validation cells."""

from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call

from .._core._cells import Tensors
from .._core._training_plan import OneCycleTrainingPlan
from ._module import MultiCPAModule


class AdversarialPlan(OneCycleTrainingPlan):
    """Trains the adversary to read the basal state, and the encoder to stop it.

    Each side's loss treats the other side's weights as constants, so one backward pass serves both.

    Parameters
    ----------
    module
        The module to train.
    n_steps
        The length of the schedule.
    adversary_weight
        The weight of the adversary's cross-entropy against the encoder.
    penalty_weight
        The weight of the adversary's gradient penalty.
    kl_weight
        The weight of the basal state's KL divergence.
    **kwargs
        ``lr`` and ``weight_decay``.
    """

    module: MultiCPAModule

    def __init__(
        self,
        module: MultiCPAModule,
        n_steps: int,
        *,
        adversary_weight: float = 20.0,
        penalty_weight: float = 0.1,
        kl_weight: float = 3.0,
        **kwargs: float,
    ) -> None:
        super().__init__(module, n_steps, kl_weight=kl_weight, **kwargs)
        self.adversary_weight, self.penalty_weight = adversary_weight, penalty_weight
        self._validation_means: list[tuple[Tensor, Tensor]] = []

    def extra_loss(self, batch: Tensors, inference: dict[str, Any]) -> Tensor:
        """Both sides' losses, averaged over the joint, RNA and protein states."""
        # Predictions start from posterior means, which reveal more than samples do.
        states = [q.loc for q in (inference["qz"], *inference["unimodal"])]
        z = torch.cat(states)
        labels = {name: batch[name].repeat(len(states), 1) for name in ("parts", "doses", "categories")}
        constants = {name: value.detach() for name, value in self.module.adversary.named_parameters()}
        confusion = functional_call(self.module.adversary, constants, (z, labels)).mean()

        probe = z.detach().requires_grad_()
        guesses = self.module.adversary(probe, labels)
        (slope,) = torch.autograd.grad(guesses.sum(), probe, create_graph=True)
        self.record("train", len(batch["X"]), adversary_loss=guesses.mean())
        adversary_loss = guesses.mean() + self.penalty_weight * slope.square().sum(-1).mean()
        return adversary_loss - self.adversary_weight * confusion
