"""Two CPU processes learn what one does. Lightning starts them by running this file as a script."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import scvi
import torch

from scvi_perturb import SCPRAM, MultiCPA, evaluate
from scvi_perturb.datasets import simulate_screen

NAMES = ("SCPRAM", "MultiCPA concat", "MultiCPA poe")


def train(name, **options):
    mdata = simulate_screen(601, 40, n_proteins=3, n_perturbations=2, n_combinations=1, effect_size=1.5)
    mdata["prot"].X[::2] = float("nan")
    keys = {"perturbation_key": "perturbation", "control": "control", "batch_key": "batch"}
    if name == "SCPRAM":
        SCPRAM.setup_anndata(mdata["rna"], **keys)
        model = SCPRAM(mdata["rna"], n_hidden=32, n_latent=8)
    else:
        MultiCPA.setup_mudata(mdata, **keys, modalities={"rna_layer": "rna", "protein_layer": "prot"})
        model = MultiCPA(mdata, name.split()[1], n_hidden=32, n_latent=8)
    model.train(12, accelerator="cpu", batch_size=64, enable_progress_bar=False, **options)
    scores = evaluate(model.predict(None, ["A", "B", "A+B"], output="mean"), model.adata)
    return model, float(scores.query("modality == 'rna'")["error"].mean())


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    results, working = tmp_path_factory.mktemp("results"), tmp_path_factory.mktemp("working")
    loopback = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    environment = os.environ | loopback | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, __file__, results], cwd=working, env=environment, capture_output=True, timeout=300
    )
    assert done.returncode == 0, done.stderr.decode()
    return results, working, done.stderr.decode()


@pytest.mark.parametrize("name", NAMES)
def test_both_ranks_hold_the_same_weights_with_the_accuracy_of_one_process(run, name):
    first, second = (torch.load(run[0] / f"{name} {rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)
    torch.manual_seed(0)
    error = train(name)[1]
    assert error < 0.3 and first["error"] == pytest.approx(error, abs=0.05)
    saved = (SCPRAM if name == "SCPRAM" else MultiCPA).load(run[0] / name)
    torch.testing.assert_close(saved.module.state_dict(), first["weights"], rtol=0, atol=0)
    assert list(saved.history["train_loss"].index) == list(range(12))


def test_it_leaves_no_litter_and_no_warning(run):
    assert list(run[1].iterdir()) == [] and "Warning" not in run[2] and "early_stopping" not in run[2]


if __name__ == "__main__":
    assert scvi.settings.seed is None  # The ranks must agree without one.
    torch.manual_seed(int(os.environ.get("LOCAL_RANK", 0)))
    for name in NAMES:
        model, error = train(name, devices=2, strategy="ddp")
        model.save(Path(sys.argv[1], name))
        result = {"weights": model.module.state_dict(), "error": error}
        torch.save(result, Path(sys.argv[1], f"{name} {model.trainer.global_rank}.pt"))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
