"""How good the combinations, intervals, confidence, rankings and protein calls are."""

import os
from argparse import Namespace
from pathlib import Path

import anndata
import mudata
import numpy as np
import pandas as pd
import scanpy as sc
import scvi
from harness import cli
from harness.data import CONTEXT_KEYS, PROTEIN_KEY, SCREEN_KEYS, flattened, kang
from harness.models import train_kwargs, trained
from harness.table import Table
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr

from scvi_perturb import SCPRAM, MultiCPA, cross_validate, evaluate
from scvi_perturb.evaluation import hold_out_combinations, hold_out_contexts


def _file(name: str) -> Path:
    return Path(os.environ["SCVI_PERTURB_DATA"], name)


def _means(adata: anndata.AnnData, total: float) -> pd.Series:
    return sc.pp.normalize_total(adata, target_sum=total, copy=True).to_df().mean()


def _most_raised(observed: anndata.AnnData) -> set[str]:
    logs = sc.pp.log1p(sc.pp.normalize_total(observed, copy=True), copy=True)
    sc.tl.rank_genes_groups(logs, "condition", groups=["stimulated"], reference="control", method="wilcoxon")
    return set(sc.get.rank_genes_groups_df(logs, "stimulated")["names"][:100])


def intervals(options: Namespace) -> None:
    columns = {
        "Held out": "",
        "Top 100 shared": "d",
        "Coverage": ".0%",
        "Expected error": ".3f",
        "Error": ".3f",
    }
    table, rows = Table("Kang", "Each cell type is held out. Coverage is of the 90% intervals.", columns), []
    for fold in hold_out_contexts(kang(options.quick), "cell_type", **CONTEXT_KEYS):
        task, observed = fold.task(), fold.observed()
        model = trained("SCPRAM", task, options.quick)
        genes = model.differential_expression(task.query, donor_key="donor")
        total, perturbed = genes["mean_control"].sum(), observed[observed.obs["condition"] != "control"]
        lfc = np.log2((_means(perturbed.copy(), total) + 0.1) / (_means(task.query, total) + 0.1))[
            genes.index
        ]
        scores = (
            task.query.obs["cell_type"].iloc[0],
            len(_most_raised(observed) & set(genes.index[:100])),
            lfc.between(genes["lfc_low"], genes["lfc_high"]).mean(),
            model.get_confidence(task.query)["expected_error"].item(),
            evaluate(model.predict(task.query), observed)["error"].item(),
        )
        rows.append(dict(zip(columns, scores, strict=True)))
        table.add(rows[-1])
    results = pd.DataFrame(rows)
    print(f"\nSpearman correlation: {spearmanr(results['Expected error'], results['Error']).statistic:.2f}")


def lymphocytes(options: Namespace) -> None:
    adata = kang(options.quick)
    train = adata[adata.obs["cell_type"].str.contains("T cells|B cells|NK")].copy()
    SCPRAM.setup_anndata(train, cell_type_key="cell_type", **CONTEXT_KEYS)
    model = SCPRAM(train)
    model.train(**train_kwargs(options.quick))
    controls = adata[adata.obs["condition"] == "control"]
    errors = evaluate(model.predict(controls), adata, groupby="cell_type")["error"].to_numpy()
    print(model.get_confidence(controls, groupby="cell_type").assign(error=errors).round(2).to_string())


def covariate(options: Namespace) -> None:
    folds = hold_out_contexts(kang(options.quick), "cell_type", **CONTEXT_KEYS)
    print(cross_validate(MultiCPA, folds, train_kwargs=train_kwargs(options.quick), progress_bar=False))


def _cells_around(means: anndata.AnnData, n_cells: int, rng: np.random.Generator) -> anndata.AnnData:
    """Negative binomial cells with five state factors and 2,000 counts, whose means are the measured ones."""
    labels = means.obs["perturbation"].to_numpy(str)
    source = np.repeat(np.arange(len(labels)), np.where(labels == "control", 10 * n_cells, n_cells))
    rates = (means.X + 1e-3)[source] * np.exp(
        rng.normal(size=(len(source), 5)) @ rng.normal(0, 0.15, (5, means.n_vars))
    )
    rates *= rng.lognormal(np.log(2000), 0.3, (len(source), 1)) / rates.sum(1, keepdims=True)
    counts = sparse.csr_matrix(rng.negative_binomial(8, 8 / (8 + rates)), dtype=np.float32)
    obs = pd.DataFrame({"perturbation": labels[source]}).rename(index=str)
    return anndata.AnnData(counts, obs, means.var[[]])


def screens(options: Namespace) -> None:
    for study, seed in [("norman2019", 0), ("norman2019", 1), ("norman2019", 2), ("wessels2023", 0)]:
        means = anndata.read_h5ad(_file(f"{study}_means.h5ad"))
        adata = _cells_around(means, 10 if options.quick else 150, np.random.default_rng(seed))
        fold = hold_out_combinations(adata, seed=seed, **SCREEN_KEYS)[0]
        task, observed = fold.task(), fold.observed()
        model = trained("MultiCPA", task, options.quick)
        predicted = model.predict(task.query, task.perturbations, output="mean")
        result = cross_validate({"MultiCPA": lambda _: predicted}, [fold], progress_bar=False)  # noqa: B023
        print(f"\n## {study}, seed {seed}\n\n{result.summary[['error', 'error_top', 'match']].round(3)}")
        errors = evaluate(predicted, observed).set_index("perturbation")["error"]
        expected = model.get_confidence(task.query, errors.index, n_cells=150)["expected_error"]
        print(f"Spearman correlation of expected error: {spearmanr(expected, errors).statistic:.2f}")
        if study == "norman2019":
            # What rank_perturbations(target=...) computes, with the profiles decoded once for all targets.
            untried = model.rank_perturbations(synergy=True, n_cells=1).index
            profiles = np.log1p(model.predict_profiles(perturbations=[*untried, "control"])["rna"])
            control = model.predict_profiles(perturbations="control", n_cells=None)["rna"].iloc[0]
            profiles = (profiles - profiles.loc["control"] + np.log1p(control)).loc[untried]
            cells = {label: observed[observed.obs["perturbation"] == label].copy() for label in errors.index}
            targets = np.log1p([_means(target, control.sum()) for target in cells.values()])
            nearest = untried.to_numpy()[cdist(targets, profiles).argsort(1)[:, :5]]
            found = [
                set(t.split("+")) in [set(p.split("+")) for p in row]
                for t, row in zip(cells, nearest, strict=True)
            ]
            print(f"In the top five of {len(untried)} untried pairs: {np.mean(found):.0%} of {len(found)}")


def foreground(options: Namespace) -> None:
    adata = flattened(mudata.read_h5mu(_file("malt_citeseq.h5mu")), "prot")
    sc.pp.highly_variable_genes(adata, n_top_genes=1000, flavor="seurat_v3", subset=True)
    MultiCPA.setup_anndata(adata, **SCREEN_KEYS, **PROTEIN_KEY)
    scvi.model.TOTALVI.setup_anndata(adata, "protein")
    calls = []
    for model in (MultiCPA(adata), scvi.model.TOTALVI(adata)):
        model.train(**train_kwargs(options.quick))
        calls.append(model.get_protein_foreground_probability() > 0.5)
    agreement = calls[0] == calls[1]
    print(
        pd.DataFrame(
            {"MultiCPA": calls[0].mean(), "TOTALVI": calls[1].mean(), "agree": agreement.mean()}
        ).round(2)
    )
    print(f"Foreground calls agree for {agreement.to_numpy().mean():.1%} of cell and protein pairs.")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (intervals, lymphocytes, covariate, screens, foreground)}
    cli.run(parts, cli.make_parser(__doc__, parts, "CHECK").parse_args())
