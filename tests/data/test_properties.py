"""Seeded property tests: label parsing, feature and cell order, and save and load."""

from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st
from mudata import MuData

from scvi_perturb import evaluate
from scvi_perturb._core._labels import LabelParser
from scvi_perturb._core._quiet import quiet


def examples(n):
    return settings(max_examples=n, derandomize=True, deadline=None, database=None)


NAMES = st.text("abEe1β.(* -", min_size=1, max_size=5).map(str.strip).filter(bool)
DOSES = st.floats(1e-12, 1e12).map(lambda dose: float(f"{dose:.6g}"))
SEEDS = st.integers(0, 2**32 - 1)


@examples(100)
@given(st.dictionaries(NAMES, DOSES, max_size=4), st.sampled_from(["+", "_", "|", "::"]), st.data())
def test_every_spelling_of_a_condition_is_read_alike(doses, separator, data):
    control = f"non{separator}targeting"
    parser, condition = LabelParser.of([control, "mock"], separator), tuple(sorted(doses.items()))
    extras = st.lists(st.sampled_from([*condition, (control, 0), ("mock", np.nan)]), min_size=not doses)
    parts = data.draw(st.permutations([*condition, *data.draw(extras)]))
    joint = data.draw(st.sampled_from([separator, f" {separator} "]))
    spell = data.draw(st.sampled_from([str, "{:e}".format, np.format_float_positional]))
    label, dose = joint.join(part for part, _ in parts), joint.join(spell(float(d)) for _, d in parts)
    assert parser.condition(label, dose) == condition
    assert parser.canonical(label) == parser.label(condition)
    assert parser.condition(parser.label(condition), parser.dose_label(condition)) == condition


def shuffled(data, rng):
    """Features in any order, and each modality's cells in their own. Also the RNA's new cell order."""
    rows = rng.permutation(data.n_obs)
    if isinstance(data, MuData):
        orders = {"prot": rng.permutation(data.n_obs), "rna": rows}
        with quiet():
            return MuData(
                {m: data[m][r, rng.permutation(data[m].n_vars)].copy() for m, r in orders.items()}
            ), rows
    data = data[rows, rng.permutation(data.n_vars)].copy()
    data.obsm["adt"] = data.obsm["adt"].iloc[:, rng.permutation(4)]
    return data, rows


@examples(4)
@given(seed=SEEDS)
def test_order_changes_neither_a_prediction_nor_its_score(any_case, seed):
    case, rng = any_case, np.random.default_rng(seed)
    query, rows = shuffled(case.controls(), rng)
    case.check(case.model, query, rows=rows)
    clean, other = (case.model.predict(q, "A", output="mean") for q in (None, query))
    assert list(other.obs["source_cell"]) == list(clean.obs["source_cell"].iloc[rows])
    scores = evaluate(other, shuffled(case.data, rng)[0]), evaluate(clean, case.data)
    pd.testing.assert_frame_equal(*(table[["modality", "error", "error_top"]] for table in scores), rtol=1e-3)


@examples(4)
@given(seed=SEEDS, with_data=st.booleans(), prefix=st.sampled_from([None, "β "]))
def test_a_loaded_model_predicts_what_the_saved_one_did(any_case, seed, with_data, prefix):
    case = any_case
    data, rows = shuffled(case.data, np.random.default_rng(seed))
    with TemporaryDirectory() as folder:
        case.model.save(folder, prefix, overwrite=True, save_anndata=with_data)
        loaded = case.cls.load(folder, None if with_data else data, prefix=prefix)
    order = np.argsort(np.argsort(rows[case.data.obs["perturbation"].to_numpy()[rows] == "control"]))
    case.check(loaded, rows=slice(None) if with_data else order)
    assert loaded.history["elbo_train"].equals(case.model.history["elbo_train"])
