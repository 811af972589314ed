"""Our models against the original packages."""

from argparse import Namespace
from importlib.util import find_spec

from harness.data import KANG_FOLD
from harness.inputs import prepared
from harness.measure import COLUMNS, measure, score
from harness.table import Table

_NOTE = f"""Each tool at its defaults, without imports or reading files. SCPRAM predicts Kang's {KANG_FOLD};
MultiCPA, on RNA alone, predicts the held-out doubles of a simulated screen. `error` compares logs of mean
counts, which suits cpa-tools' expected counts. `error of logs` compares means of logs, which suits scpram's
log values. Ours are sampled cells, so both apply."""


def run(options: Namespace) -> None:
    columns = {"Tool": "", "Training cells": ",", "Genes": ","} | COLUMNS
    table = Table("Peers", _NOTE, columns | {"error of logs": ".3f", "Times ours": ".1f", "Note": ""})

    def compare(
        source: str, name: str, peer: str, module: str, missing: str | None, **arguments: object
    ) -> None:
        problem = prepared(source, options)

        def add(tool: str, row: dict) -> None:
            on_logs = score(problem, row["scale"], "logs")["error"]
            table.add(
                row | {"Tool": tool, "error of logs": on_logs, "Times ours": row["Total s"] / ours["Total s"]}
            )

        ours = measure("tools.ours:cells", problem, name=name, quick=options.quick, proteins=False)
        add(name, ours)
        if missing:
            table.add({"Tool": peer, "Note": f"Not run: {missing}"})
        else:
            add(peer, measure(f"tools.{module}:cells", problem, **arguments))

    missing = None if find_spec("scpram") else "it is not installed"
    epochs = 2 if options.quick else options.scpram_epochs
    compare("kang", "SCPRAM", "scpram", "original_scpram", missing, epochs=epochs)
    missing = None if options.cpa_python else "pass `--cpa-python`"
    epochs = 2 if options.quick else options.cpa_epochs
    compare(
        "doubles", "MultiCPA", "cpa-tools", "cpa_tools", missing, epochs=epochs, python=options.cpa_python
    )
