"""Attention from query cells to paired controls."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from .._core._matrix import blocks


def most_similar(queries: Tensor, keys: Tensor, n_keys: int) -> tuple[Tensor, Tensor]:
    """The cosine similarities and positions of each query's `n_keys` most similar keys, best first."""
    unit_keys = normalize(keys).T
    found = [
        (normalize(queries[rows]) @ unit_keys).topk(min(n_keys, len(keys)))
        for rows in blocks(len(queries), len(keys))
    ]
    return torch.cat([f.values for f in found]), torch.cat([f.indices for f in found])


def attention_weights(similarities: Tensor, n_keys: int) -> Tensor:
    r"""The softmax over the first `n_keys` columns of what :func:`most_similar` gave, and 0 after them.

    .. math:: p_j = e^{s_j} / \sum_{i \le n} e^{s_i}
    """
    weights = torch.zeros_like(similarities)
    weights[:, :n_keys] = similarities[:, :n_keys].softmax(1)
    return weights


def weighted_sum(weights: Tensor, positions: Tensor, values: Tensor) -> Tensor:
    """For each query, the sum of `values` at its `positions`, times its `weights`."""
    return embedding_bag(positions, values, mode="sum", per_sample_weights=weights)
