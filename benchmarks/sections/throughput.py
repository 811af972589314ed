"""Training cells a second, against scvi-tools' own models."""

from argparse import Namespace

from harness.inputs import prepared
from harness.process import isolated
from harness.table import Table

_NOTE = """The same widths, layers, dropout, batch size and negative binomial, without validation. SCVI and
TOTALVI have more weights, partly in output layers that this likelihood does not use. They multiply in
float32, as ours do with "highest". Times are medians of {} epochs after the first, and the share outside
matrix products includes loading the data."""
_COLUMNS = {"Model": "", "Training cells": ",", "Genes": ",", "Weights": ",", "Batch": "d", "Cells/s": ",.0f"}
_COLUMNS |= {"Times stock": ".2f", "Outside products": ".0%"}


def run(options: Namespace) -> None:
    epochs = 2 if options.quick else 4
    table = Table("Throughput", _NOTE.format(epochs - 1), _COLUMNS)
    for source, name, counterpart in [("kang", "SCPRAM", "SCVI"), ("doubles", "MultiCPA", "TOTALVI")]:
        problem = prepared(source, options)
        arguments = {"folder": problem.folder, "name": name, "epochs": epochs}
        stock = isolated("tools.epochs:stock", **arguments)
        table.add(problem.about | stock | {"Model": counterpart})
        for label, extra in [(name, {}), (f'{name}, "highest"', {"matmul_precision": "highest"})]:
            row = isolated("tools.epochs:ours", **arguments, **extra)
            table.add(
                problem.about | row | {"Model": label, "Times stock": row["Cells/s"] / stock["Cells/s"]}
            )
