"""Optimal transport between control and perturbed cells."""

from typing import Literal

import ot
import torch
from torch import Tensor

from .._core._neighbours import nearest

Transport = Literal["sinkhorn", "exact"]

_MARGINAL_TOLERANCE = 0.03  # of any one point's mass
_VOTES, _NEIGHBOURHOOD = 5, 30
_LEAST_SUPPORT = 0.4
_MOST_LOST_FIT = 1.03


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
    for attempt in range(12 if method == "sinkhorn" else 1):
        if method == "exact":
            plan, log = ot.emd(a, b, cost, numItermax=100_000_000, log=True)
        else:
            plan = ot.sinkhorn(a, b, cost, reg * 2**attempt, numItermax=500, stopThr=1e-5, warn=False)
            log = {}
        missed = torch.cat([plan.sum(1) / a, plan.sum(0) / b]).sub(1).abs().max()
        if missed < _MARGINAL_TOLERANCE and not log.get("warning"):
            return plan
    raise ValueError(f"No {method} transport plan converged. Check the training loss, and train again.")


def _unshifted(controls: Tensor, perturbed: Tensor, masses: Tensor) -> Tensor:
    return perturbed - perturbed.mean(0) + masses @ controls / masses.sum()


def _mean_gap(controls: Tensor, perturbed: Tensor, masses: Tensor) -> Tensor:
    """How far perturbed cells, less the overall shift, are from the nearest controls that have mass."""
    distances = nearest(_unshifted(controls, perturbed, masses), controls[masses > 0], _VOTES)[0]
    return distances.square().mean()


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

    def voted(voters: Tensor) -> Tensor:
        return share(nearest(voters, controls, _VOTES)[1]) / expected

    def settled(masses: Tensor) -> Tensor:
        # The shift is biased while unmatched controls count towards it, so the two are found in turns.
        for _ in range(3):
            masses = voted(_unshifted(controls, perturbed, masses))
        return masses

    # Where proportions differ greatly, the difference of the means leads from one cell type to another,
    # and the turns never leave it. So they also start from no shift at all.
    masses, other = settled(masses), settled(voted(perturbed))
    if _mean_gap(controls, perturbed, other) * _MOST_LOST_FIT < _mean_gap(controls, perturbed, masses):
        masses = other
    supported = masses >= min(_LEAST_SUPPORT, float(masses.max()))
    # A few stray pairs in an unmatched population would draw all of its attention.
    surrounded = supported & (supported[neighbourhood].float().mean(1) >= 0.5)
    return masses * (surrounded if surrounded.any() else supported)


def confirmed_masses(
    masses: Tensor, latent: tuple[Tensor, Tensor], expression: tuple[Tensor, Tensor]
) -> Tensor:
    """Also drop the controls that have no counterpart in expression, if no perturbed cells miss them.

    The latent space can put a cell type between two others, where it wins their votes. Expression does
    not, but it loses types with a large response of their own. Each view is (controls, perturbed).
    """
    kept = (masses > 0) & (control_masses(*expression) > 0)
    if not kept.any():
        return masses
    fewer = torch.zeros_like(masses).masked_scatter(kept, control_masses(latent[0][kept], latent[1]))

    def gap(weights: Tensor) -> Tensor:
        first, second = (_mean_gap(*view, weights) for view in (latent, expression))
        return first * second

    return fewer if gap(fewer) <= _MOST_LOST_FIT * gap(masses) else masses
