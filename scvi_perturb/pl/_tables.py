"""Check and label the tables that the models return."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from .._core._messages import listing


def require_table(table: pd.DataFrame, method: str, columns: Sequence[str] = ()) -> None:
    """Refuse anything but a table with rows and those columns."""
    cure = f"Pass the table that `{method}` returns."
    if not isinstance(table, pd.DataFrame):
        raise ValueError(f"This plot takes a DataFrame, not a {type(table).__name__}. {cure}")
    if missing := [column for column in columns if column not in table]:
        raise ValueError(f"The table lacks {listing(missing)}. {cure}")
    if table.empty:
        raise ValueError(f"The table is empty. {cure}")


def require_positive(n_top: int) -> None:
    """Refuse a plot of no rows."""
    if n_top < 1:
        raise ValueError(f"`n_top` is {n_top}. Pass 1 or more.")


def row_labels(table: pd.DataFrame) -> list[str]:
    """Each row's name, without the levels of the index that are the same in every row."""
    levels = table.index.to_frame(index=False).astype(str)
    varying = levels.loc[:, (levels.nunique() > 1).to_numpy()]
    return [", ".join(row) for row in (levels if varying.empty else varying).to_numpy()]


def rows_size(labels: Sequence[str], width: float = 4.5) -> tuple[float, float]:
    """The size of a figure that has a row for each label."""
    return width + 0.08 * max(map(len, labels)), 1.3 + 0.25 * len(labels)


def from_the_top(labels: Sequence[str]) -> dict[str, object]:
    """The properties of axes whose first row is at the top."""
    return {"yticks": np.arange(len(labels)), "yticklabels": labels, "ylim": (len(labels) - 0.4, -0.6)}
