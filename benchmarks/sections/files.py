"""Make and describe the inputs."""

from argparse import Namespace

from harness.inputs import INPUTS, prepared
from harness.table import Table


def run(options: Namespace) -> None:
    columns = {
        "Input": "",
        "Cells": ",",
        "Training cells": ",",
        "Genes": ",",
        "Non-zero": ".0%",
        "File GB": ".2f",
    }
    table = Table("Inputs", "All but Kang are simulated. Making them is not part of any time below.", columns)
    for name in INPUTS:
        table.add({"Input": name} | prepared(name, options).about)
