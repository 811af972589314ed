"""What a model knows of its data: where things are, and the names and scale it was set up with."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from ._labels import Condition, LabelParser, as_list
from ._scales import Scale

RECORD = "scvi_perturb"
"""The entry of ``uns`` in which a prediction describes itself."""
RECORDED_KEYS = (
    "perturbation_key",
    "separator",
    "dose_key",
    "layer",
    "protein_layer",
    "protein_obsm_key",
    "protein_names_uns_key",
)


@dataclass(frozen=True)
class Keys:
    """Where a setup call says things are."""

    perturbation_key: str
    controls: tuple[str, ...]
    separator: str | None = None
    dose_key: str | None = None
    layer: str | None = None
    batch_key: str | None = None
    categorical_covariate_keys: tuple[str, ...] = ()
    continuous_covariate_keys: tuple[str, ...] = ()
    cell_type_keys: tuple[str, ...] = ()
    rna_modality: str | None = None
    protein_modality: str | None = None
    protein_layer: str | None = None
    protein_obsm_key: str | None = None
    protein_names_uns_key: str | None = None

    @classmethod
    def of(
        cls, perturbation_key: str, control: Any, categorical: Any, continuous: Any, **keys: Any
    ) -> "Keys":
        """Build from a user's arguments, where one name may stand for a list."""
        return cls(
            perturbation_key,
            LabelParser.of(control, keys.get("separator")).controls,
            categorical_covariate_keys=tuple(as_list(categorical)),
            continuous_covariate_keys=tuple(as_list(continuous)),
            **keys,
        )

    @property
    def parser(self) -> LabelParser:
        """The reader of this data's labels."""
        return LabelParser.of(self.controls, self.separator)

    @property
    def categorical(self) -> list[str]:
        """The batch, then the other categorical covariates."""
        keys = [self.batch_key, *self.categorical_covariate_keys]
        return list(dict.fromkeys(key for key in keys if key is not None))

    @property
    def covariates(self) -> list[str]:
        """The columns that every query needs."""
        return [*self.categorical, *self.continuous_covariate_keys]

    @property
    def labels(self) -> list[str]:
        """The columns that say how a cell was perturbed."""
        return [key for key in (self.perturbation_key, self.dose_key) if key is not None]

    def record(self) -> dict[str, Any]:
        """What a prediction records of these keys, so that it can be scored without them."""
        given = {name: value for name in RECORDED_KEYS if (value := getattr(self, name)) is not None}
        contexts = [*self.cell_type_keys, *self.categorical_covariate_keys]
        return given | {"control": list(self.controls)} | ({"context_keys": contexts} if contexts else {})


@dataclass(frozen=True)
class Schema:
    """Everything needed to read new cells as the training cells were read."""

    keys: Keys
    genes: list[str]
    scale: Scale
    totals: tuple[float, float, float]
    """The lowest, median and highest total of a cell's unlogged values."""
    depth: float
    """The median total count, which profiles are normalised to, however the input was normalised."""
    conditions: list[Condition]
    """Those measured, sorted, so the control comes first."""
    categories: dict[str, list[str]]
    moments: dict[str, tuple[float, float]]
    """The mean and standard deviation of each continuous covariate."""
    proteins: list[str] = field(default_factory=list)
    zeros_are_unmeasured: bool = False

    @cached_property
    def top_doses(self) -> dict[str, float]:
        """Each single perturbation, sorted, with the highest dose measured."""
        return dict(sorted(pair for condition in self.conditions for pair in condition))

    @property
    def perturbations(self) -> list[str]:
        """The single perturbations, sorted."""
        return list(self.top_doses)

    @property
    def n_features(self) -> int:
        """Genes and proteins."""
        return len(self.genes) + len(self.proteins)

    def label(self, condition: Condition) -> str:
        """The canonical label of a condition."""
        return self.keys.parser.label(condition)

    def to_dict(self) -> dict[str, Any]:
        """Built-in types only, so that a saved model depends on no class."""
        return asdict(self)

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> "Schema":
        """The inverse of :meth:`to_dict`."""
        arguments: dict[str, Any] = state | {"keys": Keys(**state["keys"])}
        return cls(**arguments)
