from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytest
import scvi
from anndata import AnnData
from mudata import MuData
from scipy import sparse

from scvi_perturb import SCPRAM, MultiCPA
from scvi_perturb.datasets import simulate_screen


@dataclass
class Case:
    """A model class with small clean data, and the model and prediction that clean data gives."""

    cls: type
    data: AnnData | MuData
    keys: dict

    def setup(self, data, **keys):
        setup = self.cls.setup_mudata if isinstance(data, MuData) else self.cls.setup_anndata
        setup(data, **{"perturbation_key": "perturbation", "control": "control"} | self.keys | keys)

    def build(self, data, **keys):
        self.setup(data, **keys)
        scvi.settings.seed = 0
        return self.cls(data, n_hidden=16, n_latent=4)

    def fit(self, data, **keys):
        model = self.build(data, **keys)
        model.train(1, batch_size=32, enable_progress_bar=False)
        return model

    @cached_property
    def model(self):
        return self.fit(self.data.copy())

    @cached_property
    def expected(self):
        return self.means(self.model)

    def controls(self):
        return self.data[(self.data.obs["perturbation"] == "control").to_numpy()].copy()

    def means(self, model, query=None, label="A", **options):
        return self.values(model.predict(query, label, output="mean", **options))

    @staticmethod
    def values(predicted):
        """RNA, then any proteins."""
        if isinstance(predicted, MuData):
            parts = [adata.X for adata in predicted.mod.values()]
        else:
            parts = [predicted.X, *predicted.obsm.values()]
        return np.hstack([x.toarray() if sparse.issparse(x) else np.asarray(x) for x in parts])

    def check(self, model, query=None, label="A", rows=slice(None)):
        np.testing.assert_allclose(self.means(model, query, label), self.expected[rows], rtol=1e-4)


@pytest.fixture(scope="session")
def cases():
    mdata = simulate_screen(120, 30, n_proteins=4, n_perturbations=2, n_combinations=1, depth=200)
    adata = AnnData(mdata["rna"].X, mdata.obs.copy(), mdata["rna"].var, obsm={"adt": mdata["prot"].to_df()})
    modalities = {"rna_layer": "rna", "protein_layer": "prot"}
    return {
        "SCPRAM": Case(SCPRAM, adata, {"batch_key": "batch"}),
        "MultiCPA": Case(MultiCPA, adata, {"batch_key": "batch", "protein_expression_obsm_key": "adt"}),
        "MuData": Case(MultiCPA, mdata, {"batch_key": "batch", "modalities": modalities}),
    }


@pytest.fixture(scope="session", params=["SCPRAM", "MultiCPA"])
def case(request, cases):
    """Each model, on an AnnData."""
    return cases[request.param]


@pytest.fixture(scope="session", params=["SCPRAM", "MultiCPA", "MuData"])
def any_case(request, cases):
    return cases[request.param]


@pytest.fixture(scope="session")
def mu(cases):
    return cases["MuData"]


@pytest.fixture(autouse=True)
def seeded():
    before, scvi.settings.seed = scvi.settings.seed, 0
    yield
    scvi.settings.seed = before
