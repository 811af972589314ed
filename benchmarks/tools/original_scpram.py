"""scpram 0.0.3 at its defaults."""

import scanpy as sc
import torch
from harness.problem import Problem
from harness.timing import scaled_up, timed
from scpram.models import SCPRAM

_DEFAULT_EPOCHS = 100


def cells(folder: str, epochs: int) -> dict:
    problem, row = Problem(folder), {"scale": "log values"}
    train, keys, (label,) = problem.read("train"), problem.keys, problem.perturbations
    context = problem.read("query").obs[keys["groupby"]].iloc[0]
    sc.pp.normalize_total(train)
    sc.pp.log1p(train)
    torch.manual_seed(0)
    with timed(row, "Setup s"):
        model = SCPRAM(input_dim=train.n_vars)
    with timed(row, "Train s"):
        if epochs:  # It has no hooks, so the epoch that warms up is a call of its own.
            model.train_SCPRAM(train, epochs=1)
            with timed(row, "later epochs"):
                model.train_SCPRAM(train, epochs=epochs - 1)
        else:
            model.train_SCPRAM(train)
    names = {"condition_key": keys["perturbation_key"], "cell_type_key": keys["groupby"]}
    names |= {"ctrl_key": keys["control"], "stim_key": label, "pred_key": label}
    with timed(row, "Predict s"):
        predicted = model.predict(train, context, names)
    problem.write("predicted", predicted)
    return scaled_up(row, epochs, _DEFAULT_EPOCHS, row["later epochs"] / (epochs - 1)) if epochs else row
