"""What every plot does with `ax`, `show` and `save`. pyplot is imported on first use, as it is slow."""

from os import PathLike
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    import matplotlib.axes

Axes: TypeAlias = "matplotlib.axes.Axes"
Path: TypeAlias = str | PathLike[str]

COLOURS = {"control": "#9a9a9a", "predicted": "#d55e00", "observed": "#0072b2"}


class Canvas:
    """The user's axes, or new ones of a given size in inches."""

    def __init__(self, ax: "Axes | None", show: bool | None, save: Path | None, size: tuple[float, float]):
        import matplotlib.pyplot as plt

        self._show = ax is None and save is None if show is None else show
        self._save, self._is_ours = save, ax is None
        self.ax = plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax

    def legend(self, handles: list[Any], labels: list[str], **options: Any) -> None:
        """Put a legend to the right of the axes, where it hides nothing."""
        place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
        self.ax.legend(handles, labels, **(place | options))

    def finish(self, **properties: Any) -> Axes:
        """Set the title and such, then save and show."""
        import matplotlib.pyplot as plt
        from matplotlib.text import Text

        self.ax.set(**properties)
        self.ax.spines[["top", "right"]].set_visible(False)
        # A name with two dollar signs would be typeset as a formula, or fail to parse.
        for text in self.ax.findobj(Text):
            text.set_parse_math(False)
        figure = self.ax.get_figure(root=True)
        if self._save is not None and figure is not None:
            figure.savefig(self._save, dpi=150, bbox_inches="tight")
        if self._show:
            plt.show()
        elif self._is_ours and self._save is not None:
            plt.close(figure)
        return self.ax
