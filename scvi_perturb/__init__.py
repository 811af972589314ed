"""Predict how single cells respond to a perturbation."""

from importlib.metadata import version

from . import datasets, evaluation, pl
from .evaluation import cross_validate, evaluate
from .multicpa import MultiCPA
from .scpram import SCPRAM

__all__ = ["SCPRAM", "MultiCPA", "cross_validate", "datasets", "evaluate", "evaluation", "pl"]
__version__ = version("scvi-perturb")
