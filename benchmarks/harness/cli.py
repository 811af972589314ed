"""The command line that every script has."""

import logging
import platform
import sys
import traceback
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from importlib.metadata import version

import scvi
import torch

Parts = dict[str, Callable[[Namespace], None]]


def make_parser(description: str, parts: Parts, metavar: str) -> ArgumentParser:
    parser = ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", metavar=metavar, help=f"{', '.join(parts)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="toy sizes, to check that the script runs")
    return parser


def run(parts: Parts, options: Namespace) -> None:
    """Run the chosen parts. One that fails does not stop the rest, but sets the exit status."""
    if unknown := set(options.parts) - set(parts):
        sys.exit(f"Unknown: {', '.join(sorted(unknown))}. Choose from {', '.join(parts)}.")
    warnings.simplefilter("ignore", FutureWarning)
    warnings.filterwarnings("ignore", module="lightning")
    logging.disable(logging.INFO)
    libraries = ", ".join(f"{name} {version(name)}" for name in ("scvi-perturb", "scvi-tools", "torch"))
    print(f"Python {platform.python_version()}, {libraries}; CPU threads: {torch.get_num_threads()}.")
    if options.quick:
        print("\n**Toy sizes: these figures mean nothing.**")
    failed = []
    for name in options.parts or parts:
        scvi.settings.seed = 0
        try:
            parts[name](options)
        except Exception:
            traceback.print_exc()
            failed.append(name)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}.")
