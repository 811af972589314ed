"""SCPRAM and MultiCPA, set up from the keys of a fold."""

from collections.abc import Callable

import scvi
from anndata import AnnData

from scvi_perturb import SCPRAM, MultiCPA
from scvi_perturb.evaluation import Task


def build(
    name: str, adata: AnnData, keys: dict, labels: bool = True, proteins: bool = True, **kwargs: object
):
    """An untrained model. SCPRAM may go without the cell types' `labels`, and MultiCPA without `proteins`."""
    given = adata, keys["perturbation_key"], keys["control"]
    if name == "SCPRAM":
        SCPRAM.setup_anndata(*given, cell_type_key=keys["groupby"] if labels else None)
        return SCPRAM(adata, **kwargs)
    protein_key = keys["protein_expression_obsm_key"] if proteins else None
    MultiCPA.setup_anndata(*given, protein_expression_obsm_key=protein_key)
    return MultiCPA(adata, **kwargs)


def train_kwargs(quick: bool, accelerator: str = "cpu") -> dict:
    return {"max_epochs": 2 if quick else None, "accelerator": accelerator, "enable_progress_bar": False}


def trained(name: str, task: Task, quick: bool, **options: object):
    """A model that has seen only the task's training cells. `options` are those of :func:`build`."""
    scvi.settings.seed = 0
    model = build(name, task.train, vars(task.keys), **options)
    model.train(**train_kwargs(quick))
    model.deregister_manager(task.train)
    return model


def predictor(name: str, quick: bool, **options: object) -> Callable[[Task], AnnData]:
    """For `cross_validate`."""
    return lambda task: trained(name, task, quick, **options).predict(task.query, task.perturbations)
