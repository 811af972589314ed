"""Each cell's condition and group."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .._core._labels import Condition, encode
from .._core._locate import Data, observations
from ._keys import Keys

CONTROL: Condition = ()


@dataclass(frozen=True)
class Design:
    """The cells of an experiment, in the RNA's order, sorted by group and condition."""

    keys: Keys
    obs: pd.DataFrame
    cells: dict[tuple[str, Condition], np.ndarray]
    """The positions of each group's cells in each condition. Without `groupby` the one group is "all"."""

    @classmethod
    def of(
        cls, data: Data, keys: Keys, *, needs_controls: bool = True, needs_each_control: bool = False
    ) -> "Design":
        """Read and check the labels. A subset may lack one of several control labels."""
        columns = [key for key in (keys.perturbation_key, keys.dose_key, keys.groupby) if key is not None]
        obs = observations(data, keys.modality_names(data)[0], columns)
        labels = obs[keys.perturbation_key]
        if needs_each_control:
            keys.parser.require_controls(labels)
        codes, conditions = keys.parser.read(labels, None if keys.dose_key is None else obs[keys.dose_key])
        if needs_controls and CONTROL not in conditions:
            keys.parser.require_controls(labels)
        groups, names = (codes * 0, ["all"]) if keys.groupby is None else encode(obs[keys.groupby])
        found = pd.DataFrame({"group": groups, "code": codes}).groupby(["group", "code"]).indices
        return cls(keys, obs, {(names[g], conditions[c]): rows for (g, c), rows in sorted(found.items())})

    @property
    def perturbed(self) -> list[tuple[str, Condition]]:
        """The group and condition of all but the controls."""
        return [(group, condition) for group, condition in self.cells if condition != CONTROL]

    @property
    def all_controls(self) -> np.ndarray:
        """The positions of every group's controls."""
        return self.rows([key for key in self.cells if key[1] == CONTROL])

    def rows(self, wanted: list[tuple[str, Condition]]) -> np.ndarray:
        """The positions of these cells, in increasing order."""
        return np.sort(np.concatenate([np.empty(0, int), *(self.cells[key] for key in wanted)]))

    def controls(self, group: str) -> np.ndarray:
        """The positions of a group's own controls."""
        if (group, CONTROL) not in self.cells:
            raise ValueError(
                f"The group {group!r} of obs[{self.keys.groupby!r}] has no control cells to take a change "
                "from. Add its controls, or remove the group."
            )
        return self.cells[group, CONTROL]
