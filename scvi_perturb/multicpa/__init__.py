"""MultiCPA."""

from ._model import MultiCPA

__all__ = ["MultiCPA"]
