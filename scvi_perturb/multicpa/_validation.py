"""The counterfactual error on validation cells."""

import numpy as np
import torch

from .._core._cells import Cells
from .._core._responses import normalised, shares
from ._module import MultiCPAModule


def counterfactual_error(module: MultiCPAModule, perturbed: Cells, controls: Cells) -> float:
    """The networks' squared error in each condition's mean RNA, over that of predicting no change.

    Each perturbed cell is predicted from the basal state of a control. A condition has few validation
    cells, so only products between different cells are summed: their noise cancels. NaN if no effect shows.
    """
    schema, device = perturbed.schema, module.device
    basal = torch.cat([module.inference(tensors)["qz"].loc for tensors in controls.batches(device)])
    present, codes = np.unique(perturbed.condition_codes, return_inverse=True)
    sums, own = torch.zeros(2, len(present), len(schema.genes), device=device), torch.zeros(2, device=device)
    scale = None
    for rows, tensors in zip(perturbed.runs(), perturbed.batches(device), strict=True):
        x = tensors["X"]
        z = basal[(rows.start + torch.arange(len(x), device=device)) % len(basal)]
        observed = shares(x.expm1() if schema.scale == "log values" else x) * schema.depth
        scale = 1 + observed.mean(0) if scale is None else scale
        for i, doses in enumerate([tensors["doses"], 0 * tensors["doses"]]):
            px = module.generative(z, module.likelihood.log_library(x), tensors | {"doses": doses})["px"]
            residuals = (observed - normalised(px, schema)) / scale
            sums[i].index_add_(0, torch.tensor(codes[rows], device=device), residuals)
            own[i] += residuals.square().sum()
    error, effect = sums.square().sum((1, 2)) - own
    return float(error.clamp(min=0) / effect) if effect > 0 else float("nan")
