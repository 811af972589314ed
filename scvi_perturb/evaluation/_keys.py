"""Where the labels and the values are in a user's data."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from mudata import MuData

from .._core import _schema
from .._core._labels import LabelParser
from .._core._locate import USUAL_MODALITIES, Data, modality_names
from .._core._messages import unknown
from .._core._schema import RECORD, RECORDED_KEYS


@dataclass(frozen=True)
class Keys:
    """The keyword arguments that :func:`evaluate`, the splits and the plots share.

    A prediction of this package records all but `groupby`, so they can be left out. An instance,
    such as a fold's, can be passed whole as ``keys=``.

    Attributes
    ----------
    perturbation_key
        Column of ``obs`` with each cell's perturbation.
    control
        The label of unperturbed cells, or several.
    groupby
        Column of ``obs``, such as the cell type. Each group's change is taken from its own controls.
    separator
        What joins the parts of a combination. With it, ``A+B`` and ``B+A`` are the same.
    dose_key
        Column of ``obs`` with a dose for each part. Each dose is scored apart.
    layer, protein_layer
        Layers of the observed RNA and protein modality, in place of ``X``. A prediction is read from ``X``.
    protein_expression_obsm_key
        Where an AnnData holds its proteins.
    protein_names_uns_key
        Where it holds their names, if they are not a DataFrame.
    modalities
        For a MuData, such as ``{"rna_layer": "rna", "protein_layer": "adt"}``. By default, those named
        ``rna`` or ``gex``, and ``prot``, ``adt`` or ``protein``.
    """

    perturbation_key: str
    control: Any
    groupby: str | None = None
    separator: str | None = None
    dose_key: str | None = None
    layer: str | None = None
    protein_layer: str | None = None
    protein_expression_obsm_key: str | None = None
    protein_names_uns_key: str | None = None
    modalities: Mapping[str, str] | None = None

    @classmethod
    def of(cls, arguments: Mapping[str, Any], predicted: Data | None = None) -> "Keys":
        """Check a user's arguments, and complete them from what a prediction records."""
        names = [field.name for field in fields(cls)]
        for name in arguments:
            if name not in (*names, "keys"):
                raise unknown("argument", name, names)
        found: dict[str, Any] = {}
        if predicted is not None and (record := record_of(predicted)):
            found = {name: record.get(name) for name in (*RECORDED_KEYS, "control")}
            found["protein_expression_obsm_key"] = found.pop("protein_obsm_key")
            if isinstance(predicted, MuData):
                found["modalities"] = dict(zip(USUAL_MODALITIES, predicted.mod, strict=False))
        if "keys" in arguments:
            found = dict(vars(arguments["keys"]))
        found |= {name: value for name, value in arguments.items() if name in names}
        for name in ("perturbation_key", "control"):
            if found.get(name) is None:
                raise ValueError(
                    f"`{name}` is needed. Pass the obs column of perturbations as `perturbation_key`, "
                    "and the unperturbed cells' label as `control`."
                )
        return cls(**found)

    @property
    def parser(self) -> LabelParser:
        """Reads the labels."""
        return LabelParser.of(self.control, self.separator)

    def modality_names(self, data: Data) -> tuple[str | None, str | None]:
        """The RNA and protein modalities of a MuData. An AnnData has neither."""
        return modality_names(data, self.modalities) if isinstance(data, MuData) else (None, None)

    def within(self, data: Data) -> _schema.Keys:
        """These keys as a model's setup would hold them for `data`."""
        rna_name, protein_name = self.modality_names(data)
        return _schema.Keys(
            self.perturbation_key,
            self.parser.controls,
            self.separator,
            self.dose_key,
            self.layer,
            rna_modality=rna_name,
            protein_modality=protein_name,
            protein_layer=self.protein_layer,
            protein_obsm_key=self.protein_expression_obsm_key,
            protein_names_uns_key=self.protein_names_uns_key,
        )


def record_of(predicted: Data) -> Mapping[str, Any]:
    """What a prediction says about itself; empty for another tool's."""
    if not isinstance(predicted, Data):
        raise ValueError(f"The prediction must be an AnnData or MuData, not {type(predicted).__name__}.")
    return predicted.uns.get(RECORD, {})
