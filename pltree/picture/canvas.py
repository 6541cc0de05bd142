"""Matplotlib figures that need no pyplot and can show any script, and the diagram on one. Importing this loads it."""

import io
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from matplotlib import font_manager, style
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import FancyBboxPatch, PathPatch
from matplotlib.path import Path as Polyline
from matplotlib.textpath import text_to_path

from pltree.atomic import FilePath, replacing
from pltree.errors import PltreeError
from pltree.picture.diagram import Diagram
from pltree.picture.scene import INK, LINE, MUTED, TRACK, Box, Lettering, Scene, Stroke
from pltree.report import summary
from pltree.report.summary import outline
from pltree.tree.model import Model

FORMATS = (".png", ".svg", ".pdf")
BASE_FONT = "DejaVu Sans"  # it comes with Matplotlib
DPI = 144
MOST_PIXELS, LONGEST_SIDE = 40e6, 30_000
STYLE: dict[str, Any] = {
    "text.parse_math": False,  # a `$` in a name is a dollar
    "text.color": INK,
    "axes.edgecolor": LINE,
    "axes.labelcolor": MUTED,
    "axes.labelpad": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "date.converter": "concise",
    "grid.color": TRACK,
    "legend.frameon": False,
    "xtick.color": LINE,
    "ytick.color": LINE,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
}
USUAL_TIPS, MOST_TIPS = 32, 256  # without and with a depth from the user
ROOM_FOR_CARDS = 760, 780  # a page holds this much at three quarters of its size
MARGIN = 18
DASHES = 0, (4, 3)


class Picture(Figure):
    """A notebook shows a plain Figure only once pyplot has been used."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=self.dpi)
        return image.getvalue(), {"width": round(self.get_figwidth() * 96)}


@contextmanager
def drawing(path: FilePath | None, texts: Iterable[str]) -> Iterator[Figure]:
    """Yield a figure whose fonts can show `texts`, and then save it if there is a path."""
    if path is not None and Path(path).suffix.lower() not in FORMATS:
        raise PltreeError(f"Cannot tell a picture's format from {str(path)!r}. End the name in .png, .svg or .pdf.")
    with style.context(["default", {**STYLE, "font.family": _families("".join(texts))}]):
        figure = Picture(dpi=DPI)
        FigureCanvasAgg(figure)
        yield figure
        width, height = figure.get_size_inches()
        figure.set_dpi(min(DPI, math.sqrt(MOST_PIXELS / (width * height)), LONGEST_SIDE / max(width, height)))
        if path is not None:
            with replacing(path) as draft:
                figure.savefig(draft, format=Path(path).suffix[1:].lower(), dpi=figure.dpi)


def _families(text: str) -> list[str]:
    """The base font, and then installed fonts for the characters that it lacks."""
    names = {font.name for font in font_manager.fontManager.ttflist if font.style == "normal" and font.weight == 400}
    # Emoji fonts hold bitmaps, which cannot be scaled, and the last resort draws only boxes.
    usable = (name for name in names if "Emoji" not in name and "Last Resort" not in name)
    families, lacking = [], set(map(ord, text + "a"))
    for name in [BASE_FONT, *sorted(usable, key=lambda name: ("Sans" not in name or "Mono" in name, name))]:
        font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=[name])))
        if covered := {code for code in lacking if font.get_char_index(code)}:
            families.append(name)
            lacking -= covered
        if not lacking:
            break
    return families


def plot_tree(
    model: Model, path: FilePath | None, *, max_depth: int | None, title: str | None, details: bool, direction: str
) -> Figure:
    diagram = Diagram(outline(model, max_depth, most_tips=USUAL_TIPS if max_depth is None else MOST_TIPS), details)
    heading = summary.title(model, title)
    words = [line for card in diagram.deck for line in (*card.condition, card.title, *card.lines)]
    with drawing(
        path, [heading, diagram.caption, *diagram.marks, *words, *(name for _, name in diagram.palette.legend())]
    ) as figure:
        scene = diagram.scene(cache(_measure), heading, direction, ROOM_FOR_CARDS)
        axes = figure.add_axes((0, 0, 1, 1))
        axes.set_axis_off()
        axes.set(xlim=(-MARGIN, scene.width + MARGIN), ylim=(scene.height + MARGIN, -MARGIN))
        figure.set_size_inches((scene.width + 2 * MARGIN) / 72, (scene.height + 2 * MARGIN) / 72)
        _paint(axes, scene)
    return figure


def _measure(text: str, lettering: Lettering) -> float:
    font = FontProperties(size=lettering.size, weight=lettering.weight)
    # Glyphs that are fitted to pixels come out a little wider.
    return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] * 1.03


def _paint(axes: Axes, scene: Scene) -> None:
    for shape in scene.shapes:
        axes.add_artist(_box(shape) if isinstance(shape, Box) else _stroke(shape))
    for words in scene.words:
        looks = words.lettering
        axes.text(
            words.x, words.baseline, words.text, ha=words.align, size=looks.size, weight=looks.weight, c=looks.colour
        )


def _box(box: Box) -> FancyBboxPatch:
    return FancyBboxPatch(
        (box.x, box.y),
        box.width,
        box.height,
        boxstyle=f"round,pad=0,rounding_size={box.radius}" if box.radius else "square,pad=0",
        facecolor=box.fill,
        edgecolor=box.edge or "none",
        linestyle=DASHES if box.dashed else "solid",
        linewidth=0.8,
        gid=None if box.node is None else f"node-{box.node}",
    )


def _stroke(stroke: Stroke) -> PathPatch:
    style = DASHES if stroke.dashed else "solid"
    looks = {"edgecolor": stroke.colour, "linewidth": stroke.width, "linestyle": style, "joinstyle": "round"}
    return PathPatch(Polyline(stroke.points), fill=False, **looks)
