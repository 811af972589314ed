"""Turn a baseline's mean change into predicted cells."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from .._core._labels import Condition
from .._core._locate import Data
from .._core._matrix import blocks
from .._core._messages import require_choice
from .._core._predicted import Output, assemble, predicted_obs
from .._core._requests import Request
from .._core._scales import relog
from ._assay import Assay
from ._design import CONTROL
from ._folds import Task
from ._sample import Sample

Change = Callable[[str, Condition], np.ndarray]
"""The change in the log of a group's mean under a condition."""


def shifted(task: Task, fit: Callable[[Assay], Change], output: Output, seed: int) -> Data:
    """The query under each condition, moved by the change that `fit` estimates for each modality."""
    require_choice("output", output, Output)
    rng, design = np.random.default_rng(seed) if output == "sample" else None, task._design
    groups = {
        g: np.intersect1d(rows, task.query_rows) for (g, c), rows in design.cells.items() if c == CONTROL
    }
    groups = {group: cells for group, cells in groups.items() if len(cells)}
    matrices = {}
    for kind, assay in task._assays.items():
        change = fit(assay)
        parts = [_move_group(task, assay, group, cells, change, rng) for group, cells in groups.items()]
        matrices[kind] = sparse.vstack([p for same in zip(*parts, strict=True) for p in same], format="csr")
    return _assemble(task, np.concatenate(list(groups.values())), matrices, output)


def _move_group(
    task: Task, assay: Assay, group: str, cells: np.ndarray, change: Change, rng: np.random.Generator | None
) -> list[sparse.csr_matrix]:
    """One matrix for each condition. A cell that was not measured stays empty."""
    rows, n_features = assay.among(cells), len(assay.features)
    if not len(rows):
        return [sparse.csr_matrix((len(cells), n_features), dtype=np.float32)] * len(task.conditions)
    base = Sample(assay.normalised(assay.among(task._design.controls(group)))).profile()
    start = np.expm1(Sample(assay.normalised(rows)).profile())
    place = sparse.identity(len(cells), np.float32, "csr")[:, np.isin(cells, assay.cells)]
    moved = []
    for condition in task.conditions:
        goal = np.expm1(np.maximum(base + change(group, condition), 0))
        if assay.target_sum is not None:
            goal *= assay.target_sum / goal.sum()
        parts = [_move(assay, rows[run], start, goal, rng) for run in blocks(len(rows), n_features)]
        moved.append(place @ sparse.vstack(parts, format="csr"))
    return moved


def _move(
    assay: Assay, rows: np.ndarray, start: np.ndarray, goal: np.ndarray, rng: np.random.Generator | None
) -> sparse.csr_matrix:
    """Thin the counts of features that fall and add counts to those that rise, so cells stay cell-like."""
    matrix = assay.matrix
    kept = np.minimum(np.divide(goal, start, out=np.ones_like(goal), where=start > 0), 1)
    sizes = np.ones(len(rows)) if assay.target_sum is None else matrix.totals[rows] / assay.target_sum
    added = np.outer(sizes, np.maximum(goal - start, 0))
    if rng is None or matrix.scale == "log values":
        values = sparse.csr_matrix(matrix.unlogged(rows)).toarray() * kept + added
    else:
        unit = 1 if matrix.units is None else matrix.units[rows, None]
        counts = np.rint(matrix.values(rows)).astype(np.int64)
        values = (rng.binomial(counts, kept) + rng.poisson(added / unit)) * unit
    return sparse.csr_matrix(relog(values.astype(np.float32), matrix.scale), dtype=np.float32)


def _assemble(task: Task, cells: np.ndarray, matrices: dict[Any, sparse.csr_matrix], output: Output) -> Data:
    keys, assays = task.keys.within(task.train), task._assays
    doses: list[Any] = task.doses or [None] * len(task.conditions)
    requests = [*map(Request, task.perturbations, doses, task.conditions)]
    obs, proteins = predicted_obs(task._design.obs.iloc[cells], requests, keys), None
    if "protein" in assays:
        values = matrices["protein"].toarray()
        values[~np.tile(np.isin(cells, assays["protein"].cells), len(requests))] = np.nan
        proteins = values, assays["protein"].features
    return assemble((matrices["gene"], assays["gene"].features), proteins, obs, keys, task._record(output))
