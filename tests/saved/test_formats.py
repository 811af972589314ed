"""Models saved by released versions must open, and predict what they predicted then."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

from scvi_perturb import SCPRAM, MultiCPA


@pytest.mark.parametrize("format_name", ["format_1"])
@pytest.mark.parametrize(
    ("cls", "asked"), [(SCPRAM, {}), (MultiCPA, {"perturbations": "A+C", "doses": "3+10"})]
)
def test_a_released_model_gives_its_recorded_predictions(format_name, cls, asked):
    folder = Path(__file__).parent / format_name / cls.__name__.lower()
    model, recorded = cls.load(folder, adata=False), np.load(folder / "recorded.npz")
    obs = pd.DataFrame({key[4:]: recorded[key] for key in recorded if key.startswith("obs_")}).rename(
        index=str
    )
    query = AnnData(recorded["X"], obs, pd.DataFrame(index=model.get_var_names()))
    if "protein" in recorded:
        query.obsm["protein"] = pd.DataFrame(recorded["protein"], obs.index).add_prefix("protein")
    predicted = model.predict(query, output="mean", **asked)
    np.testing.assert_allclose(predicted.X, recorded["predicted"], rtol=1e-3)
    np.testing.assert_allclose(
        predicted.obs[["confidence", "expected_error"]], recorded["verdicts"], rtol=1e-3
    )
    if "protein" in recorded:
        np.testing.assert_allclose(predicted.obsm["protein"], recorded["predicted_protein"], rtol=1e-3)
    assert len(model.history["elbo_train"]) == 10
