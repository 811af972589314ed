"""Assemble predicted cells into an AnnData or MuData."""

from collections.abc import Sequence
from typing import Any, Literal

import mudata
import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique

from ._labels import as_text
from ._locate import Data
from ._quiet import quiet
from ._requests import Request
from ._schema import RECORD, Keys

MOST_VALUES = 4_000_000_000

Output = Literal["sample", "mean"]
Values = tuple[Any, Sequence[str]]
"""A matrix of cells, and the names of its features."""


def require_room(n_rows: int, row_size: int, cure: str) -> None:
    """Refuse a result that is too large for memory. `cure` has a field for the number of rows that fit."""
    n_values = n_rows * row_size
    if n_values > MOST_VALUES:
        raise ValueError(
            f"This result is too large for memory: {n_values:,} values are {n_values * 4e-9:,.0f} GB, and "
            f"the limit is {MOST_VALUES:,} values ({MOST_VALUES * 4e-9:.0f} GB). "
            f"{cure.format(max(MOST_VALUES // row_size, 1))} or less."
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


def predicted_obs(obs: pd.DataFrame, requests: Sequence[Request], keys: Keys) -> pd.DataFrame:
    """The query's `obs`, once for each request."""
    own = {str(name): _writable(obs[name]).array for name in obs if not str(name).startswith("_scvi")}
    own["source_cell"] = pd.Categorical(obs.index.astype(str))
    table = pd.DataFrame(own).iloc[np.tile(np.arange(len(obs)), len(requests))]
    asked = np.repeat(np.arange(len(requests)), len(obs))
    labels = pd.Series([request.label for request in requests]).astype("category")
    table[keys.perturbation_key] = _writable(labels).array[asked]
    suffixes = [as_text(request.label) for request in requests]
    if keys.dose_key is not None:
        table[keys.dose_key] = _writable(pd.Series([r.dose for r in requests])).array[asked]
        suffixes = [f"{suffix}@{as_text(r.dose)}" for suffix, r in zip(suffixes, requests, strict=True)]
    names = pd.Index([f"{cell}-{suffix}" for suffix in suffixes for cell in obs.index])
    return table.set_axis(make_index_unique(names))


def assemble(
    rna: Values, proteins: Values | None, obs: pd.DataFrame, keys: Keys, record: dict[str, Any]
) -> Data:
    """An object of the kind that `keys` describe, with `record` in the ``uns`` of each of its parts."""

    def annotated(x: Any, features: Sequence[str], record: dict[str, Any]) -> AnnData:
        return AnnData(x, obs=obs.copy(), var=pd.DataFrame(index=features), uns={RECORD: dict(record)})

    adata = annotated(*rna, record)
    if keys.rna_modality is None:
        if proteins is not None:
            adata.obsm[keys.protein_obsm_key] = pd.DataFrame(proteins[0], adata.obs_names, proteins[1])
        return adata
    modalities = {keys.rna_modality: adata}
    if proteins is not None:
        # So that the modality can be scored by itself.
        own = {name: value for name, value in record.items() if name != "layer"}
        own["scale"] = record.get("protein_scale", "counts")
        modalities[str(keys.protein_modality)] = annotated(*proteins, own)
    with quiet():
        mdata = mudata.MuData(modalities, uns={RECORD: dict(record)})
    mdata.obs = obs.copy()
    return mdata
