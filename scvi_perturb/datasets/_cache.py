"""Download a study once, and keep the prepared file."""

import os
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import anndata
import mudata
import pooch

from .._core._locate import Data
from .._core._quiet import quiet


@quiet()
def load(name: str, url: str, prepare: Callable[[Data], Data]) -> Data:
    """Read `name` from the cache, after downloading and preparing it if it is not there."""
    folder = Path(os.environ.get("SCVI_PERTURB_DATA") or pooch.os_cache("scvi_perturb")).expanduser()
    path, read = folder / name, mudata.read_h5mu if name.endswith(".h5mu") else anndata.read_h5ad
    if not path.exists():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            # Only a whole, prepared file gets the final name.
            with TemporaryDirectory(dir=folder) as scratch:
                source = pooch.retrieve(url, None, f"source{path.suffix}", scratch, progressbar=True)
                prepare(read(source)).write(Path(scratch, name), compression="gzip")
                Path(scratch, name).replace(path)
        except (OSError, KeyError, ValueError) as error:
            raise OSError(
                f"Could not fetch {name} from {url} into {folder}: {error!r}. Nothing was kept. Try again, "
                "or set SCVI_PERTURB_DATA to a folder that holds the file or that can be written to."
            ) from error
    try:
        return read(path)
    except (OSError, ValueError) as error:
        raise OSError(f"{path} is damaged. Delete it to download it again.") from error
