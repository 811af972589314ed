"""The one way in for a model's data: at setup, in training, in a query and at loading."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ._cells import Cells
from ._labels import Condition, encode
from ._locate import Data, expression, layer_of, match_features, modality, observations, select_rows
from ._matrix import Matrix
from ._messages import listing, unknown
from ._proteins import find_proteins, read_proteins, without_zero_cells, zeros_are_unmeasured
from ._schema import Keys, Schema


def learn_schema(data: Data, keys: Keys) -> Schema:
    """Check training data, and record its names and scale."""
    rna = _rna(data, keys)
    obs = observations(data, keys.rna_modality, [*keys.labels, *keys.covariates, *keys.cell_type_keys])
    genes = rna.var_names.astype(str).tolist()
    columns = match_features(rna.var_names, list(dict.fromkeys(genes)), "gene")
    matrix = Matrix.of(expression(rna, keys.layer), columns=columns).checked("The RNA matrix")
    keys.parser.require_controls(obs[keys.perturbation_key])
    codes, conditions = _read_conditions(obs, keys)
    for key in keys.cell_type_keys:
        encode(obs[key])
    numbers = {key: _numbers(obs[key]) for key in keys.continuous_covariate_keys}
    totals = matrix.totals[matrix.totals > 0]
    if not len(totals):
        raise ValueError("The RNA matrix is all zero. Pass the counts, in X or through `layer`.")
    counts = matrix.totals if matrix.units is None else np.rint(matrix.totals / matrix.units)
    schema = Schema(
        keys=keys,
        genes=genes,
        scale=matrix.scale,
        totals=(float(totals.min()), float(np.median(totals)), float(totals.max())),
        depth=float(np.median(counts[counts > 0])),
        conditions=conditions,
        categories={key: encode(obs[key])[1] for key in keys.categorical},
        moments={key: (float(x.mean()), float(x.std()) or 1.0) for key, x in numbers.items()},
    )
    for key in keys.categorical:
        _require_unconfounded(obs[key], codes, schema)
    if keys.protein_modality is None and keys.protein_obsm_key is None:
        return schema
    schema = replace(schema, proteins=list(dict.fromkeys(find_proteins(data, keys)[1].astype(str))))
    proteins = _read_proteins(data, schema, matrix.rows)
    if not proteins.totals.any():
        raise ValueError("No cell has a protein count. Leave the proteins out of the setup call.")
    return replace(schema, zeros_are_unmeasured=zeros_are_unmeasured(proteins))


def read_cells(data: Data, schema: Schema, indices: Any = None, with_labels: bool = True) -> Cells:
    """Check these cells against a schema. Without labels, or a column of them, they count as controls."""
    keys = schema.keys
    rna = _rna(data, keys)
    rows = select_rows(indices, rna.n_obs)
    obs = observations(data, keys.rna_modality, keys.covariates, optional=keys.labels)
    obs = obs if indices is None else obs.iloc[rows]
    matrix = read_rna(rna, schema, rows)
    codes, conditions = _read_conditions(obs if with_labels else obs[[]], keys)
    require_known_parts([part for condition in conditions for part, _ in condition], schema)
    categories, continuous = read_covariates(obs, schema)
    proteins = _read_proteins(data, schema, rows) if schema.proteins else None
    return Cells(schema, obs, matrix, proteins, codes, conditions, categories, continuous)


def read_rna(rna: AnnData, schema: Schema, rows: np.ndarray | None = None) -> Matrix:
    """The model's genes in these cells, which must be on the scale of the training data."""
    columns = match_features(rna.var_names, schema.genes, "gene")
    source = expression(rna, layer_of(rna, schema.keys.layer))
    matrix = Matrix.of(source, rows, columns).checked("The RNA matrix", schema.scale)
    _require_same_scale(matrix, schema)
    return matrix


def with_covariates(obs: pd.DataFrame, covariates: dict[str, Any], schema: Schema) -> pd.DataFrame:
    """A copy of `obs` with the values that a user gave for some of the model's covariates."""
    for key in covariates:
        if key not in schema.keys.covariates:
            raise unknown("covariate", key, schema.keys.covariates)
    return obs.assign(**covariates)


def read_covariates(obs: pd.DataFrame, schema: Schema) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's category codes, and its standardised continuous covariates."""
    categories = np.empty((len(obs), len(schema.categories)), np.int64)
    for i, (key, known) in enumerate(schema.categories.items()):
        codes, labels = encode(obs[key])
        positions = pd.Index(known).get_indexer(labels)
        if (positions < 0).any():
            cure = "To add a new batch or donor to the model, use load_query_data."
            raise unknown(f"{key} category", labels[positions.argmin()], known, cure)
        categories[:, i] = positions[codes]
    continuous = np.empty((len(obs), len(schema.moments)), np.float32)
    for i, (key, (mean, std)) in enumerate(schema.moments.items()):
        continuous[:, i] = (_numbers(obs[key]) - mean) / std
    return categories, continuous


def control_rows(data: Data, keys: Keys) -> np.ndarray:
    """The positions of the unperturbed cells."""
    obs = observations(data, keys.rna_modality, optional=keys.labels)
    codes, conditions = _read_conditions(obs, keys)
    if () not in conditions:
        raise ValueError("The model's data has no control cells. Pass unperturbed cells.")
    return np.flatnonzero(codes == conditions.index(()))


def require_known_parts(parts: Sequence[str], schema: Schema) -> None:
    """Refuse a perturbation that the model has never seen, alone or in a combination."""
    known = schema.perturbations
    for part in sorted(set(parts) - set(known)):
        cure = "A model knows only the perturbations in its training data."
        raise unknown("perturbation", part, [*known, *schema.keys.controls], cure)


def require_kind(data: Data, kind: type) -> None:
    """Refuse an AnnData where a MuData is needed, and the reverse."""
    if not isinstance(data, kind):
        raise ValueError(
            f"Expected {kind.__name__}, not {type(data).__name__}. Use setup_anndata with AnnData and "
            "setup_mudata with MuData, and query a model with the kind that it was set up with."
        )


def _rna(data: Data, keys: Keys) -> AnnData:
    require_kind(data, AnnData if keys.rna_modality is None else MuData)
    return modality(data, keys.rna_modality)


def _read_conditions(obs: pd.DataFrame, keys: Keys) -> tuple[np.ndarray, list[Condition]]:
    if keys.perturbation_key not in obs:
        return np.zeros(len(obs), np.int64), [()]
    doses = None if keys.dose_key is None else obs.get(keys.dose_key, pd.Series(np.nan, obs.index))
    return keys.parser.read(obs[keys.perturbation_key], doses)


def _numbers(column: pd.Series) -> np.ndarray:
    values = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(np.float64)
    if not np.isfinite(values).all():
        raise ValueError(
            f"The continuous covariate obs[{column.name!r}] has values that are missing or not numbers. "
            "Fill them in, or list the column in `categorical_covariate_keys`."
        )
    return values


def _require_same_scale(matrix: Matrix, schema: Schema) -> None:
    cure = "Prepare these cells exactly as the training cells were."
    if matrix.scale != schema.scale:
        raise ValueError(
            f"These cells are on another scale than the training data: {matrix.scale}, "
            f"not {schema.scale}. {cure}"
        )
    (lowest, typical, highest), totals = schema.totals, matrix.totals[matrix.totals > 0]
    if schema.scale != "counts" and len(totals) and not lowest / 3 < np.median(totals) < highest * 3:
        raise ValueError(
            f"These cells are on another scale than the training data: normalised to about "
            f"{np.median(totals):.0f} a cell, not {typical:.0f}. {cure}"
        )


def _require_unconfounded(column: pd.Series, codes: np.ndarray, schema: Schema) -> None:
    """Every perturbation must reach the controls through a chain of shared batches."""
    labels, of_condition = np.unique([schema.label(c) for c in schema.conditions], return_inverse=True)
    batch_codes, batches = encode(column)
    edges = (np.ones(len(codes)), (of_condition[codes], len(labels) + batch_codes))
    graph = sparse.coo_matrix(edges, shape=(len(labels) + len(batches),) * 2)
    component = connected_components(graph, directed=False)[1][: len(labels)]
    cut_off = labels[component != component[of_condition[0]]]
    if len(cut_off):
        raise ValueError(
            f"obs[{column.name!r}] is confounded with the perturbation: it fully determines whether a cell "
            f"is a control or got {listing(cut_off)}, so correcting for it would erase the effect. "
            "Leave it out of `batch_key` and the covariates."
        )


def _read_proteins(data: Data, schema: Schema, rows: np.ndarray) -> Matrix:
    source, names, protein_rows = find_proteins(data, schema.keys)
    columns = match_features(names, schema.proteins, "protein")
    proteins = read_proteins(source, protein_rows[rows], columns, require_counts=True)
    return without_zero_cells(proteins) if schema.zeros_are_unmeasured else proteins
