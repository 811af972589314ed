import numpy as np
import pytest
import scanpy as sc
import scvi

from scvi_perturb import SCPRAM, datasets, evaluate
from scvi_perturb.evaluation import cross_validate, hold_out_contexts, mean_shift


def fit(adata, cell_type_key="cell_type", **options):
    scvi.settings.seed = 0
    SCPRAM.setup_anndata(adata, "condition", "control", cell_type_key=cell_type_key)
    model = SCPRAM(adata, **options)
    model.train(enable_progress_bar=False)
    return model


def split(adata, key="cell_type", held="type2"):
    """The training cells, and the controls of the held-out group."""
    own, control = adata.obs[key] == held, adata.obs["condition"] == "control"
    return adata[~own | control].copy(), adata[own & control].copy()


def error(predicted, observed):
    return evaluate(predicted, observed, groupby="cell_type")["error"].max()


@pytest.fixture(scope="module")
def adata():
    return datasets.simulate_cell_types(n_cells=2500, n_genes=150)


@pytest.fixture(scope="module")
def model(adata):
    return fit(split(adata)[0])


@pytest.fixture(scope="module")
def query(adata):
    return split(adata)[1]


def test_held_out_type_beats_the_mean_shift(model, adata, query):
    (fold,) = hold_out_contexts(
        adata, "cell_type", ["type2"], perturbation_key="condition", control="control"
    )
    baseline = evaluate(mean_shift(fold.task()), adata, keys=fold.keys)["error"].item()
    assert error(model.predict(query), adata) < 0.7 * baseline


def test_sampled_cells_have_realistic_variances(model, adata, query):
    observed = adata[(adata.obs["cell_type"] == "type2") & (adata.obs["condition"] != "control")]
    ratios = np.log1p(model.predict(query).X.toarray()).var(0) / np.log1p(observed.X.toarray()).var(0)
    assert np.median(ratios) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(
    "options", [{"cell_type_key": None}, {"transport": "exact"}, {"gene_likelihood": "poisson"}]
)
def test_variants_are_about_as_accurate(model, adata, query, options):
    variant = fit(split(adata)[0], **options)
    assert error(variant.predict(query), adata) < 1.5 * error(model.predict(query), adata) + 0.02
    assert variant.get_pairs()["control"].isin(query.obs_names).mean() < 0.01


def test_a_type_that_the_model_never_saw(adata, query):
    assert error(fit(adata[adata.obs["cell_type"] != "type2"].copy()).predict(query), adata) < 0.3


@pytest.mark.parametrize("recoverable", [True, False])
def test_log_values_are_predicted_on_their_own_scale(model, adata, query, recoverable):
    logged = adata.copy()
    sc.pp.normalize_total(logged, target_sum=1e4)
    if not recoverable:
        logged.X.data *= np.random.default_rng(0).lognormal(0, 0.1, logged.X.nnz).astype(np.float32)
    sc.pp.log1p(logged)
    train, cells = split(logged)
    predicted = fit(train).predict(cells)
    assert predicted.X.min() >= 0
    assert np.median(predicted.X.expm1().sum(1).A1) == pytest.approx(1e4, rel=0.1)
    assert error(predicted, logged) < (1.1 if recoverable else 2) * error(model.predict(query), adata) + 0.01


@pytest.mark.parametrize("cell_type_key", ["cell_type", None])
def test_opposite_responses_stay_apart(cell_type_key):
    adata = datasets.simulate_cell_types(n_cells=1200, n_genes=100, n_cell_types=2, opposed=True)
    assert error(fit(adata, cell_type_key).predict(), adata) < 0.1


def test_one_model_holds_many_perturbations():
    adata = datasets.simulate_cell_types(
        n_cells=2400, n_genes=100, n_cell_types=2, perturbations=["a", "b", "c"]
    )
    model = fit(adata)
    assert error(model.predict(perturbations=["c", "a", "b"]), adata) < 0.1
    with pytest.raises(ValueError, match="which perturbations"):
        model.predict()


def test_donors_who_respond_very_differently():
    adata = datasets.simulate_cell_types(
        n_cells=4800, n_genes=150, n_cell_types=3, n_donors=6, donor_variation=0.7
    )
    folds = hold_out_contexts(
        adata, "donor", ["donor0", "donor3"], perturbation_key="condition", control="control"
    )

    def predict(task):
        return fit(task.train, ["cell_type", "donor"]).predict(task.query)

    scores = cross_validate(
        {"ours": predict}, folds, baselines={"shift": mean_shift}, progress_bar=False
    ).scores
    errors = scores.groupby("method")["error_top"].mean()
    assert errors["ours"] < 1.1 * errors["shift"]


def test_a_loaded_model_predicts_the_same_without_its_data(model, query, tmp_path):
    model.save(tmp_path / "model")
    loaded, expected = SCPRAM.load(tmp_path / "model", adata=False).predict(query), model.predict(query)
    np.testing.assert_array_equal(loaded.X.toarray(), expected.X.toarray())
    assert loaded.obs.equals(expected.obs)


def test_pairs_stay_within_a_type(model):
    pairs, types = model.get_pairs(), model.adata.obs["cell_type"]
    assert "type2" not in set(pairs["cell_type"])
    assert types[pairs["partner"]].tolist() == types[pairs["control"]].tolist() == pairs["cell_type"].tolist()
    assert (model.adata.obs["condition"][pairs["partner"]] == "stimulated").all()


def test_a_held_out_type_borrows_from_its_neighbours(model, query):
    borrowed = model.get_borrowed(query, groupby="cell_type").loc["type2"]
    assert borrowed.sum() == pytest.approx(1, abs=1e-4)
    assert borrowed[["type1", "type3"]].sum() > 3 * borrowed[["type0", "type4"]].sum()
    weights = model.get_attention(query, n_top=None).groupby("cell_type")["weight"].sum() / query.n_obs
    np.testing.assert_allclose(weights, borrowed[weights.index], atol=1e-4)


def test_ratio_sets_how_many_pairs_a_cell_attends_to(model, query):
    attention = model.get_attention(query[:3], n_top=None, ratio=0.1)
    assert (attention["cell"].value_counts() == round(0.1 * len(model.get_pairs()))).all()
    np.testing.assert_allclose(attention.groupby("cell")["weight"].sum(), 1, rtol=1e-5)


def test_decoding_each_cells_own_shift_gives_the_prediction(model, query):
    shifts = model.get_shifts(query)
    assert len(shifts.drop_duplicates()) == query.n_obs
    decoded = model.decode(shifts + model.get_latent_representation(query)).mean()
    profile = model.predict_profiles(query, n_cells=None)["rna"].iloc[0]
    assert np.abs(np.log(decoded / profile)).mean() < 0.04
