"""Pull each condition's predicted mean towards a regression on the measured means.

The networks are good at how cells differ, and the regression at what a combination does on average.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._core._cells import Cells, condition_tensors
from .._core._labels import Condition
from .._core._schema import Schema
from ._measuring import FEWEST_CELLS, Measured, measure_proteins, measure_rna
from ._module import MultiCPAModule
from ._population import Population, covariate_groups
from ._regression import ProfileRegression, additive_map

_SHARE_IF_NEW, _SHARE_IF_MEASURED = 0.25, 0.05  # the networks' say in a mean
_FEWEST_TESTS = 3


def _strengths(module: MultiCPAModule, schema: Schema, conditions: list[Condition]) -> Tensor:
    """Conditions by single perturbations."""
    tensors = {name: x.to(module.device) for name, x in condition_tensors(conditions, schema).items()}
    table = torch.zeros(len(conditions), len(module.perturbations.weight), dtype=torch.float64)
    return table.scatter_add_(1, tensors["parts"].cpu(), module.dose_response(**tensors).cpu().double())


def _at_control_covariates(
    measured: Measured,
    features: slice,
    module: MultiCPAModule,
    population: Population,
    cells: Cells,
    groups: np.ndarray,
) -> Tensor:
    """The measured means, had each condition had the controls' mix of batches and covariates."""
    means = measured.means.clone()
    if not cells.schema.keys.covariates:
        return means
    centre = cells.continuous[cells.is_control].mean(0)
    for row, code in enumerate(measured.codes):
        own = (cells.condition_codes == code) & (groups >= 0)
        mix = population.z.new_tensor(np.bincount(groups[own], minlength=len(population.factors)) / own.sum())
        offset = population.z.new_tensor(cells.continuous[own].mean(0) - centre)
        standard = population.group_means(module, cells.schema, cells.conditions[code])
        actual = (
            population.group_means(module, cells.schema, cells.conditions[code], offset)
            if len(offset)
            else standard
        )
        means[row] *= ((population.group_shares @ standard + 1e-6) / (mix @ actual + 1e-6))[features].cpu()
    return means


def _fit_regression(
    strengths: Tensor, profiles: Tensor, measured: Measured, guide: ProfileRegression | None
) -> tuple[ProfileRegression, float]:
    """The additive or the smooth regression, whichever better predicts conditions that are left out.

    Also returns the ratio of those errors to the ones that it expects; NaN if too few can be left out.
    """
    present = strengths > 0
    redundant = present.any(1) & ~(present & (present.sum(0) < 2)).any(1)
    # RNA places conditions more surely than a few proteins do.
    guides = profiles if guide is None else torch.stack([guide.predict(row)[0] for row in strengths])
    places = additive_map(strengths, guides - guides[0], redundant)
    data = strengths, places, profiles, measured.n_cells, measured.variances
    fits, n_tests = [ProfileRegression.fit(*data)], int(redundant.sum())
    if n_tests < _FEWEST_TESTS:
        return fits[0][0], float("nan")
    if n_tests >= 2 * _FEWEST_TESTS:
        fits.append(ProfileRegression.fit(*data, additive=fits[0][0]))
    regression, residuals = min(fits, key=lambda fit: fit[1][redundant].square().mean(1).log().mean())
    return regression, float(
        (residuals.square().mean(1) * regression.precision.diagonal())[redundant].median()
    )


class Correction(NamedTuple):
    """What the calibration says of one condition."""

    factors: Tensor
    """For each gene, then each protein."""
    confidence: float
    expected_error: float
    in_range: bool


@dataclass
class Calibration:
    """The population, and a regression for RNA and for protein."""

    population: Population
    regressions: list[ProfileRegression | None]
    error_scale: float

    @classmethod
    def fit(cls, module: MultiCPAModule, cells: Cells) -> "Calibration":
        """Fit to the training cells."""
        schema, groups = cells.schema, covariate_groups(cells)
        population = Population.of(module, cells, groups)
        codes = np.where(groups >= 0, cells.condition_codes, -1)
        regressions: list[ProfileRegression | None] = []
        scales = []
        for measure, features in zip((measure_rna, measure_proteins), _features(schema), strict=False):
            measured = measure(cells, codes)
            regression, scale = None, float("nan")
            if len(measured.codes) > 1 and measured.n_cells[0] >= FEWEST_CELLS:
                profiles = _at_control_covariates(
                    measured, features, module, population, cells, groups
                ).log1p()
                strengths = _strengths(module, schema, [cells.conditions[code] for code in measured.codes])
                regression, scale = _fit_regression(
                    strengths, profiles, measured, next(iter(regressions), None)
                )
            regressions.append(regression)
            scales.append(scale)
        return cls(population, regressions, scales[0])

    def correction(self, module: MultiCPAModule, schema: Schema, condition: Condition) -> Correction:
        """Factors for the networks' output, and how sure the regression is of the RNA."""
        strengths = _strengths(module, schema, [condition])[0]
        group_means = self.population.group_means(module, schema, condition)
        decoded = (self.population.group_shares @ group_means).cpu().double()
        factors, verdict = torch.ones_like(decoded), (0.0, 1.0, False)
        for regression, features in zip(self.regressions, _features(schema), strict=True):
            if regression is None or not regression.strengths[:, strengths > 0].any(0).all():
                continue  # A part has too few cells: the networks stand alone.
            profile, variance, prior = regression.predict(strengths)
            share = _SHARE_IF_MEASURED if regression.matches(strengths).any() else _SHARE_IF_NEW
            blend = torch.lerp(profile.clamp(min=0), decoded[features].log1p(), share)
            factors[features] = (blend.expm1() + 1e-9) / (decoded[features] + 1e-9)
            if regression is self.regressions[0]:
                tested = not np.isnan(self.error_scale)
                error = float(variance) * (self.error_scale if tested else 1)
                change = float((blend - regression.intercept).square().mean())
                n_parts = (regression.strengths > 0).sum(1)
                in_range = len(condition) <= n_parts.max() and float(strengths.max()) <= 1 + 1e-5
                verdict = (
                    1 - float(variance / prior.clamp(min=1e-12)),
                    error / (error + change + 1e-12),
                    bool(in_range),
                )
        return Correction(factors.float().to(module.device), *verdict)

    def to_dict(self) -> dict[str, Any]:
        """Built-in types, arrays and tensors only."""
        regressions = [regression and regression.to_dict() for regression in self.regressions]
        return {
            "population": self.population.to_dict(),
            "regressions": regressions,
            "error_scale": self.error_scale,
        }

    @classmethod
    def from_dict(cls, state: dict[str, Any], device: torch.device) -> "Calibration":
        """The inverse of :meth:`to_dict`."""
        regressions = [
            regression and ProfileRegression.from_dict(regression) for regression in state["regressions"]
        ]
        return cls(Population.from_dict(state["population"], device), regressions, state["error_scale"])


def _features(schema: Schema) -> list[slice]:
    """Where the genes are in a profile, and the proteins if there are any."""
    return [slice(len(schema.genes)), slice(len(schema.genes), None)][: 1 + bool(schema.proteins)]
