"""Plots. Each takes `ax`, `show` and `save`, and returns its axes."""

from ._answers import confidence, differential_expression, ranking
from ._explanations import borrowed, disentanglement, dose_response, similarity
from ._predictions import dotplot, scatter, umap, violin
from ._scores import cross_validation
from ._training import history

__all__ = [
    "borrowed",
    "confidence",
    "cross_validation",
    "differential_expression",
    "disentanglement",
    "dose_response",
    "dotplot",
    "history",
    "ranking",
    "scatter",
    "similarity",
    "umap",
    "violin",
]
