"""Clocks. They also run in the peers' environments."""

from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median
from time import perf_counter

STEPS = ("Setup s", "Train s", "Predict s")


@contextmanager
def timed(row: dict, column: str) -> Iterator[None]:
    start = perf_counter()
    yield
    row[column] = perf_counter() - start


def steady(epochs: list[float]) -> float:
    """The seconds of an epoch, after the first has warmed up."""
    return median(epochs[1:])


def scaled_up(row: dict, n_timed: int, n_wanted: int, epoch_seconds: float) -> dict:
    """Add the epochs that were not run to the training time."""
    return row | {
        "Train s": row["Train s"] + (n_wanted - n_timed) * epoch_seconds,
        "Note": f"Estimated: {n_timed} epochs run, scaled to {n_wanted} at {epoch_seconds:.2f} s each. "
        "The errors are those of the short run",
    }


class EpochTimes:
    """Hooks for a Lightning callback. Old and new scvi-tools need different base classes."""

    def __init__(self) -> None:
        self.epochs: list[float] = []

    def on_train_epoch_start(self, *_: object) -> None:
        self._start = perf_counter()

    def on_train_epoch_end(self, *_: object) -> None:
        self.epochs.append(perf_counter() - self._start)
