"""What a model says about a block of cells under one perturbation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ._schema import Schema

MOST_TRUSTED_ERROR = 0.5
MOST_TRUSTED_DISTANCE = 1.4


class Verdict(NamedTuple):
    """How far to trust each cell's prediction."""

    confidence: Tensor
    expected_error: Tensor
    in_range: Tensor
    """False where the calibration does not reach."""


N_VERDICT_FIELDS = len(Verdict._fields)


@dataclass
class Response:
    """The distributions of a block of cells."""

    px: Any
    py: Any
    judge: Callable[[], Verdict]
    """Called only when a verdict is wanted, as it costs about as much as the prediction."""
    total_factor: Tensor | float = 1.0
    """The change in a normalised cell's total, which a subset of genes can have."""

    def verdicts(self) -> Tensor:
        """Cells by the fields of :class:`Verdict`."""
        return torch.stack([column.float() for column in self.judge()], dim=1)


Responder = Callable[[dict[str, Any]], Response]
"""From an encoded block of cells to its response."""


def shares(values: Tensor) -> Tensor:
    """Each value over its cell's total."""
    return values / values.sum(-1, keepdim=True).clamp(min=1e-12)


def normalised(px: Any, schema: Schema) -> Tensor:
    """Expected expression at the median training cell's count."""
    return shares(px.mu) * schema.depth


def expected_features(px: Any, py: Any, schema: Schema) -> Tensor:
    """Normalised RNA, then protein counts if there is a `py`."""
    rna = normalised(px, schema)
    return rna if py is None else torch.cat([rna, py.mean], dim=1)


def misfit(x: Tensor, px: Any, schema: Schema) -> Tensor:
    """How far each cell's values are from a distribution, over how far noise alone would put them."""
    if schema.scale == "log values":
        return (x - px.mean).square().sum(-1) / px.variance.sum(-1)
    gaps = (x.log1p() - px.mu.log1p()).square().sum(-1)
    return gaps / (px.variance / (1 + px.mu).square()).log1p().sum(-1)


def verdict_table(verdicts: np.ndarray) -> pd.DataFrame:
    """From :meth:`Response.verdicts`, or groups' means of them. A group is in range if most cells are."""
    confidence, error, in_range = verdicts.reshape(-1, N_VERDICT_FIELDS).T
    trusted = (error <= MOST_TRUSTED_ERROR) & (in_range > 0.5)
    return pd.DataFrame({"confidence": confidence, "expected_error": error, "trusted": trusted})


def certain(n_cells: int, device: torch.device) -> Verdict:
    """The verdict on the control, which is no change by definition."""
    ones = torch.ones(n_cells, device=device)
    return Verdict(ones, 0 * ones, ones.bool())
