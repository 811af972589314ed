"""Cross-validation of this package's own models."""

import numpy as np
import pytest
import scvi

from scvi_perturb import SCPRAM, MultiCPA
from scvi_perturb import evaluation as ev
from scvi_perturb.datasets import simulate_screen

SHORT = {
    "train_kwargs": {"max_epochs": 10, "batch_size": 64},
    "baselines": {"no change": ev.no_change},
    "progress_bar": False,
}


@pytest.fixture(autouse=True)
def seeded():
    before, scvi.settings.seed = scvi.settings.seed, 0
    yield
    scvi.settings.seed = before


def test_both_models_beat_no_change_on_a_held_out_cell_type(observed, keys):
    stores = [cls._setup_adata_manager_store for cls in (SCPRAM, MultiCPA)]
    sizes, folds = [*map(len, stores)], ev.hold_out_contexts(observed, "cell_type", "type1", **keys)
    errors = ev.cross_validate({"a": SCPRAM, "b": MultiCPA}, folds, **SHORT).summary.loc["rna", "error"]
    assert errors[["a", "b"]].max() < 0.9 and errors["no change"] == pytest.approx(1)
    assert [*map(len, stores)] == sizes


def test_combinations_with_doses_and_proteins_in_either_place(screen_keys):
    screen = simulate_screen(
        600, 40, n_proteins=3, n_perturbations=3, n_combinations=2, doses=[3e-7], effect_size=2
    )
    adata, keys = screen["rna"].copy(), screen_keys | {"dose_key": "dose", "n_folds": 2}
    adata.obsm["adt"], adata.uns["names"] = screen["prot"].X, list(screen["prot"].var_names)
    in_obsm = ev.hold_out_combinations(
        adata, protein_expression_obsm_key="adt", protein_names_uns_key="names", **keys
    )
    tables = []
    for folds in (ev.hold_out_combinations(screen, **keys), in_obsm):
        scvi.settings.seed = 0
        tables.append(ev.cross_validate(MultiCPA, folds[:1], **SHORT).scores)
    errors = tables[0].query("method == 'MultiCPA'").set_index("modality")["error"]
    assert list(errors.index) == ["rna", "prot"] and errors["rna"] < 0.8
    np.testing.assert_allclose(*(table["error"] for table in tables), rtol=1e-4)
    with pytest.raises(ValueError, match="SCPRAM has no doses"):
        ev.cross_validate(SCPRAM, in_obsm, **SHORT)


def test_held_out_contexts_leave_a_models_own_separator(screen_keys):
    known = []

    class Spy(MultiCPA):
        def predict(self, *args, **kwargs):
            known.extend(self.get_perturbation_embeddings().index)
            return super().predict(*args, **kwargs)

    screen = simulate_screen(300, 20, n_perturbations=2, n_combinations=1, n_cell_types=2)
    ev.cross_validate(Spy, ev.hold_out_contexts(screen, "cell_type", "type1", **screen_keys), **SHORT)
    assert known == ["A", "B"]
