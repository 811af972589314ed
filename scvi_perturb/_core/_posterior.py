"""scvi-tools' usual questions about measured cells, for AnnData and MuData alike."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ._base_model import PerturbationModel
from ._cells import Cells, Tensors, repeated
from ._labels import as_list
from ._locate import Data
from ._messages import unknown
from ._predicted import require_room
from ._reading import read_cells, read_covariates, with_covariates
from ._sampling import seeded


def feature_positions(wanted: Any, known: Sequence[str], kind: str) -> list[int]:
    """Where the `wanted` genes or proteins are among the `known`; all of them for None."""
    positions = {name: i for i, name in enumerate(known)}
    names = list(known) if wanted is None else as_list(wanted)
    for name in names:
        if name not in positions:
            raise unknown(kind, name, known)
    return [positions[name] for name in names]


class PosteriorMixin(PerturbationModel):
    """Encodes and reconstructs cells as they were measured. Rows follow the RNA's cells."""

    _encoder_takes_labels: bool

    def _measured(self, adata: Data | None, indices: Any) -> Cells:
        self._require_trained()
        return read_cells(self._data(adata), self._schema, indices, with_labels=self._encoder_takes_labels)

    @torch.no_grad()
    def _collect(self, cells: Cells, batch_size: int | None, of: Callable[[Tensors], Tensor]) -> np.ndarray:
        blocks: list[np.ndarray] = []
        with seeded(self.device):
            for tensors in cells.batches(self.device, batch_size):
                blocks.append(of(tensors).cpu().numpy())
                require_room(
                    len(cells), blocks[0][0].size, "Ask for fewer features, or pass `indices` for {} cells"
                )
        return np.concatenate(blocks)

    def _covariate_tensors(self, covariates: dict[str, Any], n_cells: int) -> Tensors:
        """The same covariates for every cell; where none is given, the first category or the mean."""
        schema = self._schema
        usual = {key: values[0] for key, values in (schema.categories | schema.moments).items()}
        obs = with_covariates(pd.DataFrame(usual, index=[0]), covariates, schema)
        categories, continuous = map(torch.tensor, read_covariates(obs, schema))
        return repeated({"categories": categories, "continuous": continuous}, n_cells, self.device)

    def _denoised(
        self, cells: Cells, transform_batch: Any, batch_size: int | None, of: Callable[[Any], Tensor]
    ) -> np.ndarray:
        """Something of each cell's tensors and decoded posterior mean, averaged over `transform_batch`."""
        batch_key = self._schema.keys.batch_key
        if batch_key is None and transform_batch is not None:
            raise ValueError("This model has no batches. Leave out `transform_batch`.")
        codes: list[Tensor | None] = [
            self._covariate_tensors({str(batch_key): batch}, 1)["categories"][0, 0]
            for batch in as_list(transform_batch)
        ]

        def average(tensors: Tensors) -> Tensor:
            inference, results = self.module.inference(tensors), []
            for code in codes or [None]:
                if code is not None:
                    tensors["categories"][:, 0] = code
                decoded = self.module.generative(inference["qz"].loc, inference["log_library"], tensors)
                results.append(of(decoded | tensors))
            return torch.stack(results).mean(0)

        return self._collect(cells, batch_size, average)

    def get_latent_representation(
        self,
        adata: Data | None = None,
        indices: Any = None,
        give_mean: bool = True,
        batch_size: int | None = None,
        return_dist: bool = False,
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Each cell's latent state. For MultiCPA this is the basal state.

        Parameters
        ----------
        adata
            Cells with the model's features. By default the registered ones.
        indices
            Positions or a mask: which of them to use.
        give_mean
            The posterior's mean, or else a sample of it.
        batch_size
            Cells to encode at a time.
        return_dist
            Return the posterior's means and variances.
        """

        def states(tensors: Tensors) -> Tensor:
            qz = self.module.inference(tensors)["qz"]
            if return_dist:
                return torch.stack([qz.loc, qz.variance], dim=1)
            return qz.loc if give_mean else qz.sample()

        result = self._collect(self._measured(adata, indices), batch_size, states)
        return (result[:, 0], result[:, 1]) if return_dist else result

    def get_normalized_expression(
        self,
        adata: Data | None = None,
        indices: Any = None,
        transform_batch: Any = None,
        gene_list: Sequence[str] | None = None,
        library_size: float | Literal["latent"] = 1,
        batch_size: int | None = None,
        return_numpy: bool = False,
    ) -> pd.DataFrame | np.ndarray:
        """Each cell's denoised RNA, not logged.

        Parameters
        ----------
        adata, indices, batch_size
            As in :meth:`get_latent_representation`.
        transform_batch
            Decode as if cells were from this batch, or average over these batches.
        gene_list
            The genes to return. By default all.
        library_size
            What all of a cell's genes add up to. "latent" keeps each cell's own depth, as in scvi-tools.
        return_numpy
            Return an array and not a table.
        """
        cells = self._measured(adata, indices)
        genes = feature_positions(gene_list, self._schema.genes, "gene")

        def expression(decoded: dict[str, Any]) -> Tensor:
            px = decoded["px"]
            return px.mu[:, genes] if library_size == "latent" else px.scale[:, genes] * library_size

        values = self._denoised(cells, transform_batch, batch_size, expression)
        return values if return_numpy else pd.DataFrame(values, cells.obs.index, self.get_var_names()[genes])

    def _losses(self, adata: Data | None, indices: Any, batch_size: int | None) -> np.ndarray:
        def terms(tensors: Tensors) -> Tensor:
            losses = self.module(tensors)[2]
            parts = [losses.dict_sum(x) for x in (losses.reconstruction_loss, losses.kl_local)]
            return torch.stack(parts, dim=1)

        return self._collect(self._measured(adata, indices), batch_size, terms)

    def get_elbo(
        self,
        adata: Data | None = None,
        indices: Any = None,
        batch_size: int | None = None,
        return_mean: bool = True,
    ) -> float | np.ndarray:
        """The evidence lower bound, as a mean or for each cell. Higher is better.

        `adata`, `indices` and `batch_size` are as in :meth:`get_latent_representation`.
        """
        elbo = -self._losses(adata, indices, batch_size).sum(1)
        return float(elbo.mean()) if return_mean else elbo

    def get_reconstruction_error(
        self,
        adata: Data | None = None,
        indices: Any = None,
        batch_size: int | None = None,
        return_mean: bool = True,
    ) -> dict[str, float | np.ndarray]:
        """The negative log likelihood, under ``"reconstruction_loss"``. Lower is better.

        The arguments are as in :meth:`get_elbo`.
        """
        error = self._losses(adata, indices, batch_size)[:, 0]
        return {"reconstruction_loss": float(error.mean()) if return_mean else error}

    def posterior_predictive_sample(
        self,
        adata: Data | None = None,
        indices: Any = None,
        n_samples: int = 1,
        batch_size: int | None = None,
    ) -> np.ndarray | dict[str, np.ndarray]:
        """Draw each measured cell again: as counts, unless the likelihood is "hurdle".

        Returns
        -------
        Cells by genes, and by samples if there are several. With proteins, a dictionary of ``"rna"``
        and ``"protein"``.
        """
        cells, n_genes = self._measured(adata, indices), len(self._schema.genes)
        if n_samples < 1:
            raise ValueError(f"`n_samples` is {n_samples}. Pass 1 or more.")

        def draws(tensors: Tensors) -> Tensor:
            samples = [torch.cat([*self.module.sample(tensors).values()], dim=1) for _ in range(n_samples)]
            return torch.stack(samples, dim=-1).squeeze(-1)

        values = self._collect(cells, batch_size, draws)
        if not self._schema.proteins:
            return values
        return {"rna": values[:, :n_genes], "protein": values[:, n_genes:]}
