"""Pull each condition's predicted mean towards a regression on the measured means.

The networks are good at how cells differ, and the regression at what a combination does on average.
"""

from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor

from .._core._cells import Cells, condition_tensors
from .._core._labels import Condition
from .._core._schema import Schema
from ._measuring import FEWEST_CELLS, measure_proteins, measure_rna
from ._module import MultiCPAModule
from ._population import Population, covariate_groups
from ._regression import ProfileRegression, choose_regression

_SHARE_IF_NEW, _SHARE_IF_MEASURED = 0.25, 0.05  # the networks' say in a mean


class Trust(NamedTuple):
    """How sure the regression is of a condition's RNA. The defaults are for one that it cannot predict."""

    confidence: float = 0.0
    expected_error: float = 1.0
    in_range: bool = False


class Correction(NamedTuple):
    """What the calibration says of one condition."""

    factors: Tensor
    """For the networks' output of each gene and protein."""
    profile: Tensor
    """The mean that they give the training controls."""
    trust: Trust


@dataclass
class Calibration:
    """The population, and a regression for RNA and for protein. None where too few cells were measured."""

    population: Population
    regressions: list[ProfileRegression | None]
    error_scale: float

    @classmethod
    def fit(cls, module: MultiCPAModule, cells: Cells) -> "Calibration":
        """Fit to the training cells."""
        schema, groups = cells.schema, covariate_groups(cells)
        population = Population.of(module, cells, groups)
        codes = np.where(groups >= 0, cells.condition_codes, -1)
        modalities = [measure_rna(cells.rna, schema.depth, codes)]
        if cells.proteins is not None:
            modalities.append(measure_proteins(cells.proteins, codes))
        # The factors cover every feature, so the modalities share them.
        factors_of = cache(partial(population.covariate_factors, module, cells, groups))
        fits: list[tuple[ProfileRegression | None, float]] = []
        for measured, features in zip(modalities, _features(schema), strict=True):
            if len(measured.codes) < 2 or measured.n_cells[0] < FEWEST_CELLS:
                fits.append((None, float("nan")))
                continue
            means = measured.means
            if schema.keys.covariates:
                means = means * torch.stack([factors_of(code) for code in measured.codes])[:, features].cpu()
            strengths = _strengths(module, schema, [cells.conditions[code] for code in measured.codes])
            # RNA places conditions more surely than a few proteins do.
            guide = fits[0][0] if fits else None
            fits.append(
                choose_regression(strengths, means.log1p(), measured.n_cells, measured.variances, guide)
            )
        return cls(population, [regression for regression, _ in fits], error_scale=fits[0][1])

    def correction(self, module: MultiCPAModule, schema: Schema, condition: Condition) -> Correction:
        """Blend the regression's mean for a condition with the networks'."""
        strengths = _strengths(module, schema, [condition])[0]
        mean = self.population.mean(module, schema, condition)
        decoded = mean.cpu().double()
        factors, trust = torch.ones_like(decoded), Trust()
        for regression, features in zip(self.regressions, _features(schema), strict=True):
            if regression is None or not regression.covers(strengths):
                continue  # A part has too few cells: the networks stand alone.
            profile, variance, prior = regression.predict(strengths)
            share = _SHARE_IF_MEASURED if regression.matches(strengths).any() else _SHARE_IF_NEW
            blend = torch.lerp(profile.clamp(min=0), decoded[features].log1p(), share)
            factors[features] = (blend.expm1() + 1e-9) / (decoded[features] + 1e-9)
            if regression is self.regressions[0]:
                error = float(variance) * (1 if np.isnan(self.error_scale) else self.error_scale)
                change = float((blend - regression.intercept).square().mean())
                most_parts = int((regression.strengths > 0).sum(1).max())
                trust = Trust(
                    confidence=1 - float(variance / prior.clamp(min=1e-12)),
                    expected_error=error / (error + change + 1e-12),
                    in_range=len(condition) <= most_parts and float(strengths.max()) <= 1 + 1e-5,
                )
        factors = factors.to(mean)
        return Correction(factors, mean * factors, trust)

    def to_dict(self) -> dict[str, Any]:
        """Built-in types, arrays and tensors only."""
        regressions = [regression and regression.to_dict() for regression in self.regressions]
        return vars(self) | {"population": vars(self.population), "regressions": regressions}

    @classmethod
    def from_dict(cls, state: dict[str, Any], device: torch.device) -> "Calibration":
        """The inverse of :meth:`to_dict`."""
        population = Population(**move_data_to_device(state["population"], device))
        regressions = [saved and ProfileRegression.from_dict(saved) for saved in state["regressions"]]
        return cls(population, regressions, state["error_scale"])


def _strengths(module: MultiCPAModule, schema: Schema, conditions: list[Condition]) -> Tensor:
    """Conditions by single perturbations, as the regression takes them."""
    tensors = condition_tensors(conditions, schema)
    strengths = module.dose_response(**move_data_to_device(tensors, module.device))
    table = torch.zeros(len(conditions), len(module.perturbations.weight), dtype=torch.float64)
    return table.scatter_add_(1, tensors["parts"], strengths.cpu().double())


def _features(schema: Schema) -> list[slice]:
    """Where the genes are in a profile, and the proteins if there are any."""
    n_genes = len(schema.genes)
    return [slice(n_genes), slice(n_genes, None)] if schema.proteins else [slice(n_genes)]
