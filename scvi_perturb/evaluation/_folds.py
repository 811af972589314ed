"""A held-out part of the data, and what a predictor may see of the rest."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from anndata import AnnData
from mudata import MuData

from .._core._labels import Condition
from .._core._locate import Data, match_cells, modality
from .._core._quiet import quiet
from ._assay import Assay, Kind, locate
from ._design import Design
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
