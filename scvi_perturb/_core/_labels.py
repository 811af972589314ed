"""Perturbation labels and doses, from what users type to one canonical form."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ._messages import unknown

Condition = tuple[tuple[str, float], ...]
"""Each part of a combination with its dose, sorted by name. The control is empty."""


def as_list(value: Any) -> list[Any]:
    """Let an argument be nothing, one value or several."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def as_text(label: Any) -> str:
    """Spell a label of any type, so that ``1``, ``1.0`` and ``" 1"`` agree."""
    if isinstance(label, float | np.floating) and float(label).is_integer():
        label = int(label)
    return str(label).strip()


def encode(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Return each cell's code and the sorted labels in use. Every cell must have a label."""
    codes, values = pd.factorize(column)
    # A missing value has code -1, which picks the empty label at the end.
    texts = np.array([*map(as_text, values), ""])
    unlabelled = np.isin(texts, ["", "nan", "<NA>"])[codes]
    if unlabelled.any():
        raise ValueError(
            f"{unlabelled.sum()} cells have no label in obs[{column.name!r}], such as "
            f"{column.index[unlabelled][0]!r}. Label them or remove them."
        )
    labels, order = np.unique(texts[:-1], return_inverse=True)
    return order[codes], labels.tolist()


def _number(text: str) -> float:
    """To twelve digits, so that every spelling of a dose is the same number. NaN for other text."""
    try:
        return float(f"{float(text):.12g}")
    except ValueError:
        return np.nan


@dataclass(frozen=True)
class LabelParser:
    """Reads labels, given those that mean "unperturbed" and what joins a combination."""

    controls: tuple[str, ...]
    separator: str | None = None

    @classmethod
    def of(cls, control: Any, separator: str | None = None) -> "LabelParser":
        """Build from a user's `control` argument: one label or several, of any type."""
        controls = tuple(map(as_text, as_list(control)))
        if not controls:
            raise ValueError("No control label was given. Pass the unperturbed cells' label as `control`.")
        if separator == "":
            raise ValueError("`separator` is empty. Pass None if no label is a combination.")
        return cls(controls, separator)

    def split(self, label: Any) -> list[str]:
        """The parts as written, controls included."""
        text = as_text(label)
        if self.separator is None or text in self.controls:
            return [text]
        separator = re.escape(self.separator)
        # A control's own name may contain the separator, as "non_targeting" does.
        whole = "|".join(re.escape(c) for c in sorted(self.controls, key=len, reverse=True))
        pattern = rf"(?:^|{separator})\s*({whole}|(?:(?!{separator}).)*?)\s*(?={separator}|$)"
        parts = re.findall(pattern, text)
        if "" in parts:
            raise ValueError(
                f"The label {text!r} has an empty part when split at {self.separator!r}. "
                "Fix the label, or pass another `separator` (None if no label is a combination)."
            )
        return parts

    def parts(self, label: Any) -> tuple[str, ...]:
        """The distinct perturbations in a label, sorted. Empty for a control."""
        return tuple(sorted(set(self.split(label)) - set(self.controls)))

    def canonical(self, label: Any) -> str:
        """One spelling for all labels that mean the same."""
        return self.label(tuple((part, 1.0) for part in self.parts(label)))

    def condition(self, label: Any, dose: Any) -> Condition:
        """Give each part of a label its dose. A part at dose 0 is absent."""
        written = self.split(label)
        active = [part for part in written if part not in self.controls]
        if not active:
            return ()
        doses = self._doses(dose)
        if len(doses) == len(written):
            doses = [d for part, d in zip(written, doses, strict=True) if part not in self.controls]
        pairs = set(zip(active, doses, strict=False))
        valid = all(0 <= d < np.inf for d in doses)
        if not valid or len(doses) != len(active) or len(pairs) != len(set(active)):
            example = (self.separator or "").join(["10"] * len(active))
            hint = "" if self.separator else " If the label is a combination, pass its `separator`."
            raise ValueError(
                f"The dose {str(dose)!r} does not match the perturbation {as_text(label)!r}. "
                f"Give each part one dose, a number of 0 or more without a unit, such as {example!r}.{hint}"
            )
        return tuple(sorted(pair for pair in pairs if pair[1] > 0))

    def _doses(self, dose: Any) -> list[float]:
        # The sign of an exponent, as in 1e+3, is no separator.
        pattern = rf"(?<![eE]){re.escape(self.separator or '+')}"
        return [_number(part) for part in re.split(pattern, str(dose))]

    def label(self, condition: Condition) -> str:
        """The canonical label of a condition."""
        return (self.separator or "").join(part for part, _ in condition) or self.controls[0]

    def dose_label(self, condition: Condition) -> str:
        """The doses of a condition, in the order of its canonical label."""
        doses = (np.format_float_positional(dose, trim="-") for _, dose in condition)
        return (self.separator or "").join(doses) or "0"

    def read(self, labels: pd.Series, doses: pd.Series | None = None) -> tuple[np.ndarray, list[Condition]]:
        """Return each cell's code and the sorted conditions in use."""
        codes, names = encode(labels)
        if doses is None:
            found = [tuple((part, 1.0) for part in self.parts(name)) for name in names]
        else:
            dose_codes, values = pd.factorize(doses, use_na_sentinel=False)
            pairs, codes = np.unique(codes * len(values) + dose_codes, return_inverse=True)
            found = [self.condition(names[p // len(values)], values[p % len(values)]) for p in pairs]
        conditions = sorted(set(found))
        position = {condition: i for i, condition in enumerate(conditions)}
        return np.array([position[condition] for condition in found], dtype=np.int64)[codes], conditions

    def require_controls(self, column: pd.Series) -> None:
        """Refuse a control name that no cell has: mistyped, it would turn controls into a perturbation."""
        labels = encode(column)[1]
        written = {part for label in labels for part in self.split(label)}
        found = any(not self.parts(label) for label in labels)
        for control in self.controls:
            if control not in written:
                cause = "" if found else "There are no control cells. "
                raise unknown("control label", control, labels, f"{cause}Pass their label as `control`.")
        if not found:
            raise ValueError("There are no control cells. Add unperturbed cells to the data.")
