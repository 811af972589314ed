"""SCPRAM and MultiCPA at their defaults."""

from itertools import combinations

import scvi
from anndata import AnnData
from harness.models import build, train_kwargs
from harness.problem import Problem
from harness.timing import timed


def _trained(
    problem: Problem,
    row: dict,
    name: str,
    quick: bool,
    backed: bool = False,
    proteins: bool = True,
    accelerator: str = "cpu",
):
    scvi.settings.seed = 0
    train = problem.read("train", backed)
    with timed(row, "Setup s"):
        model = build(name, train, problem.keys, proteins=proteins)
    with timed(row, "Train s"):
        model.train(**train_kwargs(quick, accelerator))
    return model


def cells(folder: str, **options: object) -> dict:
    """Predict the held-out cells."""
    problem, row = Problem(folder), {"scale": "counts"}
    model, query = _trained(problem, row, **options), problem.read("query")
    with timed(row, "Predict s"):
        predicted = model.predict(query, problem.perturbations)
    problem.write("predicted", predicted)
    return row | {"Predicted": f"{predicted.n_obs:,} cells"}


def all_pairs(folder: str, **options: object) -> dict:
    """Predict the mean profile of every pair. Those of the held-out pairs are scored."""
    problem, row = Problem(folder), {"scale": "counts"}
    model, key = _trained(problem, row, **options), problem.keys["perturbation_key"]
    singles = {label for label in model.adata.obs[key].unique() if "+" not in label}
    pairs = ["+".join(pair) for pair in combinations(sorted(singles - {problem.keys["control"]}), 2)]
    with timed(row, "Predict s"):
        profiles = model.predict_profiles(perturbations=pairs)
    held_out = profiles["rna"].loc[problem.perturbations]
    problem.write(
        "predicted", AnnData(held_out.rename_axis(None), obs=held_out.index.to_frame().rename_axis(None))
    )
    return row | {"Predicted": f"{len(profiles):,} profiles"}
