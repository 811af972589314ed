"""Hold out training contexts in latent space, to learn how to treat a context that is really unseen."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.cluster import KMeans
from torch import Tensor

from .._core._neighbours import novelty
from ._attention import attention_weights, most_similar, weighted_sum
from ._pairs import LOCAL_KEYS, N_DEPTHS, Pairs

_MOST_FOLDS, _CELLS_PER_FOLD, _FEWEST_CELLS = 12, 128, 10
_WIDTHS = (1, 4, 16, 32)
_SHRINKAGES = (0.0, 0.25, 0.5, 1.0)


class HeldOut(NamedTuple):
    """Some held-out pairs, by position, and all the pairs outside their group."""

    held: Tensor
    rest: Pairs


def holdout_groups(keys: Tensor, labels: pd.DataFrame, unpaired: pd.DataFrame) -> np.ndarray:
    """Group the pairs by the kind of context that will have to be predicted.

    That is a column with a label that only `unpaired` controls have, or else the first. Where labels
    give fewer than three groups, clusters stand in.
    """
    unseen_first = sorted(labels, key=lambda key: unpaired[key].isin(labels[key].unique()).all())
    for key in unseen_first:
        if labels[key].nunique() >= 3:
            return labels[key].cat.codes.to_numpy()
    n_clusters = int(np.clip(len(keys.unique(dim=0)) // 30, 1, 8))
    return KMeans(n_clusters, n_init=1, random_state=0).fit_predict(keys.cpu().numpy())


def global_shift(shifts: Tensor, groups: Tensor) -> Tensor:
    """The mean shift, in which a group counts by the root of its size, so that no large one rules."""
    weights = groups.bincount()[groups].float().rsqrt()
    return weights @ shifts / weights.sum()


def folds(pairs: Pairs, groups: Tensor) -> Iterator[HeldOut]:
    """Hold out each of the largest groups."""
    sizes = groups.bincount()
    for group in sizes.argsort(descending=True, stable=True)[:_MOST_FOLDS]:
        rest = groups != group
        if min(sizes[group], rest.sum()) >= _FEWEST_CELLS:
            held = (~rest).nonzero()[:, 0]
            shifts = pairs.shifts[rest]
            others = replace(
                pairs,
                keys=pairs.keys[rest],
                shifts=shifts,
                spacings=pairs.spacings[rest],
                global_shift=global_shift(shifts, groups[rest]),
            )
            yield HeldOut(held[:: max(1, len(held) // _CELLS_PER_FOLD)], others)


def choose_attention(pairs: Pairs, groups: Tensor) -> Pairs:
    """Widen attention and shrink it to the global shift, if that clearly helps held-out groups."""
    options = [(LOCAL_KEYS * width, shrinkage) for width in _WIDTHS for shrinkage in _SHRINKAGES]
    errors, novelties = [], []
    for held, rest in folds(pairs, groups):
        queries, truth = pairs.keys[held], pairs.shifts[held].mean(0)
        similarities, positions = most_similar(queries, rest.keys, options[-1][0])
        local = {
            n_keys: weighted_sum(attention_weights(similarities, n_keys), positions, rest.shifts).mean(0)
            for n_keys in {n_keys for n_keys, _ in options}
        }
        guesses = torch.stack([local[n].lerp(rest.global_shift, shrinkage) for n, shrinkage in options])
        errors.append((guesses - truth)[:, :-N_DEPTHS].square().sum(1).add(1e-9).log())
        novelties.append(novelty(queries, rest.keys, rest.spacings).median())
    if len(errors) < 3:
        return pairs
    gains = torch.stack(errors)[:, :1] - torch.stack(errors)
    # Less one standard error, as a handful of groups can mislead. The first option gains exactly 0.
    n_keys, shrinkage = options[int((gains.mean(0) - gains.std(0) / len(gains) ** 0.5).argmax())]
    unseen_novelty = float(torch.stack(novelties).median())
    return replace(pairs, n_keys=n_keys, shrinkage=shrinkage, unseen_novelty=unseen_novelty)
