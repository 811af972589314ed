import numpy as np
import ot
import pytest
import scanpy as sc
from anndata import AnnData
from scipy import stats
from scipy.spatial.distance import cdist, pdist
from sklearn.metrics import r2_score

from scvi_perturb.datasets import simulate_cell_types, simulate_screen, true_means
from scvi_perturb.evaluation import evaluate


def cells(adata, label, key="condition"):
    return adata[adata.obs[key] == label].copy()


def logged(adata):
    adata = adata.copy()
    sc.pp.normalize_total(adata, target_sum=500)
    sc.pp.log1p(adata)
    return adata


@pytest.mark.parametrize("groupby", [None, "cell_type"])
@pytest.mark.parametrize("average", ["counts", "logs"])
def test_error_is_0_for_the_truth_and_1_for_the_controls(observed, keys, groupby, average):
    unchanged = cells(observed, "control")
    unchanged.obs["condition"] = "stimulated"
    truth, none = (
        evaluate(x, observed, **keys, groupby=groupby, average=average) for x in (observed, unchanged)
    )
    assert list(truth["group"]) == (["all"] if groupby is None else ["type0", "type1", "type2"])
    np.testing.assert_allclose(truth[["error", "error_top", "wasserstein"]], 0, atol=1e-5)
    np.testing.assert_allclose(truth[["r_change", "direction", "r2_determination_var"]], 1)
    np.testing.assert_allclose(none[["error", "error_top"]], 1)
    np.testing.assert_allclose(none[["r_change", "direction", "common_degs"]], 0)


def test_scores_equal_those_of_scanpy_scipy_and_pot(predicted, observed, keys):
    row = evaluate(predicted, observed, **keys, target_sum=500, n_top=15).iloc[0]
    guess, true, control = (
        logged(x) for x in (predicted, *(cells(observed, c) for c in ("stimulated", "control")))
    )

    def wilcoxon(adata):
        both = sc.concat([adata, control], index_unique="-")
        both.obs["condition"] = both.obs["condition"].astype("category")
        sc.tl.rank_genes_groups(both, "condition", reference="control", method="wilcoxon")
        return sc.get.rank_genes_groups_df(both, "stimulated").set_index("names")["scores"]

    top = observed.var_names.get_indexer(wilcoxon(true).abs().nlargest(15).index)
    p, t, c = (x.X.toarray().astype(float) for x in (guess, true, control))
    dp, dt = (np.log1p(np.expm1(x).mean(0)) - np.log1p(np.expm1(c).mean(0)) for x in (p, t))
    raised = [set(z[z > 0].index[:15]) for z in (wilcoxon(guess), wilcoxon(true))]
    expected = {
        "error": ((dp - dt) ** 2).sum() / (dt**2).sum(),
        "error_top": ((dp - dt)[top] ** 2).sum() / (dt[top] ** 2).sum(),
        "r_change": stats.pearsonr(dp, dt)[0],
        "direction": np.mean(dp[top] * dt[top] > 0),
        "common_degs": len(raised[0] & raised[1]),
        "energy": 2 * cdist(p[:, top], t[:, top]).mean() - pdist(p[:, top]).mean() - pdist(t[:, top]).mean(),
        "wasserstein": ot.solve_sample(p[:, top], t[:, top]).value ** 0.5,
        "r2_pearson_mean": stats.linregress(p.mean(0), t.mean(0)).rvalue ** 2,
        "r2_pearson_var_top": stats.linregress(p.var(0)[top], t.var(0)[top]).rvalue ** 2,
        "r2_determination_mean_top": r2_score(t.mean(0)[top], p.mean(0)[top]),
        "r2_determination_var": r2_score(t.var(0), p.var(0)),
    }
    assert row[list(expected)].to_dict() == pytest.approx(expected, rel=1e-4)


def test_a_small_panel_is_scored_as_it_is():
    observed = AnnData(np.array([[1.0, 3], [1, 3], [7, 3], [7, 3]]), {"p": list("ccAA")})
    predicted = AnnData(np.array([[3.0, 3]]), {"p": ["A"]})
    row = evaluate(predicted, observed, perturbation_key="p", control="c").iloc[0]
    assert row["error"] == pytest.approx(0.25)  # log 2 of a true log 4
    assert row["wasserstein"] == pytest.approx(np.log(2))


def test_match_finds_swapped_predictions(screen, screen_keys):
    swapped = screen["rna"].copy()
    swapped.obs["perturbation"] = swapped.obs["perturbation"].cat.rename_categories({"A": "B", "B": "A"})
    match = evaluate(swapped, screen["rna"], **screen_keys).set_index("perturbation")["match"]
    assert set(match.index[match == 0]) == {"A", "B"} and match.sum() == len(match) - 2


def test_noise_is_the_error_of_the_true_means(screen_keys):
    rna = simulate_screen(2000, 200, effect_size=0.3)["rna"]
    means = true_means(rna).droplevel("cell_type")
    table = evaluate(
        AnnData(means.to_numpy(), {"perturbation": list(means.index)}, rna.var), rna, **screen_keys
    )
    assert table["noise"].mean() == pytest.approx(table["error"].mean(), rel=0.25)


@pytest.mark.parametrize(("effect_size", "marked"), [(0, True), (1, False)])
def test_effects_within_noise_are_marked(keys, effect_size, marked):
    adata = simulate_cell_types(900, 100, effect_size=effect_size)
    assert (evaluate(adata, adata, **keys, groupby="cell_type")["within_noise"] == marked).all()


def test_each_dose_and_modality_gets_a_row(screen_keys):
    mdata = simulate_screen(300, 30, n_perturbations=2, n_combinations=1, doses=[0.5, 10])
    table = evaluate(mdata, mdata, **screen_keys, dose_key="dose")
    assert list(table["modality"]) == ["rna"] * 5 + ["prot"] * 5
    assert list(table.query("perturbation == 'A'")["dose"]) == ["0.5", "10"] * 2
