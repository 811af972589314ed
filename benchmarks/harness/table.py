"""Markdown tables that are printed a row at a time."""

from math import isnan


class Table:
    """Prints its heading at once. `columns` maps each name to the format of its numbers."""

    def __init__(self, title: str, note: str, columns: dict[str, str]) -> None:
        self.columns = columns
        print(f"\n## {title}\n\n{note}\n")
        self._print(list(columns))
        self._print(["---:" if spec else "---" for spec in columns.values()])

    def add(self, row: dict) -> None:
        """Print the values that have a column. Missing ones are left blank."""
        self._print([_cell(row.get(name), spec) for name, spec in self.columns.items()])

    @staticmethod
    def _print(cells: list[str]) -> None:
        print(f"| {' | '.join(cells)} |", flush=True)


def _cell(value: object, spec: str) -> str:
    return "" if value is None or (isinstance(value, float) and isnan(value)) else format(value, spec)
