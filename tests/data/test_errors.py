"""Bad data raises a ValueError that names the cause and the cure."""

import tracemalloc

import anndata as ad
import numpy as np
import pytest


def with_x(adata, change):
    return ad.AnnData(change(adata.X.toarray()), adata.obs.copy(), adata.var.copy(), obsm=dict(adata.obsm))


def with_obs(adata, **columns):
    adata = adata.copy()
    adata.obs = adata.obs.assign(**columns)
    return adata


def with_genes(adata, names):
    adata = adata.copy()
    adata.var_names = names
    return adata


def normalised(x, total=1e4):
    return total * x / x.sum(1, keepdims=True)


def one_nan(x):
    x[-1, -1] = np.nan
    return x


def smeared(x):
    return normalised(x * np.random.default_rng(0).uniform(0.5, 2, x.shape))


def unlabelled(adata):
    return with_obs(adata, perturbation=adata.obs["perturbation"].where(np.arange(adata.n_obs) > 1))


ANYWHERE = {
    "scaled": (lambda a: with_x(a, lambda x: (x - x.mean(0)) / 3), "negative values, so it was scaled.*raw"),
    "NaN": (lambda a: with_x(a, one_nan), "NaN or infinite values. Remove"),
    "never logged": (lambda a: with_x(a, smeared), "cannot be recovered.*scanpy.pp.log1p"),
    "duplicate genes": (
        lambda a: with_genes(a, ["gene1", *a.var_names[1:]]),
        "Duplicate gene.*'gene1'.*unique",
    ),
    "no label": (unlabelled, r"2 cells have no label in obs\['perturbation'\].*Label them"),
    "no batch": (lambda a: with_obs(a, batch=None), r"no label in obs\['batch'\]"),
    "no cells": (lambda a: a[:0], "empty|no cell|no control"),
    "a matrix": (lambda a: a.X, "Expected AnnData, not csr_matrix"),
}


@pytest.mark.filterwarnings("ignore:Variable names")
@pytest.mark.parametrize("fault", ANYWHERE)
def test_faults_are_named_at_every_way_in(case, fault, tmp_path):
    spoil, message = ANYWHERE[fault]
    case.model.save(tmp_path / "model")
    for call in (
        lambda: case.setup(spoil(case.data)),
        lambda: case.model.predict(spoil(case.controls()), "A"),
        lambda: case.cls.load(tmp_path / "model", spoil(case.data)),
    ):
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"control": "Contrl"}, "Did you mean 'control'.*There are no control cells"),
        ({"control": ["control", "contrl"]}, "Unknown control label 'contrl'. Did you mean 'control'"),
        ({"control": []}, "No control label"),
        ({"perturbation_key": "target"}, "Unknown obs column 'target'.*'perturbation', 'cell_type', 'batch'"),
        ({"batch_key": "Batch"}, "Did you mean 'batch'"),
        ({"layer": "counts"}, "Unknown layer 'counts'"),
        ({"continuous_covariate_keys": ["batch"]}, "not numbers.*categorical_covariate_keys"),
        ({"batch_key": "lane"}, r"obs\['lane'\] is confounded.*'B'.*erase the effect. Leave it out"),
        ({"categorical_covariate_keys": "lane"}, "confounded"),
    ],
)
def test_bad_setups_leave_the_last_good_one(case, keys, message):
    data = with_obs(case.data, lane=case.data.obs["perturbation"] == "B")
    case.setup(data)
    with pytest.raises(ValueError, match=message):
        case.setup(data, **keys)
    assert case.cls(data, n_hidden=8).registry["schema"] == case.model.registry["schema"]


def test_no_control_cells(case, tmp_path):
    perturbed = case.data[case.data.obs["perturbation"] != "control"]
    with pytest.raises(ValueError, match="There are no control cells"):
        case.setup(perturbed)
    case.model.save(tmp_path / "model")
    model = case.cls.load(tmp_path / "model", perturbed)
    with pytest.raises(ValueError, match=r"has no control cells\. Pass unperturbed"):
        model.predict(None, "A")
    with pytest.raises(ValueError, match="needs both control and perturbed"):
        model.train()


@pytest.mark.parametrize(
    ("doses", "control", "message"),
    [
        ({"A+B": "1"}, "control", r"dose '1' does not match the perturbation 'A\+B'.*'10\+10'"),
        ({"A": "1+1"}, "control", "does not match"),
        ({"A": np.nan}, "control", "does not match"),
        ({"A": "10 nM"}, "control", "without a unit"),
        ({"A": -1}, "control", "0 or more"),
        ({"control": np.nan}, "contrl", "Did you mean 'control'"),
        ({"control": 1, "B": 0}, "contrl", "Did you mean 'control'"),
    ],
)
def test_doses_must_match(cases, doses, control, message):
    case, doses = cases["MultiCPA"], {"control": 0, "A": 1, "B": 1, "A+B": "1+1"} | doses
    data = with_obs(case.data, dose=[doses[label] for label in case.data.obs["perturbation"]])
    with pytest.raises(ValueError, match=message):
        case.setup(data, dose_key="dose", control=control)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda a: with_x(a, lambda x: np.log1p(normalised(x))), "another scale.*log counts, not counts"),
        (lambda a: with_x(a[:1], lambda x: np.log1p(normalised(x))), "another scale"),
        (lambda a: a[:, 2:], "2 of 30 genes are missing: 'gene0', 'gene1'. Pass data with every gene"),
        (lambda a: with_genes(a, [f"ENSG{i:011}" for i in range(30)]), "Ensembl IDs where symbols"),
        (lambda a: with_obs(a, perturbation="B"), "already perturbed. Pass only cells whose"),
        (lambda a: with_obs(a, batch="batch9"), "Unknown batch category 'batch9'"),
    ],
)
def test_bad_queries(case, spoil, message):
    with pytest.raises(ValueError, match=message):
        case.model.predict(spoil(case.controls()), "A")


def test_a_query_with_another_normalisation(case):
    model = case.fit(with_x(case.data, lambda x: np.log1p(normalised(x))))
    for change, message in (
        (lambda x: x, "counts, not log counts"),
        (lambda x: np.log2(1 + normalised(x)), "log2 counts, not log counts"),
        (lambda x: np.log1p(normalised(x, 1e6)), "about 1000000 a cell, not 10000"),
    ):
        for query in (case.controls(), case.controls()[:1]):
            with pytest.raises(ValueError, match=message):
                model.predict(with_x(query, change), "A")


def test_bad_requests(case):
    for perturbations, message in (("a", "Did you mean 'A'"), (None, "Say which perturbations")):
        with pytest.raises(ValueError, match=message):
            case.model.predict(None, perturbations)


def test_calls_out_of_order(case):
    data = case.data.copy()
    model = case.build(data)
    with pytest.raises(ValueError, match=r"not trained\. Call `train`"):
        model.predict(None, "A")
    with pytest.raises(ValueError, match=f"not set up. Call {case.cls.__name__}.setup_anndata"):
        case.cls(data.copy())
    data.X = data.X.log1p()
    with pytest.raises(ValueError, match="another scale"):
        model.train()


def test_too_large_a_prediction_is_refused_before_it_is_made(case):
    n_features, rows = case.expected.shape[1], np.zeros(100_000, int)
    tracemalloc.start()
    advice = f"limit is 4,000,000,000 values .16 GB.. .* pass n_cells={2_000_000 // n_features} or less"
    with pytest.raises(ValueError, match=advice):
        case.model.predict(case.controls(), ["A"] * 2000, indices=rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6


def test_only_what_is_asked_for_counts_towards_the_memory_limit(case, monkeypatch):
    monkeypatch.setattr("scvi_perturb._core._predicted.MOST_VALUES", 300)
    assert case.model.get_normalized_expression(gene_list=["gene1", "gene2"]).shape == (120, 2)
    with pytest.raises(ValueError, match="`indices` for 10 cells or less"):
        case.model.get_normalized_expression()


def test_loading_from_the_wrong_folder_names_the_file(case, tmp_path):
    with pytest.raises(ValueError, match=r"There is no .*best_model\.pt"):
        case.cls.load(tmp_path, prefix="best_")
