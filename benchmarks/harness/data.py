"""The experiments that several scripts use, each as one AnnData."""

from anndata import AnnData
from mudata import MuData

from scvi_perturb import datasets

CONTEXT_KEYS = {"perturbation_key": "condition", "control": "control"}
SCREEN_KEYS = {"perturbation_key": "perturbation", "control": "control"}
PROTEIN_KEY = {"protein_expression_obsm_key": "protein"}
KANG_FOLD = "B cells"


def flattened(mdata: MuData, protein: str) -> AnnData:
    """The RNA with its proteins in ``obsm``, as TOTALVI takes them."""
    adata = mdata["rna"]
    adata.obsm["protein"] = mdata[protein].to_df().loc[adata.obs_names]
    return adata


def kang(quick: bool, n_genes: int = 2000) -> AnnData:
    return datasets.kang_2018(n_genes // 10)[::8].copy() if quick else datasets.kang_2018(n_genes)


def screen(**sizes: object) -> AnnData:
    return flattened(datasets.simulate_screen(**sizes), "prot")
