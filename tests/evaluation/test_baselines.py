from functools import partial

import anndata as ad
import mudata
import numpy as np
import pytest
import scanpy as sc

from scvi_perturb import evaluation as ev
from scvi_perturb.datasets import simulate_screen


def toy(rows, **obs):
    """Two like cells for each row, whose logs are these multiples of log 2."""
    return ad.AnnData(
        np.repeat(2.0 ** np.array(rows) - 1, 2, axis=0), {k: np.repeat(v, 2) for k, v in obs.items()}
    )


def logs(predicted):
    return np.log2(predicted.X.toarray()[0] + 1)


def test_closed_forms_on_a_context():
    adata = toy([[1, 3], [3, 2], [2, 5], [9, 9]], p=list("cAcA"), type=list("xxyy"))
    task = ev.hold_out_contexts(adata, "type", "y", perturbation_key="p", control="c")[0].task()
    for baseline, expected in (
        (ev.no_change, [2, 5]),
        (ev.perturbed_mean, [3, 2]),
        (ev.mean_shift, [4, 4]),
        (ev.latent_shift, [4, 4]),
    ):
        np.testing.assert_allclose(logs(baseline(task, output="mean")), expected, rtol=1e-4)


def test_closed_forms_on_a_combination():
    adata = toy([[2, 4], [3, 4], [4, 3], [9, 9]], p=["c", "A", "B", "A+B"])
    task = ev.hold_out_combinations(adata, perturbation_key="p", control="c")[0].task()
    design = np.array([[0, 0, 1], [1, 0, 1], [0, 1, 1]])
    weights = np.linalg.solve(design.T @ design + 0.3 * np.eye(3), design.T @ [[0, 0], [1, 0], [2, -1]])
    np.testing.assert_allclose(logs(ev.additive(task, output="mean")), [5, 3], rtol=1e-5)
    np.testing.assert_allclose(
        logs(ev.ridge(task, output="mean")), weights.sum(axis=0) + np.array([2, 4]), rtol=1e-5
    )


def test_additive_takes_the_nearest_dose():
    adata = toy([[1], [2], [4], [3], [9]], p=["c", "A", "A", "B", "B+A"], dose=["0", "1", "10", "1", "1+8"])
    task = ev.hold_out_combinations(adata, perturbation_key="p", control="c", dose_key="dose")[0].task()
    np.testing.assert_allclose(logs(ev.additive(task, output="mean")), [6], rtol=1e-5)


def test_samples_are_seeded_counts_that_score_as_their_means(observed, keys):
    fold = ev.hold_out_contexts(observed, "cell_type", **keys)[1]
    first, again, other = (ev.mean_shift(fold.task(), seed=seed) for seed in (0, 0, 1))
    assert (first.X != again.X).nnz == 0 < (first.X != other.X).nnz and not (first.X.data % 1).any()
    sampled, mean = (
        ev.evaluate(x, fold.observed())["error"][0]
        for x in (first, ev.mean_shift(fold.task(), output="mean"))
    )
    assert sampled == pytest.approx(mean, abs=0.05) and mean < 0.7


@pytest.mark.parametrize("output", ["sample", "mean"])
def test_log_input_gives_log_output_and_the_same_error(observed, keys, output):
    def run():
        fold = ev.hold_out_contexts(observed, "cell_type", **keys)[1]
        predicted = ev.mean_shift(fold.task(), output=output)
        return predicted.X.max(), ev.evaluate(predicted, fold.observed())["error"][0]

    error = run()[1]
    sc.pp.normalize_total(observed, target_sum=1e4)
    sc.pp.log1p(observed)
    largest, log_error = run()
    assert largest < 10 and log_error == pytest.approx(error, abs=0.02)


@pytest.mark.filterwarnings("ignore")
def test_scvi_space_moves_cells_the_right_way(screen_keys):
    rna = simulate_screen(1200, 40, n_perturbations=2, n_combinations=0, effect_size=2)["rna"]
    fold = ev.hold_out_contexts(rna, "batch", **screen_keys)[0]
    table = ev.evaluate(partial(ev.latent_shift, space="scvi")(fold.task()), fold.observed())
    assert table["error"].mean() < 0.7


@pytest.mark.filterwarnings("ignore")
def test_a_prediction_is_scored_alike_after_a_file(screen, screen_keys, tmp_path):
    screen["prot"].X[::5] = 0
    fold = ev.hold_out_combinations(screen, **screen_keys)[0]
    predicted = ev.ridge(fold.task())
    table = ev.evaluate(predicted, screen)
    predicted.write(tmp_path / "predicted.h5mu")
    assert table.equals(ev.evaluate(mudata.read_h5mu(tmp_path / "predicted.h5mu"), screen))
    assert table["n_predicted"][1] < table["n_predicted"][0]
