"""The scores of one predicted condition."""

import numpy as np
import ot
from sklearn.metrics.pairwise import euclidean_distances

from ._sample import Sample

_CELLS_FOR_ENERGY = 1000
_CELLS_FOR_TRANSPORT = 500
_TINY = 1e-6

LOWER_IS_BETTER = ("error", "error_top", "energy", "wasserstein")


def largest(values: np.ndarray, n: int) -> np.ndarray:
    """The positions of the `n` largest values, largest first."""
    return np.argsort(-values, kind="stable")[:n]


def pearson(a: np.ndarray, b: np.ndarray) -> float:
    """The correlation; 0 where either side is constant, as the change of "no change" is."""
    return float(np.corrcoef(a, b)[0, 1]) if min(a.std(), b.std()) > _TINY else 0.0


def relative_error(predicted: np.ndarray, true: np.ndarray) -> float:
    """Squared error over that of predicting zero."""
    return _ratio(((predicted - true) ** 2).sum(), (true**2).sum())


def _ratio(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator > 0 else np.nan


def change_scores(predicted: np.ndarray, true: np.ndarray, top: np.ndarray) -> dict[str, float]:
    """Scores of the mean change from control."""
    agrees = (np.sign(predicted) == np.sign(true)) & (np.abs(predicted) > _TINY)
    return {
        "error": relative_error(predicted, true),
        "error_top": relative_error(predicted[top], true[top]),
        "r_change": pearson(predicted, true),
        "direction": float(agrees[top].mean()),
    }


def distances(predicted: Sample, observed: Sample, top: np.ndarray) -> dict[str, float]:
    """The unbiased energy distance, and the exact 2-Wasserstein distance."""
    a, b = (sample.draw(_CELLS_FOR_ENERGY, top) for sample in (predicted, observed))
    between = euclidean_distances(a, b)
    within = sum(euclidean_distances(x).sum() / max(len(x) * (len(x) - 1), 1) for x in (a, b))
    cost = between[:_CELLS_FOR_TRANSPORT, :_CELLS_FOR_TRANSPORT] ** 2
    return {
        "energy": float(2 * between.mean() - within),
        "wasserstein": float(np.sqrt(ot.emd2([], [], cost, numItermax=10_000_000))),
    }


def common_degs(predicted_z: np.ndarray, true_z: np.ndarray, n: int) -> int:
    """How many features are among the `n` most raised on both sides."""
    shared = np.intersect1d(largest(predicted_z, n), largest(true_z, n))
    return int(np.count_nonzero((predicted_z[shared] > 0) & (true_z[shared] > 0)))


def r_squared(predicted: Sample, observed: Sample, top: np.ndarray) -> dict[str, float]:
    """Both definitions of R², for the mean and the variance of log values."""
    scores = {}
    for name, a, b in zip(("mean", "var"), predicted.log_moments, observed.log_moments, strict=True):
        for suffix, x, y in (("", a, b), ("_top", a[top], b[top])):
            scores[f"r2_pearson_{name}{suffix}"] = pearson(x, y) ** 2
            scores[f"r2_determination_{name}{suffix}"] = 1 - relative_error(x - y.mean(), y - y.mean())
    return scores


def noise(true: np.ndarray, variance: np.ndarray, control_variance: np.ndarray) -> dict[str, float]:
    """The error that a perfect prediction would have, and whether noise outweighs the effect."""
    null, size = variance + control_variance, (true**2).sum()
    # With few features, noise alone often reaches twice its mean: ask for three standard deviations too.
    margin = max(null.sum(), 3 * np.sqrt(2 * (null**2).sum()))
    return {"noise": _ratio(variance.sum(), size), "within_noise": bool(size <= null.sum() + margin)}
