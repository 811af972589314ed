"""Ordinary forms of an AnnData give what clean data gives, in training and as a query."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from scipy import sparse


def with_x(adata, x):
    return ad.AnnData(x, adata.obs.copy(), adata.var.copy(), obsm={"adt": adata.obsm["adt"].copy()})


def backed(adata, path):
    adata.write(path)
    return ad.read_h5ad(path, backed="r")


def repeated_barcodes(adata, path):
    adata.obs_names = ["AAAC"] * adata.n_obs
    return adata


def unused_categories(adata, path):
    for key in ("perturbation", "batch"):
        adata.obs[key] = pd.Categorical(adata.obs[key], ["0", *adata.obs[key].cat.categories[::-1]])
    return adata


def among_others(adata):
    return ad.concat([adata[:7], adata], index_unique="-", merge="first")


FORMS = {
    "csc": lambda a, path: with_x(a, a.X.tocsc()),
    "sparse array of integers": lambda a, path: with_x(a, sparse.csr_array(a.X, dtype=np.int64)),
    "dense fortran integers": lambda a, path: with_x(a, np.asfortranarray(a.X.toarray(), np.uint16)),
    "view": lambda a, path: among_others(a)[7:],
    "backed csr": backed,
    "backed csc": lambda a, path: backed(with_x(a, a.X.tocsc()), path),
    "backed dense": lambda a, path: backed(with_x(a, a.X.toarray()), path),
    "view of a backed file": lambda a, path: backed(among_others(a), path)[7:],
    "repeated barcodes": repeated_barcodes,
    "unused categories": unused_categories,
}


@pytest.mark.filterwarnings("ignore:Observation names")
@pytest.mark.parametrize("form", FORMS)
def test_storage_does_not_matter(case, form, tmp_path):
    data = FORMS[form](case.data.copy(), tmp_path / "data.h5ad")
    state = data.is_view, data.isbacked
    model = case.fit(data)
    case.check(model)
    assert model.predict(None, ["A", "B"]).obs_names.is_unique
    assert (data.is_view, data.isbacked) == state
    case.check(case.model, FORMS[form](case.controls(), tmp_path / "query.h5ad"))


def test_extra_features_in_the_query_are_ignored(case):
    query = case.controls()
    extra = query[:, :2].copy()
    extra.var_names = ["other", "another"]
    wider = ad.concat([extra, query], axis=1, merge="first")
    wider.obsm["adt"] = query.obsm["adt"].assign(isotype=7).iloc[:, ::-1].astype("Int64")
    case.check(case.model, wider)


def test_a_query_needs_no_label_and_may_be_one_cell(case):
    query = case.controls()
    del query.obs["perturbation"]
    case.check(case.model, query)
    case.check(case.model, query[[3]], rows=[3])
    np.testing.assert_allclose(case.means(case.model, query, indices=[5, 2]), case.expected[[5, 2]], 1e-4)


@pytest.mark.parametrize("names", [(False, True), (0, 7), ("non-targeting ctrl", "IFN-β 10 U")])
def test_labels_of_any_type(case, cases, names, tmp_path):
    clean = case.data[case.data.obs["perturbation"].isin(["control", "A"])].copy()
    data = clean.copy()
    data.obs["perturbation"] = [names[label == "A"] for label in clean.obs["perturbation"]]
    predicted = case.fit(data, control=names[0]).predict(None, names[1], output="mean")
    np.testing.assert_allclose(case.values(predicted), case.means(case.fit(clean)), rtol=1e-4)
    assert set(backed(predicted, tmp_path / "p.h5ad").obs["perturbation"]) == {names[1]}


def test_several_control_labels(case):
    data = case.data.copy()
    labels = data.obs["perturbation"].astype(str)
    data.obs["perturbation"] = labels.mask((labels == "control") & (np.arange(data.n_obs) % 2 == 0), "mock")
    case.check(case.fit(data, control=["mock", "control"]))


@pytest.mark.parametrize("missing", [np.nan, None, ""])
def test_controls_need_no_dose(cases, missing):
    case = cases["MultiCPA"]
    data, doses = case.data.copy(), {"control": missing, "A": "3e-7", "B": 5, "A+B": "0.0000003+5"}
    data.obs["dose"] = [doses[label] for label in data.obs["perturbation"]]
    case.check(case.fit(data, dose_key="dose"))


@pytest.mark.parametrize("batch_size", [17, 1000], ids=["one cell left over", "less than a batch"])
def test_every_cell_is_trained_on_whatever_the_batch_size(case, batch_size):
    model, seen = case.build(case.data.copy()), []
    before = [weight.clone() for weight in model.module.decoder.parameters()]
    model.module.register_forward_pre_hook(lambda module, args: seen.append(len(args[0]["X"])))
    model.train(1, batch_size=batch_size, train_size=1.0, enable_progress_bar=False)
    steps = seen[: model.trainer.global_step]
    assert sum(steps) == 120 and min(steps) > 1
    assert not any(a.equal(b) for a, b in zip(before, model.module.decoder.parameters(), strict=True))


@pytest.mark.parametrize("logged", [False, True])
@pytest.mark.filterwarnings("ignore:Some cells have zero counts")
def test_genes_and_cells_that_are_all_zero(case, logged):
    x, controls = case.data.X.toarray(), np.flatnonzero(case.data.obs["perturbation"] == "control")
    x[:, 0] = x[controls[0]] = x[-1] = 0
    data = with_x(case.data, x)
    if logged:
        sc.pp.normalize_total(data, target_sum=1e4)
        sc.pp.log1p(data)
    model = case.fit(data)
    means = case.means(model)[:, :30]
    shares = np.expm1(means[1:]) if logged else means[1:]
    assert np.isfinite(means).all() and shares[:, 0].sum() < 1e-3 * shares.sum() and means[0].sum() < 5
    np.testing.assert_allclose(case.means(model, data[controls[:1]])[:, :30], means[:1], rtol=1e-4)


def test_a_layer_and_log_values_give_the_counts_model(case):
    data = case.data.copy()
    data.layers["counts"] = data.X.copy()
    sc.pp.normalize_total(data, target_sum=1e4)
    sc.pp.log1p(data)
    case.check(case.fit(data, layer="counts"))
    model = case.fit(data)
    assert model.history["elbo_train"].equals(case.model.history["elbo_train"])
    logs, counts = case.means(model)[:, :30], case.expected[:, :30]
    expected = np.log1p(1e4 * counts / counts.sum(1, keepdims=True))
    assert np.abs(logs - expected).mean() < 0.05


def test_two_models_on_one_object(cases, case):
    data = case.data.copy()
    model = case.build(data)
    for other in (cases["SCPRAM"], cases["MultiCPA"]):
        other.setup(data, control="B", batch_key=None)
    model.train(1, batch_size=32, enable_progress_bar=False)
    case.check(model)
    assert case.cls(data).get_setup_arg("control") == "B"


def test_cells_may_be_filtered_in_place_after_setup(case):
    data = case.data.copy()
    case.setup(data)
    sc.pp.sample(data, n=100, rng=0)
    model = case.cls(data, n_hidden=8)
    model.train(1, train_size=1.0, enable_progress_bar=False)
    assert len(model.train_indices) == 100
