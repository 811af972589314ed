"""Assemble predicted cells into an AnnData or MuData."""

from collections.abc import Sequence
from typing import Any

import mudata
import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique

from ._labels import as_text
from ._locate import Data
from ._quiet import quiet
from ._requests import Request
from ._schema import RECORD, Schema

MOST_VALUES = 4_000_000_000


def require_room(n_cells: int, n_perturbations: int, schema: Schema) -> None:
    """Refuse a prediction that is too large for memory, before any of it is made."""
    n_features = len(schema.genes) + len(schema.proteins)
    n_values = n_cells * n_perturbations * n_features
    if n_values > MOST_VALUES:
        n_allowed = max(MOST_VALUES // (n_perturbations * n_features), 1)
        raise ValueError(
            f"This prediction is too large for memory: {n_cells:,} cells by {n_perturbations:,} "
            f"perturbations by {n_features:,} features is {n_values * 4e-9:,.0f} GB, and the limit is "
            f"{MOST_VALUES:,} values ({MOST_VALUES * 4e-9:.0f} GB). Pass n_cells={n_allowed} or less, "
            "ask for fewer perturbations, or use predict_profiles for means."
        )


def _writable(column: pd.Series) -> pd.Series:
    """Text and mixed columns as plain categories, which is how files hold them."""
    if pd.api.types.is_numeric_dtype(column) and not isinstance(column.dtype, pd.CategoricalDtype):
        return column
    labels = column.astype("category").cat.remove_unused_categories()
    if labels.cat.categories.inferred_type in ("integer", "floating", "boolean"):
        return labels
    if labels.cat.categories.inferred_type == "string":  # Not pandas' nullable strings, which files refuse.
        return labels.cat.rename_categories(labels.cat.categories.tolist())
    return column.astype(object).map(as_text, na_action="ignore").astype("category")


def predicted_obs(obs: pd.DataFrame, requests: Sequence[Request], schema: Schema) -> pd.DataFrame:
    """The query's `obs`, once for each request."""
    keys, n_cells = schema.keys, len(obs)
    own = {str(name): _writable(obs[name]).array for name in obs if not str(name).startswith("_scvi")}
    own["source_cell"] = pd.Categorical(obs.index.astype(str))
    table = pd.DataFrame(own).iloc[np.tile(np.arange(n_cells), len(requests))]
    asked = np.repeat(np.arange(len(requests)), n_cells)
    table[keys.perturbation_key] = _writable(pd.Series([r.label for r in requests]).astype("category")).array[
        asked
    ]
    suffixes = [as_text(request.label) for request in requests]
    if keys.dose_key is not None:
        table[keys.dose_key] = _writable(pd.Series([r.dose for r in requests])).array[asked]
        suffixes = [f"{suffix}@{as_text(r.dose)}" for suffix, r in zip(suffixes, requests, strict=True)]
    names = pd.Index([f"{cell}-{suffix}" for suffix in suffixes for cell in obs.index])
    return table.set_axis(make_index_unique(names))


def assemble(rna: Any, proteins: np.ndarray | None, obs: pd.DataFrame, schema: Schema, output: str) -> Data:
    """An object of the kind that the model was set up with."""
    keys = schema.keys

    def uns() -> dict[str, Any]:
        return {RECORD: keys.record() | {"scale": schema.scale, "output": output}}

    def annotated(x: Any, features: list[str]) -> AnnData:
        return AnnData(x, obs=obs.copy(), var=pd.DataFrame(index=features), uns=uns())

    adata = annotated(rna, schema.genes)
    if keys.rna_modality is None:
        if proteins is not None:
            adata.obsm[keys.protein_obsm_key] = pd.DataFrame(proteins, adata.obs_names, schema.proteins)
        return adata
    modalities = {keys.rna_modality: adata}
    if keys.protein_modality is not None:
        modalities[keys.protein_modality] = annotated(proteins, schema.proteins)
    with quiet():
        mdata = mudata.MuData(modalities, uns=uns())
    mdata.obs = obs.copy()
    return mdata
