import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from mudata import MuData

from scvi_perturb import datasets

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def study(**obs):
    """Four cells, in which the last gene varies most."""
    counts = np.array([[50, 60, 0], [51, 60, 30], [50, 61, 0], [50, 60, 30]], np.float32)
    return AnnData(counts, pd.DataFrame(obs, list("wxyz")), pd.DataFrame(index=["A", "B_g1:NT_g2", "C"]))


def kang():
    return study(
        label=["ctrl", "stim"] * 2, cell_type=["B", "B", "T", "Megakaryocytes"], replicate=list("1122")
    )


@pytest.fixture
def serve(server, tmp_path):
    def serve(data):
        path = tmp_path / ("source.h5mu" if isinstance(data, MuData) else "source.h5ad")
        data.write(path)
        server.body = path.read_bytes()

    return serve


def test_kang_is_downloaded_once(serve, server, cache):
    serve(kang())
    obs = datasets.kang_2018().obs
    assert obs.to_dict("list") == {
        "condition": ["control", "stimulated", "control"],
        "cell_type": list("BBT"),
        "donor": list("112"),
    }
    assert list(datasets.kang_2018(n_genes=1).var_names) == ["C"]
    assert server.n_requests == 1 and os.listdir(cache) == ["kang2018.h5ad"]


def test_haber(serve):
    serve(study(condition=["Control", "Hpoly.Day3", "Hpoly.Day10", "Salmonella"], cell_label=list("abcd")))
    assert datasets.haber_2017().obs.to_dict("list") == {
        "condition": ["control", "Hpoly.Day10"],
        "cell_type": list("ac"),
    }


def test_hagai(serve):
    serve(study(condition=["unst", "LPS6"] * 2, species=["rat"] * 4))
    assert list(datasets.hagai_2018().obs["condition"]) == ["control", "LPS6"] * 2


def test_papalexi(serve):
    source = MuData({"rna": study(), "adt": study(), "hto": study()})
    source.obs["gene_target"] = ["NT", "JAK2"] * 2
    serve(source)
    mdata = datasets.papalexi_2021(n_genes=2)
    assert {name: adata.n_vars for name, adata in mdata.mod.items()} == {"rna": 2, "adt": 3}
    assert list(mdata["rna"].obs["gene_target"]) == ["NT", "JAK2"] * 2


def test_wessels_loses_its_guides(serve):
    source = study(perturbation=["control", "A_B", "A", None])
    source.obsm["Surface_protein"] = pd.DataFrame({"CD14": [1, 0, 3, 4]}, source.obs_names)
    serve(source)
    adata = datasets.wessels_2023()
    assert list(adata.var_names) == ["A", "C"] and list(adata.obs["perturbation"]) == ["control", "A+B", "A"]
    assert list(adata.obsm["Surface_protein"]["CD14"]) == [1, 0, 3]


def test_norman_holds_counts(serve):
    source = study(perturbation_name=["control", "A+B"] * 2)
    source.layers["counts"], source.X = source.X, np.log1p(source.X)
    serve(source)
    adata = datasets.norman_2019()
    assert adata.X.max() == 61 and list(adata.obs["perturbation"]) == ["control", "A+B"] * 2


@pytest.mark.parametrize(
    ("fault", "value"), [("status", 404), ("missing", 100), ("body", b"<html>Sign in</html>")]
)
def test_a_broken_download_leaves_nothing(serve, server, cache, fault, value):
    serve(kang())
    sound = getattr(server, fault)
    setattr(server, fault, value)
    with pytest.raises(OSError, match=r"Could not fetch kang2018.h5ad"):
        datasets.kang_2018()
    assert not os.listdir(cache)
    setattr(server, fault, sound)
    assert datasets.kang_2018().n_obs == 3


def test_a_damaged_file_is_named(server, cache):
    cache.mkdir()
    (cache / "kang2018.h5ad").write_text("half a file")
    with pytest.raises(OSError, match=r"damaged. Delete it"):
        datasets.kang_2018()


@pytest.mark.parametrize(
    ("loader", "name", "key", "control"),
    [
        (datasets.kang_2018, "kang2018.h5ad", "condition", "control"),
        (datasets.haber_2017, "haber2017_hpoly.h5ad", "condition", "control"),
        (datasets.papalexi_2021, "papalexi2021.h5mu", "gene_target", "NT"),
    ],
)
def test_real_copies(loader, name, key, control):
    folder = os.environ.get("SCVI_PERTURB_DATA")
    if not folder or not Path(folder, name).exists():
        pytest.skip(f"SCVI_PERTURB_DATA does not hold {name}")
    data = loader(n_genes=200)
    rna = data["rna"] if isinstance(data, MuData) else data
    assert rna.n_vars == 200 and 0 < (rna.obs[key] == control).mean() < 1
