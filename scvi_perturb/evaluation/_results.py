"""The scores of a cross-validation, summarised and judged."""

from dataclasses import dataclass

import pandas as pd

from .._core._messages import listing

CEILING = "split-half ceiling"
CASE = ["fold", "perturbation", "dose", "group", "modality"]
_JUDGED = ["error", "error_top", "energy"]
_SHOWN = [
    "error",
    "error_top",
    "r_change",
    "match",
    "energy",
    "wasserstein",
    "common_degs",
    "r2_pearson_mean",
]


@dataclass(frozen=True, repr=False)
class CrossValidation:
    """The result of :func:`cross_validate`. Print it for the summary and the verdict.

    Attributes
    ----------
    scores
        The rows of :func:`evaluate` for every ``fold`` and ``method``. A method's ``role`` is
        ``"model"``, ``"baseline"`` or ``"ceiling"``.
    """

    scores: pd.DataFrame

    @property
    def clear(self) -> pd.DataFrame:
        """The scores of the effects that stand out from noise."""
        return self.scores[~self.scores["within_noise"]]

    @property
    def summary(self) -> pd.DataFrame:
        """Each method's mean scores in each modality, without the effects that are within noise."""
        scores = self.clear.drop(columns=["n_predicted", "n_observed", "within_noise"])
        means = scores.groupby(["modality", "method"], sort=False).mean(numeric_only=True)
        return means.iloc[pd.factorize(means.index.get_level_values("modality"))[0].argsort(kind="stable")]

    @property
    def verdict(self) -> str:
        """Where a baseline does as well as a model, in words."""
        lines = []
        for modality, scores in self.clear.groupby("modality", sort=False):
            baselines = scores[scores["role"] == "baseline"]
            if len(baselines):
                for name, model in scores[scores["role"] == "model"].groupby("method", sort=False):
                    lines += [f"{modality}: {line}" for line in _judge(str(name), model, baselines)]
        cases = self.scores.drop_duplicates([column for column in CASE if column in self.scores])
        for modality, marked in cases.groupby("modality", sort=False)["within_noise"]:
            if marked.any():
                lines.append(
                    f"{modality}: {marked.sum()} of {len(marked)} effects are within noise; left out."
                )
        return "\n".join(lines)

    def __repr__(self) -> str:
        table = self.summary[_SHOWN].dropna(axis=1, how="all").round(3)
        return "\n\n".join(filter(None, [table.to_string() if len(table) else "", self.verdict]))


def _judge(name: str, model: pd.DataFrame, baselines: pd.DataFrame) -> list[str]:
    means, lines = baselines.groupby("method")[_JUDGED].mean(), []
    for score in _JUDGED:
        best, own = means[score].idxmin(), model[score].mean()
        if means.loc[best, score] <= own:
            verb = "beats" if means.loc[best, score] < own else "ties"
            lines.append(f"{best} {verb} {name} on {score} ({means.loc[best, score]:.3f} against {own:.3f}).")
    if not lines:
        lines.append(f"{name} beats every baseline on mean error, error_top and energy.")
    by_fold = baselines.pivot_table("error", "fold", "method")
    lost = by_fold[by_fold.min(axis=1) < model.groupby("fold")["error"].mean().reindex(by_fold.index)]
    for baseline, folds in lost.groupby(lost.idxmin(axis=1)):
        lines.append(f"{baseline} has a lower error than {name} in {listing(folds.index)}.")
    return lines
