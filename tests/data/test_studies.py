"""Both models on real studies, as a new user would try them: set up, train briefly, predict, score."""

import numpy as np
import pytest
import scanpy as sc

from scvi_perturb import SCPRAM, MultiCPA, evaluate

CONDITION = {"perturbation_key": "condition", "control": "control"}
PERTURBATION = {"perturbation_key": "perturbation", "control": "control"}
PAPALEXI = {"perturbation_key": "gene_target", "control": "NT", "batch_key": "replicate"}
DEX = {"perturbation_key": "perturbation", "control": "vehicle"}


def modalities(protein):
    return {"modalities": {"rna_layer": "rna", "protein_layer": protein}}


@pytest.mark.parametrize(
    ("name", "cls", "keys", "label"),
    [
        ("kang2018.h5ad", SCPRAM, CONDITION | {"cell_type_key": ["cell_type", "donor"]}, "stimulated"),
        ("kang2018.h5ad", MultiCPA, CONDITION | {"categorical_covariate_keys": ["cell_type"]}, "stimulated"),
        ("haber2017_hpoly.h5ad", SCPRAM, CONDITION | {"cell_type_key": "cell_type"}, "Hpoly.Day10"),
        ("haber2017_hpoly.h5ad", MultiCPA, CONDITION, "Hpoly.Day10"),
        ("papalexi2021.h5mu", SCPRAM, PAPALEXI, "STAT1"),
        ("papalexi2021.h5mu", MultiCPA, PAPALEXI | modalities("adt"), "STAT1"),
        ("rivello2021_qurie.h5mu", SCPRAM, PERTURBATION, "aIg"),
        ("rivello2021_qurie.h5mu", MultiCPA, PERTURBATION | modalities("prot"), "ibrutinib+aIg"),
        ("sciplex_dex_doses.h5ad", SCPRAM, DEX, "Dex"),
        ("sciplex_dex_doses.h5ad", MultiCPA, DEX | {"dose_key": "dose"}, "Dex"),
        ("malt_citeseq.h5mu", MultiCPA, PERTURBATION | modalities("prot"), "control"),
    ],
    ids=lambda value: getattr(value, "__name__", value if isinstance(value, str) else ""),
)
def test_a_study_goes_from_file_to_score(read_study, name, cls, keys, label):
    data = read_study(name)
    data = data[np.random.default_rng(0).permutation(data.n_obs)[:800]]
    if name.endswith("h5mu") and cls is SCPRAM:
        data = data["rna"]
    (cls.setup_mudata if "modalities" in keys else cls.setup_anndata)(data, **keys)
    model = cls(data, n_hidden=32)
    model.train(1, enable_progress_bar=False)
    predicted = model.predict(perturbations=label, n_cells=30)
    for part in getattr(predicted, "mod", {"rna": predicted}).values():
        values = part.to_df().to_numpy()
        assert values.any() and (values >= 0).all() and (values == values.round()).all()
    if label != "control":
        errors = evaluate(predicted, data)["error"]
        assert len(errors) == 1 + ("modalities" in keys) and np.isfinite(errors).all()


@pytest.mark.parametrize("cls", [SCPRAM, MultiCPA])
def test_a_batch_for_each_condition_is_refused(read_study, cls):
    with pytest.raises(ValueError, match=r"'batch'\] is confounded"):
        cls.setup_anndata(read_study("haber2017_hpoly.h5ad"), **CONDITION, batch_key="batch")


@pytest.mark.parametrize("name", ["norman2019_means.h5ad", "wessels2023_means.h5ad"])
def test_condition_means(read_study, name):
    data = read_study(name)
    if name.startswith("wessels"):  # Means of logs. Norman's are pooled counts, which can be recovered.
        with pytest.raises(ValueError, match=r"scanpy\.pp\.log1p"):
            MultiCPA.setup_anndata(data, **PERTURBATION)
        sc.pp.log1p(data)
    MultiCPA.setup_anndata(data, **PERTURBATION)
    model = MultiCPA(data, n_hidden=32)
    model.train(1, enable_progress_bar=False)
    predicted = model.predict(perturbations=data.obs["perturbation"].iloc[-1], output="mean")
    assert np.corrcoef(predicted.X[0], data.to_df().iloc[-1])[0, 1] > 0.8
