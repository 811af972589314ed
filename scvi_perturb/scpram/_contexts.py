"""Which controls may be paired with which perturbed cells."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .._core._labels import encode

SMALLEST_CONTEXT = 10
MOST_PAIRS = 8000


@dataclass(frozen=True)
class Context:
    """The positions of cells that are paired among themselves."""

    controls: np.ndarray
    perturbed: np.ndarray

    @property
    def size(self) -> int:
        """The smaller side."""
        return min(len(self.controls), len(self.perturbed))

    def within(self, rows: np.ndarray) -> "Context":
        """The same cells, as positions in the sorted `rows`."""
        return Context(np.searchsorted(rows, self.controls), np.searchsorted(rows, self.perturbed))


def context_labels(obs: pd.DataFrame, keys: tuple[str, ...]) -> pd.DataFrame:
    """The labels in these columns as categories of text, indexed by position."""
    columns = {key: pd.Categorical.from_codes(*encode(obs[key])) for key in keys}
    return pd.DataFrame(columns, index=pd.RangeIndex(len(obs)))


def find_contexts(labels: pd.DataFrame, controls: np.ndarray, perturbed: np.ndarray) -> list[Context]:
    """Group cells by their labels, keeping only groups with cells on both sides.

    Groups that are too small are pooled by dropping the last column, then the one before it.
    """
    keys = list(labels)
    found: list[Context] = []
    rows = np.concatenate([controls, perturbed])
    for depth in range(len(keys), -1, -1):
        cells = labels.iloc[rows]
        groups = cells.groupby(keys[:depth], observed=True).indices.values() if depth else [slice(None)]
        is_perturbed = np.isin(rows, perturbed)
        contexts = [Context(rows[g][~is_perturbed[g]], rows[g][is_perturbed[g]]) for g in groups]
        matched = [context for context in contexts if context.size]
        if not matched and depth > 1:
            continue  # No donor has both sides, say: pair within the cell type.
        least = SMALLEST_CONTEXT if depth else 3 * bool(found)
        found += [context for context in matched if context.size >= least]
        small = [side for c in matched if c.size < least for side in (c.controls, c.perturbed)]
        if not small:
            break
        rows = np.concatenate(small)
    return found


def thin(contexts: list[Context], rng: np.random.Generator) -> list[Context]:
    """Shuffle each side, and cut the largest so that about `MOST_PAIRS` cells are left on it."""

    def cut(sides: list[np.ndarray]) -> list[np.ndarray]:
        sizes = np.array([len(side) for side in sides])
        limit = int(sizes.max())
        while np.minimum(sizes, limit).sum() > MOST_PAIRS and limit > 2 * SMALLEST_CONTEXT:
            limit = int(limit * 0.95)
        return [rng.permutation(side)[:limit] for side in sides]

    controls, perturbed = cut([c.controls for c in contexts]), cut([c.perturbed for c in contexts])
    return [Context(*sides) for sides in zip(controls, perturbed, strict=True)]
