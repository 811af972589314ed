"""Run models and baselines over folds."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd
from mudata import MuData
from tqdm.auto import tqdm

from .._core._locate import Data
from .._core._messages import listing
from .._core._schema import RECORD
from ._baselines import COMBINATION_BASELINES, CONTEXT_BASELINES
from ._evaluate import evaluate
from ._folds import Fold, Task
from ._results import CASE, CEILING, CrossValidation

Predictor = Callable[[Task], Data]


def cross_validate(
    model: type | Predictor | Mapping[str, type | Predictor] | None,
    folds: Sequence[Fold],
    *,
    baselines: Mapping[str, Predictor] | None = None,
    setup_kwargs: Mapping[str, Any] | None = None,
    model_kwargs: Mapping[str, Any] | None = None,
    train_kwargs: Mapping[str, Any] | None = None,
    predict_kwargs: Mapping[str, Any] | None = None,
    progress_bar: bool = True,
    **evaluate_kwargs: Any,
) -> CrossValidation:
    """Score a model on held-out data, beside simple baselines and a noise ceiling.

    Parameters
    ----------
    model
        A model class of this package; a function from a :class:`Task` to its prediction; several of
        these by name; or None for the baselines alone.
    folds
        From :func:`hold_out_contexts` or :func:`hold_out_combinations`.
    baselines
        Functions by name, in place of the four that suit the folds.
    setup_kwargs, model_kwargs, train_kwargs, predict_kwargs
        For a model class. Its setup also gets the folds' keys, with `groupby` as `cell_type_key` if it
        takes one, or else as a covariate. An ``output`` in `predict_kwargs` applies to the default
        baselines too.
    progress_bar
        Show the progress over folds.
    **evaluate_kwargs
        Such as `target_sum` and `n_top`, for :func:`evaluate`. `predicted_scale` applies to `model` alone.

    Returns
    -------
    The scores, their summary, and a verdict that says where a baseline wins.

    Examples
    --------
    >>> from scvi_perturb.datasets import simulate_cell_types
    >>> from scvi_perturb.evaluation import hold_out_contexts
    >>> adata = simulate_cell_types(n_cells=600, n_cell_types=3)
    >>> folds = hold_out_contexts(adata, "cell_type", perturbation_key="condition", control="control")
    >>> result = cross_validate(None, folds, progress_bar=False)
    >>> print(result.summary.loc[("rna", "no change"), "error"].round(2))
    1.0
    """
    if not (isinstance(folds, Sequence) and folds and all(isinstance(fold, Fold) for fold in folds)):
        raise ValueError("`folds` must be a list from hold_out_contexts or hold_out_combinations.")
    if not isinstance(model, Mapping):
        model = {} if model is None else {getattr(model, "__name__", "model"): model}
    steps = {"setup": setup_kwargs, "model": model_kwargs, "train": train_kwargs, "predict": predict_kwargs}
    options = {step: dict(kwargs or {}) for step, kwargs in steps.items()}
    models = {}
    for name, method in model.items():
        if not callable(method):
            raise ValueError(
                f"Each fold trains anew. Pass a model's class or a function, not a {type(method).__name__}."
            )
        is_class = isinstance(method, type)
        models[name] = partial(_fit_and_predict, method, options) if is_class else method
    output = options["predict"].get("output", "sample")
    tables = []
    for fold in (bar := tqdm(folds, "Cross-validating", unit="fold", disable=not progress_bar)):
        bar.set_postfix_str(fold.name)
        table = pd.concat(_score_fold(fold, models, baselines, output, evaluate_kwargs), ignore_index=True)
        # Half the cells are noisier, so the ceiling takes its marks from the whole, which comes first.
        cases = [column for column in CASE if column in table]
        table["within_noise"] = table.groupby(cases)["within_noise"].transform("first")
        tables.append(table)
    return CrossValidation(pd.concat(tables, ignore_index=True))


def _score_fold(
    fold: Fold,
    models: Mapping[str, Predictor],
    baselines: Mapping[str, Predictor] | None,
    output: str,
    evaluate_kwargs: dict[str, Any],
) -> Iterator[pd.DataFrame]:
    observed = fold.observed()

    def score(name: str, role: str, predicted: Data, truth: Data) -> pd.DataFrame:
        scale: dict[str, Any] = {} if role == "model" else {"predicted_scale": None}
        table = evaluate(predicted, truth, keys=fold.keys, **(evaluate_kwargs | scale))
        return pd.concat(
            [pd.DataFrame({"fold": fold.name, "method": name, "role": role}, table.index), table], axis=1
        )

    task = fold.task()
    if baselines is None:
        is_seen = set(task.conditions) <= {condition for _, condition in task._design.cells}
        usual = CONTEXT_BASELINES if is_seen else COMBINATION_BASELINES
        runs = {name: partial(run, task, output=output, seed=fold.seed) for name, run in usual.items()}
    else:  # A user's function may change its task, so each gets its own.
        runs = {name: partial(_on_new_task, run, fold) for name, run in baselines.items()}
    if clashes := set(models) & {*runs, CEILING}:
        raise ValueError(f"{listing(clashes)} is the name of a baseline. Give the model another.")
    # The baselines run first: they are quick, and meet any fault in the data before a model trains.
    scored = [score(name, "baseline", run(), observed) for name, run in runs.items()]
    for name, predict in models.items():
        table = score(name, "model", _on_new_task(predict, fold), observed)
        _require_complete(name, table, scored)
        yield table
    yield from scored
    if halves := fold.halves():
        halves[0].uns[RECORD] = task._record("sample")
        yield score(CEILING, "ceiling", *halves)


def _on_new_task(predict: Predictor, fold: Fold) -> Data:
    return predict(fold.task())


def _require_complete(name: str, table: pd.DataFrame, baselines: list[pd.DataFrame]) -> None:
    """A mean over fewer conditions could not be compared with the baselines'."""
    columns = [column for column in ("perturbation", "dose", "group") if column in table]
    for reference in baselines[:1]:
        wanted, got = ({" / ".join(row) for row in t[columns].to_numpy()} for t in (reference, table))
        if wanted - got:
            raise ValueError(
                f"{name} did not predict {listing(sorted(wanted - got))}. "
                "Return every query cell under each of task.perturbations."
            )


def _fit_and_predict(cls: Any, options: dict[str, dict[str, Any]], task: Task) -> Data:
    keys, data = task.keys, task.train
    setup = getattr(cls, "setup_mudata" if isinstance(data, MuData) else "setup_anndata", None)
    if setup is None or not hasattr(cls, "predict"):
        raise ValueError(
            f"{cls.__name__} cannot predict from a {type(data).__name__}. Pass an AnnData, or a function "
            "that takes a Task and returns the prediction."
        )
    names = zip(("rna_layer", "protein_layer"), keys.modality_names(data), strict=True)
    offered = vars(keys) | {
        "cell_type_key": keys.groupby,
        "rna_layer": keys.layer,
        "modalities": {role: name for role, name in names if name is not None},
    }
    accepted = inspect.signature(setup).parameters
    if "cell_type_key" not in accepted:
        offered["categorical_covariate_keys"] = keys.groupby and [keys.groupby]
    if keys.dose_key is not None and "dose_key" not in accepted:
        raise ValueError(f"{cls.__name__} has no doses. Leave out `dose_key`, and put the dose in the label.")
    arguments = {name: value for name, value in offered.items() if name in accepted and value is not None}
    setup(data, **arguments | options["setup"])
    model = cls(data, **options["model"])
    try:
        model.train(**({"enable_progress_bar": False} | options["train"]))
        doses = {} if task.doses is None else {"doses": task.doses}
        return model.predict(task.query, perturbations=task.perturbations, **doses, **options["predict"])
    finally:
        model.deregister_manager(data)
