"""Denoised proteins."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd
from torch import Tensor

from .._core._locate import Data
from .._core._posterior import PosteriorMixin, feature_positions
from ._sharpening import background_evidence


class ProteinMixin(PosteriorMixin):
    """Tells a protein's signal from its background, as TOTALVI does. Unstained cells are imputed."""

    def _protein_table(
        self, adata: Data | None, indices: Any, transform_batch: Any, names: Any, of: Callable[[Any], Tensor]
    ) -> pd.DataFrame:
        known = self._schema.proteins
        if not known:
            raise ValueError("This model has no proteins. Name them in the setup call, and train again.")
        cells, columns = self._measured(adata, indices), feature_positions(names, known, "protein")
        values = self._denoised(cells, transform_batch, None, lambda decoded: of(decoded)[:, columns])
        return pd.DataFrame(values, cells.obs.index, [known[column] for column in columns])

    def get_protein_foreground_probability(
        self,
        adata: Data | None = None,
        indices: Any = None,
        transform_batch: Any = None,
        protein_list: Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """The probability that each cell's protein is above background.

        As in TOTALVI, this is the decoder's probability, which sees a cell's count only through its latent
        state. The arguments are as in :meth:`get_normalized_expression`.
        """
        return self._protein_table(
            adata, indices, transform_batch, protein_list, lambda decoded: 1 - decoded["py"].mixture_probs
        )

    def get_denoised_protein(
        self,
        adata: Data | None = None,
        indices: Any = None,
        transform_batch: Any = None,
        protein_list: Sequence[str] | None = None,
        include_protein_background: bool = False,
    ) -> pd.DataFrame:
        """Each cell's expected protein counts: of the foreground alone, unless the background is included.

        Without `transform_batch`, a stained cell's own count is evidence of which component it is in.
        The other arguments are as in :meth:`get_normalized_expression`.
        """

        def expected(decoded: dict[str, Any]) -> Tensor:
            py, logits = decoded["py"], decoded["py"].mixture_logits
            if transform_batch is None:
                evidence = background_evidence(py, decoded["proteins"])
                logits = logits + decoded["has_proteins"][:, None] * evidence
            return py.mu2.lerp(py.mu1 * include_protein_background, logits.sigmoid())

        return self._protein_table(adata, indices, transform_batch, protein_list, expected)
