"""Plots. Each takes `ax`, `show` and `save`, and returns its axes."""

from ._predictions import dotplot, scatter, umap, violin
from ._training import cross_validation, history

__all__ = ["cross_validation", "dotplot", "history", "scatter", "umap", "violin"]
