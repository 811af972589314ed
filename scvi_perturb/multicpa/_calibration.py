"""Pull each condition's predicted mean towards a regression on the measured means.

The networks are good at how cells differ, and the regression at what a combination does on average.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from .._core._cells import Cells, condition_tensors
from .._core._labels import Condition
from .._core._matrix import Matrix, blocks, dense
from .._core._schema import Schema
from ._module import MultiCPAModule
from ._population import Population, covariate_groups
from ._regression import ProfileRegression, additive_map

_NETWORK_SHARE = 0.25
_FEWEST_CELLS, _MOST_CONDITIONS = 5, 3000
_FEWEST_TESTS = 3


class Measured(NamedTuple):
    """The conditions that have enough cells, the control first."""

    codes: np.ndarray
    means: Tensor
    n_cells: Tensor
    variances: Tensor
    """Each feature's variance in one cell, on the scale of log1p of the mean."""


def _measure(matrix: Matrix, codes: np.ndarray, n_conditions: int, total: float | None) -> Measured:
    """Mean profiles, of cells normalised to `total` if that is given. Code -1 leaves a cell out."""
    codes = np.where((matrix.rows >= 0) & ((matrix.totals > 0) | (total is None)), codes, -1)
    sizes = np.bincount(codes + 1, minlength=n_conditions + 1)[1:]
    largest = np.argsort(-sizes, kind="stable")[:_MOST_CONDITIONS]
    kept = np.union1d([0], largest[sizes[largest] >= _FEWEST_CELLS])
    scales = np.ones(len(codes)) if total is None else total / np.maximum(matrix.totals, 1e-12)
    moments = np.zeros((2, len(kept), matrix.shape[1]))
    for rows in blocks(*matrix.shape):
        cells = rows.start + np.flatnonzero(np.isin(codes[rows], kept))
        if len(cells):
            block, where = (
                matrix.unlogged(cells),
                (np.searchsorted(kept, codes[cells]), np.arange(len(cells))),
            )
            squares = block.power(2) if sparse.issparse(block) else block**2
            for moment, values, power in zip(moments, (block, squares), (1, 2), strict=True):
                summing = sparse.csr_matrix((scales[cells] ** power, where), shape=(len(kept), len(cells)))
                used = np.unique(where[0])
                moment[used] += dense(summing[used].astype(np.float32) @ values)
    n_cells = sizes[kept].astype(float)
    means, squares = moments / np.maximum(n_cells, 1)[:, None]
    variances = n_cells @ (np.maximum(squares - means**2, 0) / (1 + means) ** 2) / max(n_cells.sum(), 1)
    return Measured(kept, *map(torch.from_numpy, (means, n_cells, variances + 1e-4)))


def _strengths(module: MultiCPAModule, schema: Schema, conditions: list[Condition]) -> Tensor:
    """Conditions by single perturbations."""
    tensors = {name: x.to(module.device) for name, x in condition_tensors(conditions, schema).items()}
    table = torch.zeros(len(conditions), len(schema.perturbations), dtype=torch.float64)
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
    testable = int(redundant.sum()) >= _FEWEST_TESTS
    fits = [
        ProfileRegression.fit(strengths, places, profiles, measured.n_cells, measured.variances, smooth)
        for smooth in (False, True)[: 1 + (testable and int(redundant.sum()) >= 2 * _FEWEST_TESTS)]
    ]
    if not testable:
        return fits[0][0], float("nan")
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
        for matrix, total, features in zip(
            (cells.rna, cells.proteins), (schema.totals[1], None), _features(schema), strict=False
        ):
            assert matrix is not None
            measured = _measure(matrix, codes, len(cells.conditions), total)
            regression, scale = None, float("nan")
            if len(measured.codes) > 1 and measured.n_cells[0] >= _FEWEST_CELLS:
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
            blend = torch.lerp(profile.clamp(min=0), decoded[features].log1p(), _NETWORK_SHARE)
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
