"""Plots of a prediction beside the observed cells."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, Literal

import numpy as np
from anndata import AnnData

from .._core._locate import Data
from .._core._messages import unknown
from ..evaluation._scores import pearson, relative_error
from ._canvas import COLOURS, Axes, Canvas, Path
from ._selection import read, select_case, select_cases, select_features, title, top_features

_STATISTICS = {"mean": "mean of log values", "variance": "variance of log values", "change": "log change"}


def scatter(
    predicted: Data,
    observed: Data,
    statistic: Literal["mean", "variance", "change"] = "change",
    *,
    n_labels: int = 10,
    ax: "Axes | None" = None,
    show: bool | None = None,
    save: Path | None = None,
    **selection: Any,
) -> Axes:
    """Plot each feature's predicted against its observed change, mean or variance.

    Parameters
    ----------
    predicted, observed
        As for :func:`~scvi_perturb.evaluation.evaluate`.
    statistic
        The change from control is the hardest to get right. Means agree even if no change is predicted.
    n_labels
        How many of the truly most changed features to name.
    ax
        Axes to draw on.
    show
        Show the figure; by default unless `ax` or `save` is given.
    save
        A file to save the figure to.
    **selection
        `perturbation`, `dose`, `group` and `modality` choose what to show, where there are several.
        `target_sum`, `predicted_scale` and the :class:`~scvi_perturb.evaluation.Keys` are as for
        :func:`~scvi_perturb.evaluation.evaluate`.

    Examples
    --------
    >>> from scvi_perturb import datasets, evaluation
    >>> adata = datasets.simulate_cell_types(n_cells=600)
    >>> keys = {"perturbation_key": "condition", "control": "control"}
    >>> fold = evaluation.hold_out_contexts(adata, "cell_type", **keys)[0]
    >>> scatter(evaluation.mean_shift(fold.task()), fold.observed(), show=False).get_xlabel()
    'Observed log change'
    """
    if statistic not in _STATISTICS:
        raise unknown("`statistic`", statistic, _STATISTICS)
    case = select_case(predicted, observed, selection)
    samples = read(case)
    pair = samples["observed"], samples["predicted"]
    if statistic == "change":
        x, y = (sample.profile() - samples["control"].profile() for sample in pair)
        score = f"error = {relative_error(y, x):.2f}"
    else:
        x, y = (sample.log_moments[statistic == "variance"] for sample in pair)
        score = f"Pearson R² = {pearson(x, y) ** 2:.2f}"
    canvas, top = Canvas(ax, show, save, (4.6, 4.4)), top_features(samples, n_labels)
    low, high = min(x.min(), y.min()), max(x.max(), y.max())
    margin = 0.06 * (high - low) or 1
    limits = (low - margin, high + margin)
    canvas.ax.axline((0, 0), slope=1, color="0.75", linewidth=0.8, zorder=0)
    canvas.ax.scatter(x, y, s=9, color="0.45", alpha=0.6, linewidths=0, rasterized=True)
    canvas.ax.scatter(x[top], y[top], s=20, color=COLOURS["predicted"], linewidths=0)
    _name_points(canvas.ax, x[top], y[top], list(case.observed.assay.features[top]), limits)
    name = _STATISTICS[statistic]
    return canvas.finish(
        title=f"{title(case)}\n{score}",
        xlabel=f"Observed {name}",
        ylabel=f"Predicted {name}",
        xlim=limits,
        ylim=limits,
        aspect="equal",
    )


def _name_points(
    ax: Axes, x: np.ndarray, y: np.ndarray, names: list[str], limits: tuple[float, float]
) -> None:
    """Stack the names in the two corners that a good prediction leaves empty."""
    heights = (y - limits[0]) / (limits[1] - limits[0])
    line = {"arrowstyle": "-", "color": "0.7", "linewidth": 0.5, "shrinkA": 1, "shrinkB": 2}
    step = min(0.05, 0.9 / max(len(names), 1))
    on_left = x + y > sum(limits)
    for side, place, align in ((on_left, 0.25, "right"), (~on_left, 0.75, "left")):
        is_left = align == "right"
        order = sorted(np.flatnonzero(side), key=lambda i: heights[i], reverse=is_left)
        for rank, i in enumerate(order):
            offset = 0.03 + step * rank
            ax.annotate(
                names[i],
                (x[i], y[i]),
                (place, 1 - offset if is_left else offset),
                textcoords="axes fraction",
                ha=align,
                va="center",
                fontsize=8,
                arrowprops=line | {"relpos": (int(is_left), 0.5)},
            )


def umap(
    predicted: Data,
    observed: Data,
    *,
    n_cells: int = 1000,
    seed: int = 0,
    ax: "Axes | None" = None,
    show: bool | None = None,
    save: Path | None = None,
    **selection: Any,
) -> Axes:
    """Embed control, predicted and observed cells together. Predicted cells should cover the observed.

    Parameters
    ----------
    n_cells
        The most cells of each kind.
    seed
        Fixes the embedding.
    predicted, observed, ax, show, save, **selection
        As for :func:`scatter`. Use sampled cells: expected values lack noise, and form their own island.
    """
    import scanpy as sc

    case = select_case(predicted, observed, selection)
    parts = {name: sample.draw(n_cells, np.arange(sample.n_features)) for name, sample in read(case).items()}
    adata = AnnData(np.vstack(list(parts.values())).astype(np.float32))
    if adata.n_obs < 10:
        raise ValueError(f"A UMAP needs at least 10 cells, not {adata.n_obs}. Use a violin or a dot plot.")
    points = sc.pp.pca(adata.X, 30, random_state=seed) if min(adata.shape) > 30 else adata.X
    adata.obsm["points"] = points
    sc.pp.neighbors(adata, min(15, adata.n_obs - 1), use_rep="points", random_state=seed)
    sc.tl.umap(adata, random_state=seed)
    colours = np.repeat([COLOURS[name] for name in parts], [len(part) for part in parts.values()])
    # Shuffled, so that no kind of cell is drawn over another.
    order, canvas = np.random.default_rng(seed).permutation(adata.n_obs), Canvas(ax, show, save, (5.4, 4))
    size = np.clip(15_000 / adata.n_obs, 5, 25)
    x, y = adata.obsm["X_umap"][order].T
    canvas.ax.scatter(x, y, s=size, c=colours[order], linewidths=0, rasterized=True)
    canvas.legend([canvas.ax.scatter([], [], color=COLOURS[name]) for name in parts], list(parts))
    return canvas.finish(title=title(case), xlabel="UMAP 1", ylabel="UMAP 2", xticks=[], yticks=[])


def violin(
    predicted: Data,
    observed: Data,
    features: str | Sequence[str] | int = 5,
    *,
    ax: "Axes | None" = None,
    show: bool | None = None,
    save: Path | None = None,
    **selection: Any,
) -> Axes:
    """Plot the spread of chosen genes or proteins in control, predicted and observed cells.

    Parameters
    ----------
    features
        Their names, or how many of the truly most changed.
    predicted, observed, ax, show, save, **selection
        As for :func:`scatter`.
    """
    case = select_case(predicted, observed, selection)
    columns = select_features([case], features)
    canvas, handles = Canvas(ax, show, save, (2.4 + 1.0 * len(columns), 3.4)), []
    for offset, (name, sample) in zip((-0.28, 0, 0.28), read(case).items(), strict=True):
        values, places = sample.draw(5000, columns), np.arange(len(columns)) + offset
        varies = np.ptp(values, axis=0) > 0
        if varies.any():
            drawn: Any = canvas.ax.violinplot(
                values[:, varies], places[varies], widths=0.26, showextrema=False
            )
            for body in drawn["bodies"]:
                body.set(facecolor=COLOURS[name], alpha=0.75)
        means = values.mean(axis=0)
        handles.append(canvas.ax.scatter(places, means, s=22, color=COLOURS[name], edgecolors="k", zorder=3))
    canvas.ax.set_xticks(range(len(columns)), case.observed.assay.features[columns])
    canvas.legend(handles, list(COLOURS))
    return canvas.finish(title=title(case), ylabel="Log expression")


def dotplot(
    predicted: Data,
    observed: Data,
    features: str | Sequence[str] | int = 12,
    *,
    ax: "Axes | None" = None,
    show: bool | None = None,
    save: Path | None = None,
    **selection: Any,
) -> Axes:
    """Plot the mean (colour) and the share of expressing cells (size) of chosen genes or proteins.

    Parameters
    ----------
    features
        Their names, or about how many of the truly most changed.
    predicted, observed, ax, show, save, **selection
        As for :func:`scatter`, but all the conditions that match are shown, and each choice may be a list.
    """
    cases = select_cases(predicted, observed, selection)
    columns, rows = select_features(cases, features), []
    for group, same in groupby(cases, lambda case: case.labels["group"]):
        members = list(same)
        rows.append(("control" if group == "all" else f"control in {group}", members[0].control, "0.35"))
        for case in members:
            rows += [(f"{title(case)}: {n}", getattr(case, n), COLOURS[n]) for n in ("predicted", "observed")]
    logs = [cells.read().logs[:, columns] for _, cells, _ in rows]
    means = np.vstack([np.asarray(values.mean(axis=0)) for values in logs])
    shares = np.vstack([values.getnnz(axis=0) / values.shape[0] for values in logs])
    width = 2.6 + 0.075 * max(len(label) for label, _, _ in rows) + 0.3 * len(columns)
    canvas = Canvas(ax, show, save, (width, max(2.4, 1.2 + 0.3 * len(rows))))
    y, x = np.indices(means.shape)
    dots = canvas.ax.scatter(x, y, 170 * shares, means, cmap="Reds", vmin=0, edgecolors="0.4", linewidths=0.3)
    canvas.ax.set_xticks(range(len(columns)), cases[0].observed.assay.features[columns], rotation=90)
    canvas.ax.set_yticks(range(len(rows)), [label for label, _, _ in rows])
    for label, (_, _, colour) in zip(canvas.ax.get_yticklabels(), rows, strict=True):
        label.set_color(colour)
    canvas.ax.figure.colorbar(dots, ax=canvas.ax, label="Mean log expression", aspect=15, pad=0.02)
    sizes = {f"{share:.0%}": canvas.ax.scatter([], [], 170 * share, "0.6") for share in (0.1, 0.5, 1)}
    above = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": 3, "columnspacing": 0.8}
    canvas.legend(list(sizes.values()), list(sizes), title="Cells expressing", handletextpad=0.1, **above)
    return canvas.finish(xlim=(-0.6, len(columns) - 0.4), ylim=(len(rows) - 0.4, -0.6))
