"""The experiments of the MultiCPA paper (Inecik et al. 2022), with MultiCPA beside the baselines."""

from argparse import Namespace
from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData
from harness import cli, totalvi
from harness.data import PROTEIN_KEY, SCREEN_KEYS, flattened, screen
from harness.models import predictor
from harness.scores import ScoreTable, validated

from scvi_perturb import datasets
from scvi_perturb.evaluation import Fold, hold_out_combinations, hold_out_contexts

SCORES = ["error", "error_top", "r2_determination_mean", "r2_determination_mean_top", "r2_determination_var"]
SCORES += ["wasserstein", "common_degs"]
N_TOP = 20
TEST_SHARE = 0.3
ZEROED_SHARES = (0.25, 0.75)
NOTE = f"Means over the effects that stand out from noise. The top genes are {N_TOP}, as in the paper."


def _simulated(quick: bool) -> AnnData:
    if quick:
        return screen(n_cells=800, n_genes=60, n_perturbations=5, n_combinations=8)
    return screen(n_cells=8000, n_genes=300, n_proteins=24, n_perturbations=10, n_combinations=24)


def _variants(quick: bool) -> dict:
    return {
        "MultiCPA": predictor("MultiCPA", quick, fusion="concat"),
        "MultiCPA, product of experts": predictor("MultiCPA", quick, fusion="poe"),
        "MultiCPA, RNA alone": predictor("MultiCPA", quick, proteins=False),
    }


def combinations(options: Namespace) -> None:
    folds = hold_out_combinations(_simulated(options.quick), **SCREEN_KEYS, **PROTEIN_KEY)
    note = f"Each of four folds holds out a quarter of the pairs. TOTALVI cannot predict these. {NOTE}"
    table = ScoreTable("Simulated screen: unseen combinations", note, SCORES, ["Modality"])
    table.add_means(validated(_variants(options.quick), folds[:1] if options.quick else folds, n_top=N_TOP))


def _zeroed(adata: AnnData, key: str, labels: list[str], share: float) -> AnnData:
    """In the training cells of each label, set its own random share of genes and proteins to zero."""
    rng, adata = np.random.default_rng(0), adata.copy()
    rna, proteins = adata.to_df(), adata.obsm["protein"]
    for label in labels:
        cells = (adata.obs[key] == label) & (adata.obs["split"] == "train")
        for values in (rna, proteins):
            values.loc[cells, rng.permutation(values.columns)[: round(share * values.shape[1])]] = 0
    adata.X = rna.to_numpy()
    return adata


def _test_split(title: str, adata: AnnData, keys: dict, variants: dict, options: Namespace) -> None:
    """Predict the perturbed cells of a random test split, from clean and then from damaged training data."""
    rng = np.random.default_rng(0)
    adata.obs["split"] = pd.Categorical(np.where(rng.random(adata.n_obs) < TEST_SHARE, "test", "train"))
    rival = {"TOTALVI": partial(totalvi.predict, quick=options.quick)}

    def folds(version: AnnData) -> list[Fold]:
        return hold_out_contexts(version, "split", ["test"], **keys, **PROTEIN_KEY)

    note = f"{adata.n_obs:,} cells, {adata.n_vars:,} genes. {TEST_SHARE:.0%} of perturbed cells are held out."
    table = ScoreTable(f"{title}: test split", f"{note} {NOTE}", SCORES, ["Modality"])
    clean = validated(variants | rival, folds(adata), n_top=N_TOP)
    table.add_means(clean)

    # Damage to a perturbation that does nothing could not be scored.
    clear = np.unique(clean.loc[clean["modality"] == "rna", "perturbation"])
    n_labels = adata.obs[keys["perturbation_key"]].nunique() - 1
    labels = sorted(rng.permutation(clear)[: round(n_labels / 4)])
    note = (
        f"A quarter of the perturbations ({', '.join(labels)}) lose a share of their genes and proteins in "
        f"training. All are scored on intact test cells. {NOTE}"
    )
    table = ScoreTable(
        f"{title}: features set to zero", note, SCORES, ["Zeroed", "Perturbations", "Modality"]
    )
    models = {"MultiCPA": variants["MultiCPA"]} | rival
    for share in (0, *ZEROED_SHARES):
        scores = clean
        if share:
            scores = validated(
                models, folds(_zeroed(adata, keys["perturbation_key"], labels, share)), n_top=N_TOP
            )
        shown = scores[scores["method"].isin([*models, "perturbed mean"])]
        for damaged, part in shown.groupby(shown["perturbation"].isin(labels)):
            table.add_means(part, Zeroed=f"{share:.0%}", Perturbations="damaged" if damaged else "others")


def papalexi(options: Namespace) -> None:
    adata = flattened(datasets.papalexi_2021(), "adt")
    keys = {"perturbation_key": "gene_target", "control": "NT"}
    _test_split(
        "Papalexi", adata[::6].copy() if options.quick else adata, keys, _variants(options.quick), options
    )


def simulated(options: Namespace) -> None:
    variants = {"MultiCPA": predictor("MultiCPA", options.quick)}
    _test_split("Simulated screen", _simulated(options.quick), SCREEN_KEYS, variants, options)


EXPERIMENTS = {"papalexi": papalexi, "combinations": combinations, "simulated": simulated}

if __name__ == "__main__":
    cli.run(EXPERIMENTS, cli.make_parser(__doc__, EXPERIMENTS, "EXPERIMENT").parse_args())
