"""RNA and protein are paired by name, wherever they and their columns are."""

import anndata as ad
import mudata
import numpy as np
import pandas as pd
import pytest
from mudata import MuData

from scvi_perturb import evaluate

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")


def bare(adata, names=None):
    return ad.AnnData(adata.X.copy(), adata.obs[[]], pd.DataFrame(index=names or adata.var_names))


def columns_on_the_parent(rna, prot, path):
    mdata = MuData({"prot": prot[::-1].copy(), "rna": bare(rna)})
    mdata.obs = rna.obs.loc[mdata.obs_names]
    return mdata


def extra_modalities(rna, prot, path):
    hashtags = bare(prot[:5], [*rna.var_names[:4]])
    hashtags.obs_names = ["stranger", *hashtags.obs_names[1:]]
    return MuData({"hto": hashtags, "rna": rna, "prot": prot})


def repeated_barcodes(rna, prot, path):
    rna.obs_names = prot.obs_names = [f"barcode{i % 7}" for i in range(rna.n_obs)]
    return MuData({"rna": rna, "prot": prot})


def view(rna, prot, path):
    rna, prot = (ad.concat([a[:3], a], index_unique="-") for a in (rna, prot))
    return MuData({"rna": rna, "prot": prot})[3:]


def backed(rna, prot, path):
    MuData({"rna": rna, "prot": prot[::-1].copy()}).write(path)
    return mudata.read_h5mu(path, backed=True)


@pytest.mark.parametrize("form", [columns_on_the_parent, extra_modalities, repeated_barcodes, view, backed])
def test_any_form_gives_the_same_prediction(mu, form, tmp_path):
    data, query = (
        form(m["rna"].copy(), m["prot"].copy(), tmp_path / f"{m.n_obs}.h5mu")
        for m in (mu.data, mu.controls())
    )
    state = data.is_view, data.isbacked
    model = mu.fit(data)
    mu.check(model)
    mu.check(mu.model, query)
    assert (data.is_view, data.isbacked) == state
    predicted = mu.model.predict(None, "A")
    pd.testing.assert_frame_equal(evaluate(predicted, data), evaluate(predicted, mu.data))


def test_proteins_in_obsm_give_the_same_as_a_modality(cases, mu):
    case, keys = cases["MultiCPA"], {"protein_names_uns_key": "antibodies"}
    data = case.data.copy()
    data.uns["antibodies"], data.obsm["adt"] = list(data.obsm["adt"]), data.obsm["adt"].to_numpy()
    model = case.fit(data, **keys)
    mu.check(model)
    predicted = model.predict(None, "A")
    clean = evaluate(predicted, case.data)
    data.uns["antibodies"], data.obsm["adt"] = data.uns["antibodies"][::-1], data.obsm["adt"][:, ::-1]
    assert list(clean["modality"]) == ["rna", "protein"]
    pd.testing.assert_frame_equal(evaluate(predicted, data), clean)
    data.uns["antibodies"].pop()
    with pytest.raises(ValueError, match="3 names for 4 proteins"):
        evaluate(predicted, data)


def test_one_name_in_two_modalities(mu):
    data = MuData(
        {"rna": mu.data["rna"].copy(), "prot": bare(mu.data["prot"], [*mu.data["rna"].var_names[:4]])}
    )
    model = mu.fit(data)
    mu.check(model)
    predicted = model.predict(None, "A")
    assert list(predicted["prot"].var_names) == list(predicted["rna"].var_names[:4])
    assert list(evaluate(predicted, data)["modality"]) == ["rna", "prot"]


def test_a_column_named_with_its_modality(mu):
    def plain():
        data = mu.data.copy()
        data.obs = data.obs[[]]
        return data

    model = mu.fit(plain(), perturbation_key="rna:perturbation")
    mu.check(model)
    assert list(evaluate(model.predict(None, "A"), plain())["perturbation"]) == ["A", "A"]
    with pytest.raises(ValueError, match="already perturbed"):
        model.predict(plain(), "A")


@pytest.mark.parametrize("n_proteins", [1, 2, 3])
def test_a_few_proteins(mu, n_proteins):
    data = MuData({"rna": mu.data["rna"].copy(), "prot": mu.data["prot"][:, :n_proteins].copy()})
    predicted = mu.fit(data).predict(None, "control", output="mean")
    measured = mu.controls()["prot"].X[:, :n_proteins]
    np.testing.assert_allclose(np.log(predicted["prot"].X.mean(0)), np.log(measured.mean(0)), atol=1)


def test_unstained_cells_may_be_absent_or_nan_or_zero(mu):
    stained, results = np.arange(mu.data.n_obs) % 3 > 0, []
    absent = MuData({"rna": mu.data["rna"].copy(), "prot": mu.data["prot"][stained].copy()})
    for filler in (np.nan, 0):
        data = mu.data.copy()
        data["prot"].X[~stained] = filler
        results.append(mu.means(mu.fit(data)))
    model = mu.fit(absent)
    np.testing.assert_allclose(results, [mu.means(model)] * 2, rtol=1e-4)
    controls = np.flatnonzero(mu.data.obs["perturbation"] == "control")
    first = (~stained[controls]).argmax()
    alone = absent[[absent["rna"].obs_names[controls[first]]]]
    np.testing.assert_allclose(mu.means(model, alone), results[0][[first]], rtol=1e-4)


def spoil_proteins(mdata, x):
    mdata["prot"].X = x(mdata["prot"].X)


def rename_proteins_cells(mdata, names):
    mdata["prot"].obs_names = names


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda m: spoil_proteins(m, np.log1p), "Pass raw protein counts"),
        (lambda m: spoil_proteins(m, lambda x: x * [np.nan, 1, 1, 1]), "protein matrix holds NaN"),
        (lambda m: rename_proteins_cells(m, m.obs_names + "-1"), "share no cell"),
        (lambda m: rename_proteins_cells(m, ["x"] * m.n_obs), "Barcodes repeat"),
        (lambda m: m.obs.__setitem__("perturbation", "B"), "differs between the MuData and its RNA"),
    ],
)
def test_faults_are_named(mu, spoil, message):
    data, query = mu.data.copy(), mu.controls()
    spoil(data), spoil(query)
    with pytest.raises(ValueError, match=message):
        mu.setup(data)
    with pytest.raises(ValueError, match=message):
        mu.model.predict(query, "A")


def test_wrong_modalities_are_named(mu):
    for protein, message in (("protein", "Did you mean 'prot'"), ("rna", "names 'rna' twice")):
        with pytest.raises(ValueError, match=message):
            mu.setup(mu.data, modalities={"rna_layer": "rna", "protein_layer": protein})
    query = mu.controls()
    with pytest.raises(ValueError, match="Expected MuData, not AnnData"):
        mu.model.predict(query["rna"], "A")
    with pytest.raises(ValueError, match="1 of 4 proteins are missing: 'protein0'"):
        mu.model.predict(MuData({"rna": query["rna"], "prot": query["prot"][:, 1:].copy()}), "A")


def test_modalities_with_the_usual_names_are_found(mu):
    mu.check(mu.fit(mu.data.copy(), modalities=None))
    with pytest.raises(ValueError, match="Which of 'genes' is the RNA"):
        mu.setup(MuData({"genes": mu.data["rna"].copy()}), modalities=None)


def test_predicted_proteins_are_scored_by_themselves_as_counts(mu):
    data = mu.data.copy()
    data["rna"].X = data["rna"].X.log1p()
    predicted, proteins = mu.fit(data).predict(perturbations="A"), data["prot"].copy()
    proteins.obs = data.obs
    together = evaluate(predicted, data).set_index("modality").loc["prot", "error"]
    assert evaluate(predicted["prot"], proteins)["error"].item() == pytest.approx(together)
