from typing import ClassVar

import mudata
import numpy as np
import pytest

from scvi_perturb import evaluation as ev
from scvi_perturb.datasets import simulate_cell_types


@pytest.fixture
def folds(observed, keys):
    return ev.hold_out_contexts(observed, "cell_type", ["type0", "type1"], **keys)


def unchanged(task):
    task.query.obs[task.keys.perturbation_key] = task.perturbations[0]
    return task.query


def test_the_verdict_names_the_winner(observed, folds):
    def oracle(task):
        return observed[observed.obs["cell_type"].isin(task.query.obs["cell_type"])]

    result = ev.cross_validate({"oracle": oracle, "lazy": unchanged}, folds, progress_bar=False)
    errors = result.summary.loc["rna", "error"]
    assert list(errors.index) == [
        "oracle",
        "lazy",
        "no change",
        "perturbed mean",
        "mean shift",
        "latent shift (PCA)",
        "split-half ceiling",
    ]
    assert errors[["oracle", "lazy", "no change"]].tolist() == pytest.approx([0, 1, 1], abs=1e-3)
    assert 0 < errors["split-half ceiling"] < errors["mean shift"] < 1
    assert "oracle beats every baseline" in result.verdict and "beats lazy on error (" in result.verdict
    assert "lower error than lazy in" in repr(result) and "than oracle" not in result.verdict


def test_effects_within_noise_are_left_out(keys):
    adata = simulate_cell_types(600, 60, n_cell_types=3)
    own = np.flatnonzero(adata.obs["cell_type"] == "type2")
    adata.obs.iloc[own, 0] = np.random.default_rng(0).permutation(adata.obs["condition"].iloc[own])
    folds = ev.hold_out_contexts(adata, "cell_type", **keys)
    result = ev.cross_validate(None, folds, baselines={"shift": ev.mean_shift}, progress_bar=False)
    errors = result.scores.query("method == 'shift'")["error"]
    assert result.summary.loc[("rna", "shift"), "error"] == pytest.approx(errors[:2].mean())
    assert "1 of 3 effects are within noise" in result.verdict


def test_combinations_in_two_modalities_and_a_layer(screen, screen_keys, capsys):
    def run(**keys):
        return ev.cross_validate(
            None, ev.hold_out_combinations(screen, n_folds=2, **screen_keys, **keys)
        ).summary

    summary = run()
    assert list(summary.index.get_level_values("modality")) == ["rna"] * 5 + ["prot"] * 5
    assert summary.loc[("rna", "additive"), "error"] < summary.loc[("rna", "perturbed mean"), "error"]
    assert "2/2" in capsys.readouterr().err
    screen["rna"].layers["counts"], screen["rna"].X = screen["rna"].X, -screen["rna"].X
    assert run(layer="counts").equals(summary)


def test_a_model_class_gets_the_keys_and_is_released(folds):
    class Model:
        calls: ClassVar = []

        @classmethod
        def setup_anndata(cls, adata, perturbation_key, control, cell_type_key=None, batch_key=None):
            cls.calls.append((perturbation_key, control, cell_type_key, batch_key))

        def __init__(self, adata, n_latent):
            self.calls.append(n_latent)

        def train(self, max_epochs, enable_progress_bar):
            self.calls.append(max_epochs)

        def predict(self, query, perturbations):
            query.obs["condition"] = perturbations[0]
            return query

        def deregister_manager(self, adata):
            self.calls.append("released")

    options = {
        "setup_kwargs": {"batch_key": "batch"},
        "model_kwargs": {"n_latent": 3},
        "train_kwargs": {"max_epochs": 2},
    }
    result = ev.cross_validate(Model, folds[:1], baselines={}, progress_bar=False, **options)
    assert Model.calls == [("condition", "control", "cell_type", "batch"), 3, 2, "released"]
    assert result.summary.loc[("rna", "Model"), "error"] == pytest.approx(1)


def test_misuse_is_refused(observed, folds, screen, screen_keys):
    pairs = ev.hold_out_combinations(screen["rna"], n_folds=1, **screen_keys)
    for model, chosen, message in (
        (None, observed, "must be a list"),
        (observed, folds, "class or a function"),
        (dict, folds, "cannot predict from"),
        ({"no change": unchanged}, folds, "name of a baseline"),
        (unchanged, pairs, "did not predict"),
    ):
        with pytest.raises(ValueError, match=message):
            ev.cross_validate(model, chosen, progress_bar=False)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["reordered proteins", "repeated barcodes", "view", "backed", "obsm"])
def test_any_form_of_a_screen_gives_the_same_table(screen, screen_keys, form, tmp_path):
    def run(data, **keys):
        folds = ev.hold_out_combinations(data, n_folds=1, **screen_keys, **keys)
        return ev.cross_validate(None, folds, baselines={"ridge": ev.ridge}, progress_bar=False).summary

    clean, keys = run(screen), {}
    rna, prot = screen["rna"].copy(), screen["prot"].copy()
    if form == "reordered proteins":
        data = mudata.MuData({"hto": prot, "rna": rna, "adt": prot[::-1].copy()})
    elif form == "repeated barcodes":
        rna.obs_names = prot.obs_names = [f"barcode{i // 2}" for i in range(rna.n_obs)]
        data = mudata.MuData({"rna": rna, "prot": prot})
    elif form == "view":
        data = screen[np.ones(screen.n_obs, bool)]
    elif form == "backed":
        screen.write(tmp_path / "screen.h5mu")
        data = mudata.read_h5mu(tmp_path / "screen.h5mu", backed=True)
    else:
        rna.obsm["adt"] = prot.to_df()
        data, keys = rna, {"protein_expression_obsm_key": "adt"}
    np.testing.assert_allclose(run(data, **keys), clean, rtol=1e-5)


def test_a_fold_may_lack_one_of_several_controls(observed, keys):
    labels = observed.obs["condition"].astype(str)
    observed.obs["condition"] = labels.mask(
        (labels == "control") & (observed.obs["cell_type"] == "type0"), "mock"
    )
    folds = ev.hold_out_contexts(observed, "cell_type", **keys | {"control": ["control", "mock"]})
    result = ev.cross_validate(None, folds, baselines={"none": ev.no_change}, progress_bar=False)
    assert result.scores.query("method == 'none'")["error"].tolist() == pytest.approx([1] * 3, abs=1e-3)
