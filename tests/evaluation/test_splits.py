import anndata as ad
import numpy as np
import pytest

from scvi_perturb.datasets import simulate_cell_types, simulate_screen
from scvi_perturb.evaluation import hold_out_combinations, hold_out_contexts


def test_a_context_keeps_only_its_controls(observed, keys, tmp_path):
    observed.uns["_scvi_uuid"] = "the user's"
    observed.write(tmp_path / "cells.h5ad")
    (fold,) = hold_out_contexts(
        ad.read_h5ad(tmp_path / "cells.h5ad", backed="r"), "cell_type", "type1", **keys
    )
    task, own = fold.task(), observed.obs["cell_type"] == "type1"
    is_control = observed.obs["condition"] == "control"
    assert list(task.train.obs_names) == list(observed.obs_names[~own | is_control])
    assert list(task.query.obs_names) == list(observed.obs_names[own & is_control])
    assert (fold.observed().X != observed[own].X).nnz == 0
    assert task.perturbations == ["stimulated"] and "_scvi_uuid" not in task.train.uns


def test_a_perturbation_of_one_context_is_neither_asked_for_nor_shown(keys):
    adata = simulate_cell_types(200, 20, n_cell_types=2, perturbations=["a", "b"])
    adata = adata[(adata.obs["cell_type"] == "type0") | (adata.obs["condition"] != "b")]
    task = hold_out_contexts(adata, "cell_type", **keys)[0].task()
    assert task.perturbations == ["a"] and "b" not in task.train.obs["condition"].cat.categories


def test_every_spelling_and_dose_of_a_combination_is_held_out(screen_keys):
    rna = simulate_screen(300, 20, n_perturbations=3, n_combinations=3)["rna"]
    labels = rna.obs["perturbation"].to_numpy(object)
    is_pair = labels == "A+B"
    labels[is_pair] = np.resize(["A+B", "B+A", "B + A", "A+control+B"], is_pair.sum())
    rna.obs["perturbation"] = labels
    rna.obs["dose"] = ["+".join([str(1 + i % 2)] * len(label.split("+"))) for i, label in enumerate(labels)]
    (fold,) = hold_out_combinations(rna, ["B+A"], **screen_keys, dose_key="dose")
    task = fold.task()
    assert list(task.train.obs_names) == list(rna.obs_names[~is_pair])
    assert (task.perturbations, task.doses) == (["A+B"] * 2, ["1+1", "2+2"])


def test_each_combination_is_held_out_once(screen, screen_keys):
    tasks = [fold.task() for fold in hold_out_combinations(screen, n_folds=2, n_query=20, **screen_keys)]
    pairs = sorted(label for label in screen.obs["perturbation"].unique() if "+" in label)
    assert sorted(label for task in tasks for label in task.perturbations) == pairs
    assert tasks[0].query["prot"].n_obs == 20


def test_the_halves_share_no_cell(observed, keys):
    fold = hold_out_contexts(observed, "cell_type", **keys)[0]
    first, rest = fold.halves()
    assert first.n_obs == 30 and sorted([*first.obs_names, *rest.obs_names]) == sorted(
        fold.observed().obs_names
    )


def test_impossible_splits_are_refused(observed, screen, keys, screen_keys):
    for split, message in (
        (lambda: hold_out_contexts(observed, "cell_type", ["typ0"], **keys), "Did you mean 'type0'"),
        (lambda: hold_out_contexts(observed, "condition", **keys), "No context"),
        (lambda: hold_out_contexts(observed, "cell_type", n_query=0, **keys), "at least 1"),
        (lambda: hold_out_combinations(observed, **keys), "right `separator`"),
        (lambda: hold_out_combinations(screen, ["A+Z"], **screen_keys), "Unknown combination"),
        (lambda: hold_out_combinations(screen, n_folds=9, **screen_keys), "between 1 and the 4"),
    ):
        with pytest.raises(ValueError, match=message):
            split()
