"""What MultiCPA learned about perturbations, doses and covariates."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from .._core._cells import Tensors
from .._core._labels import as_list, as_text
from .._core._locate import Data
from .._core._messages import unknown
from .._core._posterior import PosteriorMixin, feature_positions
from .._core._profiles import ProfilesMixin
from .._core._reading import require_known_parts
from ._prediction import CompositionMixin

_CELLS_FOR_CLASSIFIERS, _FEWEST_IN_CLASS = 5000, 6


class ExplainingMixin(CompositionMixin, ProfilesMixin, PosteriorMixin):
    """Embeddings, dose responses and disentanglement."""

    def get_perturbation_embeddings(self) -> pd.DataFrame:
        """What each single perturbation, at its top dose, adds to a cell's latent state."""
        self._require_trained()
        weights = self.module.perturbations.weight.detach().cpu().numpy()
        return pd.DataFrame(weights, pd.Index(self._schema.perturbations, name="perturbation"), copy=True)

    @torch.no_grad()
    def get_perturbation_similarity(self) -> pd.DataFrame:
        """How alike single perturbations act: the cosine of their mean changes in all features.

        Changes are those of the training controls, at the top dose and on the log1p scale. The embeddings'
        own cosines mislead, as perturbations without any effect share a direction that the decoder ignores.
        """
        schema, calibration = self._schema, self._calibration()
        conditions = [(), *((part,) for part in schema.top_doses.items())]
        corrections = [calibration.correction(self.module, schema, condition) for condition in conditions]
        logs = torch.stack([correction.profile for correction in corrections]).log1p()
        unit = torch.nn.functional.normalize(logs[1:] - logs[0]).cpu().numpy()
        names = pd.Index(schema.perturbations, name="perturbation")
        return pd.DataFrame(unit @ unit.T, names, names)

    def get_covariate_embeddings(self, key: str) -> pd.DataFrame:
        """What each category of the batch or a categorical covariate adds to a cell's latent state."""
        self._require_trained()
        categories = self._schema.categories
        if key not in categories:
            raise unknown("categorical covariate", key, categories)
        weights = self.module.decoder_covariates.tables[list(categories).index(key)].detach().cpu().numpy()
        return pd.DataFrame(weights, pd.Index(categories[key], name=key), copy=True)

    def get_composed_representation(self, adata: Data | None = None, indices: Any = None) -> np.ndarray:
        """Each measured cell's basal state plus its perturbation and covariate embeddings.

        `adata` and `indices` are as in :meth:`get_latent_representation`.
        """

        def composed(tensors: Tensors) -> torch.Tensor:
            return self.module.compose(self.module.inference(tensors)["qz"].loc, tensors)

        return self._collect(self._measured(adata, indices), None, composed)

    def _dose_grid(self, part: str, n_doses: int) -> np.ndarray:
        """From 0, then evenly in log dose, over the measured range."""
        doses = [dose for condition in self._schema.conditions for name, dose in condition if name == part]
        return np.r_[0, np.geomspace(min(doses) / 3, max(doses), n_doses)]

    def get_dose_response(
        self,
        perturbation: Any,
        features: str | Sequence[str] | None = None,
        *,
        adata: Data | None = None,
        indices: Any = None,
        n_doses: int = 12,
    ) -> pd.DataFrame:
        """A perturbation's dose-response curve, or a pair's surface.

        Parameters
        ----------
        perturbation
            A single perturbation, or a pair such as ``"A+B"``.
        features
            Genes and proteins to follow. End a protein's name in ``_protein``.
        adata, indices
            Unperturbed cells, as in `predict`.
        n_doses
            How many doses of each part to try, besides 0.

        Returns
        -------
        A row for each dose, or each pair of doses. ``response`` is the size of the change in RNA, as the
        Euclidean length on the log1p scale. Each feature is on the scale of `predict_profiles`.
        """
        schema, cells = self._schema, self._query(adata, indices, 128)
        if schema.keys.dose_key is None:
            raise ValueError("This model has no doses. Set the data up with a `dose_key`, and train again.")
        parts = schema.keys.parser.parts(perturbation)
        require_known_parts(parts, schema)
        if len(parts) not in (1, 2):
            raise ValueError(
                f"{as_text(perturbation)!r} has {len(parts)} parts. Name one perturbation or a pair."
            )
        columns = feature_positions(as_list(features), self._feature_names, "feature")
        grid = list(product(*(self._dose_grid(part, n_doses) for part in parts)))
        conditions = [tuple(pair for pair in zip(parts, doses, strict=True) if pair[1]) for doses in grid]
        profiles = self._profiles(cells, conditions)
        rna = np.log1p(profiles[:, : len(schema.genes)])
        table = pd.DataFrame(profiles[:, columns], columns=[self._feature_names[i] for i in columns])
        table.insert(0, "response", np.linalg.norm(rna - rna[0], axis=1))
        return table.set_axis(pd.DataFrame(grid, columns=parts).set_index(list(parts)).index)

    def get_disentanglement(self, adata: Data | None = None, indices: Any = None) -> pd.DataFrame:
        """How well a fresh classifier finds each label in the basal state, and in the composed state.

        `adata` and `indices` are as in :meth:`get_latent_representation`.

        Returns
        -------
        A row for the perturbation and for each categorical covariate, with the cross-validated balanced
        accuracy of a logistic regression. ``basal`` should be near ``chance``, and ``composed`` far above.
        The labels were regressed out of the training cells' states, so other cells are the stricter test.
        """
        cells = self._measured(adata, indices).at_most(_CELLS_FOR_CLASSIFIERS)

        def both(tensors: Tensors) -> torch.Tensor:
            basal = self.module.inference(tensors)["qz"].loc
            return torch.stack([basal, self.module.compose(basal, tensors)], dim=1)

        states, scores = self._collect(cells, None, both), {}
        names = np.array([self._schema.label(condition) for condition in cells.conditions])
        labels = {self._schema.keys.perturbation_key: names[cells.condition_codes]}
        labels |= dict(zip(self._schema.categories, cells.categories.T, strict=True))
        for key, values in labels.items():
            _, codes, sizes = np.unique(values, return_inverse=True, return_counts=True)
            kept, n_classes = sizes[codes] >= _FEWEST_IN_CLASS, np.sum(sizes >= _FEWEST_IN_CLASS)
            if n_classes > 1:
                scores[key] = [*(_accuracy(states[kept, i], codes[kept]) for i in (0, 1)), 1 / n_classes]
        return pd.DataFrame.from_dict(scores, orient="index", columns=["basal", "composed", "chance"])


def _accuracy(states: np.ndarray, labels: np.ndarray) -> float:
    classifier = make_pipeline(
        StandardScaler(), LogisticRegression(class_weight="balanced", max_iter=500, tol=1e-3)
    )
    guesses = cross_val_predict(
        classifier, states, labels, cv=StratifiedKFold(3, shuffle=True, random_state=0)
    )
    return float(balanced_accuracy_score(labels, guesses))
