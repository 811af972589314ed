"""Simulated experiments with a known truth, and public data sets."""

from ._simulate import simulate_cell_types, simulate_screen, true_means

__all__ = ["simulate_cell_types", "simulate_screen", "true_means"]
