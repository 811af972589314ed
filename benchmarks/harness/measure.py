"""Time a tool on a problem, and score what it predicted."""

from scvi_perturb import evaluate

from .problem import Problem
from .process import isolated
from .timing import STEPS

COLUMNS = dict.fromkeys([*STEPS, "Total s"], ",.1f") | {"Peak GB": ".2f", "error": ".3f", "error_top": ".3f"}


def measure(target: str, problem: Problem, **arguments: object) -> dict:
    """The tool runs in its own process, and is scored here, so scoring costs it no time or memory."""
    row = isolated(target, folder=problem.folder, **arguments)
    scores = score(problem, row["scale"])
    return problem.about | row | scores | {"Total s": sum(row[step] for step in STEPS)}


def score(problem: Problem, scale: str, average: str = "counts") -> dict:
    """The mean RNA errors of the latest prediction."""
    cells = problem.read("predicted"), problem.read("observed")
    keys = problem.keys | {"protein_expression_obsm_key": None}
    return (
        evaluate(*cells, predicted_scale=scale, average=average, **keys)[["error", "error_top"]]
        .mean()
        .to_dict()
    )
