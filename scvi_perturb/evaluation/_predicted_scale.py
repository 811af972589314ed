"""Which scale a prediction is on. Expected counts are fractions, so they can pass for logarithms."""

import numpy as np
from scipy import sparse

from .._core._locate import Data
from .._core._matrix import Matrix, dense
from .._core._messages import require_choice
from .._core._scales import LARGEST_LOG, RECOVERABLE, Scale, detect_scale, is_whole
from ._assay import Assay
from ._keys import record_of

_MOST_FOLD = 3.0


def predicted_scale(data: Data, predicted: Assay, observed: Assay, given: Scale | None) -> Scale:
    """The scale that the user gave, or that the prediction records, or that its values prove."""
    values = dense(predicted.matrix.some())
    scale = given or _recorded(data, predicted, values) or _inferred(values, observed.matrix)
    if scale is None:
        raise ValueError(
            f"Cannot tell whether the predicted {predicted.name!r} values are logged. Pass "
            "predicted_scale='counts' for expected or normalised counts, or 'log values' for log1p."
        )
    require_choice("`predicted_scale`", scale, Scale)
    if scale.startswith("log") and values.max() > LARGEST_LOG:
        raise ValueError(
            f"The predicted {predicted.name!r} values are too large to be {scale}. "
            "Pass predicted_scale='counts'."
        )
    if observed.target_sum is None and scale.startswith("log") != observed.matrix.scale.startswith("log"):
        raise ValueError(
            f"The predicted {predicted.name!r} values are {scale}, but the observed are "
            f"{observed.matrix.scale}. A small panel is not normalised, so pass both on one scale."
        )
    return scale


def _recorded(data: Data, predicted: Assay, values: np.ndarray) -> Scale | None:
    record = record_of(data)
    if not record:
        return None
    scale = record.get("scale") if predicted.kind == "gene" else record.get("protein_scale", "counts")
    # Users normalise a prediction in place, which leaves the record behind.
    holder = getattr(data, "mod", {}).get(predicted.name, data if predicted.kind == "gene" else None)
    if holder is not None and "log1p" in holder.uns and not str(scale).startswith("log"):
        is_natural = holder.uns["log1p"].get("base") is None
        return "log values" if is_natural and values.max() <= LARGEST_LOG and not is_whole(values) else None
    rescaled = scale == "counts" and record.get("output") == "sample" and not is_whole(values)
    return None if rescaled else scale


def _inferred(values: np.ndarray, observed: Matrix) -> Scale | None:
    if is_whole(values) or values.max() > LARGEST_LOG:
        return "counts"
    if (found := detect_scale(sparse.csr_matrix(values))) in RECOVERABLE:
        return found
    if _have_one_total(np.expm1(values)):
        return "log values"
    if _have_one_total(values):
        return "counts"
    # Most tools answer on the scale of their input. Believe that only if the sizes agree.
    ours, theirs = values.mean(axis=0), dense(observed.some()).mean(axis=0)
    folds = np.array([ours.sum() / theirs.sum(), ours.max() / theirs.max()])
    return observed.scale if np.abs(np.log(folds)).max() < np.log(_MOST_FOLD) else None


def _have_one_total(values: np.ndarray) -> bool:
    totals = values.sum(axis=1)
    return bool(np.ptp(totals) < 1e-3 * totals.mean() < np.ptp(values, axis=0).sum())
