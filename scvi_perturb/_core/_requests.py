"""The perturbations that a user asks for."""

from dataclasses import dataclass
from typing import Any

from ._labels import Condition, as_list
from ._messages import listing
from ._reading import require_known_parts
from ._schema import Schema


@dataclass(frozen=True)
class Request:
    """One perturbation: as it was spelled, and as the model understands it."""

    label: Any
    dose: Any
    condition: Condition


def read_requests(schema: Schema, perturbations: Any, doses: Any = None) -> list[Request]:
    """Parse and check `perturbations`, with one dose for each or for all. The default is the top dose."""
    parser, top_doses = schema.keys.parser, schema.top_doses
    labels = list(top_doses) if perturbations is None else as_list(perturbations)
    if not labels or (perturbations is None and len(labels) > 1):
        raise ValueError(f"Say which perturbations to predict. The model knows {listing(top_doses)}.")
    require_known_parts([part for label in labels for part in parser.parts(label)], schema)
    if doses is None:
        return [_at_top_doses(label, schema) for label in labels]
    if schema.keys.dose_key is None:
        raise ValueError("This model has no doses. Leave out `doses`, or set the data up with a `dose_key`.")
    doses = as_list(doses)
    if len(labels) == 1:
        labels *= len(doses)
    elif len(doses) == 1:
        doses *= len(labels)
    if len(doses) != len(labels) or not doses:
        raise ValueError(f"There are {len(doses)} doses for {len(labels)} perturbations. Give one for each.")
    return [
        Request(label, dose, parser.condition(label, dose)) for label, dose in zip(labels, doses, strict=True)
    ]


def _at_top_doses(label: Any, schema: Schema) -> Request:
    parser, top_doses = schema.keys.parser, schema.top_doses
    doses = [top_doses.get(part, 0) for part in parser.split(label)]
    spelled = doses[0] if len(doses) == 1 else str(parser.separator).join(f"{dose:.12g}" for dose in doses)
    return Request(label, spelled, tuple((part, top_doses[part]) for part in parser.parts(label)))
