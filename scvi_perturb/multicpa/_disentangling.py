"""After training, move what is left of the labels from the basal state into the embeddings."""

import torch
from torch import Tensor

from .._core._cells import Cells
from ._module import MultiCPAModule

_MOST_CELLS = 20_000
_LEAST_VARIANCE = 0.02  # of the prior's 1


def settle_basal_state(module: MultiCPAModule, cells: Cells) -> None:
    """Regress the basal state on the labels, and drop the directions that carry no information.

    The adversary only has to be beaten, so a little leaks past it. The regression's weights are
    subtracted from the basal state and added to the embeddings, so a cell's latent state stays the same.
    """
    module.basal_projection = torch.eye(len(module.basal_projection), device=module.device)
    tables = [module.perturbations.weight, *module.decoder_covariates.tables]
    leaks = [module.leaked_perturbations.weight, *module.leaked_covariates.tables]
    states, designs = [], []
    for tensors in cells.at_most(_MOST_CELLS).batches(module.device):
        states.append(module.inference(tensors)["qz"].loc)
        design = module.adversary.labels(tensors)
        strengths = module.dose_response(tensors["parts"], tensors["doses"])
        design[:, : len(tables[0])].zero_().scatter_add_(1, tensors["parts"], strengths)
        designs.append(design)
    z, design = (torch.cat(parts).double() for parts in (states, designs))
    z, design = z - z.mean(0), design - design.mean(0)
    weights = torch.linalg.solve(
        design.T @ design + torch.eye(design.shape[1], device=z.device), design.T @ z
    )
    for table, leak, rows in zip(tables, leaks, weights.float().split(list(map(len, tables))), strict=True):
        table += rows
        leak += rows
    module.basal_projection = _active_directions(z - design @ weights)


def _active_directions(z: Tensor) -> Tensor:
    """The projection onto directions in which cells differ by more than a trace."""
    variances, directions = torch.linalg.eigh(z.T @ z / len(z))
    active = directions[:, variances >= min(_LEAST_VARIANCE, float(variances[-1]))]
    return (active @ active.T).float()
