"""The expected error of a prediction, from how unlike a cell is to the controls that it attends to."""

from dataclasses import dataclass
from typing import Any

import torch
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor

from .._core._cells import Cells, Tensors
from .._core._responses import MOST_TRUSTED_DISTANCE, Verdict, misfit, normalised
from .._core._schema import Schema
from ._holdout import folds
from ._module import SCPRAMModule
from ._pairs import N_DEPTHS, Attention, Pairs

_NEAREST_KEYS, _CELLS_FOR_MISFIT = 20, 128
# Held-out training groups are easier than new ones, as the VAE has seen their perturbed cells.
_OPTIMISM = 2.0


@dataclass
class ErrorModel:
    """Expected error is ``scale`` times the squared distance, over the length of the predicted change."""

    module: SCPRAMModule
    schema: Schema
    key_misfits: Tensor
    """How far a paired control of each key's group typically is from its nearest keys."""
    scale: float | None = None
    """None if no group could be held out."""

    def _misfit(self, tensors: Tensors, pairs: Pairs, attention: Attention) -> Tensor:
        """Measured on genes, as an encoder can put a cell type that it never saw anywhere."""
        centre = pairs.keys[attention.positions[:, :_NEAREST_KEYS]].mean(1)
        px = self.module.generative(centre, self.module.likelihood.log_library(tensors["X"]), tensors)["px"]
        return misfit(tensors["X"], px, self.schema)

    def _risk(self, distance: Tensor, before: Any, after: Any) -> Tensor:
        change = normalised(after, self.schema).log1p() - normalised(before, self.schema).log1p()
        return distance.square() / change.norm(dim=1).clamp(min=1e-6)

    def _distance(self, tensors: Tensors, pairs: Pairs, attention: Attention, usual: Tensor) -> Tensor:
        usual = usual[attention.positions[:, :_NEAREST_KEYS]].mean(1)
        return (self._misfit(tensors, pairs, attention) / usual.clamp(min=1e-6)).clamp(min=1)

    def judge(self, tensors: Tensors, pairs: Pairs, attention: Attention, before: Any, after: Any) -> Verdict:
        """The verdict on cells whose distribution goes from `before` to `after`."""
        distance = self._distance(tensors, pairs, attention, self.key_misfits)
        if self.scale is None:
            return Verdict(distance**-2, torch.ones_like(distance), distance < 0)
        error = (self.scale * self._risk(distance, before, after)).clamp(max=1)
        return Verdict(distance**-2, error, distance <= MOST_TRUSTED_DISTANCE)

    @classmethod
    def calibrate(cls, module: SCPRAMModule, cells: Cells, pairs: Pairs, groups: Tensor) -> dict[str, Any]:
        """`key_misfits` and `scale`, from held-out groups of the paired controls `cells`."""
        model = cls(module, cells.schema, torch.empty(len(groups), device=module.device))

        def read(positions: Tensor) -> Tensors:
            return move_data_to_device(cells.tensors(positions.cpu().numpy()), module.device)

        def usual_misfit(positions: Tensor, tensors: Tensors) -> Tensor:
            return model._misfit(tensors, pairs, pairs.attend(pairs.keys[positions])).median()

        some = torch.arange(0, len(groups), max(1, len(groups) // _CELLS_FOR_MISFIT), device=module.device)
        model.key_misfits[:] = usual_misfit(some, read(some))
        held_out = [(held, read(held), rest) for held, rest in folds(pairs, groups)]
        for held, tensors, _ in held_out:
            model.key_misfits[groups == groups[held[0]]] = usual_misfit(held, tensors)
        ratios = []
        for held, tensors, rest in held_out:
            z, log_library = pairs.keys[held], module.likelihood.log_library(tensors["X"])
            attention = rest.attend(z)
            before, truth, guess = (
                module.generative(z + shift[:, :-N_DEPTHS], log_library, tensors)["px"]
                for shift in (0 * pairs.shifts[held], pairs.shifts[held], rest.shift(attention))
            )
            start, goal, end = (normalised(px, cells.schema).mean(0).log1p() for px in (before, truth, guess))
            error = (end - goal).square().sum() / (goal - start).square().sum().clamp(min=1e-9)
            usual = model.key_misfits[groups != groups[held[0]]]
            distance = model._distance(tensors, rest, attention, usual)
            ratios.append(error / model._risk(distance, before, guess).mean())
        scale = _OPTIMISM * float(torch.stack(ratios).clamp(min=1e-9).log().mean().exp()) if ratios else None
        return {"key_misfits": model.key_misfits, "scale": scale}
