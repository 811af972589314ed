import numpy as np
import pandas as pd
import pytest
import scvi
from anndata import AnnData
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.model_selection import cross_val_score

from scvi_perturb import MultiCPA, datasets, evaluate

MODALITIES = {"rna_layer": "rna", "protein_layer": "prot"}
HELD_OUT = 2


def fit(data, fusion="concat", **keys):
    scvi.settings.seed = 0
    if isinstance(data, AnnData):
        MultiCPA.setup_anndata(data, "perturbation", "control", **keys)
    else:
        MultiCPA.setup_mudata(data, "perturbation", "control", modalities=MODALITIES, **keys)
    model = MultiCPA(data, fusion)
    model.train(enable_progress_bar=False)
    return model


@pytest.fixture(scope="module")
def screen():
    return datasets.simulate_screen(n_cells=5000, n_genes=120, n_perturbations=6, n_combinations=12)


@pytest.fixture(scope="module")
def held_out(screen):
    return sorted(label for label in screen.obs["perturbation"].unique() if "+" in label)[1::6]


@pytest.fixture(scope="module")
def train(screen, held_out):
    return screen[~screen.obs["perturbation"].isin(held_out)].copy()


@pytest.fixture(scope="module")
def model(train):
    return fit(train, batch_key="batch")


@pytest.fixture(scope="module")
def dosed():
    adata = datasets.simulate_screen(n_cells=4000, n_genes=100, n_perturbations=2, doses=[1, 3, 10, 30, 100])[
        "rna"
    ]
    return adata, fit(adata[adata.obs["dose"] != "10"].copy(), dose_key="dose")


def test_a_held_out_combination_is_recovered(model, screen, held_out):
    scores = evaluate(model.predict(perturbations=held_out), screen)
    assert len(scores) == 2 * HELD_OUT
    assert scores.groupby("modality")["error"].mean().max() < 0.2


def test_the_product_of_experts_recovers_it_too(train, screen, held_out):
    scores = evaluate(fit(train.copy(), "poe").predict(perturbations=held_out), screen)
    assert scores.groupby("modality")["error"].mean().max() < 0.2


def test_spellings_of_a_combination_agree_and_are_kept(model):
    spellings = ["A+B", "B + A", "A+control+B", "A+B+A"]
    predicted = model.predict(perturbations=spellings, output="mean", n_cells=5)
    for cells in (predicted, *predicted.mod.values()):
        assert cells.obs["perturbation"].tolist() == np.repeat(spellings, 5).tolist()
    for adata in predicted.mod.values():
        np.testing.assert_array_equal(adata.X, np.tile(adata.X[:5], (4, 1)))


def test_a_part_seen_only_in_combinations_is_predicted_alone(screen):
    model = fit(screen["rna"][screen.obs["perturbation"] != "A"].copy())
    assert evaluate(model.predict(perturbations="A"), screen["rna"])["error"].item() < 0.3


def test_sampled_cells_have_realistic_variances_and_keep_their_state(model, screen, held_out):
    predicted = model.predict(perturbations=held_out[0])
    observed = screen[screen.obs["perturbation"] == held_out[0]]

    def logs(adata):
        values = adata.to_df()
        return np.log1p(values.div(values.sum(axis=1), axis=0) * 1000).to_numpy()

    for name in ("rna", "prot"):
        assert np.median(logs(predicted[name]).var(0) / logs(observed[name]).var(0)) == pytest.approx(
            1, abs=0.25
        )
    source = logs(screen["rna"][predicted.obs["source_cell"].tolist()])
    main_axis = np.linalg.svd(source - source.mean(0), full_matrices=False)[2][0]
    assert np.corrcoef(source @ main_axis, logs(predicted["rna"]) @ main_axis)[0, 1] > 0.7


def test_the_basal_state_hides_the_perturbation(model):
    scores = model.get_disentanglement()
    assert (scores["basal"] < scores["chance"] + 0.05).all()
    assert (scores["composed"] > 0.8).all()
    has_a = model.adata.obs["perturbation"].str.contains("A")
    forest = RandomForestClassifier(30, min_samples_leaf=10, random_state=0)
    assert (
        cross_val_score(forest, model.get_latent_representation(), has_a, cv=2, scoring="roc_auc").mean()
        < 0.65
    )


def test_the_counterfactual_error_falls_in_training(model):
    errors = model.history["counterfactual_error_validation"].iloc[:, 0]
    assert errors.iloc[-1] < min(0.1, errors.iloc[0])


def test_a_held_out_dose_is_recovered(dosed):
    adata, model = dosed
    scores = evaluate(model.predict(perturbations=["A", "B"], doses=10), adata)
    assert (scores["error"] < scores["noise"] + 0.05).all()


def test_the_dose_unit_does_not_matter(dosed):
    molar = dosed[1].adata.copy()
    molar.obs["dose"] = [
        "+".join(f"{float(d) * 1e-9:g}" for d in dose.split("+")) for dose in molar.obs["dose"]
    ]
    ours = fit(molar, dose_key="dose").predict_profiles(perturbations="A+B", doses="1e-8+5e-9")
    np.testing.assert_allclose(ours, dosed[1].predict_profiles(perturbations="A+B", doses="10+5"), rtol=0.02)


def test_dose_response_rises_and_a_surface_contains_it(dosed):
    model = dosed[1]
    genes = pd.Index(["gene3", "gene1"])
    curve, surface = (model.get_dose_response(label, genes, n_doses=5) for label in ("A", "A+B"))
    assert curve["response"].is_monotonic_increasing
    assert curve["response"].iloc[0] == 0
    pd.testing.assert_frame_equal(surface.xs(0, level="B"), curve)
    assert model.get_confidence(perturbations="A", doses=[50, 1000])["trusted"].tolist() == [True, False]


@pytest.mark.parametrize("covariates", [["cell_type"], None])
def test_opposite_responses_stay_apart(covariates):
    adata = datasets.simulate_cell_types(n_cells=1600, n_genes=100, n_cell_types=2, opposed=True)
    adata.obs["perturbation"] = adata.obs["condition"]
    model = fit(adata, categorical_covariate_keys=covariates)
    assert evaluate(model.predict(), adata, groupby="cell_type")["error"].max() < 0.1
    if covariates:
        first = (adata.obs["cell_type"] == "type0") & (adata.obs["condition"] == "control")
        moved = model.predict(indices=first, covariates={"cell_type": "type1"})
        assert evaluate(moved, adata, groupby="cell_type").set_index("group").loc["type1", "error"] < 0.15


def four_proteins(n_cells=1500):
    """Unperturbed cells, half of which lose the brightest protein and are labelled "KO"."""
    rng = np.random.default_rng(0)
    labels = np.where(np.arange(n_cells) % 2, "KO", "control")
    rates = rng.lognormal(0, 0.3, (n_cells, 1)) * [300, 40, 60, 20]
    rates[labels == "KO", 0] = 3
    obs = pd.DataFrame({"perturbation": labels}, index=[f"cell{i}" for i in range(n_cells)])
    proteins = pd.DataFrame(rng.poisson(rates).astype(float), obs.index, list("wxyz"))
    return AnnData(rng.poisson(3, (n_cells, 40)).astype("f"), obs, obsm={"adt": proteins})


@pytest.mark.parametrize("unstained", [None, 0, np.nan])
def test_a_knock_out_leaves_the_other_proteins_alone_and_unstained_cells_are_no_zeros(unstained):
    adata = four_proteins()
    if unstained is not None:
        adata.obsm["adt"].iloc[1:1000:2] = unstained
    model = fit(adata, protein_expression_obsm_key="adt")
    means = model.predict_profiles(perturbations=["control", "KO"], n_cells=None)["protein"]
    assert means.loc["KO", "w"] < 5
    np.testing.assert_allclose(
        means.loc["KO", ["x", "y", "z"]], means.loc["control", ["x", "y", "z"]], rtol=0.06
    )
    # The true counts are Poisson with mean 3, and the foreground is near 300.
    sampled = model.predict(perturbations="KO").obsm["adt"]["w"]
    assert (sampled > 30).mean() < 0.003 and 2 <= sampled.median() <= 4
    knocked_out = (adata.obs["perturbation"] == "KO").to_numpy()
    calls, denoised = model.get_protein_foreground_probability()["w"] > 0.5, model.get_denoised_protein()["w"]
    assert (calls != knocked_out).mean() > 0.98
    assert denoised[knocked_out].mean() < 1
    assert denoised[~knocked_out].mean() == pytest.approx(
        adata.obsm["adt"]["w"][~knocked_out].mean(), rel=0.12
    )


def test_a_confounding_batch_is_not_read_as_an_effect():
    adata = four_proteins(2000)
    rng = np.random.default_rng(1)
    adata.obs["batch"] = rng.random(2000) < np.where(adata.obs["perturbation"] == "KO", 0.85, 0.15)
    adata.X[adata.obs["batch"].to_numpy(), :10] = rng.poisson(12, (adata.obs["batch"].sum(), 10))
    assert fit(adata, batch_key="batch").differential_expression()["lfc"].abs().max() < 0.25


def test_a_held_out_pairs_profile_ranks_it_first(model, screen, held_out):
    for label in held_out:
        cells = screen[screen.obs["perturbation"] == label].copy()
        for target in (cells, AnnData(cells["rna"].to_df()), cells["rna"].to_df().mean()):
            ranking = model.rank_perturbations(target=target)
            assert ranking.index[0] == label
    assert len(ranking) == 15 - 12 + HELD_OUT


def test_signature_and_synergy_scores_follow_from_the_profiles(model):
    logs = np.log1p(model.predict_profiles(perturbations=["control", "A", "B", "A+B"]))
    change = logs - logs.loc["control"]
    excess = change.loc["A+B"] - change.loc["A"] - change.loc["B"]

    def score(**aim):
        return model.rank_perturbations(candidates=["A+B", "C+D"], **aim).loc["A+B", "score"]

    signed = (change.loc["A+B", ("rna", "gene1")] - 3 * change.loc["A+B", ("protein", "protein2")]) / 4
    assert score(signature={"gene1": 1, "protein2_protein": -3}) == pytest.approx(signed, abs=1e-4)
    assert score(synergy=True) == pytest.approx(np.linalg.norm(excess["rna"]), abs=1e-3)
    assert score(synergy=True, signature=["gene1"]) == pytest.approx(excess["rna", "gene1"], abs=1e-4)
    with pytest.raises(ValueError, match="one aim"):
        model.rank_perturbations()


def test_confidence_falls_away_from_what_was_measured(model, held_out):
    table = model.get_confidence(perturbations=["A", held_out[0], "A+B+C+D"])
    assert table["confidence"].is_monotonic_decreasing
    assert table["trusted"].tolist() == [True, True, False]


def test_similarity_is_that_of_the_true_changes(model, screen):
    similarity = model.get_perturbation_similarity()
    logs = np.log1p(pd.concat([datasets.true_means(screen[name]) for name in screen.mod], axis=1)).droplevel(
        1
    )
    truth = cosine_similarity(logs.loc[similarity.index] - logs.loc["control"])
    np.testing.assert_allclose(similarity, truth, atol=0.15)
