"""Pairs of control and perturbed cells, and the shift that a query cell takes from them."""

from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._core._neighbours import novelty
from ._attention import attention_weights, most_similar, weighted_sum
from ._contexts import Context
from ._transport import Transport, confirmed_masses, control_masses, transport_plan

N_DEPTHS = 2
"""After its latent coordinates, a state has the cell's log library and the log total of its values."""

LOCAL_KEYS = 25
_BLOCK = 1000


def pair_cells(
    states: Tensor, expression: Tensor | None, context: Context, method: Transport
) -> tuple[np.ndarray, np.ndarray, Tensor]:
    """The controls that have counterparts, the likeliest partner of each, and their shifts.

    A shift leads to the plan's weighted mean of partners. The context's cells must be in random order.
    Where there are no labels, `expression` gives a second opinion on which controls have counterparts.
    """
    latent = states[:, :-N_DEPTHS]
    masses = control_masses(latent[context.controls], latent[context.perturbed])
    if expression is not None:
        views = [(x[context.controls], x[context.perturbed]) for x in (latent, expression)]
        masses = confirmed_masses(masses, *views)
    controls, masses = context.controls[(masses > 0).cpu().numpy()], masses[masses > 0]
    n_blocks = min(ceil(max(len(controls), len(context.perturbed)) / _BLOCK), ceil(len(controls) / 100))
    partners, shifts = np.empty_like(controls), -states[controls]
    for block in (slice(i, None, n_blocks) for i in range(n_blocks)):
        # Every block needs enough perturbed cells to hold each population.
        targets = context.perturbed[block] if len(context.perturbed) > _BLOCK else context.perturbed
        plan = transport_plan(latent[controls[block]], latent[targets], masses[block], method)
        partners[block] = targets[plan.argmax(1).cpu().numpy()]
        shifts[block] += (plan / plan.sum(1, keepdim=True)).float() @ states[targets]
    return controls, partners, shifts


class Attention(NamedTuple):
    """Where query cells look. What is left of each row's weight goes to the global shift."""

    weights: Tensor
    positions: Tensor


@dataclass
class Pairs:
    """One perturbation's paired controls, and how to attend to them."""

    keys: Tensor
    shifts: Tensor
    spacings: Tensor
    global_shift: Tensor
    n_keys: int = LOCAL_KEYS
    """How many keys a cell from an unseen context attends to."""
    shrinkage: float = 0.0
    """The weight that such a cell gives the global shift."""
    unseen_novelty: float = 2.0
    """The novelty from which a cell is treated as such."""

    def attend(self, queries: Tensor, ratio: float | None = None) -> Attention:
        """Attend to `ratio` of the keys; by default, more widely the less a cell is like any of them."""
        if ratio is not None:
            if not 0 < ratio <= 1:
                raise ValueError(f"`ratio` is {ratio}. Pass a share above 0 and at most 1, or None.")
            similarities, positions = most_similar(queries, self.keys, max(1, round(ratio * len(self.keys))))
            return Attention(similarities.softmax(1), positions)
        similarities, positions = most_similar(queries, self.keys, self.n_keys)
        unlike = novelty(queries, self.keys, self.spacings)
        unseen = ((unlike - 1) / max(self.unseen_novelty - 1, 1e-3)).clamp(0, 1)[:, None]
        local = attention_weights(similarities, min(LOCAL_KEYS, max(len(self.keys) // 6, 1)))
        wide = similarities.softmax(1) * (1 - self.shrinkage)
        return Attention(torch.lerp(local, wide, unseen), positions)

    def shift(self, attention: Attention) -> Tensor:
        """Each query cell's shift."""
        rest = 1 - attention.weights.sum(1, keepdim=True)
        return weighted_sum(attention.weights, attention.positions, self.shifts) + rest * self.global_shift
