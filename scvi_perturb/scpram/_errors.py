"""The expected error of a prediction, from how unlike a cell is to the controls that it attends to."""

from typing import Any

from torch import Tensor

from .._core._cells import Cells, Tensors
from .._core._responses import MOST_TRUSTED_DISTANCE, Verdict, misfit, normalised
from .._core._schema import Schema
from ._attention import weighted_sum
from ._holdout import folds
from ._module import SCPRAMModule
from ._pairs import N_DEPTHS, Attention, Pairs


def _misfit_to_keys(
    module: SCPRAMModule, schema: Schema, tensors: Tensors, pairs: Pairs, attention: Attention
) -> Tensor:
    """Measured on genes, as an encoder can put a cell type that it never saw anywhere."""
    n = min(20, attention.positions.shape[1])
    centre = weighted_sum(
        attention.weights.new_full((len(tensors["X"]), n), 1 / n), attention.positions[:, :n], pairs.keys
    )
    px = module.generative(centre, module.likelihood.log_library(tensors["X"]), tensors)["px"]
    return misfit(tensors["X"], px, schema)


def calibrate_errors(module: SCPRAMModule, cells: Cells, pairs: Pairs, groups: Tensor) -> dict[str, Any]:
    """Relate error to distance on held-out groups. `cells` are the paired controls."""
    rows = []
    for held, rest in folds(pairs, groups):
        tensors = {name: x.to(module.device) for name, x in cells.tensors(held.cpu().numpy()).items()}
        z, log_library = pairs.keys[held], module.likelihood.log_library(tensors["X"])
        attention = rest.attend(z)
        before, truth, guess = (
            normalised(module.generative(state, log_library, tensors)["px"], cells.schema).mean(0).log1p()
            for state in (z, z + pairs.shifts[held, :-N_DEPTHS], z + rest.shift(attention)[:, :-N_DEPTHS])
        )
        seen = _misfit_to_keys(module, cells.schema, tensors, pairs, pairs.attend(z)).median()
        unseen = _misfit_to_keys(module, cells.schema, tensors, rest, attention).median()
        rows.append(
            [
                float(x)
                for x in (
                    seen,
                    unseen,
                    (guess - truth).square().sum(),
                    (guess - before).square().sum(),
                    (truth - before).square().sum(),
                )
            ]
        )
    return {"rows": rows}


def judge(module, schema, tensors, pairs, attention, errors, before, after) -> Verdict:
    d = _misfit_to_keys(module, schema, tensors, pairs, attention)
    change = (normalised(after, schema).log1p() - normalised(before, schema).log1p()).square().sum(1)
    return Verdict(d, change, d < MOST_TRUSTED_DISTANCE)
