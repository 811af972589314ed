"""A schema as an scvi-tools registry, which is what gets saved and what `view_anndata_setup` shows."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from anndata import AnnData
from rich.markup import escape
from rich.table import Table
from scvi.data import AnnDataManager
from scvi.data.fields import BaseAnnDataField

from ._locate import Data, modality
from ._messages import listing
from ._schema import Schema

FORMAT_VERSION = 1


@dataclass
class SchemaField(BaseAnnDataField):
    """Describes one part of a schema. It writes no codes, so any number of models can share an object."""

    registry_key: str = ""
    attr_name: str = ""
    attr_key: str | None = None
    mod_key: str | None = None
    count_name: str = ""
    names: tuple[str, ...] = ()
    is_empty: bool = False

    def validate_field(self, adata: Data) -> None:
        """Nothing is left to check: data is checked as a whole, whenever it is read."""

    def register_field(self, adata: Data) -> dict[str, Any]:
        """The names that this field knows."""
        return {"column_names" if self.attr_name != "obs" else "categorical_mapping": list(self.names)}

    def transfer_field(self, state_registry: dict[str, Any], adata_target: Data, **kwargs: Any) -> dict:
        """The same names."""
        return state_registry

    def get_summary_stats(self, state_registry: dict[str, Any]) -> dict[str, int]:
        """How many names there are."""
        return {self.count_name: len(self.names)}

    def view_state_registry(self, state_registry: dict[str, Any]) -> Table:
        """The first names."""
        table = Table(escape(self.registry_key))
        table.add_row(escape(listing(self.names, 20)))
        return table


def _fields(data: Data, schema: Schema) -> list[SchemaField]:
    keys, rna = schema.keys, modality(data, schema.keys.rna_modality)

    def matrix(key: str, layer: str | None, mod: str | None, count: str, names: list[str]) -> SchemaField:
        return SchemaField(key, "X" if layer is None else "layers", layer, mod, count, tuple(names))

    def column(key: str, name: str, count: str, names: list[str]) -> SchemaField:
        return SchemaField(key, "obs", name, keys.rna_modality if name in rna.obs else None, count, (*names,))

    fields = [
        matrix("X", keys.layer, keys.rna_modality, "n_vars", schema.genes),
        column("perturbation", keys.perturbation_key, "n_perturbations", schema.perturbations),
    ]
    if keys.protein_modality is not None:
        place = keys.protein_layer, keys.protein_modality
        fields.append(matrix("proteins", *place, "n_proteins", schema.proteins))
    elif schema.proteins:
        names = tuple(schema.proteins)
        fields.append(SchemaField("proteins", "obsm", keys.protein_obsm_key, None, "n_proteins", names))
    for name, categories in schema.categories.items():
        key = "batch" if name == keys.batch_key else f"covariate_{name}"
        fields.append(column(key, name, f"n_{key}", categories))
    return fields


def key_of(data: Data) -> str:
    """What a model class's store knows an object by. The store keeps it alive, so this stays unique."""
    return str(id(data))


class _Manager(AnnDataManager):
    """Knows its data by identity and writes nothing to it, so views stay views and files stay on disk."""

    @property
    def adata_uuid(self) -> str:
        return key_of(self.adata)

    def validate(self) -> None:
        """There are no codes for another model to have overwritten."""


def make_manager(data: Data, schema: Schema, setup: dict[str, Any]) -> AnnDataManager:
    """Register checked data. `setup` is a registry, or what `_get_setup_method_args` returned."""
    arguments = {name: _built_in(value) for name, value in setup["setup_args"].items()}
    manager = _Manager(
        _fields(data, schema),
        {key: setup[key] for key in ("model_name", "setup_method_name")}
        | {"setup_args": arguments, "schema": schema.to_dict(), "format_version": FORMAT_VERSION},
    )
    manager.register_fields(AnnData())  # This stand-in takes scvi-tools' marks.
    manager.adata = data
    n_cells = modality(data, schema.keys.rna_modality).n_obs
    manager.registry["field_registries"]["X"]["summary_stats"]["n_cells"] = n_cells
    return manager


def _built_in(value: Any) -> Any:
    """An argument without pandas objects, whose pickles do not open under another version."""
    return value.tolist() if hasattr(value, "tolist") else deepcopy(value)


def schema_of(registry: dict[str, Any]) -> Schema:
    """The schema in a registry that this version can read."""
    if registry["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"This model has saved format {registry['format_version']}, and this version of scvi_perturb "
            f"reads formats up to {FORMAT_VERSION}. Upgrade scvi_perturb."
        )
    return Schema.from_dict(registry["schema"])
