"""Pair predicted cells with the observed and the control cells that they are judged by."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._core._labels import Condition, as_text
from .._core._locate import Data
from .._core._messages import listing, unknown
from .._core._scales import Scale
from ._assay import Assay, locate
from ._design import Design
from ._keys import Keys, record_of
from ._predicted_scale import predicted_scale
from ._sample import Sample

_MOST_ABSENT = 0.1


@dataclass(frozen=True)
class Rows:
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
    control: Rows
    predicted: Rows
    observed: Rows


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
    for key in record_of(predicted).get("context_keys", ()):
        if key in guess.obs and key in truth.obs:
            _require_same_contexts(guess, truth, shared, key)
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
                Rows(reference, reference.among(truth.controls(group))),
                Rows(assay, assay.among(guess.cells[group, condition])),
                Rows(reference, reference.among(truth.cells[group, condition])),
            )
            if all(len(part.rows) for part in cells):
                labels = {**_spell(condition, keys), "group": group, "modality": reference.name}
                cases.append(Case(labels, *cells))
    if not cases:
        raise ValueError("The perturbed cells are all empty. Pass cells with measurements.")
    return cases


def _require_same_contexts(
    guess: Design, truth: Design, shared: list[tuple[str, Condition]], key: str
) -> None:
    """Refuse to score the prediction of one cell type, say, against a mix of several."""
    for group, condition in dict(shared).items():
        predicted = guess.obs[key].iloc[guess.cells[group, condition]].astype(object).map(as_text)
        controls = truth.obs[key].iloc[truth.controls(group)].astype(object).map(as_text)
        absent = controls[~controls.isin(predicted)]
        # A few query cells miss some labels by chance: about the share that they show only once.
        by_chance = 2 * (predicted.value_counts() == 1).sum() / len(predicted)
        if len(absent) / len(controls) > _MOST_ABSENT + by_chance:
            raise ValueError(
                f"The observed cells include {listing(absent.unique())} in obs[{key!r}], and the predicted "
                f"ones do not. Pass groupby={key!r}, or only the observed cells that were predicted."
            )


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
