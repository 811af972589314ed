"""Data as users have it gives the scores of clean data, or a clear error."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from mudata import MuData
from scipy import sparse

from scvi_perturb.evaluation import evaluate


def same(a, b, tolerance=1e-5):
    pd.testing.assert_frame_equal(
        a.select_dtypes("number"), b.select_dtypes("number"), rtol=tolerance, atol=tolerance
    )


def with_x(adata, x):
    return ad.AnnData(x, adata.obs.copy(), adata.var.copy())


def logged(adata, base=None):
    adata = adata.copy()
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata, base=base)
    return adata


def zeros(adata, axis):
    extra = (adata[:3] if axis == 0 else adata[:, :3]).copy()
    extra.X = extra.X * 0
    return ad.concat([adata, extra], axis=axis, merge="first", index_unique="-")


FORMS = {
    "csc": lambda a: with_x(a, a.X.tocsc()),
    "sparse array": lambda a: with_x(a, sparse.csr_array(a.X)),
    "fortran integers": lambda a: with_x(a, np.asfortranarray(a.X.toarray(), dtype=np.int32)),
    "shuffled genes in a view": lambda a: a[:, np.random.default_rng(a.n_obs).permutation(a.n_vars)],
    "repeated barcodes": lambda a: ad.AnnData(a.X, a.obs.set_axis(["x"] * a.n_obs), a.var),
    "zero cells": lambda a: zeros(a, 0),
    "zero genes": lambda a: zeros(a, 1),
}


@pytest.mark.filterwarnings("ignore:Observation names")
@pytest.mark.parametrize("form", FORMS)
def test_storage_does_not_matter(predicted, observed, keys, form):
    same(
        evaluate(FORMS[form](predicted), FORMS[form](observed), **keys), evaluate(predicted, observed, **keys)
    )


@pytest.mark.parametrize("form", ["csc", "fortran integers", "zero cells"])
def test_backed_files(predicted, observed, keys, form, tmp_path):
    for name, adata in (("p", predicted), ("o", observed)):
        FORMS[form](adata).write(tmp_path / f"{name}.h5ad")
    backed = [ad.read_h5ad(tmp_path / f"{name}.h5ad", backed="r") for name in "po"]
    same(evaluate(*backed, **keys), evaluate(predicted, observed, **keys))


@pytest.mark.parametrize("base", [None, 2])
def test_either_side_may_be_logged(predicted, observed, keys, base):
    clean = evaluate(predicted, observed, **keys).drop(columns="common_degs")
    for pair in ((logged(predicted, base), observed), (predicted, logged(observed, base))):
        same(evaluate(*pair, **keys).drop(columns="common_degs"), clean, 1e-3)


def test_extra_genes_and_a_layer(predicted, observed, keys):
    clean = evaluate(predicted[:, :40], observed[:, :40].copy(), **keys)
    observed.layers["counts"], observed.X = observed.X, -observed.X
    same(evaluate(predicted[:, :40], observed, **keys, layer="counts"), clean)


@pytest.mark.parametrize("labels", [(False, True), (0, 7), ("né ant", "IFN-β 1")])
def test_labels_of_any_type(predicted, observed, keys, labels):
    clean = evaluate(predicted, observed, **keys)
    for adata in (predicted, observed):
        adata.obs["condition"] = [labels[c != "control"] for c in adata.obs["condition"]]
    same(evaluate(predicted, observed, perturbation_key="condition", control=labels[0]), clean)


def test_several_controls_without_doses(predicted, observed, keys):
    clean = evaluate(predicted, observed, **keys)
    labels = np.where(
        observed.obs["condition"] == "control", np.resize(["a", "b"], observed.n_obs), "stimulated"
    )
    observed.obs["condition"] = pd.Categorical(labels, ["unused", "a", "b", "stimulated"])
    observed.obs["dose"], predicted.obs["dose"] = np.where(labels == "stimulated", 1.0, np.nan), "1"
    same(
        evaluate(predicted, observed, perturbation_key="condition", control=["a", "b"], dose_key="dose"),
        clean,
    )


def test_one_cell_is_scored(predicted, observed, keys):
    row = evaluate(predicted[:1], observed, **keys).iloc[0]
    assert (
        row["n_predicted"] == 1 and np.isfinite(row[["error", "energy", "wasserstein"]].astype(float)).all()
    )


@pytest.mark.filterwarnings("ignore")
def test_proteins_are_paired_by_cell_wherever_they_are(screen, screen_keys):
    rna, prot = screen["rna"], screen["prot"]
    predicted = MuData({"rna": rna[::2].copy(), "prot": prot[::2].copy()})
    clean = evaluate(predicted, screen, **screen_keys)
    assert set(clean["modality"]) == {"rna", "prot"}

    bare = ad.AnnData(rna.X, var=rna.var, obs=rna.obs[[]])
    messy = MuData({"hto": prot.copy(), "rna": bare, "prot": prot[::-1, ::-1].copy()})
    messy.obs["perturbation"] = rna.obs["perturbation"].map(lambda label: "+".join(label.split("+")[::-1]))
    same(evaluate(predicted, messy, **screen_keys), clean)

    rna.obsm["adt"] = prot.to_df()
    same(evaluate(rna[::2], rna, **screen_keys, protein_expression_obsm_key="adt"), clean)


@pytest.mark.parametrize("filler", [0, np.nan])
def test_cells_without_proteins_are_left_out(screen, screen_keys, filler):
    stained = np.arange(screen.n_obs) % 3 > 0
    clean = evaluate(screen, screen[stained].copy(), **screen_keys).query("modality == 'prot'")
    partial = screen.copy()
    partial["prot"].X[~stained] = filler
    same(evaluate(screen, partial, **screen_keys).query("modality == 'prot'"), clean)


def test_the_data_is_not_changed(predicted, observed, keys):
    observed = logged(observed)
    before = [adata.copy() for adata in (predicted, observed)]
    evaluate(predicted, observed, **keys, groupby="cell_type")
    for adata, copy in zip((predicted, observed), before, strict=True):
        assert (adata.X != copy.X).nnz == 0 and adata.obs.equals(copy.obs) and set(adata.uns) == set(copy.uns)


class TestExpectedValues:
    @pytest.fixture
    def means(self, predicted):
        """Small fractions, which look like logarithms."""
        profile = np.asarray(predicted.X.mean(axis=0))
        return with_x(
            predicted, np.linspace(3, 15, predicted.n_obs)[:, None] * profile / profile.max() + 1e-4
        )

    def test_doubt_is_an_error(self, means, observed, keys):
        with pytest.raises(ValueError, match=r"Cannot tell .* predicted_scale"):
            evaluate(with_x(means, means.X / 5), observed, **keys)

    def test_every_way_to_know_the_scale_agrees(self, means, observed, keys):
        told = evaluate(means, observed, **keys, predicted_scale="counts")[["error"]]
        same(evaluate(with_x(means, means.X * 100), observed, **keys)[["error"]], told)
        means.uns["scvi_perturb"] = {**keys, "scale": "counts", "output": "mean"}
        same(evaluate(means, observed)[["error"]], told)
        same(evaluate(logged(means), observed)[["error"]], told)

    def test_smooth_logs_are_read_on_the_scale_of_the_observed(self, predicted, observed, keys):
        noise = np.random.default_rng(0).uniform(0, 0.1, predicted.shape)
        smooth = with_x(predicted, logged(predicted).X.toarray() + noise)
        same(
            evaluate(smooth, logged(observed), **keys),
            evaluate(smooth, logged(observed), **keys, predicted_scale="log values"),
        )


def relabel(adata, column, value):
    adata.obs[column] = value
    return adata


def rename(adata, names):
    adata.var_names = names
    return adata


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda a: with_x(a, a.X.toarray() - 1), "negative"),
        (lambda a: with_x(a, a.X.toarray() * np.nan), "NaN"),
        (lambda a: relabel(a, "condition", None), "no label"),
        (lambda a: relabel(a, "condition", "control"), "labelled as a control|Unknown perturbation"),
        (lambda a: relabel(a, "condition", "stimulatd"), "Did you mean 'stimulated'|no control cells"),
        (lambda a: relabel(a, "cell_type", "other"), "Unknown group"),
        (lambda a: rename(a, [f"ENSG{i:05}" for i in range(a.n_vars)]), "Ensembl IDs"),
        (lambda a: a.X, "AnnData or MuData"),
    ],
)
def test_faults_on_either_side_are_named(predicted, observed, keys, spoil, message):
    for pair in ((spoil(predicted.copy()), observed), (predicted, spoil(observed.copy()))):
        with pytest.raises(ValueError, match=message):
            evaluate(*pair, **keys, groupby="cell_type")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"control": "contrl"}, "Did you mean 'control'"),
        ({"control": ["control", "contrl"]}, "Did you mean 'control'"),
        ({"control": None}, "`control` is needed"),
        ({"groupby": "celltype"}, "Choose from: 'condition', 'cell_type'"),
        ({"group_by": "x"}, "Did you mean 'groupby'"),
        ({"dose_key": "donor"}, "does not match"),
        ({"layer": "counts"}, "Unknown layer"),
        ({"predicted_scale": "log values"}, "too large"),
        ({"predicted_scale": "raw"}, "Unknown `predicted_scale`"),
        ({"target_sum": 0}, "positive"),
        ({"n_top": 0}, "at least 1"),
    ],
)
def test_bad_arguments_are_named(predicted, observed, keys, arguments, message):
    with pytest.raises(ValueError, match=message):
        evaluate(predicted, observed, **(keys | arguments))


@pytest.mark.filterwarnings("ignore:Variable names")
def test_faults_of_the_observed_data(predicted, observed, keys):
    smeared = observed.X.toarray() * np.random.default_rng(0).uniform(1, 9, observed.shape)
    one_sided = (observed.obs["cell_type"] != "type0") | (observed.obs["condition"] != "control")
    for spoilt, message in (
        (with_x(observed, smeared), "neither counts nor logged"),
        (observed[:, 2:], "2 of 60 genes are missing"),
        (ad.concat([observed, observed[:, :1]], axis=1, merge="first"), "Duplicate gene"),
        (observed[one_sided], "'type0' .* has no control cells"),
    ):
        with pytest.raises(ValueError, match=message):
            evaluate(predicted, spoilt, **keys, groupby="cell_type")
