"""Time and memory on large inputs."""

from argparse import Namespace

from harness.inputs import prepared
from harness.measure import COLUMNS, measure
from harness.table import Table

_NOTE = """Default settings. Peak memory is the whole process's, with its imports and data. The errors are
on a held-out cell type (SCPRAM) or on held-out pairs (MultiCPA, which also models the proteins)."""
_MODELS = {"SCPRAM": "types", "MultiCPA": "screen"}
# The label, the model, the input, the function of tools.ours, and whether the file stays on disk.
_WORK = [
    ("Kang, one fold", "SCPRAM", "kang-7000", "cells", False),
    ("All pairs", "MultiCPA", "pairs", "all_pairs", False),
    *(
        (label, name, f"{source}-{size}", "cells", size == "million")
        for label, size in [
            ("Usual", "usual"),
            ("Tenfold", "tenfold"),
            ("Wide", "wide"),
            ("Backed", "million"),
        ]
        for name, source in _MODELS.items()
    ),
]


def run(options: Namespace) -> None:
    columns = {"Work": "", "Model": "", "Cells": ",", "Training cells": ",", "Genes": ",", "Predicted": ""}
    table, failures = Table("Scale", _NOTE, columns | COLUMNS), []
    for label, name, source, function, backed in _WORK:
        if options.only.lower() not in f"{label} {name}".lower():
            continue
        try:
            problem = prepared(source, options)
            how = {"quick": options.quick, "backed": backed, "accelerator": options.accelerator}
            row = measure(f"tools.ours:{function}", problem, name=name, **how)
        except ChildProcessError as error:  # Running out of memory on one row says nothing of the next.
            failures.append(error)
            row = {"Predicted": "failed"}
        table.add(row | {"Work": label, "Model": name})
    if failures:
        raise ExceptionGroup("Some rows failed", failures)
