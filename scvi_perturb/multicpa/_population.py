"""A few control cells that stand for all of them, so that a condition's mean is quick to decode."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._core._cells import Cells, Tensors, condition_tensors, repeated
from .._core._labels import Condition
from .._core._responses import expected_features, misfit
from .._core._schema import Schema
from ._module import MultiCPAModule

_FEWEST_MEMBERS, _VALUES_FOR_MEMBERS = 96, 300_000
_CONTROLS_FOR_MEANS = 5000


def covariate_groups(cells: Cells) -> np.ndarray:
    """Number the combinations of categories that controls have. Other cells get -1."""
    codes = np.unique(np.c_[np.zeros(len(cells), int), cells.categories], axis=0, return_inverse=True)[1]
    present = np.unique(codes[cells.is_control])
    return np.where(np.isin(codes, present), np.searchsorted(present, codes), -1)


def _decode(module: MultiCPAModule, schema: Schema, z: Tensor, log_library: Tensor, tensors: Tensors) -> Any:
    generative = module.generative(z, log_library, tensors)
    return generative["px"], expected_features(generative["px"], generative.get("py"), schema)


@dataclass
class Population:
    """Members from each covariate group, with factors that make them average to the whole group."""

    z: Tensor
    log_library: Tensor
    categories: Tensor
    continuous: Tensor
    groups: Tensor
    group_shares: Tensor
    factors: Tensor
    typical_misfit: Tensor

    @classmethod
    def of(cls, module: MultiCPAModule, cells: Cells, groups: np.ndarray) -> "Population":
        """Choose members from the controls among `cells`."""
        schema, device, rng = cells.schema, module.device, np.random.default_rng(0)
        controls = rng.permutation(np.flatnonzero(cells.is_control))
        sizes = np.bincount(groups[controls])
        by_group = np.split(controls[np.argsort(groups[controls], kind="stable")], sizes.cumsum()[:-1])

        def first(total: int) -> np.ndarray:
            return np.sort(np.concatenate([rows[: max(2, total // len(sizes))] for rows in by_group]))

        def group_means(rows: np.ndarray) -> tuple[Tensor, list[Tensor]]:
            codes, kept = torch.tensor(groups[rows], device=device), []
            sums = torch.zeros(len(sizes), schema.n_features, device=device)
            subset = cells.subset(rows)
            for run, tensors in zip(subset.runs(), subset.batches(device), strict=True):
                inference = module.inference(tensors)
                z, log_library = inference["qz"].loc, inference["log_library"]
                px, expected = _decode(module, schema, z, log_library, tensors)
                sums.index_add_(0, codes[run], expected)
                fit = misfit(tensors["X"], px, schema)
                kept.append((z, log_library, tensors["categories"], tensors["continuous"], codes[run], fit))
            return sums / codes.bincount()[:, None], [torch.cat(column) for column in zip(*kept, strict=True)]

        n_members = max(_FEWEST_MEMBERS, _VALUES_FOR_MEMBERS // max(len(schema.genes), 300))
        whole, (*_, fits) = group_means(first(_CONTROLS_FOR_MEANS))
        part, (z, log_library, categories, continuous, codes, _) = group_means(first(n_members))
        group_shares, factors = z.new_tensor(sizes / sizes.sum()), (whole + 1e-9) / (part + 1e-9)
        return cls(z, log_library, categories, continuous, codes, group_shares, factors, fits.median())

    def group_means(
        self, module: MultiCPAModule, schema: Schema, condition: Condition, offset: Tensor | float = 0.0
    ) -> Tensor:
        """The networks' mean profile of each group, with continuous covariates moved by `offset`."""
        tensors = repeated(condition_tensors([condition], schema), len(self.z), self.z.device)
        tensors |= {"categories": self.categories, "continuous": self.continuous + offset}
        expected = _decode(module, schema, self.z, self.log_library, tensors)[1]
        membership = (self.groups == torch.arange(len(self.factors), device=self.z.device)[:, None]).float()
        return membership / membership.sum(1, keepdim=True) @ expected * self.factors

    def mean(self, module: MultiCPAModule, schema: Schema, condition: Condition) -> Tensor:
        """The networks' mean profile of all controls."""
        return self.group_shares @ self.group_means(module, schema, condition)

    def covariate_factors(
        self, module: MultiCPAModule, cells: Cells, groups: np.ndarray, code: int
    ) -> Tensor:
        """What turns a condition's measured mean into that at the controls' batches and covariates."""
        schema, condition = cells.schema, cells.conditions[code]
        own = (cells.condition_codes == code) & (groups >= 0)
        own_shares = self.z.new_tensor(np.bincount(groups[own], minlength=len(self.factors)) / own.sum())
        standard = actual = self.group_means(module, schema, condition)
        if schema.moments:
            offset = cells.continuous[own].mean(0) - cells.continuous[cells.is_control].mean(0)
            actual = self.group_means(module, schema, condition, self.z.new_tensor(offset))
        return (self.group_shares @ standard + 1e-6) / (own_shares @ actual + 1e-6)
