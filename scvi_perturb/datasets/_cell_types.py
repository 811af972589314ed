"""A simulated study of cell types that respond differently."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.special import softmax

from .._core._labels import as_list
from ._drawing import (
    N_STATES,
    assign_cells,
    draw_rna,
    numbered,
    programmes,
    require_enough,
)
from ._truth import annotate

_N_LINEAGES = 3


def simulate_cell_types(
    n_cells: int = 3000,
    n_genes: int = 300,
    n_cell_types: int = 5,
    n_donors: int = 3,
    n_batches: int = 2,
    perturbations: Sequence[str] = ("stimulated",),
    *,
    depth: float = 1500,
    effect_size: float = 1.0,
    type_variation: float = 0.7,
    donor_variation: float = 0.15,
    opposed: bool = False,
    seed: int = 0,
) -> AnnData:
    """Simulate cell types (or species) that respond differently to the same perturbations.

    Types lie along an arc, in the order of their names. Their place sets both their control state and
    their response, so neighbours respond alike. The design is balanced.

    Parameters
    ----------
    n_cells, n_genes, n_cell_types, n_donors, n_batches
        The size of the experiment.
    perturbations
        Labels of the conditions besides ``"control"``.
    depth
        Mean count of a cell.
    effect_size
        Typical log fold change of a responding gene.
    type_variation, donor_variation
        Size of each type's and each donor's own response, relative to the shared one.
    opposed
        Give the last type the opposite of the first type's response.
    seed
        The same seed gives the same data.

    Returns
    -------
    Sparse counts with ``condition``, ``cell_type``, ``donor`` and ``batch`` in ``obs``.
    :func:`true_means` reads the truth.

    Examples
    --------
    >>> simulate_cell_types(n_cells=600, n_genes=50).shape
    (600, 50)
    """
    rng, labels = np.random.default_rng(seed), ["control", *as_list(perturbations)]
    levels = {
        "condition": labels,
        "cell_type": numbered("type", n_cell_types),
        "donor": numbered("donor", n_donors),
        "batch": numbered("batch", n_batches),
    }
    require_enough(n_cells, n_genes, len(labels) * n_cell_types)
    angles = np.linspace(0, 0.9 * np.pi, n_cell_types)
    places = np.column_stack([np.cos(angles), np.sin(angles), rng.normal(0, 0.3, n_cell_types)])
    base = (
        rng.normal(0, 1, n_genes)
        + (places @ programmes(rng, _N_LINEAGES, n_genes, 0.4))[:, None, None]
        + rng.normal(0, 0.08, (n_donors, 1, n_genes))
        + rng.normal(0, 0.1, (n_batches, n_genes))
    )
    effects = np.zeros((len(labels), n_cell_types, n_donors, 1, n_genes))
    for effect in effects[1:]:
        own = places @ programmes(rng, _N_LINEAGES, n_genes, 0.2)
        by_type = programmes(rng, 1, n_genes, 0.2) + type_variation * own
        if opposed:
            by_type[-1] = -by_type[0]
        by_donor = donor_variation * programmes(rng, n_donors, n_genes, 0.2)
        effect[:, :, 0] = effect_size * (by_type[:, None] + by_donor)
    means = depth * softmax(base + effects, axis=-1).reshape(-1, n_genes)

    design = pd.DataFrame(product(*levels.values()), columns=list(levels))
    groups = assign_cells(rng, np.ones(len(labels) * n_cell_types), n_donors * n_batches, n_cells)
    states = rng.standard_normal((n_cells, N_STATES), dtype=np.float32)
    counts = draw_rna(rng, means, groups, states)
    return annotate(counts, "gene", means, design, groups, ["condition", "cell_type"])
