"""Scores, baselines and cross-validation for any tool's predictions."""

from ._baselines import additive, latent_shift, mean_shift, no_change, perturbed_mean, ridge
from ._cross_validate import cross_validate
from ._evaluate import evaluate
from ._folds import Fold, Task
from ._keys import Keys
from ._results import CrossValidation
from ._splits import hold_out_combinations, hold_out_contexts

__all__ = [
    "CrossValidation",
    "Fold",
    "Keys",
    "Task",
    "additive",
    "cross_validate",
    "evaluate",
    "hold_out_combinations",
    "hold_out_contexts",
    "latent_shift",
    "mean_shift",
    "no_change",
    "perturbed_mean",
    "ridge",
]
