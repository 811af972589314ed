"""Write a tiny model of each kind in the current saved format, with a query and its prediction."""

from pathlib import Path

import numpy as np
import scvi

from scvi_perturb import SCPRAM, MultiCPA, datasets
from scvi_perturb._core._registry import FORMAT_VERSION

SIZES = {"n_hidden": 8, "n_latent": 4}


def record(model, name, columns, **request):
    model.train(10, enable_progress_bar=False)
    folder = Path(__file__).parent / f"format_{FORMAT_VERSION}" / name
    model.save(folder)
    query = model.adata[model.adata.obs[columns[0]] == "control"][:6].copy()
    predicted = model.predict(query, output="mean", **request)
    arrays = {f"obs_{column}": query.obs[column].to_numpy(str) for column in columns}
    if "protein" in query.obsm:
        arrays |= {"protein": query.obsm["protein"], "predicted_protein": predicted.obsm["protein"]}
    verdicts = predicted.obs[["confidence", "expected_error"]]
    np.savez(folder / "recorded.npz", X=query.X.toarray(), predicted=predicted.X, verdicts=verdicts, **arrays)


if __name__ == "__main__":
    scvi.settings.seed = 0
    adata = datasets.simulate_cell_types(n_cells=300, n_genes=20, n_cell_types=3)
    SCPRAM.setup_anndata(adata, "condition", "control", cell_type_key="cell_type", batch_key="batch")
    record(SCPRAM(adata, **SIZES), "scpram", ["condition", "batch"])

    mdata = datasets.simulate_screen(n_cells=900, n_genes=20, n_proteins=3, n_perturbations=3, doses=[1, 10])
    adata = mdata["rna"]
    adata.obsm["protein"] = mdata["prot"].to_df()
    keys = {"dose_key": "dose", "batch_key": "batch", "protein_expression_obsm_key": "protein"}
    MultiCPA.setup_anndata(adata, "perturbation", "control", **keys)
    record(MultiCPA(adata, **SIZES), "multicpa", ["perturbation", "batch"], perturbations="A+C", doses="3+10")
