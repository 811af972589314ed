"""Why SCPRAM predicts what it does."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from anndata import AnnData

from .._core._cells import Cells
from .._core._labels import Condition
from .._core._locate import group_cells
from .._core._posterior import PosteriorMixin
from .._core._requests import read_requests
from ._attention import weighted_sum
from ._pairs import N_DEPTHS, Attention
from ._prediction import AttentionMixin


class ExplainingMixin(AttentionMixin, PosteriorMixin):
    """The pairs, shifts and attention behind a prediction."""

    def _one(self, perturbation: Any) -> Condition:
        request, *others = read_requests(self._schema, perturbation)
        if others:
            raise ValueError("Name one perturbation, and call again for the next.")
        return request.condition

    @torch.no_grad()
    def _attention(self, cells: Cells, condition: Condition, ratio: float | None) -> Iterator[Attention]:
        pairs = self._pairs(condition)
        for tensors in cells.batches(self.device):
            yield pairs.attend(self.module.inference(tensors)["qz"].loc, ratio)

    def get_pairs(self, perturbation: Any = None) -> pd.DataFrame:
        """The transport pairs: a row for each paired training control.

        Parameters
        ----------
        perturbation
            May be left out if the model knows only one.

        Returns
        -------
        The names of the ``control`` and of its likeliest perturbed ``partner``, the control's labels, and
        the length of its ``shift``. Controls with no perturbed counterpart are absent.
        """
        fitted = self._fitted(condition := self._one(perturbation))
        lengths = self._pairs(condition).shifts[:, :-N_DEPTHS].norm(dim=1).cpu().numpy()
        return pd.DataFrame(fitted["cells"] | fitted["labels"] | {"shift": lengths})

    def get_shifts(
        self,
        adata: AnnData | None = None,
        perturbation: Any = None,
        *,
        indices: Any = None,
        ratio: float | None = None,
    ) -> pd.DataFrame:
        """Each query cell's shift: cells by latent dimensions.

        Parameters
        ----------
        adata, perturbation, indices, ratio
            As in :meth:`predict`, with one perturbation.
        """
        cells, condition = self._query(adata, indices), self._one(perturbation)
        pairs = self._pairs(condition)
        shifts = torch.cat([pairs.shift(attention) for attention in self._attention(cells, condition, ratio)])
        return pd.DataFrame(shifts[:, :-N_DEPTHS].cpu().numpy(), cells.obs.index)

    def get_attention(
        self,
        adata: AnnData | None = None,
        perturbation: Any = None,
        *,
        n_top: int | None = 10,
        indices: Any = None,
        ratio: float | None = None,
    ) -> pd.DataFrame:
        """The training pairs that each query cell attends to most.

        Parameters
        ----------
        adata, perturbation, indices, ratio
            As in :meth:`predict`, with one perturbation.
        n_top
            How many pairs for each cell; None for all.

        Returns
        -------
        The query ``cell`` and its ``weight``, then the columns of :meth:`get_pairs`. What all of a cell's
        weights lack of 1 goes to the global shift.
        """
        cells, condition = self._query(adata, indices), self._one(perturbation)
        found = [
            (a.weights[:, :n_top], a.positions[:, :n_top]) for a in self._attention(cells, condition, ratio)
        ]
        weights, positions = (torch.cat(column).cpu().numpy() for column in zip(*found, strict=True))
        rows, columns = weights.nonzero()
        table = pd.DataFrame({"cell": cells.obs.index[rows], "weight": weights[rows, columns]})
        return table.join(self.get_pairs(perturbation).iloc[positions[rows, columns]].reset_index(drop=True))

    def get_borrowed(
        self,
        adata: AnnData | None = None,
        perturbation: Any = None,
        *,
        groupby: str | None = None,
        indices: Any = None,
        ratio: float | None = None,
    ) -> pd.DataFrame:
        """The share of its shift that each query cell, or each group of them, takes from each cell type.

        Parameters
        ----------
        adata, perturbation, indices, ratio
            As in :meth:`predict`, with one perturbation.
        groupby
            A column of the query's ``obs`` to average over.

        Returns
        -------
        A row for each cell, or for each group of the column `groupby`. A column for each label of the
        first `cell_type_key`, and one for the ``global shift``. Rows add up to 1.
        """
        cells, condition = self._query(adata, indices), self._one(perturbation)
        labels = self._fitted(condition)["labels"]
        if not labels:
            raise ValueError("This model has no cell types. Set a `cell_type_key`, or use get_attention.")
        key = self._schema.keys.cell_type_keys[0]
        types = pd.get_dummies(pd.Series(labels[key]))
        membership = torch.tensor(types.to_numpy(np.float32), device=self.device)
        found = [
            weighted_sum(a.weights, a.positions, membership) for a in self._attention(cells, condition, ratio)
        ]
        table = pd.DataFrame(torch.cat(found).cpu().numpy(), cells.obs.index, types.columns.rename(key))
        table["global shift"] = (1 - table.sum(axis=1)).clip(lower=0)
        if groupby is None:
            return table
        codes, groups = group_cells(cells.obs, groupby)
        return table.groupby(codes).mean().set_axis(pd.Index(groups, name=groupby))

    @torch.no_grad()
    def decode(self, latent: Any, covariates: dict[str, Any] | None = None) -> pd.DataFrame:
        """The expression at any latent points, normalised to the median training cell's count.

        Parameters
        ----------
        latent
            Points by latent dimensions, or one point.
        covariates
            The batch and covariates to decode with. By default each one's first category, or its mean.
        """
        self._require_trained()
        z = torch.tensor(np.atleast_2d(np.asarray(latent, np.float32)), device=self.device)
        if z.ndim != 2 or z.shape[1] != self.module.decoder.first.in_features:
            raise ValueError(f"Pass points by {self.module.decoder.first.in_features} latent dimensions.")
        log_library = self.module.likelihood.typical_library.expand(len(z), 1)
        px = self.module.generative(z, log_library, self._covariate_tensors(covariates or {}, len(z)))["px"]
        index = latent.index if isinstance(latent, pd.DataFrame) else None
        return pd.DataFrame(px.scale.cpu().numpy() * self._schema.depth, index, self._schema.genes)
