"""Latent spaces for the single latent shift: every cell's place, and a way back to normalised values."""

from collections.abc import Callable

import numpy as np
import torch
from anndata import AnnData
from scipy import sparse
from scvi.model import SCVI
from sklearn.decomposition import PCA

from .._core._matrix import blocks
from .._core._quiet import quiet
from ._assay import Assay

Space = tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]
_VALUES_FOR_PCA = 10_000_000


def _pca(assay: Assay, seed: int) -> Space:
    n_cells, n_features = assay.matrix.shape
    rows = np.arange(n_cells)

    def logs(cells: np.ndarray) -> np.ndarray:
        return assay.normalised(cells).log1p().toarray()

    fitted = np.sort(np.random.default_rng(seed).permutation(n_cells)[: _VALUES_FOR_PCA // n_features])
    pca = PCA(min(50, len(fitted), n_features), svd_solver="randomized", random_state=seed).fit(logs(fitted))
    latent = np.vstack([pca.transform(logs(rows[run])) for run in blocks(n_cells, n_features)])
    return latent, lambda z: np.expm1(np.maximum(pca.inverse_transform(z), 0))


def _scvi(assay: Assay, seed: int) -> Space:
    matrix = assay.matrix
    if matrix.scale == "log values":
        raise ValueError("SCVI needs counts, and these cannot be recovered. Pass counts, or space='pca'.")
    adata = AnnData(sparse.vstack([sparse.csr_matrix(matrix.values(run)) for run in blocks(*matrix.shape)]))
    with torch.random.fork_rng(devices=[]), quiet():
        torch.manual_seed(seed)
        SCVI.setup_anndata(adata)
        model = SCVI(adata, n_latent=32, gene_likelihood="nb")
        model.train(max_epochs=20, train_size=1.0, enable_progress_bar=False, plan_kwargs={"lr": 3e-3})
    latent = model.get_latent_representation()
    model.deregister_manager(adata)
    total = assay.target_sum or float(matrix.totals.mean())

    @torch.inference_mode()
    def decode(z: np.ndarray) -> np.ndarray:
        zeros = torch.zeros(len(z), 1, device=model.device)
        decoded = model.module.generative(torch.as_tensor(z, device=model.device), zeros, zeros.long())
        return decoded["px"].scale.cpu().numpy() * total

    return latent, decode


SPACES: dict[str, Callable[[Assay, int], Space]] = {"pca": _pca, "scvi": _scvi}
