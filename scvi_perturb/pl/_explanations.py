"""Plots of what a model learned."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from .._core._labels import as_list
from .._core._messages import unknown
from ._canvas import COLOURS, Axes, Canvas, Path
from ._tables import from_the_top, require_table, row_labels, rows_size

_MOST_GROUPS = 60


def borrowed(
    table: pd.DataFrame, *, ax: "Axes | None" = None, show: bool | None = None, save: Path | None = None
) -> Axes:
    """Plot the share of its shift that each group of query cells takes from each cell type.

    Parameters
    ----------
    table
        From SCPRAM's ``get_borrowed``, with `groupby`.
    ax, show, save
        As for :func:`scatter`.
    """
    require_table(table, "get_borrowed", ["global shift"])
    if len(table) > _MOST_GROUPS:
        raise ValueError(
            f"The table has {len(table)} rows, too many to draw. Pass `groupby` to get_borrowed."
        )
    labels, shares = row_labels(table), table.to_numpy(float)
    canvas = Canvas(ax, show, save, (2.2 + 0.7 * shares.shape[1], 1.9 + 0.36 * len(labels)))
    canvas.ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), share in np.ndenumerate(shares):
        colour = "w" if share > 0.6 else "k" if share >= 0.005 else "0.6"
        canvas.ax.text(column, row, f"{share:.0%}", ha="center", va="center", color=colour)
    sources = [str(name) for name in table.columns]
    canvas.ax.set_xticks(range(len(sources)), sources, rotation=30, ha="right", rotation_mode="anchor")
    canvas.ax.set_yticks(range(len(labels)), labels)
    canvas.ax.tick_params(length=0)
    return canvas.finish(title="Share of the shift", xlabel="Borrowed from", ylabel="Query", frame_on=False)


def similarity(
    table: pd.DataFrame, *, ax: "Axes | None" = None, show: bool | None = None, save: Path | None = None
) -> Axes:
    """Plot how alike the perturbations are, clustered so that like stands beside like.

    Parameters
    ----------
    table
        From MultiCPA's ``get_perturbation_similarity``.
    ax, show, save
        As for :func:`scatter`.
    """
    from scipy.cluster.hierarchy import leaves_list, linkage

    require_table(table, "get_perturbation_similarity")
    values = table.to_numpy()
    if list(table.index) != list(table.columns) or table.isna().any(axis=None):
        raise ValueError(
            "The table needs the same names in its rows and columns, and no NaN. "
            "Pass the table that `get_perturbation_similarity` returns."
        )
    order = np.arange(len(table))
    if len(table) > 2:
        distances = np.maximum(1 - values[np.triu_indices(len(table), 1)], 0)
        order = leaves_list(linkage(distances, "average", optimal_ordering=True))
    labels, side = row_labels(table.iloc[order]), min(2.6 + 0.13 * len(table), 14)
    canvas = Canvas(ax, show, save, (side + 0.9, side))
    image = canvas.ax.imshow(values[np.ix_(order, order)], cmap="RdBu_r", vmin=-1, vmax=1)
    canvas.ax.set_xticks(range(len(labels)), labels, rotation=90 if max(map(len, labels)) > 2 else 0)
    canvas.ax.set_yticks(range(len(labels)), labels)
    canvas.ax.tick_params(length=0, labelsize=min(9, 50 * side / len(labels)))
    canvas.ax.figure.colorbar(image, ax=canvas.ax, label="Cosine similarity", shrink=0.6)
    return canvas.finish(frame_on=False)


def dose_response(
    table: pd.DataFrame,
    features: str | Sequence[str] = "response",
    *,
    ax: "Axes | None" = None,
    show: bool | None = None,
    save: Path | None = None,
) -> Axes:
    """Plot a perturbation's dose-response curves, or a pair's surface.

    Parameters
    ----------
    table
        From MultiCPA's ``get_dose_response``.
    features
        Its columns to draw; only one for a surface. By default the size of the change in RNA.
    ax, show, save
        As for :func:`scatter`.
    """
    require_table(table, "get_dose_response", ["response"])
    names = as_list(features) or ["response"]
    for name in names:
        if name not in table:
            raise unknown("feature", name, table.columns, "Name it in get_dose_response too.")
    is_pair = table.index.nlevels == 2
    if is_pair and len(names) > 1:
        raise ValueError("A surface shows one feature. Pass one name as `features`.")
    measure = "Size of the change in RNA" if names == ["response"] else "Predicted expression"
    canvas, axis_labels = Canvas(ax, show, save, (5, 3.7)), [f"Dose of {part}" for part in table.index.names]
    if is_pair:
        _surface(canvas.ax, table[names[0]].unstack(0), measure)
        title = "" if names == ["response"] else names[0]
        return canvas.finish(title=title, xlabel=axis_labels[0], ylabel=axis_labels[1])
    doses = table.index.to_numpy(float)
    lines = [canvas.ax.plot(doses, table[name].to_numpy(), marker=".")[0] for name in names]
    # Logarithmic, but for a linear stretch that reaches the untreated cells at 0.
    lowest = 10 ** np.floor(np.log10(doses[doses > 0].min(initial=doses.max() or 1)))
    canvas.ax.set_xscale("symlog", linthresh=lowest, linscale=0.4)
    canvas.ax.xaxis.set_major_formatter("{x:g}")
    if names != ["response"]:
        canvas.legend(lines, names)
    return canvas.finish(xlabel=axis_labels[0], ylabel=measure, xlim=(-0.3 * lowest, 1.3 * doses.max()))


def _surface(ax: Axes, grid: pd.DataFrame, measure: str) -> None:
    image = ax.imshow(grid.to_numpy(float), origin="lower", aspect="auto")
    for axis, doses in ((ax.xaxis, grid.columns), (ax.yaxis, grid.index)):
        places = range(0, len(doses), -(-len(doses) // 7))
        axis.set_ticks(places, [f"{float(f'{doses[place]:.2g}'):g}" for place in places])
    ax.figure.colorbar(image, ax=ax, label=measure)


def disentanglement(
    table: pd.DataFrame, *, ax: "Axes | None" = None, show: bool | None = None, save: Path | None = None
) -> Axes:
    """Plot how well each label can be read from the basal state and the composed state, beside chance.

    Parameters
    ----------
    table
        From MultiCPA's ``get_disentanglement``.
    ax, show, save
        As for :func:`scatter`.
    """
    require_table(table, "get_disentanglement", ["basal", "composed", "chance"])
    labels, rows = row_labels(table), np.arange(len(table))
    canvas = Canvas(ax, show, save, (rows_size(labels, 5.5)[0], 1 + 0.55 * len(labels)))
    handles = [
        canvas.ax.barh(rows - 0.18, table["basal"], 0.34, color=COLOURS["predicted"]),
        canvas.ax.barh(rows + 0.18, table["composed"], 0.34, color=COLOURS["observed"]),
        canvas.ax.vlines(table["chance"], rows - 0.44, rows + 0.44, "k", linestyles=":"),
    ]
    canvas.legend(handles, ["basal state", "composed state", "chance"])
    return canvas.finish(xlabel="Balanced accuracy of a classifier", xlim=(0, 1), **from_the_top(labels))
