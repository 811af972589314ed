"""Silence what other libraries say about our own calls, where a user could do nothing about it."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_WARNINGS = (
    # Minibatches are sliced whole from memory, so workers would only add copies.
    r"The '\w+' does not have many workers",
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",
    # We set a MuData's columns ourselves, and find features by modality.
    r"From 0\.4 \.update\(\) will not pull",
    r"Cannot join columns with the same name",
    r"var_names are not unique",
)
_LOG_LINES = re.compile(r"[GT]PU available: False|Tip: |`max_epochs=\d+` reached|already downloaded")
_LOGGERS = ("lightning.pytorch.utilities.rank_zero", "scvi.data._download")


@contextmanager
def quiet(*also: str) -> Iterator[None]:
    """Drop those messages and the warnings that match `also`. Everything else is shown."""

    def is_shown(record: logging.LogRecord) -> bool:
        return not _LOG_LINES.search(record.getMessage())

    for name in _LOGGERS:
        logging.getLogger(name).addFilter(is_shown)
    try:
        with warnings.catch_warnings():
            for message in (*_WARNINGS, *also):
                warnings.filterwarnings("ignore", message)
            yield
    finally:
        for name in _LOGGERS:
            logging.getLogger(name).removeFilter(is_shown)
