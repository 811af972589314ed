import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from scvi_perturb.datasets import simulate_cell_types, simulate_screen, true_means


def responses(adata):
    logs = np.log(true_means(adata))
    change = logs.loc["stimulated"] - logs.loc["control"]
    return change.sub(change.mean(axis=1), axis=0)


def test_the_seed_fixes_the_counts():
    first, again, other = (simulate_cell_types(200, 40, seed=seed).X for seed in (0, 0, 1))
    assert isinstance(first, sparse.csr_matrix) and first.dtype == np.float32
    assert (first != again).nnz == 0 and (first != other).nnz > 0


def test_cell_types_average_to_their_truth():
    adata = simulate_cell_types(20_000, 30, n_cell_types=2, depth=3000)
    means = adata.to_df().groupby([adata.obs["condition"], adata.obs["cell_type"]], observed=True).mean()
    np.testing.assert_allclose(means, true_means(adata), rtol=0.06)


@pytest.mark.parametrize("name", ["rna", "prot"])
def test_a_screen_averages_to_its_truth(name):
    mdata = simulate_screen(20_000, 30, n_perturbations=2, n_combinations=1, depth=5000)
    means = mdata[name].to_df().groupby(mdata.obs["perturbation"], observed=True).mean()
    np.testing.assert_allclose(means, true_means(mdata[name]), rtol=0.07)


def test_neighbouring_types_respond_alike_unless_opposed():
    similarity = np.corrcoef(responses(simulate_cell_types(100)))
    assert similarity[0, 1] > similarity[0, 2] > similarity[0, 4] > 0
    assert np.corrcoef(responses(simulate_cell_types(100, opposed=True)))[0, 4] < -0.9


@pytest.mark.parametrize(("interaction", "adds"), [(0, True), (0.5, False)])
def test_pairs_add_without_interactions(interaction, adds):
    rna = simulate_screen(100, 50, 2, 2, 1, n_batches=1, interaction=interaction)["rna"]
    logs = np.log(true_means(rna).droplevel("cell_type"))
    rest = logs.loc["A+B"] - logs.loc["A"] - logs.loc["B"] + logs.loc["control"]
    assert (rest.std() < 1e-6) == adds


def test_effects_rise_with_dose_and_saturate():
    logs = np.log(true_means(simulate_screen(300, doses=[1, 2, 3])["rna"]).droplevel("cell_type"))
    sizes = [(logs.loc["A", dose] - logs.loc["control", "0"]).std() for dose in "123"]
    assert sizes[0] > sizes[1] - sizes[0] > sizes[2] - sizes[1] > 0


def test_the_truth_survives_a_file(tmp_path):
    mdata, adata = simulate_screen(300, 20, doses=[0.5, 10]), simulate_cell_types(100, 20)
    mdata.write(tmp_path / "screen.h5mu")
    adata.write(tmp_path / "types.h5ad")
    read = mudata.read_h5mu(tmp_path / "screen.h5mu")
    assert list(read.obs["dose"]) == list(mdata.obs["dose"])
    pd.testing.assert_frame_equal(true_means(read["prot"]), true_means(mdata["prot"]))
    pd.testing.assert_frame_equal(true_means(anndata.read_h5ad(tmp_path / "types.h5ad")), true_means(adata))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"n_cells": 5}, "at least"), ({"n_combinations": 99}, "28 pairs"), ({"doses": [0]}, "above 0")],
)
def test_impossible_screens_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        simulate_screen(**arguments)
