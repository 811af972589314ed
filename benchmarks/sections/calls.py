"""The time of every public call."""

from argparse import Namespace

from harness.process import isolated, stream
from harness.table import Table

_NOTE = """Simulated cells. The calls on one input run in order in one new process, so each is a
first call, and the peak memory is the highest so far."""


def run(options: Namespace) -> None:
    columns = {"Model": "", "Cells": ",", "Genes": ",", "Call": "", "Seconds": ".2f", "Peak GB": ".2f"}
    table = Table("Calls", _NOTE, columns)
    table.add(isolated("tools.first_import:run"))
    for name in ("SCPRAM", "MultiCPA"):
        for n_cells, n_genes in [(600, 100)] if options.quick else [(1500, 400), (15_000, 1500)]:
            for row in stream(
                "tools.calls:run", name=name, n_cells=n_cells, n_genes=n_genes, quick=options.quick
            ):
                table.add(row | {"Model": name, "Cells": n_cells, "Genes": n_genes})
