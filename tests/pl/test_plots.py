import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from scvi_perturb import evaluation as ev
from scvi_perturb import pl
from scvi_perturb.datasets import simulate_screen


@pytest.fixture
def pair(folds):
    return ev.mean_shift(folds[0].task()), folds[0].observed()


def texts(labels):
    return [label.get_text() for label in labels]


@pytest.mark.parametrize(
    ("statistic", "score"),
    [("mean", "r2_pearson_mean"), ("variance", "r2_pearson_var"), ("change", "r_change")],
)
def test_scatter_draws_what_evaluate_scores(pair, statistic, score, tmp_path):
    ax = pl.scatter(*pair, statistic, n_labels=4, save=tmp_path / "plot.png")
    r = np.corrcoef(ax.collections[0].get_offsets().T)[0, 1]
    assert (r if statistic == "change" else r**2) == pytest.approx(ev.evaluate(*pair)[score][0])
    assert len(set(texts(ax.texts)) & set(pair[0].var_names)) == 4
    assert plt.imread(tmp_path / "plot.png").std() > 0 and not plt.get_fignums()


def test_violin_marks_each_mean(pair, tmp_path):
    predicted, observed = pair
    names = list(observed.var_names[[3, 1]])
    ax = pl.violin(predicted, observed, names, target_sum=100, save=tmp_path / "plot.png")
    counts = observed[observed.obs["condition"] != "control"].to_df()
    expected = np.log1p(counts.div(counts.sum(axis=1), axis=0) * 100)[names].mean()
    np.testing.assert_allclose(ax.collections[-1].get_offsets()[:, 1], expected, rtol=1e-5)
    assert texts(ax.get_xticklabels()) == names


def test_dotplot_shows_proteins_of_several_conditions():
    mdata = simulate_screen(200, 20, n_perturbations=2, n_combinations=1)
    keys = {"perturbation_key": "perturbation", "control": "control", "separator": "+"}
    ax = pl.dotplot(mdata, mdata, "protein2", modality="prot", perturbation=["A", "B+A"], show=False, **keys)
    assert texts(ax.get_yticklabels()) == [
        "control",
        "A: predicted",
        "A: observed",
        "A+B: predicted",
        "A+B: observed",
    ]
    values = mdata["prot"].to_df()["protein2"][mdata.obs["perturbation"] == "A+B"]
    assert ax.collections[0].get_array()[-1] == pytest.approx(np.log1p(values).mean(), rel=1e-5)
    with pytest.raises(ValueError, match=r"Pass `perturbation`, one of: 'A', 'A\+B', 'B'"):
        pl.scatter(mdata, mdata, **keys)


@pytest.mark.filterwarnings("ignore")
def test_umap_holds_three_kinds_of_cell(pair, tmp_path):
    ax = pl.umap(*pair, n_cells=20, save=tmp_path / "plot.png")
    assert np.unique(ax.collections[0].get_facecolors(), axis=0, return_counts=True)[1].tolist() == [20] * 3
    assert texts(ax.get_legend().get_texts()) == ["control", "predicted", "observed"]


def test_the_table_holds_the_scores(folds, tmp_path):
    result = ev.cross_validate(None, folds, progress_bar=False)
    ax = pl.cross_validation(result, save=tmp_path / "plot.png")
    assert texts(ax.texts)[2::3] == [f"{error:.2f}" for error in result.summary["error"]]
    assert texts(ax.get_xticklabels()) == [r"$\one$", r"$\two$", "mean"]


def test_history_draws_the_curves():
    curves = {
        name: pd.DataFrame({name: [3.0, i]}, dtype=object)
        for i, name in enumerate(["elbo_train", "elbo_validation", "kl"])
    }
    assert [list(line.get_ydata()) for line in pl.history(curves, show=False).lines] == [[3, 0], [3, 1]]
    with pytest.raises(ValueError, match="Did you mean 'elbo_train'"):
        pl.history(curves, "elbo_trian")
    with pytest.raises(ValueError, match="Call train"):
        pl.history({})


def test_ax_and_show(pair, monkeypatch):
    shown = []
    monkeypatch.setattr(plt, "show", lambda: shown.append(True))
    figure, ax = plt.subplots()
    assert pl.dotplot(*pair, ax=ax) is ax and not shown and plt.get_fignums() == [figure.number]
    figure.canvas.draw()
    pl.scatter(*pair)
    assert shown == [True]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"features": "nope"}, "Unknown gene"), ({"modality": "adt"}, "Unknown modality")],
)
def test_unknown_choices_are_named(pair, arguments, message):
    with pytest.raises(ValueError, match=message):
        pl.violin(*pair, **arguments)
    assert not plt.get_fignums()
