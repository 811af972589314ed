"""MultiCPA's compositional autoencoder."""

from typing import Any, Literal

import torch
from scvi.module.base import LossOutput, auto_move_data
from torch import Tensor
from torch.distributions import Normal

from .._core._cells import Tensors, condition_tensors
from .._core._likelihoods import GeneLikelihood
from .._core._messages import require_choice
from .._core._module import PerturbationModule
from .._core._networks import CovariateEmbedding, Encoder, Network, kl_from_unit_normal
from .._core._schema import Schema
from ._components import Adversary, DoseResponse, PartEmbedding, ProteinDecoder, product_of_experts

Fusion = Literal["concat", "poe"]


class MultiCPAModule(PerturbationModule):
    """Decodes a basal state plus perturbation and covariate embeddings into RNA and protein.

    The parameters are those of :class:`~scvi_perturb.MultiCPA`.
    """

    basal_projection: Tensor
    typical_proteins: Tensor

    def __init__(
        self,
        schema: Schema,
        fusion: Fusion,
        n_hidden: int,
        n_latent: int,
        n_layers: int,
        dropout_rate: float,
        gene_likelihood: GeneLikelihood,
    ) -> None:
        super().__init__(schema, gene_likelihood, n_hidden, n_context=n_latent)
        require_choice("fusion", fusion, Fusion)
        n_genes, n_proteins = len(schema.genes), len(schema.proteins)
        n_parts = max(len(schema.perturbations), 1)  # Padding points at part 0, also if all are controls.
        self.has_experts = fusion == "poe" and n_proteins > 0
        # One more protein input says whether the cell's proteins were measured.
        widths = [n_genes, n_proteins + 1] if n_proteins else [n_genes]
        self.encoders: Any = torch.nn.ModuleList(
            Encoder(width, n_hidden, n_latent, n_layers, dropout_rate)
            for width in (widths if self.has_experts else [sum(widths)])
        )
        self.register_buffer("typical_proteins", torch.zeros(n_proteins))
        self.dose_response = DoseResponse(n_parts)
        self.dose_response.initialise(**condition_tensors(schema.conditions, schema))
        self.encoder_perturbations = PartEmbedding(n_parts, n_hidden)
        self.perturbations = PartEmbedding(n_parts, n_latent, spread=0.05)
        n_categories = [len(categories) for categories in schema.categories.values()]
        self.leaked_perturbations = PartEmbedding(n_parts, n_latent).requires_grad_(False)
        self.leaked_covariates = CovariateEmbedding(n_categories, len(schema.moments), n_latent)
        self.leaked_covariates.requires_grad_(False)
        self.register_buffer("basal_projection", torch.eye(n_latent))
        self.decoder = Network(n_latent, n_hidden, n_genes, n_layers, 0.0)
        n_batches = len(schema.categories.get(schema.keys.batch_key or "", []))
        self.protein_decoder = (
            ProteinDecoder(n_latent, n_hidden, n_proteins, n_layers, n_batches) if n_proteins else None
        )
        self.adversary = Adversary(n_latent, n_parts, n_categories)

    def initialise(self, tensors: Tensors) -> None:
        """Set starting values from a sample of the cells."""
        super().initialise(tensors)
        centre = self.rna_input(tensors["X"])[0].mean(0)
        self.encoders[0].centre[: len(centre)] = centre
        if self.protein_decoder is not None and tensors["has_proteins"].any():
            counts = tensors["proteins"][tensors["has_proteins"]]
            self.typical_proteins = counts.log1p().mean(0)
            self.protein_decoder.initialise(counts)

    @auto_move_data
    def inference(self, tensors: Tensors) -> dict[str, Any]:
        """Encode cells into their basal state.

        With the product of experts, ``unimodal`` holds the posteriors from RNA alone and protein alone.
        """
        x, log_library = self.rna_input(tensors["X"])
        # Told what was done to a cell, the encoder can subtract it.
        strengths = self.dose_response(tensors["parts"], tensors["doses"])
        context = self.encoder_covariates(tensors) + self.encoder_perturbations(tensors["parts"], strengths)
        unimodal: list[Normal] = []
        if self.protein_decoder is None:
            qz = self.encoders[0].posterior(x, context)
        else:
            measured = tensors["has_proteins"][:, None].float()
            y = torch.cat([(tensors["proteins"].log1p() - self.typical_proteins) * measured, 1 - measured], 1)
            if self.has_experts:
                experts = [e.posterior(v, context) for e, v in zip(self.encoders, (x, y), strict=True)]
                qz = product_of_experts(experts, [1.0, measured])
                unimodal = [product_of_experts([expert], [1.0]) for expert in experts]
            else:
                qz = self.encoders[0].posterior(torch.cat([x, y], 1), context)
        leaked = self.leaked_perturbations(tensors["parts"], strengths) + self.leaked_covariates(tensors)
        qz, *unimodal = (self._basal(q, leaked) for q in (qz, *unimodal))
        return {"qz": qz, "z": qz.rsample(), "log_library": log_library, "unimodal": unimodal}

    def _basal(self, q: Normal, leaked: Tensor) -> Normal:
        """Apply what :func:`settle_basal_state` found. Further training may use every direction."""
        loc = q.loc - leaked
        return Normal(loc if self.training else loc @ self.basal_projection, q.scale, validate_args=False)

    def compose(self, z: Tensor, tensors: Tensors) -> Tensor:
        """Add the perturbations and covariates in `tensors` to basal states."""
        strengths = self.dose_response(tensors["parts"], tensors["doses"])
        return z + self.perturbations(tensors["parts"], strengths) + self.decoder_covariates(tensors)

    @auto_move_data
    def generative(self, z: Tensor, log_library: Tensor, tensors: Tensors) -> dict[str, Any]:
        """Decode basal states under the perturbations and covariates in `tensors`."""
        latent = self.compose(z, tensors)
        outputs = {"px": self.likelihood(self.decoder(latent).float(), log_library)}
        return outputs if self.protein_decoder is None else outputs | self.protein_decoder(latent, tensors)

    @staticmethod
    def _terms(tensors: Tensors, qz: Normal, generative: dict[str, Any]) -> Tensor:
        """Each cell's reconstruction loss, basal KL and background KL."""
        reconstruction = -generative["px"].log_prob(tensors["X"]).sum(-1)
        background_kl = torch.zeros_like(reconstruction)
        if "py" in generative:
            measured = tensors["has_proteins"]
            protein_fit = generative["py"].log_prob(tensors["proteins"]).sum(-1)
            reconstruction = reconstruction - measured * protein_fit
            background_kl = measured * generative["background_kl"]
        return torch.stack([reconstruction, kl_from_unit_normal(qz), background_kl])

    def loss(
        self, tensors: Tensors, inference: dict[str, Any], generative: dict[str, Any], kl_weight: float = 1.0
    ) -> LossOutput:
        """The negative evidence lower bound, averaged over the joint, RNA and protein states."""
        terms = self._terms(tensors, inference["qz"], generative)
        if inference["unimodal"]:
            rna, protein = (
                self._terms(tensors, q, self.generative(q.rsample(), inference["log_library"], tensors))
                for q in inference["unimodal"]
            )
            measured = tensors["has_proteins"]
            terms = (terms + rna + measured * protein) / (2 + measured)
        reconstruction, kl, background_kl = terms
        loss = (reconstruction + kl_weight * kl + background_kl).mean()
        return LossOutput(loss, reconstruction, kl + background_kl)
