"""Score a prediction against observed cells."""

from itertools import groupby
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from .._core._locate import Data
from .._core._messages import require_choice
from .._core._scales import Scale
from . import _scores as scores
from ._comparison import Case, compare

RankBy = Literal["wilcoxon", "change"]
Average = Literal["counts", "logs"]


def evaluate(
    predicted: Data,
    observed: Data,
    *,
    target_sum: float | None = None,
    predicted_scale: Scale | None = None,
    n_top: int = 100,
    rank_by: RankBy = "wilcoxon",
    average: Average = "counts",
    **keys: Any,
) -> pd.DataFrame:
    """Score any tool's predicted cells against observed ones.

    Both are normalised to one total over the predicted features, so they may be on different scales.
    A panel of ten features or fewer is not normalised.

    Parameters
    ----------
    predicted
        Cells labelled with the perturbation that they predict, in ``X``. Controls are ignored.
    observed
        Measured cells of those perturbations, and controls. Other perturbations and features are ignored.
        If it also holds cell types that were not predicted, pass `groupby`.
    target_sum
        The total of each cell's RNA; by default the median count of the controls.
    predicted_scale
        The scale of the predicted RNA, needed only where its values leave doubt: ``"counts"`` for
        expected or normalised counts, ``"log values"`` for log1p.
    n_top
        How many features count as "top".
    rank_by
        Choose the top features by the size of their true Wilcoxon score, or of their true change.
    average
        A condition's profile is the log of its mean (``"counts"``), on which sampled cells and expected
        values score alike, or the mean of its logs (``"logs"``).
    **keys
        `perturbation_key`, `control`, `groupby` and the rest of :class:`Keys`. A prediction of this
        package records all but `groupby`.

    Returns
    -------
    A row for each perturbation, dose, group and modality that both objects hold. ``error`` is 0 for
    the truth and 1 for predicting no change. :doc:`/evaluation` defines every column.

    Examples
    --------
    >>> from scvi_perturb.datasets import simulate_cell_types
    >>> observed = simulate_cell_types(n_cells=600)
    >>> unchanged = observed[observed.obs["condition"] == "control"].copy()
    >>> unchanged.obs["condition"] = "stimulated"
    >>> table = evaluate(unchanged, observed, perturbation_key="condition", control="control")
    >>> table[["perturbation", "error"]]
      perturbation  error
    0   stimulated    1.0
    """
    require_choice("`rank_by`", rank_by, RankBy)
    require_choice("`average`", average, Average)
    if n_top < 1:
        raise ValueError(f"`n_top` must be at least 1, not {n_top}.")
    cases = compare(predicted, observed, keys, target_sum, predicted_scale)
    groups = groupby(cases, lambda case: (case.labels["modality"], case.labels["group"]))
    tables = [_score_group(list(group), n_top, rank_by, average) for _, group in groups]
    return pd.concat(tables, ignore_index=True)


def _score_group(cases: list[Case], n_top: int, rank_by: str, average: str) -> pd.DataFrame:
    """Score the conditions that share their controls, reading one at a time."""
    control = cases[0].control.read()
    rows, guesses, truths = [], [], []
    for case in cases:
        predicted, observed = case.predicted.read(), case.observed.read()
        guess, true = (sample.profile(average) - control.profile(average) for sample in (predicted, observed))
        true_z = observed.rank_sum_z(control)
        top = scores.largest(np.abs(true_z if rank_by == "wilcoxon" else true), n_top)
        rows.append(
            case.labels
            | {"n_predicted": predicted.n_cells, "n_observed": observed.n_cells}
            | scores.change_scores(guess, true, top)
            | {
                "match": np.nan,
                "common_degs": scores.common_degs(predicted.rank_sum_z(control), true_z, n_top),
            }
            | scores.distances(predicted, observed, top)
            | scores.r_squared(predicted, observed, top)
            | scores.noise(true, observed.profile_variance(average), control.profile_variance(average))
        )
        guesses.append(guess)
        truths.append(true)
    table = pd.DataFrame(rows)
    if len(cases) > 1:
        table["match"] = (cdist(guesses, truths).argmin(axis=1) == np.arange(len(cases))).astype(float)
    return table
