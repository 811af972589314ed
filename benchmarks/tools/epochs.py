"""Steady training epochs of our models, and of scvi-tools' own with networks of the same size."""

import inspect

import scvi
import torch
from anndata import AnnData
from harness.models import build
from harness.problem import Problem
from harness.timing import EpochTimes, steady
from lightning.pytorch import Callback

import scvi_perturb

_PRODUCTS = {"aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm", "aten::mv", "aten::addmv"}


class _Clock(EpochTimes, Callback):
    pass


class _Products(Callback):
    """The seconds that the last epoch spends in matrix products."""

    def on_train_epoch_start(self, trainer, _) -> None:
        if trainer.current_epoch == trainer.max_epochs - 1:
            self.profile = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU])
            self.profile.start()

    def on_train_end(self, *_: object) -> None:
        self.profile.stop()
        self.seconds = (
            sum(e.self_cpu_time_total for e in self.profile.key_averages() if e.key in _PRODUCTS) / 1e6
        )


def _settings(name: str, epochs: int, callbacks: list[Callback]) -> dict:
    scvi.settings.seed = 0
    return {
        "max_epochs": epochs,
        "batch_size": getattr(scvi_perturb, name)._batch_size,
        "train_size": 1.0,
        "accelerator": "cpu",
        "enable_progress_bar": False,
        "callbacks": callbacks,
    }


def _row(model, settings: dict, seconds: float) -> dict:
    return {
        "Weights": sum(weights.numel() for weights in model.module.parameters()),
        "Batch": settings["batch_size"],
        "Cells/s": model.adata.n_obs / seconds,
    }


def ours(folder: str, name: str, epochs: int, **train_kwargs: object) -> dict:
    problem, clock, products = Problem(folder), _Clock(), _Products()
    settings = _settings(name, epochs + 1, [clock, products])
    model = build(name, problem.read("train"), problem.keys, gene_likelihood="nb")
    model.train(**settings, **train_kwargs)
    # The profiler slows everything between the products, so the whole is taken from the other epochs.
    seconds = steady(clock.epochs[:-1])
    return _row(model, settings, seconds) | {"Outside products": 1 - products.seconds / seconds}


def stock(folder: str, name: str, epochs: int) -> dict:
    """The counterpart of our model `name`."""
    adata, clock = Problem(folder).read("train"), _Clock()
    settings = _settings(name, epochs, [clock])
    defaults = inspect.signature(getattr(scvi_perturb, name)).parameters
    sizes = {key: defaults[key].default for key in ("n_hidden", "n_latent", "n_layers", "dropout_rate")}
    if name == "SCPRAM":
        scvi.model.SCVI.setup_anndata(adata)
        model = scvi.model.SCVI(adata, gene_likelihood="nb", **sizes)
        model.train(**settings)
    else:
        model = _totalvi(adata, **sizes)
        model.train(**settings, early_stopping=False, reduce_lr_on_plateau=False)
    return _row(model, settings, steady(clock.epochs))


def _totalvi(adata: AnnData, n_layers: int, dropout_rate: float, **sizes: int) -> scvi.model.TOTALVI:
    scvi.model.TOTALVI.setup_anndata(adata, "protein")
    for side in ("encoder", "decoder"):
        sizes |= {f"n_layers_{side}": n_layers, f"dropout_rate_{side}": dropout_rate}
    return scvi.model.TOTALVI(adata, gene_likelihood="nb", empirical_protein_background_prior=False, **sizes)
