"""Every public call, in the order of an analysis."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import scvi
from harness.data import CONTEXT_KEYS, SCREEN_KEYS
from harness.models import train_kwargs
from harness.timing import timed

from scvi_perturb import SCPRAM, MultiCPA, cross_validate, datasets, evaluate, pl
from scvi_perturb.evaluation import hold_out_combinations, hold_out_contexts

# The label, the name under which later calls find the result, and the call.
CALLS = [
    ("setup", None, lambda s: s.setup(s.train)),
    ("constructor", "model", lambda s: s.cls(s.train)),
    ("train", None, lambda s: s.model.train(**s.train_kwargs)),
    ("predict", "predicted", lambda s: s.model.predict(s.query, s.labels)),
    ("predict_profiles", None, lambda s: s.model.predict_profiles(s.query, s.labels)),
    ("get_latent_representation", None, lambda s: s.model.get_latent_representation()),
    ("get_normalized_expression", None, lambda s: s.model.get_normalized_expression()),
    ("differential_expression", None, lambda s: s.model.differential_expression(s.query, s.labels[0])),
    ("get_confidence", None, lambda s: s.model.get_confidence(s.query, s.labels)),
    ("evaluate", None, lambda s: evaluate(s.predicted, s.observed)),
    (
        "cross_validate, one fold",
        "result",
        lambda s: cross_validate(s.cls, [s.fold], train_kwargs=s.train_kwargs),
    ),
    ("pl.scatter", None, lambda s: pl.scatter(s.predicted, s.observed, **s.one, **s.drawn)),
    ("pl.umap", None, lambda s: pl.umap(s.predicted, s.observed, **s.one, **s.drawn)),
    ("pl.violin", None, lambda s: pl.violin(s.predicted, s.observed, **s.one, **s.drawn)),
    ("pl.dotplot", None, lambda s: pl.dotplot(s.predicted, s.observed, modality="rna", **s.drawn)),
    ("pl.cross_validation", None, lambda s: pl.cross_validation(s.result, modality="rna", **s.drawn)),
    ("pl.history", None, lambda s: pl.history(s.model, **s.drawn)),
    ("save", None, lambda s: s.model.save(s.folder / "model")),
    ("load", None, lambda s: s.cls.load(s.folder / "model")),
]
OWN_CALLS = {
    "SCPRAM": [("get_borrowed", None, lambda s: s.model.get_borrowed(s.query))],
    "MultiCPA": [
        ("rank_perturbations", None, lambda s: s.model.rank_perturbations(synergy=True)),
        ("get_disentanglement", None, lambda s: s.model.get_disentanglement()),
    ],
}


def _start(name: str, folder: Path, quick: bool, **sizes: int) -> SimpleNamespace:
    s = SimpleNamespace(folder=folder, train_kwargs=train_kwargs(quick))
    if name == "SCPRAM":
        s.fold = hold_out_contexts(datasets.simulate_cell_types(**sizes), "cell_type", **CONTEXT_KEYS)[2]
        s.cls, s.setup = SCPRAM, lambda x: SCPRAM.setup_anndata(x, cell_type_key="cell_type", **CONTEXT_KEYS)
    else:
        modalities = {"rna_layer": "rna", "protein_layer": "prot"}
        s.fold = hold_out_combinations(datasets.simulate_screen(**sizes), **SCREEN_KEYS)[0]
        s.cls, s.setup = MultiCPA, lambda x: MultiCPA.setup_mudata(x, modalities=modalities, **SCREEN_KEYS)
    task = s.fold.task()
    s.train, s.query, s.labels, s.observed = task.train, task.query, task.perturbations, s.fold.observed()
    s.one = {"perturbation": s.labels[0], "modality": "rna"}
    s.drawn = {"show": False, "save": folder / "plot.png"}
    return s


def run(name: str, quick: bool, **sizes: int) -> Iterator[dict]:
    scvi.settings.seed = 0
    with TemporaryDirectory() as folder:
        state = _start(name, Path(folder), quick, **sizes)
        for label, kept_as, call in CALLS + OWN_CALLS[name]:
            row = {"Call": label}
            with timed(row, "Seconds"):
                result = call(state)
            if kept_as:
                setattr(state, kept_as, result)
            yield row
