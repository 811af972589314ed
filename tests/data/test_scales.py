"""The scale of a matrix is found, and its counts recovered, or it is refused."""

import numpy as np
import pytest
from scipy import sparse

from scvi_perturb._core._matrix import Matrix
from scvi_perturb.datasets import simulate_cell_types

COUNTS = simulate_cell_types(1000, 400, depth=600).X.toarray().astype(float)


def normalised(total=1e4):
    return total * COUNTS / COUNTS.sum(1, keepdims=True)


def read(x, expected=None):
    return Matrix.of(x).checked("X", expected)


SCALES = {
    "counts": COUNTS,
    "normalised counts": normalised(),
    "log counts": np.log1p(normalised()),
    "log2 counts": np.log2(1 + normalised(1e6)),
    "log10 counts": np.log10(1 + normalised(600)),
}


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("n_genes", [400, 60], ids=["all genes", "subset after normalising"])
def test_counts_are_recovered(scale, n_genes):
    x = SCALES[scale][:, :n_genes]
    matrix = read(sparse.csr_matrix(x))
    assert matrix.scale == scale
    np.testing.assert_array_equal(matrix.values(slice(None)), COUNTS[:, :n_genes])
    for cell in range(20):
        alone = read(x[[cell]], scale)
        assert alone.scale == scale
        np.testing.assert_array_equal(alone.values(slice(None))[0], COUNTS[cell, :n_genes])


def test_a_normalised_cell_may_be_whole_by_chance():
    cell = read(np.array([[400.0, 0, 800, 8800]]), "normalised counts")
    assert cell.scale == "normalised counts" and cell.values(slice(None)).tolist() == [[1, 0, 2, 22]]
    assert read(COUNTS, "normalised counts").scale == "counts"


@pytest.mark.parametrize("total", [600, 1e4])
@pytest.mark.parametrize("precision", [1, 2, 3, "float16"])
def test_rounded_logs_stay_logs_and_are_valid_queries(total, precision):
    x = np.log1p(normalised(total))
    x = x.astype(precision) if precision == "float16" else x.round(precision)
    matrix = read(x)
    assert matrix.scale in ("log counts", "log values")
    truth = COUNTS if matrix.scale == "log counts" else x
    np.testing.assert_allclose(matrix.values(slice(None)), truth, rtol=0.05)
    for size in (1, 6, 40):
        queries = [x[start : start + size] for start in range(0, 200, 10)]
        assert {read(query, matrix.scale).scale for query in queries} == {matrix.scale}


@pytest.mark.parametrize("decimals", [2, 5])
def test_rounded_means_are_not_taken_for_counts(decimals):
    means = np.random.default_rng(0).lognormal(-2, 2, (100, 400)).round(decimals)
    means[:, 0] = 10.0**-decimals
    with pytest.raises(ValueError, match="cannot be recovered"):
        read(means)


def test_empty_cells_are_no_evidence():
    x = np.log1p(normalised() * np.random.default_rng(0).uniform(0.5, 2, COUNTS.shape))
    x[30:] = 0
    assert read(x).scale == "log values"
    assert read(x[-3:], "log2 counts").scale == "log2 counts"


@pytest.mark.parametrize("rows", [[3], slice(500, None)], ids=["one cell", "half"])
@pytest.mark.parametrize(
    ("most", "some"),
    [
        (SCALES["log counts"], np.minimum(COUNTS, 15)),
        (SCALES["log counts"], np.log2(1 + normalised())),
        (SCALES["log counts"], normalised()),
        (COUNTS, SCALES["log counts"]),
        (SCALES["log counts"] * np.random.default_rng(0).uniform(0.9, 1, 400), np.minimum(COUNTS, 15)),
    ],
    ids=["low counts in logs", "log2 in logs", "unlogged in logs", "logs in counts", "counts in smooth logs"],
)
def test_mixed_scales_are_refused(most, some, rows):
    x = most.copy()
    x[rows] = some[rows]
    with pytest.raises(ValueError, match=r"mixes scales.*normalise all cells together"):
        read(x)
