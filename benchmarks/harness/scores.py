"""Tables of cross-validated scores, for the papers' experiments."""

from collections.abc import Sequence

import pandas as pd

from scvi_perturb.evaluation import Fold, cross_validate

from .table import Table


def validated(models: dict, folds: Sequence[Fold], **kwargs: object) -> pd.DataFrame:
    """The scores of the models, baselines and ceiling, on the effects that stand out from noise."""
    return cross_validate(models, folds, progress_bar=False, **kwargs).clear


class ScoreTable(Table):
    """Each method's mean scores. `leading` names the columns that tell the runs apart."""

    def __init__(self, title: str, note: str, scores: Sequence[str], leading: Sequence[str] = ()) -> None:
        self.scores = list(scores)
        formats = {score: ".0f" if score == "common_degs" else ".3f" for score in scores}
        super().__init__(title, note, dict.fromkeys([*leading, "Method"], "") | {"Effects": "d"} | formats)

    def add_means(self, scores: pd.DataFrame, **labels: object) -> None:
        for modality, part in scores.groupby("modality", sort=False):
            for method, rows in part.groupby("method", sort=False):
                row = labels | {"Modality": modality, "Method": method, "Effects": len(rows)}
                self.add(row | rows[self.scores].mean().to_dict())
