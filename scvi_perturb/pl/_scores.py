"""The plot of a cross-validation."""

import numpy as np

from .._core._messages import unknown
from ..evaluation._results import CrossValidation
from ..evaluation._scores import LOWER_IS_BETTER
from ._canvas import COLOURS, Axes, Canvas, Path


def cross_validation(
    result: CrossValidation,
    score: str = "error",
    *,
    modality: str | None = None,
    ax: "Axes | None" = None,
    show: bool | None = None,
    save: Path | None = None,
) -> Axes:
    """Draw one score as a table of methods and folds. Darker is better, and each column's best is bold.

    Parameters
    ----------
    result
        From :func:`~scvi_perturb.evaluation.cross_validate`. Effects within noise are left out.
    score
        A column of its summary.
    modality
        By default the RNA.
    ax, show, save
        As for :func:`scatter`.
    """
    if score not in result.summary:
        raise unknown("score", score, result.summary.columns)
    modalities = list(result.scores["modality"].unique())
    modality = modalities[0] if modality is None else modality
    if modality not in modalities:
        raise unknown("modality", modality, modalities)
    scores = result.clear[result.clear["modality"] == modality]
    if scores[score].isna().all():
        raise ValueError(f"No {modality} effect outside noise has a {score!r}. Look at `result.scores`.")
    table = scores.pivot_table(score, "method", "fold", sort=False)
    values = np.column_stack([table, scores.groupby("method")[score].mean()[table.index]])
    roles = scores.groupby("method")["role"].first()[table.index].to_numpy()
    is_lower = score in (*LOWER_IS_BETTER, "noise")
    merit = -values if is_lower else values
    best = np.nanmax(merit[roles != "ceiling"], axis=0)
    # Shaded by rank, so that one wild score does not wash out the rest.
    shades = (merit[:, None] > merit[None]).sum(axis=1) / max(len(values) - 1, 1)
    canvas = Canvas(ax, show, save, (2.2 + 0.7 * values.shape[1], 1.6 + 0.36 * len(values)))
    canvas.ax.imshow(shades, cmap="Blues", vmin=0, vmax=1.9, aspect="auto")
    for (row, column), value in np.ndenumerate(values):
        weight = "bold" if merit[row, column] == best[column] else "normal"
        text = "" if np.isnan(value) else f"{value:.{2 if abs(value) < 10 else 0}f}"
        canvas.ax.text(column, row, text, ha="center", va="center", weight=weight)
    canvas.ax.axvline(values.shape[1] - 1.5, color="w", linewidth=4)
    for edge in np.flatnonzero(roles[1:] != roles[:-1]):
        canvas.ax.axhline(edge + 0.5, color="w", linewidth=4)
    canvas.ax.set_xticks(
        range(values.shape[1]), [*table, "mean"], rotation=30, ha="right", rotation_mode="anchor"
    )
    canvas.ax.set_yticks(range(len(values)), table.index)
    for label, role in zip(canvas.ax.get_yticklabels(), roles, strict=True):
        label.set_color(COLOURS["predicted"] if role == "model" else "k")
    canvas.ax.tick_params(length=0)
    better = "lower" if is_lower else "higher"
    return canvas.finish(title=f"{score} of {modality} ({better} is better)", frame_on=False)
