"""A simulated screen of combinations and doses."""

from collections.abc import Sequence
from itertools import combinations, product
from string import ascii_uppercase

import numpy as np
import pandas as pd
from mudata import MuData
from scipy.special import softmax

from .._core._labels import as_list
from .._core._quiet import quiet
from ._drawing import (
    N_STATES,
    assign_cells,
    draw_counts,
    draw_rna,
    numbered,
    programmes,
    require_enough,
    size_factors,
    state_factors,
)
from ._truth import annotate


def simulate_screen(
    n_cells: int = 4000,
    n_genes: int = 300,
    n_proteins: int = 8,
    n_perturbations: int = 8,
    n_combinations: int | None = None,
    doses: Sequence[float] | None = None,
    n_cell_types: int = 1,
    n_batches: int = 2,
    *,
    depth: float = 1500,
    effect_size: float = 1.0,
    interaction: float = 0.5,
    seed: int = 0,
) -> MuData:
    """Simulate a CITE-seq screen of single perturbations and pairs.

    Each perturbation has a place in a few shared programmes, and a few target genes. A pair adds its
    parts' log fold changes and an interaction that is bilinear in their places, so it can be learned
    from other pairs. Proteins follow the same programmes, above a background.

    Parameters
    ----------
    n_cells, n_genes, n_proteins, n_perturbations, n_cell_types, n_batches
        The size of the experiment. A fifth of the cells are controls.
    n_combinations
        How many pairs are measured; by default half of them, and at most twice `n_perturbations`.
    doses
        Singles get every dose, and each part of a pair gets one at random. Each perturbation has its
        own saturating curve, which reaches the full effect at the highest dose.
    depth
        Mean RNA count of a cell.
    effect_size
        Typical log fold change of a responding gene.
    interaction
        Size of the interactions. At 0, log fold changes add.
    seed
        The same seed gives the same data.

    Returns
    -------
    Modalities ``rna`` (sparse) and ``prot`` (dense). ``obs`` has ``perturbation`` (``"control"``,
    ``"A"``, ``"A+B"``), ``cell_type``, ``batch`` and, with `doses`, ``dose`` (``"0"``, ``"10+0.5"``).
    :func:`true_means` reads the truth of a modality.

    Examples
    --------
    >>> simulate_screen(n_cells=600, n_genes=50)["prot"].shape
    (600, 8)
    """
    rng = np.random.default_rng(seed)
    conditions, strengths = _screen_conditions(rng, n_perturbations, n_combinations, doses)
    require_enough(n_cells, min(n_genes, n_proteins), 2 * len(conditions) * n_cell_types)
    n_programmes = 5
    places = rng.normal(0, n_programmes**-0.5, (n_perturbations, n_programmes))
    activity = strengths @ places
    # Twice the product of a pair's two places, and zero for a single.
    crossed = activity**2 - strengths**2 @ places**2

    def log_means(n_features: int, share: float, n_targets: int) -> np.ndarray:
        shared, cross = (programmes(rng, n_programmes, n_features, share) for _ in range(2))
        targets = programmes(rng, n_perturbations, n_features, n_targets / n_features)
        effects = effect_size * (activity @ shared + interaction * crossed @ cross + strengths @ targets)
        types = 0.7 * programmes(rng, n_cell_types, n_features, 0.4)
        return effects[:, None, None] + types[:, None] + rng.normal(0, 0.1, (n_batches, n_features))

    rna_logs = rng.normal(0, 1, n_genes) + log_means(n_genes, 0.2, 4)
    rna_means = depth * softmax(rna_logs, axis=-1).reshape(-1, n_genes)
    signal = np.exp(rng.normal(4, 0.5, n_proteins) + 0.7 * log_means(n_proteins, 0.5, 1))
    signal = signal.reshape(-1, n_proteins)
    background = rng.lognormal(1.5, 0.3, n_proteins)
    shown = rng.uniform(0.6, 0.95, n_proteins)

    contexts = product(numbered("type", n_cell_types), numbered("batch", n_batches))
    design = conditions.merge(pd.DataFrame(contexts, columns=["cell_type", "batch"]), how="cross")
    weights = np.r_[max((len(conditions) - 1) / 4, 1), np.ones(len(conditions) - 1)]
    groups = assign_cells(rng, np.repeat(weights, n_cell_types), n_batches, n_cells)
    states = rng.standard_normal((n_cells, N_STATES), dtype=np.float32)
    counts = draw_rna(rng, rna_means, groups, states)
    foreground = signal[groups] * state_factors(states, rng.normal(0, 0.1, (N_STATES, n_proteins)))
    rates = (background + (rng.random(foreground.shape) < shown) * foreground) * size_factors(
        rng, n_cells, 0.2
    )

    keys = [*conditions.columns, "cell_type"]
    rna = annotate(counts, "gene", rna_means, design, groups, keys)
    prot = annotate(draw_counts(rng, rates), "protein", background + shown * signal, design, groups, keys)
    prot.obs = prot.obs[[]]
    with quiet():
        mdata = MuData({"rna": rna, "prot": prot})
    mdata.obs = rna.obs.copy()
    return mdata


def _screen_conditions(
    rng: np.random.Generator, n_singles: int, n_pairs: int | None, doses: Sequence[float] | None
) -> tuple[pd.DataFrame, np.ndarray]:
    """The labels of each condition, and how strongly each perturbation acts in it."""
    names = list(ascii_uppercase[:n_singles]) if n_singles <= 26 else numbered("P", n_singles)
    pairs = list(combinations(range(n_singles), 2))
    n_pairs = min(len(pairs) // 2, 2 * n_singles) if n_pairs is None else n_pairs
    if not 0 <= n_pairs <= len(pairs):
        raise ValueError(f"{n_singles} perturbations make {len(pairs)} pairs. Lower `n_combinations`.")
    levels = np.array([1.0] if doses is None else as_list(doses), dtype=float)
    if not len(levels) or levels.min() <= 0:
        raise ValueError("Pass `doses` above 0, or None. Controls are always included.")
    treatments = [{}, *({single: dose} for single in range(n_singles) for dose in levels)]
    for pair in np.sort(rng.permutation(len(pairs))[:n_pairs]):
        treatments.append(dict(zip(pairs[pair], rng.choice(levels, 2), strict=True)))
    amounts = np.array([[t.get(single, 0.0) for single in range(n_singles)] for t in treatments])
    half = np.exp(rng.uniform(np.log(levels.min()), np.log(levels.max()), n_singles))
    strengths = amounts / (amounts + half) * (levels.max() + half) / levels.max()
    table = pd.DataFrame({"perturbation": ["+".join(names[i] for i in t) or "control" for t in treatments]})
    if doses is not None:
        table["dose"] = ["+".join(f"{dose:g}" for dose in t.values()) or "0" for t in treatments]
    return table, strengths
