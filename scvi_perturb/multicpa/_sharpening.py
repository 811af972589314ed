"""After training, make the protein mixture as sure of its components as the counts allow."""

import torch
from scvi.distributions import NegativeBinomial, NegativeBinomialMixture
from torch import Tensor
from torch.nn.functional import softplus

from .._core._cells import Cells
from ._module import MultiCPAModule

_MOST_CELLS = 5000
_GAINS = (1.0, 1.25, 1.5, 2.0, 3.0, 4.0)


def background_evidence(py: NegativeBinomialMixture, counts: Tensor) -> Tensor:
    """The log likelihood ratio of background to foreground, for each count."""
    dim, bright = (NegativeBinomial(mu=mu, theta=py.theta1).log_prob(counts) for mu in (py.mu1, py.mu2))
    return dim - bright


def sharpen_protein_mixture(module: MultiCPAModule, cells: Cells) -> None:
    """Multiply each protein's mixing logits by the gain under which its counts are likeliest.

    Logits grow ever more slowly as they saturate, so a short training leaves a few percent of cells in
    the wrong component, such as the foreground of a protein that was knocked out. The likelier
    component of each cell stays the same.
    """
    if module.protein_decoder is None:
        return
    gains = torch.tensor(_GAINS, device=module.device)
    fits = torch.zeros(len(gains), len(cells.schema.proteins), device=module.device)
    for tensors in cells.at_most(_MOST_CELLS).batches(module.device):
        latent = module.compose(module.inference(tensors)["qz"].loc, tensors)
        py, stained = module.protein_decoder(latent, tensors)["py"], tensors["has_proteins"]
        logits = gains[:, None, None] * py.mixture_logits[stained]
        evidence = background_evidence(py, tensors["proteins"])[stained]
        fits += (softplus(logits + evidence) - softplus(logits)).sum(1)
    module.protein_decoder.scale_mixing_logits(gains[fits.argmax(0)])
