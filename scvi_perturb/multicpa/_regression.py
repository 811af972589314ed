"""Gaussian process regression from combinations to their mean profiles.

A condition is a row of strengths, one for each single perturbation. The additive kernel says that
effects add. The smooth kernel says that conditions whose additive predictions are alike turn out alike,
which is how saturation and other interactions are learned.
"""

from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor

_RIDGE = 0.3
_ADDITIVE_FLOOR = 0.15
_MOST_FOR_WEIGHTS = 500
_N_COMPONENTS = 64
_FEWEST_TESTS = 3


def _design(strengths: Tensor) -> Tensor:
    n_parts = (strengths > 0).sum(1, keepdim=True)
    return torch.cat([strengths, n_parts > 1, n_parts > 0], dim=1)


def additive_map(strengths: Tensor, changes: Tensor, redundant: Tensor) -> tuple[Tensor, Tensor]:
    """A ridge regression's weights onto the main components of `changes`, and each condition's place.

    A `redundant` condition is placed without its own data, as a new one would be.
    """
    left, spread, _ = torch.linalg.svd(changes, full_matrices=False)
    targets, design = (left * spread)[:, :_N_COMPONENTS], _design(strengths)
    inverse = torch.linalg.solve(design.T @ design + _RIDGE * torch.eye(design.shape[1]), design.T)
    weights, leverage = inverse @ targets, (design * inverse.T).sum(1, keepdim=True)
    fitted = design @ weights
    places = torch.where(redundant[:, None], targets - (targets - fitted) / (1 - leverage), fitted)
    width = (4 * places.var(0, correction=0).sum()).sqrt().clamp(min=1e-9)
    return weights / width, places / width


def _shared_kernels(a: Tensor, a_places: Tensor, b: Tensor, b_places: Tensor) -> Tensor:
    """Additive effects; an offset of combinations; an offset of all perturbed cells; smoothness."""
    (a_combined, a_any), (b_combined, b_any) = _design(a).T[-2:], _design(b).T[-2:]
    perturbed = a_any[:, None] * b_any
    smooth = (-torch.cdist(a_places, b_places).square()).exp() * perturbed
    return torch.stack([a @ b.T, a_combined[:, None] * b_combined, perturbed, smooth])


def _own_kernels(strengths: Tensor) -> Tensor:
    """What a combination shares with no other condition, and the same for a single perturbation."""
    combined, perturbed = _design(strengths).T[-2:]
    return torch.stack([combined, perturbed - combined])


def _kernel_weights(kernels: Tensor, noise: Tensor, changes: Tensor, used: Tensor) -> Tensor:
    """Maximise the marginal likelihood, with features as replicates."""
    size = changes.square().mean() + noise.mean() * 1e-3
    scatter = changes @ changes.T / (changes.shape[1] * size)
    fixed = torch.diag(noise / size + 1e-6) + 10  # the control's own level is unknown too
    with torch.enable_grad():
        logs = torch.full((len(kernels),), -2.0, dtype=kernels.dtype, requires_grad=True)
        optimizer = torch.optim.Adam([logs], lr=0.3)
        for _ in range(40):
            factor = torch.linalg.cholesky(torch.einsum("k,kij->ij", logs.exp() * used, kernels) + fixed)
            optimizer.zero_grad()
            (2 * factor.diagonal().log().sum() + (torch.cholesky_inverse(factor) * scatter).sum()).backward()
            optimizer.step()
    return logs.detach().exp() * used * size


def _shrunk(projected: Tensor, eigenvalues: Tensor, noise: Tensor) -> Tensor:
    """Solve with a signal strength for each feature, whose prior is learned from all features.

    Most genes hardly respond and a few respond strongly. One strength would blur those and keep the
    others' noise.
    """
    strengths = torch.logspace(-3, 3, 19, dtype=projected.dtype)
    squares = projected.square()
    variances = (strength * eigenvalues[:, None] + noise for strength in strengths)
    evidence = torch.stack([-(squares / v + v.log()).sum(0) / 2 for v in variances])
    prior = torch.ones_like(strengths)[:, None]
    for _ in range(20):
        posterior = (evidence + prior.log()).softmax(0)
        prior = posterior.sum(1, keepdim=True) + 1 / len(strengths)
    factors = torch.zeros_like(projected)
    for strength, probability in zip(strengths, posterior, strict=True):
        factors += probability * strength / (strength * eigenvalues[:, None] + noise)
    return projected * factors


@dataclass
class ProfileRegression:
    """A fitted regression. All tensors are float64 on the CPU."""

    strengths: Tensor
    places: Tensor
    map_weights: Tensor
    weights: Tensor
    coefficients: Tensor
    intercept: Tensor
    precision: Tensor

    @classmethod
    def fit(
        cls,
        strengths: Tensor,
        places: tuple[Tensor, Tensor],
        profiles: Tensor,
        n_cells: Tensor,
        variances: Tensor,
        additive: "ProfileRegression | None" = None,
    ) -> tuple["ProfileRegression", Tensor]:
        """Fit log `profiles`, the control's first. `variances` is each feature's noise in one cell.

        The fit is additive, unless the `additive` one is given to build on.
        Also returns each condition's residuals when it is left out.
        """
        map_weights, points = places
        changes = profiles - profiles[0]
        shared, own = _shared_kernels(strengths, points, strengths, points), _own_kernels(strengths)
        smooth = additive is not None
        used = torch.tensor([1, 1, smooth, smooth, 1, smooth], dtype=profiles.dtype)
        some = torch.linspace(0, len(changes) - 1, min(len(changes), _MOST_FOR_WEIGHTS)).long()
        kernels = torch.cat([shared[:, some][:, :, some], torch.diag_embed(own[:, some])])
        weights = _kernel_weights(kernels, variances.mean() / n_cells[some], changes[some], used)
        if additive is not None:
            # The likelihood underrates additivity, as single perturbations are placed by their own data.
            weights[0] += _ADDITIVE_FLOOR * additive.weights[0]
        kernel = torch.einsum("k,kij->ij", weights[:4], shared) + torch.diag(weights[4:] @ own)

        # Contrasts that remove the intercept and give every condition the noise of one cell.
        root = n_cells.sqrt()
        contrasts = torch.linalg.qr(root[:, None], mode="complete").Q[:, 1:].T * root
        eigenvalues, vectors = torch.linalg.eigh(contrasts @ kernel @ contrasts.T)
        eigenvalues, basis = eigenvalues.clamp(min=0), contrasts.T @ vectors
        coefficients = basis @ _shrunk(basis.T @ changes, eigenvalues, variances)
        intercept = n_cells @ (profiles - kernel @ coefficients) / n_cells.sum()
        precision = basis / (eigenvalues + variances.mean()) @ basis.T
        left_out = precision @ changes / precision.diagonal()[:, None].clamp(min=1e-12)
        known = torch.linalg.inv(kernel + torch.diag(variances.mean() / n_cells))
        return cls(strengths, points, map_weights, weights, coefficients, intercept, known), left_out

    def covers(self, strengths: Tensor) -> bool:
        """Whether each part of this condition is in a fitted one."""
        return bool(self.strengths[:, strengths > 0].any(0).all())

    def matches(self, strengths: Tensor) -> Tensor:
        """Which fitted conditions are this one."""
        return (self.strengths - strengths).abs().amax(1) < 1e-5

    def predict(self, strengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """One condition's log profile, and its variance a feature: after the data, and before."""
        same, strengths = self.matches(strengths), strengths[None]
        place = self.places[same][:1] if same.any() else _design(strengths) @ self.map_weights
        own = self.weights[4:] @ _own_kernels(strengths)[:, 0]
        kernel = self.weights[:4] @ _shared_kernels(strengths, place, self.strengths, self.places)[:, 0]
        kernel += own * same / same.sum().clamp(min=1)
        prior = self.weights[:4] @ _shared_kernels(strengths, place, strengths, place)[:, 0, 0] + own
        posterior = (prior - kernel @ self.precision @ kernel).clamp(min=0)
        return self.intercept + kernel @ self.coefficients, posterior, prior

    def to_dict(self) -> dict[str, Any]:
        """Arrays only, which stay on the CPU wherever the model is loaded."""
        return {field.name: getattr(self, field.name).numpy() for field in fields(self)}

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> "ProfileRegression":
        """The inverse of :meth:`to_dict`."""
        return cls(**{name: torch.from_numpy(x) for name, x in state.items()})


def choose_regression(
    strengths: Tensor, profiles: Tensor, n_cells: Tensor, variances: Tensor, guide: ProfileRegression | None
) -> tuple[ProfileRegression, float]:
    """The additive or the smooth regression, whichever better predicts conditions that are left out.

    Also returns the ratio of those errors to the ones that it expects; NaN if too few can be left out.
    Conditions are placed by the predictions of `guide`, if there is one.
    """
    present = strengths > 0
    redundant = present.any(1) & ~(present & (present.sum(0) < 2)).any(1)
    guides = profiles if guide is None else torch.stack([guide.predict(row)[0] for row in strengths])
    places = additive_map(strengths, guides - guides[0], redundant)
    data = strengths, places, profiles, n_cells, variances
    fits, n_tests = [ProfileRegression.fit(*data)], int(redundant.sum())
    if n_tests < _FEWEST_TESTS:
        return fits[0][0], float("nan")
    if n_tests >= 2 * _FEWEST_TESTS:
        fits.append(ProfileRegression.fit(*data, additive=fits[0][0]))
    regression, residuals = min(fits, key=lambda fit: fit[1][redundant].square().mean(1).log().mean())
    ratios = residuals.square().mean(1) * regression.precision.diagonal()
    return regression, float(ratios[redundant].median())
