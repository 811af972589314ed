import os
from pathlib import Path

import anndata
import mudata
import numba
import pytest
import torch

from scvi_perturb._core._quiet import quiet


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    """Tiny models are slower on several threads, far slower on a busy machine, and round differently."""
    numba.set_num_threads(1)  # First, as starting numba's threads, which scanpy does, resets torch's.
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def read_study():
    """Read a file of the folder SCVI_PERTURB_DATA, or skip the test."""
    folder = os.environ.get("SCVI_PERTURB_DATA")

    def read(name):
        if not folder or not (path := Path(folder, name)).exists():
            pytest.skip(f"SCVI_PERTURB_DATA is not a folder that holds {name}")
        with quiet():
            return mudata.read_h5mu(path) if path.suffix == ".h5mu" else anndata.read_h5ad(path)

    return read
