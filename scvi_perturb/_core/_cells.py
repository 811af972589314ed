"""Checked cells, as a source of tensors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor

from ._labels import Condition
from ._matrix import Matrix, blocks
from ._schema import Schema

Tensors = dict[str, Tensor]


def condition_tensors(conditions: Sequence[Condition], schema: Schema) -> Tensors:
    """Each condition's parts and their doses, padded with dose 0. A part's top dose is 1, in any unit."""
    top_doses = schema.top_doses
    position = {part: i for i, part in enumerate(top_doses)}
    shape = len(conditions), max(1, *map(len, conditions))
    parts, doses = np.zeros(shape, np.int64), np.zeros(shape, np.float32)
    for row, condition in enumerate(conditions):
        for column, (part, dose) in enumerate(condition):
            parts[row, column], doses[row, column] = position[part], dose / top_doses[part]
    return {"parts": torch.from_numpy(parts), "doses": torch.from_numpy(doses)}


def repeated(tensors: Tensors, n_cells: int, device: torch.device) -> Tensors:
    """One cell's tensors, for each of `n_cells`."""
    return {name: x.to(device).expand(n_cells, -1) for name, x in tensors.items()}


@dataclass(frozen=True)
class Cells:
    """A user's cells in a model's terms. The matrices are not copied."""

    schema: Schema
    obs: pd.DataFrame
    rna: Matrix
    proteins: Matrix | None
    condition_codes: np.ndarray
    conditions: list[Condition]
    categories: np.ndarray
    continuous: np.ndarray

    def __len__(self) -> int:
        return len(self.obs)

    @property
    def is_control(self) -> np.ndarray:
        """Which cells are unperturbed."""
        return np.array([not condition for condition in self.conditions])[self.condition_codes]

    def subset(self, rows: np.ndarray) -> "Cells":
        """Keep the cells at these positions."""
        return replace(
            self,
            obs=self.obs.iloc[rows],
            rna=self.rna.subset(rows),
            proteins=self.proteins and self.proteins.subset(rows),
            condition_codes=self.condition_codes[rows],
            categories=self.categories[rows],
            continuous=self.continuous[rows],
        )

    def at_most(self, n_cells: int | None, seed: int = 0) -> "Cells":
        """A random subset, in the same order."""
        if n_cells is not None and n_cells < 1:
            raise ValueError(f"`n_cells` is {n_cells}. Pass 1 or more, or None for all.")
        if n_cells is None or n_cells >= len(self):
            return self
        return self.subset(np.sort(np.random.default_rng(seed).choice(len(self), n_cells, replace=False)))

    @cached_property
    def _condition_tensors(self) -> Tensors:
        return condition_tensors(self.conditions, self.schema)

    def covariates(self, rows: np.ndarray | slice) -> Tensors:
        """These cells' covariates, without reading a matrix."""
        return {
            "categories": torch.tensor(self.categories[rows]),
            "continuous": torch.tensor(self.continuous[rows]),
        }

    def tensors(self, rows: np.ndarray | slice) -> Tensors:
        """A minibatch."""
        codes = torch.tensor(self.condition_codes[rows])
        tensors = {"X": torch.from_numpy(self.rna.values(rows)), **self.covariates(rows)}
        tensors |= {name: table[codes] for name, table in self._condition_tensors.items()}
        if self.proteins is not None:
            measured = self.proteins.rows[rows] >= 0
            tensors["has_proteins"] = torch.from_numpy(measured)
            tensors["proteins"] = torch.from_numpy(np.where(measured[:, None], self.proteins.values(rows), 0))
        return tensors

    def runs(self, batch_size: int | None = None) -> Iterator[slice]:
        """Cut the cells into consecutive runs: of `batch_size` cells, or small as dense matrices."""
        if batch_size is None:
            return blocks(len(self), max(self.rna.shape[1], 1000) * 4)
        if batch_size < 1:
            raise ValueError(f"`batch_size` is {batch_size}. Pass 1 or more.")
        return (slice(start, start + batch_size) for start in range(0, len(self), batch_size))

    def batches(self, device: torch.device, batch_size: int | None = None) -> Iterator[Tensors]:
        """Every cell once, in order."""
        for rows in self.runs(batch_size):
            yield move_data_to_device(self.tensors(rows), device)
