import pytest

from scvi_perturb.datasets import simulate_cell_types, simulate_screen


@pytest.fixture
def keys():
    return {"perturbation_key": "condition", "control": "control"}


@pytest.fixture
def screen_keys():
    return {"perturbation_key": "perturbation", "control": "control", "separator": "+"}


@pytest.fixture
def observed():
    return simulate_cell_types(360, 60, n_cell_types=3, depth=300)


@pytest.fixture
def predicted():
    """Imperfect cells: those of a weaker response."""
    adata = simulate_cell_types(300, 60, n_cell_types=3, depth=300, effect_size=0.6)
    return adata[adata.obs["condition"] != "control"].copy()


@pytest.fixture
def screen():
    return simulate_screen(700, 60, n_proteins=4, n_perturbations=4, n_combinations=4, depth=400)
