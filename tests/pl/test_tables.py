"""The plots of the tables that the models return."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex

from scvi_perturb import pl
from scvi_perturb.pl._canvas import COLOURS

# Each would fail to parse as a formula.
A, B, C, D = NAMES = [rf"$\name{letter}$" for letter in "abcd"]


def texts(labels):
    return [label.get_text() for label in labels]


def widths(ax):
    return [bar.get_width() for bar in ax.patches]


@pytest.fixture
def save(tmp_path):
    return tmp_path / "plot.png"


@pytest.fixture
def changes():
    lfc = np.array([1, 3, -0.2, -2])
    columns = {"score": [5, 2, -1, -4], "lfc": lfc, "lfc_low": lfc - 0.5, "lfc_high": lfc + 0.25}
    return pd.DataFrame(columns | {"modality": ["rna", "protein", "protein", "rna"]}, NAMES)


@pytest.fixture
def verdicts():
    index = pd.MultiIndex.from_product([["drug"], [A, B, C]])
    columns = {"confidence": [0.1, 0.9, 0.5], "expected_error": [0.8, 0.2, 0.4], "noise": [0.03, 0.01, 0.02]}
    return pd.DataFrame(columns | {"trusted": [False, True, True]}, index)


@pytest.fixture
def surface():
    index = pd.MultiIndex.from_product([[0, 1e-6], [0, 10, 100]], names=[A, B])
    return pd.DataFrame({"response": np.arange(6.0), C: np.arange(6.0) * 2}, index)


def test_differential_expression_draws_the_top_scores_with_intervals(changes, save):
    ax = pl.differential_expression(changes, 1, save=save)
    intervals, points = ax.collections
    assert texts(ax.get_yticklabels()) == [A, D] and ax.yaxis_inverted()
    assert points.get_offsets().tolist() == [[1, 0], [-2, 1]]
    assert [line[:, 0].tolist() for line in intervals.get_segments()] == [[0.5, 1.25], [-2.5, -1.75]]


def test_an_interval_that_includes_zero_is_grey(changes, save):
    ax = pl.differential_expression(changes, modality="protein", save=save)
    assert texts(ax.get_yticklabels()) == [B, C]
    assert [to_hex(c) == COLOURS["control"] for c in ax.collections[1].get_facecolors()] == [False, True]


def test_confidence_sorts_by_error_and_marks_the_untrusted(verdicts, save):
    ax = pl.confidence(verdicts, save=save)
    assert texts(ax.get_yticklabels()) == [B, C, A] and widths(ax) == [0.2, 0.4, 0.8]
    assert texts(ax.texts)[:3] == ["0.90", "0.50", "0.10, not trusted"]
    assert ax.collections[0].get_offsets()[:, 0].tolist() == [0.01, 0.02, 0.03]
    assert [to_hex(bar.get_facecolor()) == COLOURS["control"] for bar in ax.patches] == [False, False, True]


def test_ranking_puts_the_confidence_beside_each_rank(verdicts, save):
    ax = pl.ranking(verdicts.assign(rank=[2, 3, 1], score=[-2, -3, -1]), 2, save=save)
    assert texts(ax.get_yticklabels()) == [f"1. {C}", f"2. {A}"] and widths(ax) == [-1, -2]
    notes = [(text.get_position()[1], text.get_text()) for text in ax.texts[:2]]
    assert notes == [(0, "0.50"), (1, "0.10, not trusted")]


def test_borrowed_writes_each_share(save):
    ax = pl.borrowed(pd.DataFrame([[0.7, 0.2, 0.1], [0, 1, 0]], [A, B], [C, D, "global shift"]), save=save)
    assert texts(ax.texts) == ["70%", "20%", "10%", "0%", "100%", "0%"]
    assert texts(ax.get_xticklabels()) == [C, D, "global shift"] and texts(ax.get_yticklabels()) == [A, B]


def test_similarity_puts_like_beside_like(save):
    angles = np.array([0, 2, 0.1, 2.2])
    table = pd.DataFrame(np.cos(angles[:, None] - angles), NAMES, NAMES)
    ax = pl.similarity(table, save=save)
    order = texts(ax.get_yticklabels())
    assert set(order[:2]) in ({A, C}, {B, D}) and texts(ax.get_xticklabels()) == order
    np.testing.assert_allclose(ax.images[0].get_array(), table.loc[order, order])
    assert pl.similarity(table.iloc[:1, :1], save=save).images[0].get_array().tolist() == [[1]]


def test_dose_response_draws_curves_from_dose_zero(surface, save):
    ax = pl.dose_response(surface.loc[1e-6], [C], save=save)
    assert ax.lines[0].get_xydata().tolist() == [[0, 6], [10, 8], [100, 10]] and ax.get_xlim()[0] < 0
    assert ax.get_xlabel() == f"Dose of {B}" and texts(ax.get_legend().texts) == [C]


def test_dose_response_draws_a_surface_with_the_first_part_across(surface, save):
    ax = pl.dose_response(surface, save=save)
    assert ax.images[0].get_array().tolist() == [[0, 3], [1, 4], [2, 5]] and not ax.yaxis_inverted()
    assert (ax.get_xlabel(), texts(ax.get_xticklabels())) == (f"Dose of {A}", ["0", "1e-06"])
    assert (ax.get_ylabel(), texts(ax.get_yticklabels())) == (f"Dose of {B}", ["0", "10", "100"])


def test_disentanglement_draws_both_states_beside_chance(save):
    table = pd.DataFrame({"basal": [0.1, 0.55], "composed": [0.9, 1], "chance": [0.05, 0.5]}, [A, B])
    ax = pl.disentanglement(table, save=save)
    assert widths(ax) == [0.1, 0.55, 0.9, 1] and texts(ax.get_yticklabels()) == [A, B]
    assert [line[0, 0] for line in ax.collections[0].get_segments()] == [0.05, 0.5]


@pytest.mark.parametrize(
    "name",
    [
        "borrowed",
        "confidence",
        "differential_expression",
        "disentanglement",
        "dose_response",
        "ranking",
        "similarity",
    ],
)
@pytest.mark.parametrize("table", [None, pd.DataFrame(), pd.DataFrame({"other": [1]})])
def test_the_wrong_table_is_refused(name, table):
    with pytest.raises(ValueError, match="Pass the table that"):
        getattr(pl, name)(table)


def test_bad_choices_are_refused(changes, surface):
    for call, message in [
        (lambda: pl.differential_expression(changes, 0), "1 or more"),
        (lambda: pl.differential_expression(changes, modality="adt"), "Unknown modality"),
        (lambda: pl.dose_response(surface, "CD4"), "Unknown feature"),
        (lambda: pl.dose_response(surface, ["response", C]), "one feature"),
        (lambda: pl.borrowed(pd.DataFrame({"global shift": np.ones(100)})), "groupby"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
