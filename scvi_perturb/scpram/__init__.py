"""SCPRAM."""

from ._model import SCPRAM

__all__ = ["SCPRAM"]
