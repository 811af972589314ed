"""TOTALVI as a predictor of perturbations, which it treats as batches."""

import anndata
import numpy as np
import scvi
import torch
from scvi.distributions import NegativeBinomial

from scvi_perturb.evaluation import Task

from .models import train_kwargs


def predict(task: Task, quick: bool) -> anndata.AnnData:
    """Counts drawn with its learned dispersions, so that it competes fairly on scores that compare cells."""
    key, protein_key, query = task.keys.perturbation_key, task.keys.protein_expression_obsm_key, task.query
    scvi.settings.seed = 0
    scvi.model.TOTALVI.setup_anndata(task.train, protein_key, batch_key=key)
    model = scvi.model.TOTALVI(task.train)
    model.train(**train_kwargs(quick))
    totals, parts = np.asarray(query.X.sum(axis=1)).reshape(-1, 1), []
    batches = list(model.adata_manager.get_state_registry(scvi.REGISTRY_KEYS.BATCH_KEY).categorical_mapping)
    # Its likelihood scales proteins by these factors, and its normalised expression leaves them out.
    efficiency = model.module.log_per_batch_efficiency.detach().exp().numpy()
    for label in task.perturbations:
        rna, protein = model.get_normalized_expression(
            query, transform_batch=label, include_protein_background=True, sample_protein_mixing=True
        )
        counts = _drawn(rna.to_numpy() * totals, model.module.px_r)
        protein[:] = _drawn(protein.to_numpy() * efficiency[:, batches.index(label)], model.module.py_r)
        parts.append(
            anndata.AnnData(counts, query.obs.assign(**{key: label}), query.var, obsm={protein_key: protein})
        )
    return anndata.concat(parts, index_unique="-")


def _drawn(means: np.ndarray, log_theta: torch.Tensor) -> np.ndarray:
    return NegativeBinomial(mu=torch.tensor(means).float(), theta=log_theta.detach().exp()).sample().numpy()
