"""Methods that mean the same on both models."""

import numpy as np
import pytest
import scvi
from scipy import stats

from scvi_perturb import SCPRAM, MultiCPA, datasets, evaluate


@pytest.fixture(scope="module")
def adata():
    return datasets.simulate_cell_types(n_cells=2400, n_genes=80, n_cell_types=3, n_batches=3)


@pytest.fixture(scope="module", params=[SCPRAM, MultiCPA])
def model(request, adata):
    scvi.settings.seed = 0
    reference = adata[adata.obs["batch"] != "batch2"].copy()
    keys = (
        {"cell_type_key": "cell_type"}
        if request.param is SCPRAM
        else {"categorical_covariate_keys": ["cell_type"]}
    )
    request.param.setup_anndata(reference, "condition", "control", batch_key="batch", **keys)
    model = request.param(reference)
    model.train(enable_progress_bar=False)
    return model


def controls(adata, **where):
    keep = adata.obs["condition"] == "control"
    for key, value in where.items():
        keep &= adata.obs[key] == value
    return adata[keep].copy()


def test_latent_rows_follow_indices(model):
    everything = model.get_latent_representation()
    np.testing.assert_allclose(model.get_latent_representation(indices=[9, 2]), everything[[9, 2]], atol=1e-4)
    means, variances = model.get_latent_representation(return_dist=True)
    standardised = (model.get_latent_representation(give_mean=False) - means) / np.sqrt(variances)
    assert standardised.std() == pytest.approx(1, abs=0.02)


def test_normalized_expression_matches_the_data(model):
    table = model.get_normalized_expression(library_size=1e4)
    counts = model.adata.to_df()
    np.testing.assert_allclose(table.sum(axis=1), 1e4, rtol=1e-4)
    observed = counts.div(counts.sum(axis=1), axis=0).mean() * 1e4
    np.testing.assert_allclose(table.mean(), observed, rtol=0.15)
    some = model.get_normalized_expression(gene_list=["gene7", "gene1"], library_size=1e4)
    np.testing.assert_allclose(some, table[["gene7", "gene1"]], rtol=1e-5)


def test_transform_batch_decodes_in_that_batch(model):
    own = (model.adata.obs["batch"] == "batch0").to_numpy()
    plain, moved = (model.get_normalized_expression(transform_batch=b) for b in (None, "batch0"))
    np.testing.assert_allclose(moved[own], plain[own], rtol=1e-4)
    gap_before, gap_after = (np.abs(np.log(t[~own].mean() / t[own].mean())).mean() for t in (plain, moved))
    assert gap_after < 0.5 * gap_before


def test_elbo_is_the_likelihood_less_the_kl(model):
    means, variances = model.get_latent_representation(return_dist=True)
    kl = 0.5 * (means**2 + variances - 1 - np.log(variances)).sum(1).mean()
    error = model.get_reconstruction_error()["reconstruction_loss"]
    assert model.get_elbo() == pytest.approx(-error - kl, rel=1e-4)
    assert -model.get_elbo() == pytest.approx(model.history["elbo_train"].iloc[-1, 0], rel=0.02)


def test_posterior_predictive_samples_resemble_the_cells(model):
    samples, counts = model.posterior_predictive_sample(n_samples=2), model.adata.X.toarray()
    assert samples.shape == (*counts.shape, 2)
    assert np.median(samples[..., 0].var(0) / counts.var(0)) == pytest.approx(1, abs=0.2)


def test_differential_expression_finds_the_true_changes(model, adata):
    truth = datasets.true_means(adata).xs("type1", level="cell_type")
    truth = truth.div(truth.sum(axis=1), axis=0) * np.median(model.adata.X.sum(1).A1) + 0.1
    true_lfc = np.log2(truth.loc["stimulated"] / truth.loc["control"])
    table = model.differential_expression(controls(model.adata, cell_type="type1")).loc[true_lfc.index]
    assert stats.pearsonr(table["lfc"], true_lfc).statistic > 0.95
    assert true_lfc.between(table["lfc_low"], table["lfc_high"]).mean() > 0.8
    assert table["proba_de"][true_lfc.abs() > 1].mean() > 0.9
    assert table["proba_de"][true_lfc.abs().nsmallest(5).index].mean() < 0.8


def test_intervals_do_not_vanish_with_more_cells_and_widen_with_donors(model):
    query = controls(model.adata)

    def width(**options):
        table = model.differential_expression(query, **options)
        return (table["lfc_high"] - table["lfc_low"]).median()

    rows = np.arange(query.n_obs)
    assert width(indices=np.tile(rows, 16)) > 0.7 * width(indices=np.tile(rows, 4))
    query.obs["alike"] = rows % 3
    assert width(donor_key="cell_type") > 1.2 * width(donor_key="alike")


def test_cells_unlike_any_in_training_are_flagged(model):
    familiar = controls(model.adata)
    foreign = familiar.copy()
    foreign.X = familiar.X[:, ::-1]
    near, far = (model.get_confidence(cells).iloc[0] for cells in (familiar, foreign))
    assert near["trusted"]
    assert not far["trusted"]
    assert far["confidence"] < 0.5 * near["confidence"]
    assert model.predict(foreign).obs["trusted"].mean() < 0.05


def test_predicted_noise_is_what_evaluate_measures(model):
    table = model.get_confidence(groupby="cell_type")
    scores = evaluate(model.predict(), model.adata, groupby="cell_type")
    np.testing.assert_allclose(table["noise"], scores["noise"], rtol=0.4)


def test_load_query_data_adapts_to_a_new_batch_and_keeps_the_reference(model, adata, tmp_path):
    new = controls(adata, batch="batch2")
    with pytest.raises(ValueError, match="load_query_data"):
        model.predict(new)
    before = model.predict(controls(model.adata), output="mean").X
    adapted = type(model).load_query_data(new, model, enable_progress_bar=False)
    for kept in (model, adapted):
        np.testing.assert_allclose(kept.predict(controls(model.adata), output="mean").X, before, rtol=1e-4)
    relabelled = new.copy()
    relabelled.obs["batch"] = "batch0"
    assert adapted.get_elbo(new) > model.get_elbo(relabelled)
    predicted = adapted.predict(output="mean")
    assert (
        evaluate(predicted, adata[adata.obs["batch"] == "batch2"], groupby="cell_type")["error"].max() < 0.2
    )
    adapted.save(tmp_path / "adapted")
    loaded = type(model).load(tmp_path / "adapted")
    np.testing.assert_allclose(loaded.predict(new, output="mean").X, predicted.X, rtol=1e-5)
    with pytest.raises(ValueError, match="nothing to adapt"):
        type(model).load_query_data(controls(model.adata), model)


def test_latent_library_size_keeps_each_cells_depth(model):
    totals = model.get_normalized_expression(library_size="latent").sum(axis=1)
    np.testing.assert_allclose(totals, model.adata.to_df().sum(axis=1), rtol=1e-4)


def test_one_cell_type_is_not_scored_against_a_mix(model):
    observed = model.adata
    predicted = model.predict(controls(observed, cell_type="type0"))
    with pytest.raises(ValueError, match=r"include 'type[12]', 'type[12]' .* Pass groupby='cell_type'"):
        evaluate(predicted, observed)
    grouped = evaluate(predicted, observed, groupby="cell_type", target_sum=1e3)
    subset = evaluate(predicted, observed[observed.obs["cell_type"] == "type0"], target_sum=1e3)
    assert grouped["error"].item() == pytest.approx(subset["error"].item())
    # Two cells cannot show three types.
    assert evaluate(model.predict(n_cells=2), observed)["n_predicted"].item() == 2


def test_only_an_encoder_that_takes_labels_needs_to_know_them(model):
    cells = model.adata[:5].copy()
    cells.obs["condition"] = "new"
    if isinstance(model, SCPRAM):
        expected = model.get_latent_representation(indices=range(5))
        np.testing.assert_allclose(model.get_latent_representation(cells), expected, atol=1e-4)
    else:
        with pytest.raises(ValueError, match="Unknown perturbation 'new'"):
            model.get_latent_representation(cells)
