"""Choose the cells and features that a plot shows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core._labels import as_list, as_text
from .._core._locate import Data
from .._core._messages import listing, unknown
from ..evaluation._comparison import Case, compare
from ..evaluation._keys import Keys
from ..evaluation._sample import Sample
from ..evaluation._scores import largest

_CHOICES = ("modality", "perturbation", "dose", "group")


def select_cases(predicted: Data, observed: Data, arguments: dict[str, Any]) -> list[Case]:
    """The conditions that match the user's choices, in one modality: by default the RNA."""
    arguments = dict(arguments)
    choices = {name: as_list(arguments.pop(name, None)) for name in _CHOICES}
    target_sum, scale = arguments.pop("target_sum", None), arguments.pop("predicted_scale", None)
    keys = Keys.of(arguments, predicted)
    cases = compare(predicted, observed, arguments, target_sum, scale)
    if len(choices["modality"]) > 1:
        raise ValueError("A plot shows one modality. Pass one name as `modality`.")
    choices["modality"] = choices["modality"] or [cases[0].labels["modality"]]
    for name, values in choices.items():
        wanted = list(map(keys.parser.canonical if name == "perturbation" else as_text, values))
        known = dict.fromkeys(case.labels[name] for case in cases if name in case.labels)
        for value in wanted:
            if value not in known:
                raise unknown(name, value, known)
        cases = [case for case in cases if not wanted or case.labels[name] in wanted]
    return cases


def select_case(predicted: Data, observed: Data, arguments: dict[str, Any]) -> Case:
    """The one condition that matches."""
    cases = select_cases(predicted, observed, arguments)
    for name in _CHOICES:
        if len(values := dict.fromkeys(case.labels.get(name) for case in cases)) > 1:
            raise ValueError(f"This plot shows one condition. Pass `{name}`, one of: {listing(values)}.")
    return cases[0]


def read(case: Case) -> dict[str, Sample]:
    """The control, predicted and observed cells."""
    return {name: getattr(case, name).read() for name in ("control", "predicted", "observed")}


def title(case: Case) -> str:
    """The perturbation, with its dose and group."""
    dose = f" at {case.labels['dose']}" if "dose" in case.labels else ""
    group = "" if case.labels["group"] == "all" else f" in {case.labels['group']}"
    return case.labels["perturbation"] + dose + group


def top_features(samples: dict[str, Sample], n: int) -> np.ndarray:
    """The features that truly changed most, by Wilcoxon score."""
    return largest(np.abs(samples["observed"].rank_sum_z(samples["control"])), n)


def select_features(cases: list[Case], features: str | Sequence[str] | int) -> np.ndarray:
    """The positions of named features, or of about that many top ones, shared among the cases."""
    assay = cases[0].observed.assay
    if isinstance(features, int) and features > 0:
        tops = [top_features(read(case), -(-features // len(cases))) for case in cases]
        return np.array(list(dict.fromkeys(np.concatenate(tops))))
    names = [str(name) for name in as_list(features)]
    for name in names or [""]:
        if name not in assay.features:
            cure = "It must be expressed and predicted. Pass `modality` for a protein."
            raise unknown(assay.kind, name, assay.features, cure)
    return assay.features.get_indexer(names)
