import re
import subprocess
import sys

import matplotlib.pyplot as plt
import pytest

from scvi_perturb.__main__ import main


def test_demo_beats_simple_baselines_and_saves_its_figure(tmp_path):
    run = subprocess.run(
        [sys.executable, "-m", "scvi_perturb"], cwd=tmp_path, capture_output=True, encoding="utf-8"
    )
    assert run.returncode == 0, run.stderr

    def errors(method):
        return [float(word) for word in re.search(rf"^{method}((?: +[\d.]+)+)$", run.stdout, re.M)[1].split()]

    assert errors("SCPRAM")[0] < errors("mean shift")[0] < 1
    rna, protein = errors("MultiCPA")
    assert rna < 0.5 and protein < 0.5
    assert len(errors("ridge")) == 2
    assert "simulated" in run.stdout and "100%" in run.stdout + run.stderr
    (figure,) = tmp_path.iterdir()
    assert figure.name == "scvi_perturb_demo.png" and figure.name in run.stdout
    assert plt.imread(figure).std() > 0


@pytest.mark.parametrize("name", ["missing/figure.png", "figure.docx"])
def test_demo_refuses_a_bad_path_before_training(name, tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["--figure", str(tmp_path / name)])
    printed = capsys.readouterr()
    assert "Cannot save" in printed.err and not printed.out
