"""Importing the package into a new process."""

from importlib import import_module

from harness.timing import timed


def run() -> dict:
    row = {"Call": "import scvi_perturb"}
    with timed(row, "Seconds"):
        import_module("scvi_perturb")
    return row
