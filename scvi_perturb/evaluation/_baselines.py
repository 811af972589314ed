"""Simple predictors that a model must beat. Each estimates a change, and applies it to the query."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from sklearn.linear_model import Ridge

from .._core._labels import Condition
from .._core._locate import Data
from .._core._messages import unknown
from .._core._predicted import Output
from ._assay import Assay
from ._design import CONTROL
from ._folds import Task
from ._latent import SPACES
from ._sample import Sample
from ._shift import Change, shifted


def no_change(task: Task, *, output: Output = "sample", seed: int = 0) -> Data:
    """Predict the control cells themselves.

    Parameters
    ----------
    task
        From :meth:`Fold.task`.
    output
        Counts, or their expected values. Every baseline takes it.
    seed
        The same seed gives the same cells. Every baseline takes it.

    Returns
    -------
    The query under each perturbation, on the scale of the input, ready for :func:`evaluate`.
    """
    return shifted(task, lambda assay: lambda group, condition: np.zeros(len(assay.features)), output, seed)


def perturbed_mean(task: Task, *, output: Output = "sample", seed: int = 0) -> Data:
    """Predict the mean of the training cells with that perturbation or, if it is new, with any."""

    def fit(assay: Assay) -> Change:
        seen = _Profiles(task, assay)

        def change(group: str, condition: Condition) -> np.ndarray:
            keys = seen.like(condition)
            mean = seen.average({key: np.expm1(seen.profiles[key]) for key in keys})
            return np.log1p(mean) - seen.profiles[group, CONTROL]

        return change

    return shifted(task, fit, output, seed)


def mean_shift(task: Task, *, output: Output = "sample", seed: int = 0) -> Data:
    """Add the perturbation's mean change in other groups or, if it is new, that of all perturbations."""

    def fit(assay: Assay) -> Change:
        seen = _Profiles(task, assay)
        return lambda group, condition: seen.change(seen.like(condition))

    return shifted(task, fit, output, seed)


def latent_shift(
    task: Task, *, space: Literal["pca", "scvi"] = "pca", output: Output = "sample", seed: int = 0
) -> Data:
    """Move every cell by one vector in a latent space, as scGen does.

    The vector is the mean over groups of perturbed minus control. The change is that between the
    decoded query with and without it.

    Parameters
    ----------
    space
        ``"pca"`` is 50 principal components, and takes a second. ``"scvi"`` trains
        :class:`scvi.model.SCVI`, which is non-linear as scGen is, and needs counts.
    """
    if space not in SPACES:
        raise unknown("`space`", space, SPACES)

    def fit(assay: Assay) -> Change:
        seen, (latent, decode) = _Profiles(task, assay), SPACES[space](assay, seed)
        centres = {key: latent[rows].mean(axis=0) for key, rows in seen.rows.items()}

        def change(group: str, condition: Condition) -> np.ndarray:
            steps = [centres[key] - centres[key[0], CONTROL] for key in seen.like(condition)]
            cells = latent[np.random.default_rng(seed).permutation(seen.rows[group, CONTROL])[:1000]]
            before, after = (
                np.log1p(decode(z).mean(axis=0)) for z in (cells, cells + np.mean(steps, axis=0))
            )
            return after - before

        return change

    return shifted(task, fit, output, seed)


def additive(task: Task, *, output: Output = "sample", seed: int = 0) -> Data:
    """Add the changes of the parts, each measured alone at the nearest dose. An unseen part adds nothing."""

    def fit(assay: Assay) -> Change:
        seen = _Profiles(task, assay)

        def single(group: str, part: str, dose: float) -> np.ndarray:
            keys = [(g, c) for g, c in seen.perturbed if len(c) == 1 and c[0][0] == part]
            keys = [key for key in keys if key[0] == group] or keys
            if not keys:
                return np.zeros(len(assay.features))
            nearest = min((c for _, c in keys), key=lambda c: abs(np.log(c[0][1] / dose)))
            return seen.change([key for key in keys if key[1] == nearest])

        return lambda group, condition: np.sum([single(group, *part) for part in condition], axis=0)

    return shifted(task, fit, output, seed)


def ridge(task: Task, *, alpha: float = 0.3, output: Output = "sample", seed: int = 0) -> Data:
    """Regress each condition's change on its parts, on whether it is a combination, and on a constant.

    A part enters as log1p of its dose, over that of its highest dose.

    Parameters
    ----------
    alpha
        The penalty.
    """

    def fit(assay: Assay) -> Change:
        seen = _Profiles(task, assay)
        highest = dict(sorted(part for _, condition in seen.perturbed for part in condition))

        def row(condition: Condition) -> list[float]:
            doses = dict(condition)
            parts = [np.log1p(doses.get(part, 0)) / np.log1p(top) for part, top in highest.items()]
            return [*parts, len(condition) > 1, 1]

        keys = [key for key in seen.rows if (key[0], CONTROL) in seen.rows]
        model = Ridge(alpha, fit_intercept=False)
        model.fit([row(condition) for _, condition in keys], [seen.change([key]) for key in keys])
        return lambda group, condition: model.predict([row(condition)])[0]

    return shifted(task, fit, output, seed)


CONTEXT_BASELINES: dict[str, Callable[..., Data]] = {
    "no change": no_change,
    "perturbed mean": perturbed_mean,
    "mean shift": mean_shift,
    "latent shift (PCA)": latent_shift,
}
COMBINATION_BASELINES: dict[str, Callable[..., Data]] = {
    "no change": no_change,
    "perturbed mean": perturbed_mean,
    "additive": additive,
    "ridge": ridge,
}


class _Profiles:
    """The log of the mean of each group and condition in the training data."""

    def __init__(self, task: Task, assay: Assay):
        rows = {key: assay.among(cells) for key, cells in task._design.cells.items()}
        self.rows = {key: found for key, found in rows.items() if len(found)}
        self.profiles = {key: Sample(assay.normalised(found)).profile() for key, found in self.rows.items()}
        self.perturbed = [(g, c) for g, c in self.rows if c != CONTROL and (g, CONTROL) in self.rows]
        if not self.perturbed:
            raise ValueError(
                f"No group has both control and perturbed {assay.name!r} cells to learn from. Hold out less."
            )

    def like(self, condition: Condition) -> list[tuple[str, Condition]]:
        return [key for key in self.perturbed if key[1] == condition] or self.perturbed

    def average(self, values: dict[tuple[str, Condition], np.ndarray]) -> np.ndarray:
        return np.average(list(values.values()), axis=0, weights=[len(self.rows[key]) for key in values])

    def change(self, keys: list[tuple[str, Condition]]) -> np.ndarray:
        return self.average({key: self.profiles[key] - self.profiles[key[0], CONTROL] for key in keys})
