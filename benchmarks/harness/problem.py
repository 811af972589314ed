"""One fold on disk, where any tool in any environment can read it."""

import json
from pathlib import Path

import anndata


class Problem:
    """A folder with the ``train``, ``query`` and ``observed`` cells, and what to predict."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        task = json.loads((self.folder / "task.json").read_text())
        self.keys, self.perturbations, self.about = task["keys"], task["perturbations"], task["about"]

    def read(self, name: str, backed: bool = False) -> anndata.AnnData:
        return anndata.read_h5ad(self.folder / f"{name}.h5ad", backed="r" if backed else None)

    def write(self, name: str, adata: anndata.AnnData) -> None:
        adata.write_h5ad(self.folder / f"{name}.h5ad")
