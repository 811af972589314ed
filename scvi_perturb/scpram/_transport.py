"""Optimal transport between control and perturbed cells."""

from typing import Literal

import ot
import torch
from torch import Tensor

from .._core._neighbours import nearest

Transport = Literal["sinkhorn", "exact"]

_MARGINAL_TOLERANCE = 0.01
_VOTES, _NEIGHBOURHOOD = 5, 30
_LEAST_SUPPORT = 0.4


def transport_plan(
    source: Tensor, target: Tensor, mass: Tensor, method: Transport = "sinkhorn", reg: float = 0.05
) -> Tensor:
    r"""The plan that moves `mass` on the `source` points to equal masses on the `target` points.

    .. math:: \min_P \langle P, C \rangle - \varepsilon H(P), \quad P 1 = a, \quad P^T 1 = 1 / m,
              \quad C_{ij} = \lVert x_i - y_j \rVert^2

    `source` is n by d, `target` m by d and the plan n by m. :math:`\varepsilon` is `reg` times the mean
    cost, once what depends on a row or a column alone is taken out; it is 0 for exact transport.
    A Sinkhorn plan that misses its marginals is solved again with twice the :math:`\varepsilon`.
    """
    a = mass.double() / mass.double().sum()
    b = a.new_full((len(target),), 1 / len(target))
    cost = torch.cdist(source.double(), target.double()).square_()
    # Constants on rows and columns leave the plan as it is. Without them a shared shift costs nothing.
    cost -= a @ cost
    cost -= cost.amin(1, keepdim=True)
    cost -= cost.amin(0)
    cost /= cost.mean().clamp(min=1e-12)
    for attempt in range(8 if method == "sinkhorn" else 1):
        if method == "exact":
            plan, log = ot.emd(a, b, cost, numItermax=100_000_000, log=True)
        else:
            plan = ot.sinkhorn(a, b, cost, reg * 2**attempt, numItermax=500, stopThr=1e-5, warn=False)
            log = {}
        missed = (plan.sum(1) - a).abs().sum() + (plan.sum(0) - b).abs().sum()
        if missed < _MARGINAL_TOLERANCE and plan.sum(1).min() > 0 and not log.get("warning"):
            return plan
    raise ValueError(f"No {method} transport plan converged. Check the training loss, and train again.")


def control_masses(controls: Tensor, perturbed: Tensor) -> Tensor:
    """How common each control's state is among perturbed cells: 1 if equally so, and 0 if it is absent.

    With equal masses, transport would pair a population that has no perturbed counterpart with another.
    So each perturbed cell, less the overall shift, votes for its nearest controls. Votes are smoothed,
    and divided by those that controls give each other, as central cells win votes from everyone.
    """
    neighbourhood = nearest(controls, controls, min(_NEIGHBOURHOOD, len(controls) // 3 + _VOTES + 1))[1]

    def share(votes: Tensor) -> Tensor:
        counts = torch.bincount(votes.ravel(), minlength=len(controls)).to(controls.dtype)
        return (counts[neighbourhood].mean(1) + 1e-3) / counts.mean()

    masses = controls.new_ones(len(controls))
    if len(controls) <= _VOTES:
        return masses
    expected = share(neighbourhood[:, 1 : _VOTES + 1]) + 0.02
    # The shift is biased while unmatched controls count towards it, so the two are found in turns.
    for _ in range(3):
        shift = perturbed.mean(0) - masses @ controls / masses.sum()
        masses = share(nearest(perturbed - shift, controls, _VOTES)[1]) / expected
    return masses * (masses >= min(_LEAST_SUPPORT, float(masses.max())))
