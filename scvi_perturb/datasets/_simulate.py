"""Seeded experiments whose true means are known."""

from collections.abc import Sequence
from itertools import combinations, product
from string import ascii_uppercase

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy import sparse
from scipy.special import softmax

from .._core._labels import as_list
from .._core._matrix import blocks
from .._core._quiet import quiet

_N_STATES = 6
_N_LINEAGES = 3
_DISPERSION = 8.0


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
        "cell_type": _names("type", n_cell_types),
        "donor": _names("donor", n_donors),
        "batch": _names("batch", n_batches),
    }
    _require_room(n_cells, n_genes, len(labels) * n_cell_types)
    angles = np.linspace(0, 0.9 * np.pi, n_cell_types)
    places = np.column_stack([np.cos(angles), np.sin(angles), rng.normal(0, 0.3, n_cell_types)])
    base = (
        rng.normal(0, 1, n_genes)
        + (places @ _programmes(rng, _N_LINEAGES, n_genes, 0.4))[:, None, None]
        + rng.normal(0, 0.08, (n_donors, 1, n_genes))
        + rng.normal(0, 0.1, (n_batches, n_genes))
    )
    effects = np.zeros((len(labels), n_cell_types, n_donors, 1, n_genes))
    for effect in effects[1:]:
        own = places @ _programmes(rng, _N_LINEAGES, n_genes, 0.2)
        by_type = _programmes(rng, 1, n_genes, 0.2) + type_variation * own
        if opposed:
            by_type[-1] = -by_type[0]
        by_donor = donor_variation * _programmes(rng, n_donors, n_genes, 0.2)
        effect[:, :, 0] = effect_size * (by_type[:, None] + by_donor)
    means = depth * softmax(base + effects, axis=-1).reshape(-1, n_genes)

    design = pd.DataFrame(product(*levels.values()), columns=list(levels))
    groups = _assign(rng, np.ones(len(labels) * n_cell_types), n_donors * n_batches, n_cells)
    states = rng.standard_normal((n_cells, _N_STATES), dtype=np.float32)
    counts = _draw_rna(rng, means, groups, states)
    return _annotate(counts, "gene", means, design, groups, ["condition", "cell_type"])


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
    _require_room(n_cells, min(n_genes, n_proteins), 2 * len(conditions) * n_cell_types)
    n_programmes = 5
    places = rng.normal(0, n_programmes**-0.5, (n_perturbations, n_programmes))
    activity = strengths @ places
    # Twice the product of a pair's two places, and zero for a single.
    crossed = activity**2 - strengths**2 @ places**2

    def log_means(n_features: int, share: float, n_targets: int) -> np.ndarray:
        shared, cross = (_programmes(rng, n_programmes, n_features, share) for _ in range(2))
        targets = _programmes(rng, n_perturbations, n_features, n_targets / n_features)
        effects = effect_size * (activity @ shared + interaction * crossed @ cross + strengths @ targets)
        types = 0.7 * _programmes(rng, n_cell_types, n_features, 0.4)
        return effects[:, None, None] + types[:, None] + rng.normal(0, 0.1, (n_batches, n_features))

    rna_logs = rng.normal(0, 1, n_genes) + log_means(n_genes, 0.2, 4)
    rna_means = depth * softmax(rna_logs, axis=-1).reshape(-1, n_genes)
    signal = np.exp(rng.normal(4, 0.5, n_proteins) + 0.7 * log_means(n_proteins, 0.5, 1))
    signal = signal.reshape(-1, n_proteins)
    background = rng.lognormal(1.5, 0.3, n_proteins)
    shown = rng.uniform(0.6, 0.95, n_proteins)

    contexts = product(_names("type", n_cell_types), _names("batch", n_batches))
    design = conditions.merge(pd.DataFrame(contexts, columns=["cell_type", "batch"]), how="cross")
    weights = np.r_[max((len(conditions) - 1) / 4, 1), np.ones(len(conditions) - 1)]
    groups = _assign(rng, np.repeat(weights, n_cell_types), n_batches, n_cells)
    states = rng.standard_normal((n_cells, _N_STATES), dtype=np.float32)
    counts = _draw_rna(rng, rna_means, groups, states)
    foreground = signal[groups] * _state_factors(states, rng.normal(0, 0.1, (_N_STATES, n_proteins)))
    rates = (background + (rng.random(foreground.shape) < shown) * foreground) * _sizes(rng, n_cells, 0.2)

    keys = [*conditions.columns, "cell_type"]
    rna = _annotate(counts, "gene", rna_means, design, groups, keys)
    prot = _annotate(_counts(rng, rates), "protein", background + shown * signal, design, groups, keys)
    prot.obs = prot.obs[[]]
    with quiet():
        mdata = MuData({"rna": rna, "prot": prot})
    mdata.obs = rna.obs.copy()
    return mdata


def true_means(adata: AnnData) -> pd.DataFrame:
    """The expected counts of simulated cells, with a row for each condition and cell type.

    Parameters
    ----------
    adata
        The result of :func:`simulate_cell_types`, or a modality of :func:`simulate_screen`.

    Examples
    --------
    >>> true_means(simulate_cell_types(n_genes=50)).loc["stimulated"].shape
    (5, 50)
    """
    if "true_means" not in adata.varm:
        raise ValueError("This data has no known truth. Pass simulated data, or one of its modalities.")
    index = pd.MultiIndex.from_frame(adata.uns["true_conditions"].astype(str))
    return pd.DataFrame(np.array(adata.varm["true_means"]).T, index, adata.var_names).sort_index()


def _screen_conditions(
    rng: np.random.Generator, n_singles: int, n_pairs: int | None, doses: Sequence[float] | None
) -> tuple[pd.DataFrame, np.ndarray]:
    """The labels of each condition, and how strongly each perturbation acts in it."""
    names = list(ascii_uppercase[:n_singles]) if n_singles <= 26 else _names("P", n_singles)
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


def _names(prefix: str, n: int) -> list[str]:
    if n < 1:
        raise ValueError(f"Ask for at least one {prefix}, not {n}.")
    return [f"{prefix}{i}" for i in range(n)]


def _require_room(n_cells: int, n_features: int, n_needed: int) -> None:
    if n_features < 1 or n_cells < n_needed:
        raise ValueError(f"Ask for at least one feature and {n_needed} cells, to fill every condition.")


def _programmes(rng: np.random.Generator, n: int, n_features: int, share: float) -> np.ndarray:
    """Rows of log fold changes near 1, in either direction, on a share of the features."""
    sizes = rng.choice([-1, 1], (n, n_features)) * rng.uniform(0.5, 1.5, (n, n_features))
    return sizes * rng.permuted(np.tile(np.arange(n_features) < share * n_features, (n, 1)), axis=1)


def _assign(rng: np.random.Generator, weights: np.ndarray, n_replicates: int, n_cells: int) -> np.ndarray:
    """Each cell's row of the design: conditions by weight, their replicates in turn, then shuffled."""
    cells = np.arange(n_cells)
    conditions = np.searchsorted(np.cumsum(weights) / weights.sum(), (cells + 0.5) / n_cells)
    return rng.permutation(conditions * n_replicates + cells % n_replicates)


def _sizes(rng: np.random.Generator, n_cells: int, spread: float) -> np.ndarray:
    return rng.lognormal(-(spread**2) / 2, spread, (n_cells, 1)).astype(np.float32)


def _state_factors(states: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    """Log-normal factors with a mean of 1, which leave the true means as they are."""
    return np.exp(states @ loadings - (loadings**2).sum(axis=0) / 2)


def _counts(rng: np.random.Generator, rates: np.ndarray) -> np.ndarray:
    noise = rng.standard_gamma(_DISPERSION, rates.shape, dtype=np.float32) / np.float32(_DISPERSION)
    return rng.poisson(rates * noise).astype(np.float32)


def _draw_rna(
    rng: np.random.Generator, means: np.ndarray, groups: np.ndarray, states: np.ndarray
) -> sparse.csr_matrix:
    means = means.astype(np.float32)
    loadings = rng.normal(0, 0.15, (_N_STATES, means.shape[1])).astype(np.float32)
    sizes, parts = _sizes(rng, len(groups), 0.35), []
    for cells in blocks(len(groups), means.shape[1]):
        rates = means[groups[cells]] * _state_factors(states[cells], loadings) * sizes[cells]
        parts.append(sparse.csr_matrix(_counts(rng, rates)))
    return sparse.vstack(parts, format="csr")


def _annotate(
    counts: np.ndarray | sparse.csr_matrix,
    feature: str,
    means: np.ndarray,
    design: pd.DataFrame,
    groups: np.ndarray,
    keys: list[str],
) -> AnnData:
    obs = design.astype("category").iloc[groups].set_axis(_names("cell", len(groups)))
    adata = AnnData(counts, obs=obs, var=pd.DataFrame(index=_names(feature, means.shape[1])))
    conditions = design[keys].drop_duplicates().astype("category")
    adata.uns["true_conditions"] = conditions.set_axis(_names("condition", len(conditions)))
    adata.varm["true_means"] = means.reshape(len(conditions), -1, means.shape[1]).mean(axis=1).T
    return adata
