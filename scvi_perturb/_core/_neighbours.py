"""Nearest neighbours in latent space, and how far a cell lies outside a set of cells."""

import torch
from torch import Tensor

from ._matrix import blocks

_NOVELTY_NEIGHBOURS = 10


def nearest(queries: Tensor, points: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The distances to, and positions of, each query's `k` nearest points, nearest first."""
    k, norms = min(k, len(points)), points.square().sum(1)
    found = [
        torch.addmm(norms, queries[rows], points.T, alpha=-2).topk(k, largest=False)
        for rows in blocks(len(queries), len(points))
    ]
    squared = torch.cat([f.values for f in found]) + queries.square().sum(1, keepdim=True)
    return squared.clamp(min=0).sqrt(), torch.cat([f.indices for f in found])


def spacing(points: Tensor) -> Tensor:
    """Each point's mean distance to its nearest others."""
    distances = nearest(points, points, _NOVELTY_NEIGHBOURS + 1)[0]
    return distances.sum(1) / max(distances.shape[1] - 1, 1) + 1e-6


def novelty(queries: Tensor, points: Tensor, spacings: Tensor) -> Tensor:
    """Distance to the nearest points, over those points' own spacing: about 1 for a cell like them."""
    distances, neighbours = nearest(queries, points, _NOVELTY_NEIGHBOURS)
    return distances.mean(1) / spacings[neighbours].mean(1)
