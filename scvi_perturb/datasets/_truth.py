"""Keep the true means with simulated cells, and read them back."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from ._drawing import numbered


def annotate(
    counts: np.ndarray | sparse.csr_matrix,
    feature: str,
    means: np.ndarray,
    design: pd.DataFrame,
    groups: np.ndarray,
    keys: list[str],
) -> AnnData:
    """Label cells by their `groups`, which are rows of `design` and of `means`."""
    obs = design.astype("category").iloc[groups].set_axis(numbered("cell", len(groups)))
    adata = AnnData(counts, obs=obs, var=pd.DataFrame(index=numbered(feature, means.shape[1])))
    conditions = design[keys].drop_duplicates().astype("category")
    adata.uns["true_conditions"] = conditions.set_axis(numbered("condition", len(conditions)))
    adata.varm["true_means"] = means.reshape(len(conditions), -1, means.shape[1]).mean(axis=1).T
    return adata


def true_means(adata: AnnData) -> pd.DataFrame:
    """The expected counts of simulated cells, with a row for each condition and cell type.

    Parameters
    ----------
    adata
        The result of :func:`simulate_cell_types`, or a modality of :func:`simulate_screen`.

    Examples
    --------
    >>> from scvi_perturb.datasets import simulate_cell_types
    >>> true_means(simulate_cell_types(n_genes=50)).loc["stimulated"].shape
    (5, 50)
    """
    if "true_means" not in adata.varm:
        raise ValueError("This data has no known truth. Pass simulated data, or one of its modalities.")
    index = pd.MultiIndex.from_frame(adata.uns["true_conditions"].astype(str))
    return pd.DataFrame(np.array(adata.varm["true_means"]).T, index, adata.var_names).sort_index()
