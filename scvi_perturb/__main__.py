"""The demo, ``python -m scvi_perturb``: both models on simulated data, beside simple baselines."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import scvi
from matplotlib.figure import Figure

from . import SCPRAM, MultiCPA, datasets, evaluate, evaluation, pl
from ._core._locate import Data
from .evaluation import Fold
from .evaluation._baselines import COMBINATION_BASELINES, CONTEXT_BASELINES


def _predict_cell_type() -> tuple[Fold, Data]:
    adata = datasets.simulate_cell_types()
    (fold,) = evaluation.hold_out_contexts(
        adata, "cell_type", ["type2"], perturbation_key="condition", control="control"
    )
    task = fold.task()
    print(
        f"\nSCPRAM predicts the stimulated cells of {fold.name}, having seen only its controls.", flush=True
    )
    SCPRAM.setup_anndata(task.train, "condition", control="control", cell_type_key="cell_type")
    model = SCPRAM(task.train)
    model.train()
    return fold, model.predict(task.query)


def _predict_combination() -> tuple[Fold, Data]:
    mdata = datasets.simulate_screen()
    pair = min(label for label in mdata.obs["perturbation"].unique() if "+" in label)
    (fold,) = evaluation.hold_out_combinations(
        mdata, [pair], perturbation_key="perturbation", control="control"
    )
    task = fold.task()
    print(f"\nMultiCPA predicts {pair}, having seen the singles and other pairs.", flush=True)
    modalities = {"rna_layer": "rna", "protein_layer": "prot"}
    MultiCPA.setup_mudata(task.train, "perturbation", control="control", modalities=modalities)
    model = MultiCPA(task.train)
    model.train()
    return fold, model.predict(task.query, perturbations=pair)


def _print_errors(fold: Fold, predictions: dict[str, Data], baselines: dict) -> None:
    task, observed = fold.task(), fold.observed()
    predictions = predictions | {name: baseline(task) for name, baseline in baselines.items()}
    errors = {
        name: evaluate(predicted, observed, keys=fold.keys).set_index("modality")["error"]
        for name, predicted in predictions.items()
    }
    table = pd.DataFrame(errors).T.rename_axis(columns=None).add_suffix(" error")
    print(table.to_string(float_format="{:.3f}".format), flush=True)


def main(arguments: Sequence[str] | None = None) -> None:
    """Train both models, print their errors and save a figure."""
    parser = argparse.ArgumentParser(
        "python -m scvi_perturb", description="Run both models on simulated data, beside simple baselines."
    )
    parser.add_argument(
        "--figure", type=Path, default="scvi_perturb_demo.png", help="where to save it (%(default)s)"
    )
    path = parser.parse_args(arguments).figure
    figure = Figure((13, 5.2), layout="constrained")
    if not path.parent.is_dir() or path.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        parser.error(f"Cannot save {path}. Name a .png, .pdf or .svg file in a folder that exists.")
    logging.getLogger("lightning.fabric.utilities.seed").setLevel(logging.WARNING)
    scvi.settings.seed = 0
    axes = figure.subplots(1, 3)
    print("All data here is simulated. An error of 0 is perfect, and predicting no change scores 1.")

    fold, predicted = _predict_cell_type()
    _print_errors(fold, {"SCPRAM": predicted}, CONTEXT_BASELINES)
    pl.scatter(predicted, fold.observed(), groupby="cell_type", n_labels=5, ax=axes[0])

    fold, predicted = _predict_combination()
    _print_errors(fold, {"MultiCPA": predicted}, COMBINATION_BASELINES)
    for ax, modality in zip(axes[1:], ("rna", "prot"), strict=True):
        pl.scatter(predicted, fold.observed(), modality=modality, n_labels=5, ax=ax)

    for ax, name in zip(axes, ("SCPRAM, RNA", "MultiCPA, RNA", "MultiCPA, protein"), strict=True):
        ax.set_title(f"{name}: {ax.get_title()}")
    figure.suptitle("Held-out cells of simulated data", weight="bold")
    figure.savefig(path, dpi=120, bbox_inches="tight")
    print(f"\nSaved the figure to {path.resolve()}")


if __name__ == "__main__":
    main()
