"""cpa-tools 0.8.8 at its defaults. This file runs in that package's Python 3.10 environment."""

import anndata
import cpa
import scvi
from harness.problem import Problem
from harness.timing import EpochTimes, scaled_up, steady, timed
from pytorch_lightning import Callback

# It validates every tenth epoch, and stops after ten more checks without a gain.
_FEWEST_EPOCHS = 110


class _Clock(EpochTimes, Callback):
    pass


def cells(folder: str, epochs: int) -> dict:
    problem, row, clock = Problem(folder), {"scale": "counts"}, _Clock()
    train, query, key = problem.read("train"), problem.read("query"), problem.keys["perturbation_key"]
    # Its setup encodes the labels, so relabelled controls join the data, in a split that it never trains on.
    asked = [
        anndata.AnnData(query.X, query.obs.assign(**{key: label}), query.var)
        for label in problem.perturbations
    ]
    adata = anndata.concat([train, *asked], index_unique="-")
    adata.obs["split"] = ["train" if i % 10 else "test" for i in range(train.n_obs)] + ["ood"] * (
        adata.n_obs - train.n_obs
    )
    del train, asked
    scvi.settings.seed = 0
    with timed(row, "Setup s"):
        cpa.CPA.setup_anndata(adata, perturbation_key=key, control_group=problem.keys["control"])
        model = cpa.CPA(adata, split_key="split")
    with timed(row, "Train s"):
        model.train(max_epochs=epochs or None, save_path=False, callbacks=[clock])
    with timed(row, "Predict s"):
        asked = adata[adata.obs["split"] == "ood"].copy()
        model.predict(asked)
    problem.write("predicted", anndata.AnnData(asked.obsm["CPA_pred"], asked.obs[[key]], asked.var[[]]))
    return scaled_up(row, epochs, _FEWEST_EPOCHS, steady(clock.epochs)) if epochs else row
