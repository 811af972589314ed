"""Training and validation minibatches."""

from math import ceil

import numpy as np
from lightning import LightningDataModule
from scvi import settings
from torch.utils.data import DataLoader, Dataset

from ._cells import Cells, Tensors


class Minibatches(Dataset):
    """One process's share of an epoch. Minibatches are near equal in size, so none has a single cell."""

    def __init__(self, splitter: "CellSplitter", rows: np.ndarray, shuffle: bool) -> None:
        self.splitter, self.rows, self.shuffle = splitter, rows, shuffle
        self.shuffled_for, self.order = -1, rows

    def __len__(self) -> int:
        return ceil(len(self.rows) / self.splitter.batch_size)

    def __getitem__(self, index: int) -> Tensors:
        trainer = self.splitter.trainer
        assert trainer is not None
        if not self.shuffle:
            return self.splitter.cells.tensors(self.rows[index :: len(self)])
        if self.shuffled_for != trainer.current_epoch:
            self.shuffled_for = trainer.current_epoch
            self.order = np.random.default_rng([self.splitter.seed, self.shuffled_for]).permutation(self.rows)
        # Processes share each minibatch, so that their number does not change what is learned.
        rows = self.order[index :: len(self)]
        share = rows[trainer.global_rank % len(rows) :: trainer.world_size]
        return self.splitter.cells.tensors(share)


class CellSplitter(LightningDataModule):
    """Splits cells at random, in the same way on every process and in every call of `train`."""

    def __init__(
        self, cells: Cells, train_size: float | None, validation_size: float | None, batch_size: int
    ) -> None:
        super().__init__()
        n = len(cells)
        if train_size is None:
            train_size = 1 - (min(0.05, 2000 / n) if validation_size is None else validation_size)
        if validation_size is None:
            validation_size = 1 - train_size
        if not (0 < train_size <= 1 and 0 <= validation_size <= 1 - train_size + 1e-9 and batch_size >= 1):
            raise ValueError(
                "`train_size` and `validation_size` must be shares that add up to at most 1, "
                "and `batch_size` must be 1 or more."
            )
        self.cells, self.batch_size, self.seed = cells, batch_size, settings.seed or 0
        order = np.random.default_rng(self.seed).permutation(n)
        # Each condition's first cell comes first, so that every condition is trained on.
        first = np.zeros(n, bool)
        first[np.unique(cells.condition_codes[order], return_index=True)[1]] = True
        order = np.concatenate([order[first], order[~first]])
        self.n_train = max(ceil(train_size * n - 1e-6), int(first.sum()))
        self.n_val = min(round(validation_size * n), n - self.n_train)
        if train_size + validation_size > 1 - 1e-9:
            self.n_val = n - self.n_train
        parts = np.split(order, [self.n_train, self.n_train + self.n_val])
        self.train_idx, self.val_idx, self.test_idx = (np.sort(part) for part in parts)

    @property
    def steps_per_epoch(self) -> int:
        """How many minibatches an epoch has."""
        return ceil(self.n_train / self.batch_size)

    def train_dataloader(self) -> DataLoader:
        """Shuffled minibatches."""
        return DataLoader(Minibatches(self, self.train_idx, shuffle=True), batch_size=None)

    def val_dataloader(self) -> DataLoader:
        """Minibatches in a fixed order."""
        return DataLoader(Minibatches(self, self.val_idx, shuffle=False), batch_size=None)
