"""Summaries of the normalised cells of one condition."""

from functools import cached_property

import numpy as np
from scipy import sparse


class Sample:
    """Normalised cells. They stay sparse, and each summary is computed once."""

    def __init__(self, values: sparse.csr_matrix):
        self.values, self.logs = values, values.log1p()
        self.n_cells, self.n_features = values.shape

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Each feature's mean and variance."""
        return self._moments(self.values)

    @cached_property
    def log_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Each feature's mean and variance after log1p."""
        return self._moments(self.logs)

    def profile(self, average: str = "counts") -> np.ndarray:
        """The log of the mean, which depth does not bias; or the mean of the logs."""
        return np.log1p(self.moments[0]) if average == "counts" else self.log_moments[0]

    def profile_variance(self, average: str = "counts") -> np.ndarray:
        """How much :meth:`profile` would vary between draws of as many cells."""
        if self.n_cells < 2:
            return np.full(self.n_features, np.nan)
        variance = (
            self.moments[1] / (1 + self.moments[0]) ** 2 if average == "counts" else self.log_moments[1]
        )
        return variance / (self.n_cells - 1)

    def draw(self, n_cells: int, columns: np.ndarray) -> np.ndarray:
        """The logs of at most `n_cells` cells, dense, and the same on every call."""
        rows = np.random.default_rng(0).permutation(self.n_cells)[:n_cells]
        return self.logs[rows][:, columns].toarray().astype(np.float64)

    def rank_sum_z(self, control: "Sample") -> np.ndarray:
        """Each feature's Wilcoxon score against `control`, as scanpy gives it (no tie correction)."""
        n, m, features = self.n_cells, control.n_cells, self._sorted >> 32
        # The controls are sorted once and searched, since ranking them anew for each condition is slow.
        places = sum(np.searchsorted(control._sorted, self._sorted, side) for side in ("left", "right")) / 2
        earlier, zeros = np.cumsum(control._n_positive) - control._n_positive, m - control._n_positive
        wins = np.bincount(features, places, self.n_features) + self._n_positive * (zeros - earlier)
        wins += (n - self._n_positive) * zeros / 2
        return (wins - n * m / 2) / np.sqrt(n * m * (n + m + 1) / 12)

    @cached_property
    def _sorted(self) -> np.ndarray:
        # Positive floats sort as their bits do, so one integer holds the feature and the value.
        return np.sort(self.logs.indices.astype(np.int64) << 32 | self.logs.data.view(np.int32))

    @cached_property
    def _n_positive(self) -> np.ndarray:
        return np.bincount(self.logs.indices, minlength=self.n_features)

    def _moments(self, matrix: sparse.csr_matrix) -> tuple[np.ndarray, np.ndarray]:
        data = matrix.data.astype(np.float64)
        mean, square = (
            np.bincount(matrix.indices, x, self.n_features) / self.n_cells for x in (data, data**2)
        )
        return mean, np.maximum(square - mean**2, 0)
