"""What the charts share. Matplotlib loads when one is drawn."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from pltree.atomic import FilePath
from pltree.picture.palette import INK
from pltree.report.formats import printable, shorten

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

LONGEST_NAME = 36


def short_name(name: str) -> str:
    return shorten(printable(name), LONGEST_NAME)


def mark(axes: "Axes", x: Any, y: float, label: str) -> None:
    """Ring one point. Its words go in the legend, where they cannot cover the curve."""
    axes.plot([x], [y], "o", markersize=10, markerfacecolor="none", markeredgecolor=INK, label=label)


def finish(axes: "Axes", across: str, up: str) -> None:
    axes.set(xlabel=across, ylabel=up)
    axes.grid(axis="y")
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, borderaxespad=0.2, fontsize=9)


@contextmanager
def chart(
    path: FilePath | None, title: str, texts: Iterable[str] = (), height: float = 4.4
) -> Iterator[tuple["Figure", "Axes"]]:
    from pltree.picture.canvas import drawing

    with drawing(path, [printable(title), *texts]) as picture:
        picture.set_size_inches(7.5, height)
        picture.set_layout_engine("constrained", w_pad=0.2, h_pad=0.1)
        picture.suptitle(printable(title), x=0.027, ha="left", size=12, weight="bold")
        yield picture, picture.add_subplot()
