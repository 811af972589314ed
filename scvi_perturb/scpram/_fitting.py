"""After the VAE is trained: pair cells for each perturbation, and calibrate the expected error."""

from math import ceil
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from .._core._cells import Cells, repeated
from .._core._neighbours import spacing
from .._core._responses import normalised
from ._contexts import Context, context_labels, find_contexts, thin
from ._errors import ErrorModel
from ._holdout import choose_attention, global_shift, holdout_groups
from ._module import SCPRAMModule
from ._pairs import N_DEPTHS, Pairs, pair_cells
from ._transport import Transport

_CELLS_FOR_COMPONENTS = 400


def encode_states(module: SCPRAMModule, cells: Cells) -> Tensor:
    """Each cell's latent mean, then its log library and the log total of its values."""
    encoded = (module.inference(tensors) for tensors in cells.batches(module.device))
    states = torch.cat([torch.cat([e["qz"].loc, e["log_library"]], dim=1) for e in encoded])
    totals = np.where(cells.rna.totals > 0, cells.rna.totals, cells.schema.totals[1])
    return torch.cat([states, states.new_tensor(totals).log()[:, None]], dim=1)


def denoised_components(module: SCPRAMModule, cells: Cells, states: Tensor) -> Tensor:
    """The principal components of the cells' decoded log expression, all in one batch."""
    reference = cells.covariates(slice(1))

    def decode(rows: Tensor) -> Tensor:
        tensors = repeated(reference, len(rows), states.device)
        px = module.generative(rows[:, :-N_DEPTHS], module.likelihood.typical_library, tensors)["px"]
        return normalised(px, cells.schema).log1p()

    some = decode(states[:: ceil(len(states) / _CELLS_FOR_COMPONENTS)])
    some -= some.mean(0)
    loadings = torch.linalg.eigh(some @ some.T).eigenvectors[:, -states.shape[1] :].T @ some
    axes = torch.nn.functional.normalize(loadings).T
    return torch.cat([decode(states[rows]) @ axes for rows in cells.runs()])


def _contexts(cells: Cells, labels: pd.DataFrame, controls: np.ndarray) -> dict[str, list[Context]]:
    """The contexts of each perturbation that has any."""
    contexts, rng = {}, np.random.default_rng(0)
    for code, condition in enumerate(cells.conditions):
        perturbed = np.flatnonzero((cells.condition_codes == code) & (cells.rna.totals > 0))
        if condition and (found := find_contexts(labels, controls, perturbed)):
            contexts[cells.schema.label(condition)] = thin(found, rng)
    return contexts


def fit_pairs(module: SCPRAMModule, cells: Cells, method: Transport) -> dict[str, Any]:
    """For each perturbation: its `pairs`, the `cells` and `labels` behind them, and its `errors`."""
    labels = context_labels(cells.obs, cells.schema.keys.cell_type_keys)
    controls = np.flatnonzero(cells.is_control & (cells.rna.totals > 0))
    contexts = _contexts(cells, labels, controls)
    if not contexts:
        return {}
    sides = [side for found in contexts.values() for c in found for side in (c.controls, c.perturbed)]
    needed = np.unique(np.concatenate(sides))
    subset = cells.subset(needed)
    encoded = encode_states(module, subset)
    expression = None if len(labels.columns) else denoised_components(module, subset, encoded)
    names, fitted = cells.obs.index.astype(str), {}
    for perturbation, found in contexts.items():
        paired = [pair_cells(encoded, expression, context.within(needed), method) for context in found]
        rows, partners = (needed[np.concatenate([p[i] for p in paired])] for i in (0, 1))
        keys, shifts = encoded[np.searchsorted(needed, rows), :-N_DEPTHS], torch.cat([p[2] for p in paired])
        codes = holdout_groups(keys, labels.iloc[rows], labels.iloc[controls])
        groups = torch.tensor(codes, device=keys.device, dtype=torch.long)
        pairs = choose_attention(Pairs(keys, shifts, spacing(keys), global_shift(shifts, groups)), groups)
        fitted[perturbation] = {
            "pairs": vars(pairs),
            "cells": {"control": names[rows].tolist(), "partner": names[partners].tolist()},
            "labels": {key: pd.Series(labels[key]).iloc[rows].tolist() for key in labels},
            "errors": ErrorModel.calibrate(module, cells.subset(rows), pairs, groups),
        }
    return fitted
