"""Find columns, matrices, features and cells in an AnnData or MuData."""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from ._labels import as_text, encode
from ._messages import listing, unknown
from ._schema import RECORD

Data: TypeAlias = AnnData | MuData

USUAL_MODALITIES = {"rna_layer": ("rna", "gex"), "protein_layer": ("prot", "adt", "protein")}


def modality(data: Data, name: str | None) -> AnnData:
    """The named modality of a MuData. An AnnData is its own."""
    if isinstance(data, AnnData):
        return data
    if not isinstance(data, MuData):
        raise ValueError(f"Expected an AnnData or MuData, not {type(data).__name__}.")
    if name not in data.mod:
        raise unknown("modality", name, data.mod)
    return data.mod[name]


def modality_names(mdata: MuData, modalities: Mapping[str, str] | None) -> tuple[str, str | None]:
    """The RNA and protein modalities that a user named, or else those with the usual names."""
    if modalities is None:
        modalities = {
            role: n for role, usual in USUAL_MODALITIES.items() for n in mdata.mod if n.lower() in usual
        }
    if modalities.get("rna_layer") is None:
        raise ValueError(
            f"Which of {listing(mdata.mod)} is the RNA? "
            "Pass modalities={'rna_layer': ..., 'protein_layer': ...}."
        )
    return modalities["rna_layer"], modalities.get("protein_layer")


def match_cells(cells: pd.Index, other: pd.Index, other_name: str) -> np.ndarray:
    """Where each of the RNA `cells` is in `other`; -1 where it is absent."""
    if cells.equals(other):
        return np.arange(len(cells))
    if not (cells.is_unique and other.is_unique):
        raise ValueError(
            f"Barcodes repeat, and {other_name} does not list the RNA's cells in the same order, so cells "
            "cannot be paired. Give each cell a unique name, the same in every modality."
        )
    rows = other.get_indexer(cells)
    if len(other) and len(cells) and (rows < 0).all():
        raise ValueError(f"The RNA and {other_name} share no cell. Give a cell the same name in both.")
    return rows


def observations(
    data: Data, rna_name: str | None, keys: Sequence[str] = (), optional: Sequence[str] = ()
) -> pd.DataFrame:
    """The columns of the RNA and of its MuData, in the RNA's cell order. `keys` must be among them."""
    obs = modality(data, rna_name).obs
    if isinstance(data, MuData):
        # mudata copies a modality's columns up as "rna:column"; those are kept only when asked for.
        copies, wanted = tuple(f"{name}:" for name in data.mod), {*keys, *optional}
        # Such a name means the RNA's own column, as its copy may be stale or absent.
        own = {c: name for c in obs if (name := f"{rna_name}:{c}") in wanted and name not in obs}
        columns = [c for c in data.obs if c in wanted or not (str(c).startswith(copies) or c in obs)]
        columns = [c for c in columns if c not in own.values()]
        obs = obs.assign(**{name: obs[c] for c, name in own.items()}).drop(columns=[*own.keys() - wanted])
        if columns:
            rows = match_cells(obs.index, data.obs_names, "the MuData")
            parent = data.obs[columns].reset_index(drop=True).reindex(rows).set_axis(obs.index)
            for key in set(columns) & set(obs):
                _require_agreement(obs[key], parent[key])
            obs = pd.concat([obs, parent.drop(columns=obs.columns, errors="ignore")], axis=1)
    for key in keys:
        if key not in obs:
            raise unknown("obs column", key, obs.columns)
    return obs


def _require_agreement(own: pd.Series, parent: pd.Series) -> None:
    pairs = pd.DataFrame({"own": own.to_numpy(), "parent": parent.to_numpy()}).dropna().drop_duplicates()
    if any(as_text(a) != as_text(b) for a, b in pairs.itertuples(index=False)):
        raise ValueError(
            f"obs[{own.name!r}] differs between the MuData and its RNA modality. Delete the stale one."
        )


def group_cells(obs: pd.DataFrame, key: str | None) -> tuple[np.ndarray, list[str]]:
    """Each cell's group and the groups' names; one group if there is no `key`."""
    if key is None:
        return np.zeros(len(obs), np.int64), [""]
    if key not in obs:
        raise unknown("obs column", key, obs.columns)
    return encode(obs[key])


def expression(adata: AnnData, layer: str | None) -> Any:
    """X or the named layer."""
    if layer is not None and layer not in adata.layers:
        raise unknown("layer", layer, [name for name in adata.layers if name is not None])
    matrix = adata.X if layer is None else adata.layers[layer]
    if matrix is None or 0 in matrix.shape:
        raise ValueError("The data is empty. Pass at least one cell and one feature, in X or a layer.")
    return matrix


def layer_of(adata: AnnData, layer: str | None) -> str | None:
    """The layer to read. A prediction has no layers, and may be passed back to its model."""
    return None if RECORD in adata.uns and layer not in adata.layers else layer


def match_features(names: pd.Index, wanted: Sequence[str], kind: str) -> np.ndarray:
    """Where each `wanted` gene or protein is in `names`. Others are ignored."""
    names, wanted_names = names.astype(str), pd.Index(wanted)
    present = np.flatnonzero(names.isin(wanted_names))
    found = names[present]
    if found.has_duplicates:
        raise ValueError(
            f"Duplicate {kind} names: {listing(found[found.duplicated()].unique())}. "
            "Merge them, or call var_names_make_unique()."
        )
    missing = wanted_names.difference(found, sort=False)
    if len(missing):
        have_ids, want_ids = (n.str.match(r"ENS[A-Z]*G\d+").mean() > 0.5 for n in (names, wanted_names))
        cure = f"Pass data with every {kind}, before any filtering."
        if have_ids != want_ids:
            have, want = ("Ensembl IDs", "symbols") if have_ids else ("symbols", "Ensembl IDs")
            cure = f"The data has {have} where {want} are expected: set var_names to {want}."
        raise ValueError(f"{len(missing)} of {len(wanted)} {kind}s are missing: {listing(missing)}. {cure}")
    return present[found.get_indexer(wanted_names)]


def select_rows(indices: Any, n_cells: int) -> np.ndarray:
    """Turn a user's `indices` (positions, a mask, or None for all) into positions."""
    rows = np.arange(n_cells)
    if indices is None:
        return rows
    if np.size(indices):
        try:
            rows = rows[np.asarray(indices).ravel()]
        except IndexError as error:
            raise ValueError(f"`indices` must be positions or a mask for {n_cells} cells: {error}") from None
        if len(rows):
            return rows
    raise ValueError("`indices` selects no cell. Select at least one.")


def fingerprint(names: pd.Index) -> str:
    """A short text that is the same for the same names in the same order."""
    return sha256("\n".join(map(str, names.tolist())).encode()).hexdigest()
