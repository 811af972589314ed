"""The plot of how a model trained."""

from collections.abc import Mapping, Sequence
from typing import Any

from .._core._labels import as_list
from .._core._messages import unknown
from ._canvas import Axes, Canvas, Path


def history(
    model: Any,
    metrics: str | Sequence[str] | None = None,
    *,
    ax: "Axes | None" = None,
    show: bool | None = None,
    save: Path | None = None,
) -> Axes:
    """Plot a model's training curves.

    Parameters
    ----------
    model
        Any trained scvi-tools model, or its ``history``.
    metrics
        Keys of the history; by default the ELBO of the training and the validation cells.
    ax, show, save
        As for :func:`scatter`.
    """
    curves = model if isinstance(model, Mapping) else model.history
    if not curves:
        raise ValueError("The model has no history. Call train first.")
    usual = [name for name in ("elbo_train", "elbo_validation") if name in curves] or ["train_loss"]
    names = as_list(metrics) or usual
    for name in names:
        if name not in curves:
            raise unknown("metric", name, curves)
    canvas, lines = Canvas(ax, show, save, (5, 3.4)), []
    for name in names:
        values = curves[name].iloc[:, 0].astype(float)
        lines += canvas.ax.plot(values.index, values.to_numpy(), marker="." if len(values) < 30 else None)
    canvas.ax.locator_params(axis="x", integer=True)
    canvas.legend(lines, names, loc="best", bbox_to_anchor=None)
    return canvas.finish(xlabel="Epoch", ylabel=names[0] if len(names) == 1 else "Value")
