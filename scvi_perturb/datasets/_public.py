"""Public studies, ready for a model's setup call."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy import sparse

from .._core._locate import Data, observations
from .._core._matrix import Matrix, blocks
from .._core._quiet import quiet
from ._cache import load

URLS = {
    "kang2018.h5ad": "https://exampledata.scverse.org/pertpy/kang_2018.h5ad",
    "haber2017_hpoly.h5ad": "https://exampledata.scverse.org/pertpy/haber_2017_regions.h5ad",
    "hagai2018.h5ad": "https://www.dropbox.com/s/eprgwhd98c9quiq/train_species.h5ad?dl=1",
    "papalexi2021.h5mu": "https://exampledata.scverse.org/pertpy/papalexi_2021.h5mu",
    "wessels2023.h5ad": "https://zenodo.org/records/13350497/files/WesselsSatija2023.h5ad?download=1",
    "norman2019.h5ad": "https://exampledata.scverse.org/pertpy/norman_2019.h5ad",
}


def kang_2018(n_genes: int | None = 2000) -> AnnData:
    """Blood cells of eight donors, with and without interferon beta.

    Parameters
    ----------
    n_genes
        Keep the genes whose log-normalised values vary most; None keeps all. Every loader takes it.

    Returns
    -------
    Counts, with ``condition`` (``"control"``, ``"stimulated"``), seven types in ``cell_type``, and ``donor``.

    References
    ----------
    Kang et al. (2018), Nature Biotechnology. GEO GSE96583.
    """

    def prepare(adata: AnnData) -> AnnData:
        obs = _renamed(adata.obs, label="condition", replicate="donor")
        obs["condition"] = _relabelled(obs["condition"], ctrl="control", stim="stimulated")
        return _keep(adata, obs, obs["cell_type"].notna() & (obs["cell_type"] != "Megakaryocytes"))

    return _study("kang2018.h5ad", prepare, n_genes)


def haber_2017(n_genes: int | None = 2000) -> AnnData:
    """Mouse intestinal epithelium, healthy and ten days after infection with *H. polygyrus*.

    Returns
    -------
    Cells with ``condition`` (``"control"``, ``"Hpoly.Day10"``), ``cell_type`` and ``batch``. The batch
    determines the condition, so it is no `batch_key`.

    References
    ----------
    Haber et al. (2017), Nature. GEO GSE92332.
    """

    def prepare(adata: AnnData) -> AnnData:
        obs = _renamed(adata.obs, cell_label="cell_type")
        obs["condition"] = _relabelled(obs["condition"], Control="control")
        return _keep(adata, obs, obs["condition"].isin(["control", "Hpoly.Day10"]))

    return _study("haber2017_hpoly.h5ad", prepare, n_genes)


def hagai_2018(n_genes: int | None = 2000) -> AnnData:
    """Phagocytes of mouse, rat, rabbit and pig, with and without six hours of LPS, as scGen prepared them.

    Returns
    -------
    Cells with ``condition`` (``"control"``, ``"LPS6"``) and ``species``.

    References
    ----------
    Hagai et al. (2018), Nature. ArrayExpress E-MTAB-6754.
    """

    def prepare(adata: AnnData) -> AnnData:
        return _keep(adata, adata.obs.assign(condition=_relabelled(adata.obs["condition"], unst="control")))

    return _study("hagai2018.h5ad", prepare, n_genes)


def papalexi_2021(n_genes: int | None = 2000) -> MuData:
    """A CRISPR knock-out screen with four surface proteins (ECCITE-seq). It has no combinations.

    Returns
    -------
    Counts in ``rna`` and ``adt``. The RNA's ``obs`` has ``gene_target``, whose control is ``"NT"``.

    References
    ----------
    Papalexi et al. (2021), Nature Genetics. GEO GSE153056.
    """

    def prepare(mdata: MuData) -> MuData:
        obs = _renamed(observations(mdata, "rna", ["gene_target"]), guide_ID="guide", Phase="phase")
        adt = mdata["adt"]
        return MuData({"rna": _keep(mdata["rna"], obs), "adt": AnnData(adt.X, adt.obs[[]], adt.var)})

    return _study("papalexi2021.h5mu", prepare, n_genes)


def wessels_2023(n_genes: int | None = 2000) -> AnnData:
    """A Cas13 screen of single genes and pairs, with surface proteins (CaRPool-seq), from scPerturb.

    The guide counts, which would give the labels away, are dropped from the genes.

    Returns
    -------
    Cells with ``perturbation`` (``"control"``, ``"A"``, ``"A+B"``). ``obsm["Surface_protein"]`` is all
    zero for the cells whose proteins were not measured.

    References
    ----------
    Wessels et al. (2023), Nature Methods. GEO GSE213957.
    """

    def prepare(adata: AnnData) -> AnnData:
        labels = adata.obs["perturbation"].astype(object).str.replace("_", "+")
        genes = adata[:, ~adata.var_names.str.contains(r"_g\d+(?::|$)")]
        return _keep(genes, adata.obs.assign(perturbation=labels), labels.notna(), "Surface_protein")

    return _study("wessels2023.h5ad", prepare, n_genes)


def norman_2019(n_genes: int | None = 2000) -> AnnData:
    """A CRISPR activation screen of single genes and pairs.

    Returns
    -------
    Counts, with ``perturbation`` (``"control"``, ``"A"``, ``"A+B"``).

    References
    ----------
    Norman et al. (2019), Science. GEO GSE133344.
    """

    def prepare(adata: AnnData) -> AnnData:
        adata.X = adata.layers["counts"]
        return _keep(adata, adata.obs.assign(perturbation=adata.obs["perturbation_name"]))

    return _study("norman2019.h5ad", prepare, n_genes)


@quiet()
def _study(name: str, prepare: Callable[[Data], Data], n_genes: int | None) -> Data:
    if n_genes is not None and n_genes < 1:
        raise ValueError(f"`n_genes` must be at least 1, or None for all, not {n_genes}.")
    data = load(name, URLS[name], prepare)
    rna = data["rna"] if isinstance(data, MuData) else data
    if n_genes is None or n_genes >= rna.n_vars:
        return data
    ranks = rna.var["variance_rank"] if "variance_rank" in rna.var else _variance_ranks(rna)
    rna = rna[:, np.asarray(ranks) < n_genes].copy()
    return MuData({**data.mod, "rna": rna}) if isinstance(data, MuData) else rna


def _renamed(obs: pd.DataFrame, **names: str) -> pd.DataFrame:
    replaced = [new for old, new in names.items() if old in obs]
    return obs.drop(columns=replaced, errors="ignore").rename(columns=names)


def _relabelled(column: pd.Series, **labels: str) -> pd.Series:
    return column.astype("category").cat.rename_categories(labels)


def _keep(adata: AnnData, obs: pd.DataFrame, cells: pd.Series | None = None, obsm_key: str = "") -> AnnData:
    """The values and labels of these cells, without the source's embeddings and layers."""
    obsm = {obsm_key: adata.obsm[obsm_key]} if obsm_key else None
    kept = AnnData(sparse.csr_matrix(adata.X, dtype=np.float32), obs.copy(), adata.var.copy(), obsm=obsm)
    kept = kept if cells is None else kept[cells.to_numpy()].copy()
    kept.var_names_make_unique()
    kept.var["variance_rank"] = _variance_ranks(kept)
    return kept


def _variance_ranks(adata: AnnData) -> np.ndarray:
    """0 for the gene whose log-normalised values vary most."""
    matrix = Matrix.of(adata.X).checked("The RNA matrix")
    factors = np.median(matrix.totals) / np.where(matrix.totals > 0, matrix.totals, 1)
    sums = np.zeros((2, adata.n_vars))
    for cells in blocks(*matrix.shape):
        logs = (sparse.diags(factors[cells]) @ sparse.csr_matrix(matrix.unlogged(cells))).log1p()
        sums += np.vstack([np.asarray(x.sum(axis=0)) for x in (logs, logs.power(2))])
    mean, square = sums / adata.n_obs
    return np.argsort(np.argsort(mean**2 - square, kind="stable"))
