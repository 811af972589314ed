"""How far to trust a prediction for a group of cells."""

from typing import Any

import numpy as np
import pandas as pd

from ._locate import Data, group_cells
from ._profiles import ProfilesMixin
from ._requests import read_requests
from ._responses import verdict_table


class ConfidenceMixin(ProfilesMixin):
    """Confidence, without making the predicted cells."""

    def get_confidence(
        self,
        adata: Data | None = None,
        perturbations: Any = None,
        *,
        doses: Any = None,
        groupby: str | None = None,
        indices: Any = None,
        n_cells: int | None = None,
    ) -> pd.DataFrame:
        """How far to trust the prediction of each perturbation, for each group of cells.

        Parameters
        ----------
        adata, perturbations, doses, indices, n_cells
            As in `predict`. Only MultiCPA has doses.
        groupby
            A column of the query's ``obs``, such as the cell type.

        Returns
        -------
        A row for each perturbation and group.

        - ``confidence``: from 0, far from anything trained on, to 1.
        - ``expected_error``: the `error` that :func:`~scvi_perturb.evaluate` would report for RNA, if as
          many cells were measured. 1 is no better than predicting no change.
        - ``noise``: the part of that which is the measurement's.
        - ``trusted``: False if the rest is above 0.5, or the request is beyond what calibrated it.
        """
        cells = self._query(adata, indices, n_cells)
        requests = read_requests(self._schema, perturbations, doses)
        codes, groups = group_cells(cells.obs, groupby)
        n_genes = len(self._schema.genes)
        moments = self._moments(cells, [(), *(request.condition for request in requests)], codes)
        means, sizes = moments.means[..., :n_genes], np.bincount(codes)
        noise = (moments.variances[1:, :, :n_genes] / (1 + means[1:]) ** 2).sum(-1) / sizes
        change = ((np.log1p(means[1:]) - np.log1p(means[0])) ** 2).sum(-1)
        share = np.where(change > 0, noise / (noise + change), 0).ravel()
        table = verdict_table(moments.verdicts[1:])
        table["expected_error"] += share * (1 - table["expected_error"])
        table.insert(2, "noise", share)
        table.index = self._request_index(requests).repeat(len(groups))
        if groupby is not None:
            table = table.set_index(pd.Index(groups * len(requests), name=groupby), append=True)
        return table.assign(n_cells=np.tile(sizes, len(requests)))
