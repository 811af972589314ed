"""SCPRAM's variational autoencoder."""

from typing import Any

from scvi.module.base import LossOutput, auto_move_data
from torch import Tensor

from .._core._cells import Tensors
from .._core._likelihoods import GeneLikelihood
from .._core._module import PerturbationModule
from .._core._networks import Encoder, Network, kl_from_unit_normal
from .._core._schema import Schema


class SCPRAMModule(PerturbationModule):
    """A VAE that never sees the perturbation, so that the perturbation becomes a shift in its latent space.

    The parameters are those of :class:`~scvi_perturb.SCPRAM`.
    """

    def __init__(
        self,
        schema: Schema,
        n_hidden: int,
        n_latent: int,
        n_layers: int,
        dropout_rate: float,
        gene_likelihood: GeneLikelihood,
    ) -> None:
        super().__init__(schema, gene_likelihood, n_hidden, n_context=n_hidden)
        self.encoder = Encoder(len(schema.genes), n_hidden, n_latent, n_layers, dropout_rate)
        self.decoder = Network(n_latent, n_hidden, len(schema.genes), n_layers, 0.0)

    def initialise(self, tensors: Tensors) -> None:
        """Set starting values from a sample of the cells."""
        super().initialise(tensors)
        self.encoder.centre = self.rna_input(tensors["X"])[0].mean(0)

    @auto_move_data
    def inference(self, tensors: Tensors) -> dict[str, Any]:
        """Encode cells."""
        x, log_library = self.rna_input(tensors["X"])
        qz = self.encoder.posterior(x, self.encoder_covariates(tensors))
        return {"qz": qz, "z": qz.rsample(), "log_library": log_library}

    @auto_move_data
    def generative(self, z: Tensor, log_library: Tensor, tensors: Tensors) -> dict[str, Any]:
        """Decode latent states, with the covariates in `tensors`."""
        return {"px": self.likelihood(self.decoder(z, self.decoder_covariates(tensors)).float(), log_library)}

    def loss(
        self, tensors: Tensors, inference: dict[str, Any], generative: dict[str, Any], kl_weight: float = 1.0
    ) -> LossOutput:
        """The negative evidence lower bound, with its KL term weighted."""
        reconstruction = -generative["px"].log_prob(tensors["X"]).sum(-1)
        kl = kl_from_unit_normal(inference["qz"])
        return LossOutput((reconstruction + kl_weight * kl).mean(), reconstruction, kl)
