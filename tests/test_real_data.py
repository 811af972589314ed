"""The main jobs on real studies, at default settings."""

import numpy as np
import pandas as pd
import scvi
from sklearn.metrics.pairwise import cosine_similarity

from scvi_perturb import SCPRAM, MultiCPA, evaluate


def test_held_out_kang_b_cells(read_study):
    adata = read_study("kang2018.h5ad")
    adata = adata[:, adata.var["variance_rank"] < 2000].copy()
    own, control = adata.obs["cell_type"] == "B cells", adata.obs["condition"] == "control"
    train = adata[~own | control].copy()
    scvi.settings.seed = 0
    SCPRAM.setup_anndata(train, "condition", "control", cell_type_key="cell_type")
    model = SCPRAM(train)
    model.train(enable_progress_bar=False)
    predicted = model.predict(adata[own & control])
    scores = evaluate(predicted, adata[own]).iloc[0]
    assert scores["error"] < 0.15
    assert scores["common_degs"] >= 80
    assert predicted.obs["trusted"].mean() > 0.9
    assert {"ISG15", "IFIT3", "MX1"} <= set(model.differential_expression(adata[own & control]).index[:20])


def test_papalexi_interferon_gamma_pathway_groups_together(read_study):
    mdata = read_study("papalexi2021.h5mu")
    scvi.settings.seed = 0
    MultiCPA.setup_mudata(mdata, "gene_target", "NT", modalities={"rna_layer": "rna", "protein_layer": "adt"})
    model = MultiCPA(mdata)
    model.train(enable_progress_bar=False)
    pathway = ["IFNGR1", "IFNGR2", "JAK2", "STAT1"]
    embeddings, similarity = model.get_perturbation_embeddings(), model.get_perturbation_similarity()
    for table in (
        similarity,
        pd.DataFrame(cosine_similarity(embeddings), embeddings.index, embeddings.index),
    ):
        assert np.min(table.loc[pathway, pathway]) > np.max(table.loc[pathway].drop(columns=pathway))
    # The measured changes of these knock-outs are within noise, and unrelated.
    assert similarity.loc["CAV1", ["ATF2", "IRF7", "NFKBIA"]].max() < 0.5
