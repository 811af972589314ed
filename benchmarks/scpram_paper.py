"""The experiments of the scPRAM paper (Jiang et al. 2024), with SCPRAM beside the baselines."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData
from harness import cli
from harness.data import CONTEXT_KEYS, kang
from harness.models import predictor, train_kwargs, trained
from harness.scores import ScoreTable, validated
from harness.table import Table

from scvi_perturb import SCPRAM, datasets
from scvi_perturb.evaluation import Fold, Task, hold_out_contexts

SCORES = [
    "error",
    "error_top",
    "r2_pearson_mean",
    "r2_pearson_var",
    "r2_pearson_mean_top",
    "r2_pearson_var_top",
    "wasserstein",
    "common_degs",
]

Damage = Callable[[AnnData, str, float], AnnData]
"""From the study, the held-out cell type and a share, to a damaged copy of the study."""


def _folds(adata: AnnData, groupby: str = "cell_type", contexts: list[str] | None = None) -> list[Fold]:
    return hold_out_contexts(adata, groupby, contexts, **CONTEXT_KEYS)


def _models(quick: bool, unlabelled: bool = False) -> dict:
    """The paper's model is never given cell types, so some experiments also run ours without them."""
    models = {"SCPRAM": predictor("SCPRAM", quick)}
    return models | {"SCPRAM, no labels": predictor("SCPRAM", quick, labels=False)} if unlabelled else models


def _each_held_out(title: str, models: dict, folds: list[Fold], quick: bool, **kwargs: object) -> None:
    folds, adata = folds[:2] if quick else folds, folds[0].data
    scores = validated(models, folds, **kwargs)
    note = f"{adata.n_obs:,} cells and {adata.n_vars:,} genes. Means over the {len(folds)} folds"
    ScoreTable(title, f"{note}, without any whose effect is within noise.", SCORES).add_means(scores)
    errors = scores.pivot_table("error", "fold", "method", sort=False)
    table = Table(f"{title}, by fold", "`error`.", {"Held out": ""} | dict.fromkeys(errors, ".3f"))
    for fold, row in errors.iterrows():
        table.add({"Held out": fold} | row.to_dict())


def kang_types(options: Namespace) -> None:
    models = _models(options.quick, unlabelled=True)
    _each_held_out("Kang cell types", models, _folds(kang(options.quick)), options.quick)


def haber_types(options: Namespace) -> None:
    adata = datasets.haber_2017(200 if options.quick else 2000)
    _each_held_out("Haber cell types", _models(options.quick), _folds(adata), options.quick)


def donors(options: Namespace) -> None:
    folds = _folds(kang(options.quick), "donor")
    kwargs = {
        "setup_kwargs": {"cell_type_key": ["cell_type", "donor"]},
        "train_kwargs": train_kwargs(options.quick),
    }
    _each_held_out("Kang donors", {"SCPRAM": SCPRAM}, folds, options.quick, **kwargs)


def species(options: Namespace) -> None:
    sizes = (600, 100) if options.quick else (6000, 1000)
    adata = datasets.simulate_cell_types(*sizes, n_cell_types=4, type_variation=1.0)
    adata.obs["species"] = adata.obs["cell_type"].str.replace("type", "species")
    _each_held_out("Simulated species", _models(options.quick), _folds(adata, "species"), options.quick)


def _robustness(
    title: str, note: str, shares: list[float], damage: Damage, quick: bool, unlabelled: bool = False
) -> None:
    adata, models = kang(quick), _models(quick, unlabelled)
    table = ScoreTable(title, f"Kang: means over each cell type held out. {note}", SCORES, ["Share"])
    for share in shares:
        types = [fold.name for fold in _folds(adata)][: 1 if quick else None]
        folds = [_folds(damage(adata, held, share), contexts=[held])[0] for held in types]
        table.add_means(validated(models, folds), Share=f"{share:.0%}")


def _thinned(adata: AnnData, affected: pd.Series, share: float) -> AnnData:
    """Keep a share of the affected cells. A larger share includes the cells of a smaller one."""
    return adata[~affected | (np.random.default_rng(0).random(adata.n_obs) < share)].copy()


def fewer_cells(options: Namespace) -> None:
    def damage(adata: AnnData, held: str, share: float) -> AnnData:
        return _thinned(
            adata, (adata.obs["cell_type"] != held) | (adata.obs["condition"] == "control"), share
        )

    note = "This share of the training cells is kept. The held-out cells are all scored."
    _robustness("Fewer cells", note, [0.6, 0.2], damage, options.quick)


def dropout(options: Namespace) -> None:
    def damage(adata: AnnData, held: str, share: float) -> AnnData:
        adata = adata.copy()
        adata.X.data[np.random.default_rng(0).random(adata.X.nnz) < share] = 0
        adata.X.eliminate_zeros()
        return adata

    note = "This share of the non-zero counts is set to zero, in held-out cells too."
    _robustness("Dropout", note, [0.1, 0.3, 0.5], damage, options.quick)


def unbalanced(options: Namespace) -> None:
    def damage(adata: AnnData, held: str, share: float) -> AnnData:
        types, is_control = adata.obs["cell_type"], adata.obs["condition"] == "control"
        others = types.value_counts().drop(held).index
        affected = (types.isin(others[::2]) & is_control) | (types.isin(others[1::2]) & ~is_control)
        return _thinned(adata, affected, share)

    note = "By size, the other types in turn keep only this share of their control or perturbed cells."
    _robustness("Unbalanced cell types", note, [0.3, 0.1], damage, options.quick, unlabelled=True)


def ratio(options: Namespace) -> None:
    scores = []
    for fold in _folds(kang(options.quick))[: 1 if options.quick else None]:
        model = trained("SCPRAM", fold.task(), options.quick)
        models = {
            f"SCPRAM, ratio {value or 'by default'}": partial(_at_ratio, model, value)
            for value in (None, 0.001, 0.005, 0.01, 0.05, 0.1)
        }
        scores.append(validated(models, [fold]))
    note = "Kang: means over each cell type held out, with one trained model for each."
    ScoreTable("The share of cells attended to", note, SCORES).add_means(pd.concat(scores))


def _at_ratio(model: SCPRAM, value: float | None, task: Task) -> AnnData:
    return model.predict(task.query, ratio=value)


EXPERIMENTS = {
    "kang": kang_types,
    "haber": haber_types,
    "donors": donors,
    "species": species,
    "fewer-cells": fewer_cells,
    "dropout": dropout,
    "unbalanced": unbalanced,
    "ratio": ratio,
}

if __name__ == "__main__":
    cli.run(EXPERIMENTS, cli.make_parser(__doc__, EXPERIMENTS, "EXPERIMENT").parse_args())
