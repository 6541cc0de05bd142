"""The diagram, drawn with Matplotlib."""

from functools import cache

from pltree.picture.canvas import drawing  # first, so that a missing Matplotlib gets our message

# isort: split
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import FancyBboxPatch, PathPatch
from matplotlib.path import Path
from matplotlib.textpath import text_to_path

from pltree.atomic import FilePath
from pltree.picture.diagram import Diagram
from pltree.picture.scene import Box, Lettering, Scene, Stroke
from pltree.report import summary
from pltree.report.outline import outline
from pltree.tree.model import Model

USUAL_TIPS, MOST_TIPS = 32, 256  # without and with a depth from the user
ROOM_FOR_CARDS = 760, 780  # a page holds this much at three quarters of its size
MARGIN = 18
DASHES = 0, (4, 3)


def plot_tree(
    model: Model, path: FilePath | None, *, max_depth: int | None, title: str | None, details: bool, direction: str
) -> Figure:
    diagram = Diagram(outline(model, max_depth, most_tips=USUAL_TIPS if max_depth is None else MOST_TIPS), details)
    heading = summary.title(model, title)
    words = [line for card in diagram.deck for line in (*card.condition, card.title, card.estimate, *card.footer)]
    with drawing(path, [heading, diagram.caption, *words, *(name for _, name in diagram.palette.legend())]) as figure:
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
    return PathPatch(Path(stroke.points), fill=False, **looks)
