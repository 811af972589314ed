"""Plots of what a model predicts, and of how far to trust it."""

import numpy as np
import pandas as pd

from .._core._messages import unknown
from ._canvas import COLOURS, Axes, Canvas, Path
from ._tables import from_the_top, require_positive, require_table, row_labels, rows_size


def differential_expression(
    table: pd.DataFrame,
    n_top: int = 10,
    *,
    modality: str | None = None,
    ax: "Axes | None" = None,
    show: bool | None = None,
    save: Path | None = None,
) -> Axes:
    """Plot the predicted fold changes of the top features. Those whose interval includes 0 are grey.

    Parameters
    ----------
    table
        From a model's ``differential_expression``.
    n_top
        How many raised features to show, and how many lowered. They are chosen by ``score``.
    modality
        "rna" or "protein"; by default both.
    ax, show, save
        As for :func:`scatter`.
    """
    require_table(table, "differential_expression", ["score", "lfc", "lfc_low", "lfc_high", "modality"])
    require_positive(n_top)
    if modality is not None:
        if modality not in (known := list(table["modality"].unique())):
            raise unknown("modality", modality, known)
        table = table[table["modality"] == modality]
    raised, lowered = table[table["score"] >= 0], table[table["score"] < 0]
    top = pd.concat([raised.nlargest(n_top, "score"), lowered.nsmallest(n_top, "score")])
    top = top.sort_values("lfc", ascending=False)
    labels, rows = row_labels(top), np.arange(len(top))
    sides = [top["lfc_low"] > 0, top["lfc_high"] < 0]
    colours = np.select(sides, [COLOURS["predicted"], COLOURS["observed"]], COLOURS["control"]).tolist()
    canvas = Canvas(ax, show, save, rows_size(labels, 4))
    canvas.ax.axvline(0, color="0.75", linewidth=0.8, zorder=0)
    canvas.ax.hlines(rows, top["lfc_low"], top["lfc_high"], colours)
    canvas.ax.scatter(top["lfc"], rows, s=24, c=colours, zorder=3)
    return canvas.finish(xlabel="Predicted log2 fold change, with its interval", **from_the_top(labels))


def confidence(
    table: pd.DataFrame, *, ax: "Axes | None" = None, show: bool | None = None, save: Path | None = None
) -> Axes:
    """Plot each prediction's expected error, with its confidence and whether it is trusted.

    Parameters
    ----------
    table
        From a model's ``get_confidence``.
    ax, show, save
        As for :func:`scatter`.
    """
    require_table(table, "get_confidence", ["confidence", "expected_error", "noise", "trusted"])
    table = table.sort_values("expected_error", kind="stable")
    labels = row_labels(table)
    canvas = Canvas(ax, show, save, rows_size(labels, 5.5))
    _trust_bars(canvas, table, "expected_error")
    noise = canvas.ax.scatter(table["noise"], range(len(table)), 90, "k", marker="|", zorder=3)
    canvas.legend([noise], ["the part that is measurement noise"], loc="lower left", bbox_to_anchor=(0, 1))
    return canvas.finish(
        xlabel="Expected error (1 is no better than no change)",
        xlim=(0, 1.02 * max(1, table["expected_error"].max())),
        **from_the_top(labels),
    )


def ranking(
    table: pd.DataFrame,
    n_top: int = 15,
    *,
    ax: "Axes | None" = None,
    show: bool | None = None,
    save: Path | None = None,
) -> Axes:
    """Plot the best candidates' scores, each with its confidence and whether it is trusted.

    Parameters
    ----------
    table
        From MultiCPA's ``rank_perturbations``.
    n_top
        How many to show.
    ax, show, save
        As for :func:`scatter`.
    """
    require_table(table, "rank_perturbations", ["rank", "score", "confidence", "trusted"])
    require_positive(n_top)
    top = table.nsmallest(n_top, "rank")
    labels = [f"{rank}. {name}" for rank, name in zip(top["rank"], row_labels(top), strict=True)]
    canvas = Canvas(ax, show, save, rows_size(labels, 5.5))
    _trust_bars(canvas, top, "score")
    return canvas.finish(xlabel="Score (higher is better)", **from_the_top(labels))


def _trust_bars(canvas: Canvas, table: pd.DataFrame, column: str) -> None:
    """A bar for each row, grey unless it is trusted, and its confidence in the right margin."""
    colours = [COLOURS["observed" if trusted else "control"] for trusted in table["trusted"]]
    canvas.ax.barh(range(len(table)), table[column], 0.7, color=colours)
    margin = canvas.ax.get_yaxis_transform()
    for row, (value, trusted) in enumerate(zip(table["confidence"], table["trusted"], strict=True)):
        text = f"{value:.2f}" if trusted else f"{value:.2f}, not trusted"
        canvas.ax.text(1.03, row, text, transform=margin, va="center", color="k" if trusted else "0.4")
    canvas.ax.text(1.03, 1, "Confidence", transform=canvas.ax.transAxes, va="bottom", weight="bold")
