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
    require_known_parts([tuple((part, 1.0) for part in parser.parts(label)) for label in labels], schema)
    if doses is None:
        written = [[top_doses.get(part, 0) for part in parser.split(label)] for label in labels]
        spelled = [
            d[0] if len(d) == 1 else str(parser.separator).join(map("{:.12g}".format, d)) for d in written
        ]
        conditions = [tuple((part, top_doses[part]) for part in parser.parts(label)) for label in labels]
        return [Request(*fields) for fields in zip(labels, spelled, conditions, strict=True)]
    if schema.keys.dose_key is None:
        raise ValueError("This model has no doses. Leave out `doses`, or set the data up with a `dose_key`.")
    doses = as_list(doses)
    labels, doses = (
        labels * (len(doses) if len(labels) == 1 else 1),
        doses * (len(labels) if len(doses) == 1 else 1),
    )
    if len(doses) != len(labels) or not doses:
        raise ValueError(f"There are {len(doses)} doses for {len(labels)} perturbations. Give one for each.")
    return [
        Request(label, dose, parser.condition(label, dose)) for label, dose in zip(labels, doses, strict=True)
    ]
