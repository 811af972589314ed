"""Simulated experiments with a known truth, and public data sets."""

from ._cell_types import simulate_cell_types
from ._public import haber_2017, hagai_2018, kang_2018, norman_2019, papalexi_2021, wessels_2023
from ._screen import simulate_screen
from ._truth import true_means

__all__ = [
    "haber_2017",
    "hagai_2018",
    "kang_2018",
    "norman_2019",
    "papalexi_2021",
    "simulate_cell_types",
    "simulate_screen",
    "true_means",
    "wessels_2023",
]
