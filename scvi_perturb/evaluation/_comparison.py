"""Pair predicted cells with the observed and the control cells that they are judged by."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._core._labels import Condition
from .._core._locate import Data
from .._core._messages import unknown
from .._core._scales import Scale
from ._assay import Assay, locate
from ._design import Design
from ._keys import Keys
from ._predicted_scale import predicted_scale
from ._sample import Sample


@dataclass(frozen=True)
class Cells:
    """Rows of an assay, not yet read."""

    assay: Assay
    rows: np.ndarray

    def read(self) -> Sample:
        """Normalise them."""
        return Sample(self.assay.normalised(self.rows))


@dataclass(frozen=True)
class Case:
    """One condition in one group and modality."""

    labels: dict[str, str]
    """``perturbation``, ``dose`` if there are doses, ``group`` and ``modality``."""
    control: Cells
    predicted: Cells
    observed: Cells


def compare(
    predicted: Data,
    observed: Data,
    arguments: Mapping[str, Any],
    target_sum: float | None = None,
    scale: Scale | None = None,
) -> list[Case]:
    """Check both objects, and list what they share, by modality and then by group."""
    keys = Keys.of(arguments, predicted)
    truth = Design.of(observed, keys, needs_each_control="control" in arguments)
    guess = Design.of(predicted, keys, needs_controls=False)
    shared, controls = _shared_conditions(guess, truth), truth.all_controls
    references, cases = locate(observed, keys), []
    for kind, assay in locate(predicted, keys, is_prediction=True).items():
        if kind not in references:
            continue
        # In the order of their names, so that the user's order breaks no tie.
        features = assay.features.unique().sort_values()
        expressed = references[kind].select(features).expressed()
        if not expressed.all():
            expressed |= assay.select(features).expressed()
        features = features[expressed] if expressed.any() else features
        is_rna = kind == "gene"
        reference = references[kind].select(features).observed(controls, target_sum if is_rna else None)
        assay = assay.select(features).measured(f"The predicted {assay.name!r} matrix")
        assay = assay.on_scale(
            predicted_scale(predicted, assay, reference, scale if is_rna else None), reference.target_sum
        )
        for group, condition in shared:
            cells = (
                Cells(reference, reference.among(truth.controls(group))),
                Cells(assay, assay.among(guess.cells[group, condition])),
                Cells(reference, reference.among(truth.cells[group, condition])),
            )
            if all(len(part.rows) for part in cells):
                labels = {**_spell(condition, keys), "group": group, "modality": reference.name}
                cases.append(Case(labels, *cells))
    if not cases:
        raise ValueError("The perturbed cells are all empty. Pass cells with measurements.")
    return cases


def _spell(condition: Condition, keys: Keys) -> dict[str, Any]:
    dose = {} if keys.dose_key is None else {"dose": keys.parser.dose_label(condition)}
    return {"perturbation": keys.parser.label(condition), **dose}


def _shared_conditions(guess: Design, truth: Design) -> list[tuple[str, Condition]]:
    keys = truth.keys
    if not guess.perturbed:
        raise ValueError(
            f"Every predicted cell is labelled as a control. Set obs[{keys.perturbation_key!r}] of the "
            "prediction to the perturbation that it predicts."
        )
    seen = {condition for _, condition in truth.perturbed}
    for _, condition in guess.perturbed:
        if condition not in seen:
            name, *known = (" at ".join(_spell(c, keys).values()) for c in (condition, *sorted(seen)))
            raise unknown("perturbation", name, known, "Predict only what the observed data holds.")
    shared = [key for key in guess.perturbed if key in truth.cells]
    if not shared:
        groups = dict.fromkeys(group for group, _ in truth.perturbed)
        raise unknown("group", guess.perturbed[0][0], groups, "Pass observed cells of the predicted groups.")
    return shared
