"""The experiments of the scPRAM paper (Jiang et al. 2024), with SCPRAM beside the baselines."""

from argparse import Namespace

import numpy as np
from anndata import AnnData
from harness import cli
from harness.data import CONTEXT_KEYS, KANG_FOLD, kang
from harness.models import predictor, train_kwargs, trained
from harness.scores import ScoreTable, validated
from harness.table import Table

from scvi_perturb import SCPRAM, datasets
from scvi_perturb.evaluation import Fold, hold_out_contexts

SCORES = [
    "error",
    "error_top",
    "r2_pearson_mean",
    "r2_pearson_var",
    "r2_pearson_mean_top",
    "r2_pearson_var_top",
]
SCORES += ["wasserstein", "common_degs"]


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


def _robustness(title: str, note: str, versions: dict[float, AnnData], models: dict) -> None:
    table = ScoreTable(title, f"Kang, with {KANG_FOLD} held out. {note}", SCORES, ["Share"])
    for share, adata in versions.items():
        table.add_means(validated(models, _folds(adata, contexts=[KANG_FOLD])), Share=f"{share:.0%}")


def _thinned(adata: AnnData, affected: np.ndarray, share: float) -> AnnData:
    """Keep a share of the affected cells. A larger share includes the cells of a smaller one."""
    return adata[~affected | (np.random.default_rng(0).random(adata.n_obs) < share)].copy()


def fewer_cells(options: Namespace) -> None:
    adata = kang(options.quick)
    training = ((adata.obs["cell_type"] != KANG_FOLD) | (adata.obs["condition"] == "control")).to_numpy()
    versions = {share: _thinned(adata, training, share) for share in (1.0, 0.6, 0.2)}
    note = "This share of the training cells is kept. The held-out cells are all scored."
    _robustness("Fewer cells", note, versions, _models(options.quick))


def dropout(options: Namespace) -> None:
    adata = kang(options.quick)
    versions = {share: adata.copy() for share in (0.1, 0.3, 0.5)}
    for share, version in versions.items():
        version.X.data[np.random.default_rng(0).random(version.X.nnz) < share] = 0
        version.X.eliminate_zeros()
    note = "This share of the non-zero counts is set to zero, in held-out cells too."
    _robustness("Dropout", note, versions, _models(options.quick))


def unbalanced(options: Namespace) -> None:
    adata = kang(options.quick)
    types, is_control = adata.obs["cell_type"], adata.obs["condition"] == "control"
    others = types[types != KANG_FOLD].value_counts().drop(KANG_FOLD).index
    affected = (types.isin(others[::2]) & is_control) | (types.isin(others[1::2]) & ~is_control)
    versions = {share: _thinned(adata, affected.to_numpy(), share) for share in (0.3, 0.1)}
    note = (
        "In order of size, the other types in turn keep only this share of their control or perturbed cells."
    )
    _robustness("Unbalanced cell types", note, versions, _models(options.quick, unlabelled=True))


def ratio(options: Namespace) -> None:
    (fold,) = _folds(kang(options.quick), contexts=[KANG_FOLD])
    model = trained("SCPRAM", fold.task(), options.quick)
    models = {
        f"SCPRAM, ratio {value or 'by default'}": lambda task, value=value: model.predict(
            task.query, ratio=value
        )
        for value in (None, 0.001, 0.005, 0.01, 0.05, 0.1)
    }
    note = f"Kang, with {KANG_FOLD} held out. One trained model."
    ScoreTable("The share of cells attended to", note, SCORES).add_means(validated(models, [fold]))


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
