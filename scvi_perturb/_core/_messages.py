"""Pieces of error messages."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, get_args


def listing(names: Iterable[object], limit: int = 10) -> str:
    """Quote the first few names and count the rest."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest if quoted else "none"


def unknown(what: str, name: object, known: Iterable[object], cure: str = "") -> ValueError:
    """The error for a name that is not among `known`, with the nearest ones that are."""
    names = [str(k) for k in known]
    by_lower = {k.lower(): k for k in names}
    nearest = [by_lower[k] for k in get_close_matches(str(name).lower(), by_lower, n=3, cutoff=0.5)]
    hint = f" Did you mean {listing(nearest)}?" if nearest else ""
    return ValueError(
        f"Unknown {what} {str(name)!r}.{hint} Choose from: {listing(names, 40)}. {cure}".strip()
    )


def require_choice(what: str, value: object, choices: Any) -> None:
    """Refuse a value that the ``Literal`` type `choices` does not list."""
    if value not in get_args(choices):
        raise unknown(what, value, get_args(choices))
