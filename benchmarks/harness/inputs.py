"""The inputs of the speed benchmark. Each is made once, in its own process, in the scratch folder."""

import json
from argparse import Namespace
from pathlib import Path

from anndata import AnnData

from scvi_perturb import datasets
from scvi_perturb.evaluation import Fold, hold_out_combinations, hold_out_contexts

from . import data
from .problem import Problem
from .process import isolated

_MOST_OBSERVED = 2000
_USUAL = {"n_genes": 2000, "depth": 600}
_SIZES = {
    "usual": _USUAL | {"n_cells": 10_000},
    "tenfold": _USUAL | {"n_cells": 100_000},
    "wide": {"n_cells": 100_000, "n_genes": 20_000, "depth": 3000},
    "million": _USUAL | {"n_cells": 1_000_000},
}
_SCREEN = {"n_perturbations": 20, "n_combinations": 40}
INPUTS = {
    "kang": {"source": "kang", "n_genes": 2000},
    "kang-7000": {"source": "kang", "n_genes": 7000},
    # Shaped like the screens of Wessels et al. and Norman et al.
    "doubles": {"source": "screen", "n_cells": 24_000, "n_genes": 1750, "n_proteins": 24}
    | {"n_perturbations": 28, "n_combinations": 158},
    "pairs": {"source": "screen", "n_cells": 24_000, "n_perturbations": 104, "n_combinations": 130} | _USUAL,
    **{f"types-{name}": {"source": "types"} | size for name, size in _SIZES.items()},
    **{f"screen-{name}": {"source": "screen"} | size | _SCREEN for name, size in _SIZES.items()},
}
_TOY = {"n_cells": 1000, "n_genes": 200, "depth": 600, "n_perturbations": 8, "n_combinations": 16}


def prepared(name: str, options: Namespace) -> Problem:
    recipe = INPUTS[name]
    if options.quick and recipe["source"] != "kang":
        recipe = {key: _TOY.get(key, value) for key, value in recipe.items()}
    folder = options.scratch / "-".join(map(str, [*recipe.values(), "quick" if options.quick else "full"]))
    if not (folder / "task.json").exists():
        if options.quick:
            write(folder, True, **recipe)
        else:
            isolated(f"{__name__}:write", folder=folder, quick=False, **recipe)
    return Problem(folder)


def _fold(source: str, quick: bool, sizes: dict) -> Fold:
    if source == "screen":
        keys = data.SCREEN_KEYS | data.PROTEIN_KEY
        return hold_out_combinations(data.screen(**sizes), n_folds=8, n_query=500, **keys)[0]
    if source == "kang":
        adata, context = data.kang(quick, **sizes), data.KANG_FOLD
    else:
        adata, context = datasets.simulate_cell_types(**sizes), "type2"
    return hold_out_contexts(adata, "cell_type", [context], n_query=3000, **data.CONTEXT_KEYS)[0]


def write(folder: str | Path, quick: bool, source: str, **sizes: int) -> dict:
    folder, fold = Path(folder), _fold(source, quick, sizes)
    folder.mkdir(parents=True, exist_ok=True)
    observed, task = fold.observed(), fold.task()
    ranks = observed.obs.groupby(fold.keys.perturbation_key, observed=True).cumcount()
    parts = {"train": task.train, "query": task.query, "observed": observed[ranks < _MOST_OBSERVED].copy()}
    for name, part in parts.items():
        # Without the simulator's truth.
        AnnData(part.X, part.obs, part.var[[]], obsm=dict(part.obsm)).write_h5ad(folder / f"{name}.h5ad")
    n_cells, n_genes = task.train.shape
    about = {
        "Cells": fold.data.n_obs,
        "Training cells": n_cells,
        "Genes": n_genes,
        "Non-zero": task.train.X.nnz / (n_cells * n_genes),
        "File GB": (folder / "train.h5ad").stat().st_size / 1e9,
    }
    # Written last: it marks the folder as complete.
    description = {"keys": vars(fold.keys), "perturbations": task.perturbations, "about": about}
    (folder / "task.json").write_text(json.dumps(description))
    return about
