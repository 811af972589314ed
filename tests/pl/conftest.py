import matplotlib.pyplot as plt
import pytest

from scvi_perturb.datasets import simulate_cell_types
from scvi_perturb.evaluation import hold_out_contexts


@pytest.fixture(autouse=True)
def _figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture
def folds():
    """Every name would fail to parse as a formula."""
    adata = simulate_cell_types(200, 40, n_cell_types=2, perturbations=[r"$\drug$"])
    adata.var_names = [rf"$\gene{i}$" for i in range(40)]
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.rename_categories([r"$\one$", r"$\two$"])
    return hold_out_contexts(adata, "cell_type", perturbation_key="condition", control="control")
