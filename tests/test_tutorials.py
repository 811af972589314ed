import os
import re
from pathlib import Path

import pytest

nbformat = pytest.importorskip("nbformat")
nbclient = pytest.importorskip("nbclient")

TUTORIALS = Path(__file__).parents[1] / "tutorials"
STUDIES = {
    "scpram_kang.ipynb": ["kang2018.h5ad"],
    "multicpa_screens.ipynb": ["papalexi2021.h5mu"],
    "can_i_trust_this.ipynb": ["kang2018.h5ad", "haber2017_hpoly.h5ad"],
}


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def n_pictures(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


def test_every_tutorial_is_listed():
    assert {path.name for path in TUTORIALS.glob("*.ipynb")} == set(STUDIES)


@pytest.mark.parametrize("name", STUDIES)
def test_stored_outputs_are_complete_small_and_clean(name):
    notebook = nbformat.read(TUTORIALS / name, as_version=4)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert n_pictures(notebook) >= 3 and (TUTORIALS / name).stat().st_size < 1e6
    for output in outputs(notebook):
        assert output.output_type != "error"
        assert not re.search(r"Warning|it/s|(?<!\w)/\w+/\w+", output.get("text", ""))


@pytest.mark.parametrize("name", STUDIES)
def test_tutorial_runs_at_a_small_size(name, tmp_path, monkeypatch):
    folder = os.environ.get("SCVI_PERTURB_DATA")
    if not folder or not all(Path(folder, study).exists() for study in STUDIES[name]):
        pytest.skip(f"SCVI_PERTURB_DATA is not a folder that holds {' and '.join(STUDIES[name])}")
    monkeypatch.setenv("SCVI_PERTURB_DATA", str(Path(folder).resolve()))
    monkeypatch.setenv("SCVI_PERTURB_SMALL", "1")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(TUTORIALS / name, as_version=4)
    nbclient.NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    assert n_pictures(notebook) >= 3
