"""What the two models' modules have in common."""

from typing import Any

import torch
from scvi.module.base import BaseModuleClass
from torch import Tensor

from ._cells import Tensors
from ._likelihoods import GeneLikelihood, make_likelihood
from ._networks import CovariateEmbedding
from ._schema import Schema


class PerturbationModule(BaseModuleClass):
    """A variational autoencoder of a schema's cells.

    `inference` gives ``qz``, ``z`` and ``log_library``. `generative` gives ``px``, and ``py`` for proteins.
    """

    def __init__(
        self, schema: Schema, gene_likelihood: GeneLikelihood, n_hidden: int, n_context: int
    ) -> None:
        super().__init__()
        self.likelihood = make_likelihood(gene_likelihood, schema.scale, len(schema.genes))
        sizes = [len(categories) for categories in schema.categories.values()], len(schema.moments)
        self.encoder_covariates = CovariateEmbedding(*sizes, n_hidden)
        self.decoder_covariates = CovariateEmbedding(*sizes, n_context)

    def initialise(self, tensors: Tensors) -> None:
        """Set starting values from a sample of the cells."""
        self.likelihood.initialise(tensors["X"])

    def rna_input(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """What an encoder sees of the RNA, and each cell's log depth."""
        log_library = self.likelihood.log_library(x)
        return self.likelihood.encoder_input(x, log_library), log_library

    def _get_inference_input(self, tensors: Tensors, **kwargs: Any) -> dict[str, Any]:
        return {"tensors": tensors}

    def _get_generative_input(
        self, tensors: Tensors, inference: dict[str, Any], **kwargs: Any
    ) -> dict[str, Any]:
        return {"z": inference["z"], "log_library": inference["log_library"], "tensors": tensors}

    @torch.inference_mode()
    def sample(self, tensors: Tensors) -> dict[str, Tensor]:
        """One draw of ``px``, and of ``py`` if there are proteins, from the posterior predictive."""
        generative = self.forward(tensors, compute_loss=False)[1]
        return {name: generative[name].sample() for name in ("px", "py") if name in generative}
