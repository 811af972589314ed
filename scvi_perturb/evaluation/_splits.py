"""Ways to hold out data, and what a predictor may see of the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from anndata import AnnData
from mudata import MuData

from .._core._labels import Condition, as_list, as_text
from .._core._locate import Data, match_cells, modality
from .._core._messages import unknown
from .._core._quiet import quiet
from ._assay import Assay, Kind, locate
from ._design import CONTROL, Design
from ._keys import Keys


@dataclass(frozen=True)
class Task:
    """What a predictor is given. It holds no held-out cell, and its data are copies.

    Attributes
    ----------
    train
        The cells to learn from, with the controls of every group.
    query
        The control cells to perturb.
    keys
        Where their labels and values are.
    """

    train: Data = field(repr=False)
    query: Data = field(repr=False)
    keys: Keys
    conditions: list[Condition] = field(repr=False)
    query_rows: np.ndarray = field(repr=False)

    @property
    def perturbations(self) -> list[str]:
        """The labels to predict."""
        return [self.keys.parser.label(condition) for condition in self.conditions]

    @property
    def doses(self) -> list[str] | None:
        """The dose of each, if the data has doses."""
        return None if self.keys.dose_key is None else [*map(self.keys.parser.dose_label, self.conditions)]

    @cached_property
    def _design(self) -> Design:
        return Design.of(self.train, self.keys)

    @cached_property
    def _assays(self) -> dict[Kind, Assay]:
        controls = self._design.all_controls
        return {kind: assay.observed(controls) for kind, assay in locate(self.train, self.keys).items()}

    def _record(self, output: str) -> dict[str, Any]:
        """How cells on the scale of the training data describe themselves."""
        names = {"gene": "scale", "protein": "protein_scale"}
        scales = {names[kind]: assay.matrix.scale for kind, assay in self._assays.items()}
        return self.keys.within(self.train).record() | scales | {"output": output}


@dataclass(frozen=True)
class Fold:
    """One held-out part of the data. It copies no cell until it is asked for them.

    Attributes
    ----------
    name
        The held-out context, or the fold's number.
    """

    name: str
    data: Data = field(repr=False)
    design: Design = field(repr=False)
    held_out: list[tuple[str, Condition]] = field(repr=False)
    n_query: int | None = field(repr=False)
    seed: int = field(repr=False)

    @property
    def keys(self) -> Keys:
        """Where the labels and values are."""
        return self.design.keys

    def task(self) -> Task:
        """The training cells, the query and the perturbations to predict."""
        rng, held_out = np.random.default_rng(self.seed), set(self.held_out)
        train = self.design.rows([key for key in self.design.cells if key not in held_out])
        query = np.sort(np.concatenate([rng.permutation(rows)[: self.n_query] for rows in self._controls()]))
        conditions = sorted({condition for _, condition in held_out})
        return Task(
            self._take(train), self._take(query), self.keys, conditions, np.searchsorted(train, query)
        )

    def observed(self) -> Data:
        """The held-out cells and their controls, for :func:`evaluate`."""
        return self._take(np.concatenate([self.design.rows(self.held_out), *self._controls()]))

    def halves(self) -> tuple[Data, Data] | None:
        """Half of each held-out condition, and the other half with the controls; None if too few."""
        rng = np.random.default_rng(self.seed)
        shuffled = [rng.permutation(self.design.cells[key]) for key in self.held_out]
        first = np.concatenate([rows[: len(rows) // 2] for rows in shuffled])
        rest = np.concatenate([*(rows[len(rows) // 2 :] for rows in shuffled), *self._controls()])
        return (self._take(first, values_in_x=True), self._take(rest)) if len(first) else None

    def _controls(self) -> list[np.ndarray]:
        return [self.design.controls(group) for group in dict.fromkeys(group for group, _ in self.held_out)]

    def _take(self, rows: np.ndarray, values_in_x: bool = False) -> Data:
        rows, (rna_name, protein_name) = np.sort(rows), self.keys.modality_names(self.data)
        source = modality(self.data, rna_name)
        rna = _copy(source, rows, self.keys.layer if values_in_x else None)
        obs = self.design.obs.iloc[rows].copy()
        for column in obs.select_dtypes("category"):
            obs[column] = obs[column].cat.remove_unused_categories()
        rna.obs = obs.drop(columns=[column for column in obs if str(column).startswith("_scvi")])
        if rna_name is None:
            return rna
        modalities = {rna_name: rna}
        if protein_name is not None:
            proteins = modality(self.data, protein_name)
            paired = match_cells(source.obs_names, proteins.obs_names, f"the modality {protein_name!r}")[rows]
            layer = self.keys.protein_layer if values_in_x else None
            modalities[protein_name] = _copy(proteins, paired[paired >= 0], layer)
        with quiet():
            return MuData(modalities)


def _copy(adata: AnnData, rows: np.ndarray, layer: str | None) -> AnnData:
    """Copy cells without scvi-tools' entries, by which the copy would pass for the user's object."""
    copy = adata[rows].to_memory(copy=True)
    for entries in (copy.uns, copy.obsm):
        for key in [key for key in entries if str(key).startswith("_scvi")]:
            del entries[key]
    if layer is not None:
        copy.X = copy.layers[layer]
    return copy


def hold_out_contexts(
    data: Data,
    groupby: str,
    contexts: Sequence[Any] | None = None,
    *,
    n_query: int | None = 5000,
    seed: int = 0,
    **keys: Any,
) -> list[Fold]:
    """Hold out the perturbed cells of one cell type, donor or species at a time.

    The context's controls stay in the training data, and are the query.

    Parameters
    ----------
    data
        The whole experiment.
    groupby
        Column of ``obs`` with each cell's context.
    contexts
        Those to hold out; by default all that have control cells and perturbed cells.
    n_query
        The most control cells to perturb.
    seed
        Chooses the query cells, and the halves of the noise ceiling.
    **keys
        `perturbation_key`, `control` and the rest of :class:`Keys`.

    Returns
    -------
    A fold for each context. It leaves out perturbations that no other context has.

    Examples
    --------
    >>> from scvi_perturb.datasets import simulate_cell_types
    >>> adata = simulate_cell_types(n_cells=300, n_cell_types=2)
    >>> hold_out_contexts(adata, "cell_type", perturbation_key="condition", control="control")
    [Fold(name='type0'), Fold(name='type1')]
    """
    design = _read(data, keys | {"groupby": groupby}, n_query)
    groups_with: dict[Condition, list[str]] = {}
    for group, condition in design.perturbed:
        groups_with.setdefault(condition, []).append(group)
    usable = [
        (group, condition)
        for group, condition in design.perturbed
        if (group, CONTROL) in design.cells and len(groups_with[condition]) > 1
    ]
    names = list(dict.fromkeys(group for group, _ in usable))
    need = "A context needs control cells, and a perturbation that another context also has."
    if not names:
        raise ValueError(f"No context in obs[{groupby!r}] can be held out. {need}")
    wanted = [as_text(context) for context in as_list(contexts)] or names
    for name in wanted:
        if name not in names:
            raise unknown("context", name, names, need)
    folds = []
    for name in wanted:
        # Its other perturbed cells go too, for they would show how the context responds.
        hidden = {key for key in design.perturbed if key[0] == name} - set(usable)
        visible = Design(design.keys, design.obs, {k: v for k, v in design.cells.items() if k not in hidden})
        folds.append(Fold(name, data, visible, [key for key in usable if key[0] == name], n_query, seed))
    return folds


def hold_out_combinations(
    data: Data,
    combinations: Sequence[str] | None = None,
    *,
    n_folds: int | None = None,
    n_query: int | None = 500,
    seed: int = 0,
    **keys: Any,
) -> list[Fold]:
    """Hold out sets of combinations, under every spelling and at every dose, in every group.

    Parameters
    ----------
    data
        The whole experiment.
    combinations
        Those to hold out; by default all whose parts were also measured alone.
    n_folds
        How many folds share them; by default 4, or 1 if `combinations` is given.
    n_query
        The most control cells of each group to perturb.
    seed
        Deals the combinations, and chooses the query cells and the halves of the noise ceiling.
    **keys
        `perturbation_key`, `control` and the rest of :class:`Keys`. `separator` defaults to ``"+"``.

    Examples
    --------
    >>> from scvi_perturb.datasets import simulate_screen
    >>> mdata = simulate_screen(n_cells=300, n_perturbations=3, n_combinations=3)
    >>> (fold,) = hold_out_combinations(mdata, ["B+A"], perturbation_key="perturbation", control="control")
    >>> fold.task().perturbations
    ['A+B']
    """
    design = _read(data, {"separator": "+"} | keys, n_query)
    labels = {condition: design.keys.parser.label(condition) for _, condition in design.perturbed}
    singles = {label for condition, label in labels.items() if len(condition) == 1}
    measured = sorted({label for condition, label in labels.items() if len(condition) > 1})
    if combinations is None:
        wanted = [label for label in measured if singles.issuperset(design.keys.parser.parts(label))]
    else:
        wanted = sorted({design.keys.parser.canonical(label) for label in as_list(combinations)})
    if not wanted:
        raise ValueError(
            f"No label joins, with {design.keys.separator!r}, perturbations that were also measured alone. "
            "Pass the right `separator`, or name the `combinations`."
        )
    for label in wanted:
        if label not in measured:
            raise unknown("combination", label, measured)
    if n_folds is None:
        n_folds = min(4, len(wanted)) if combinations is None else 1
    if not 1 <= n_folds <= len(wanted):
        raise ValueError(f"`n_folds` must be between 1 and the {len(wanted)} combinations, not {n_folds}.")
    dealt = np.array_split(np.random.default_rng(seed).permutation(wanted), n_folds)
    return [
        Fold(f"fold {i}", data, design, [k for k in design.perturbed if labels[k[1]] in held], n_query, seed)
        for i, held in enumerate(map(set, dealt), start=1)
    ]


def _read(data: Data, arguments: dict[str, Any], n_query: int | None) -> Design:
    if n_query is not None and n_query < 1:
        raise ValueError(f"`n_query` must be at least 1, or None for all controls, not {n_query}.")
    design = Design.of(data, Keys.of(arguments), needs_each_control=True)
    locate(data, design.keys)  # A wrong layer or modality is refused now, not in the first fold.
    return design
