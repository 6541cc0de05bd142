"""The tree drawn with Matplotlib. Every length is in points, and y runs downwards."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

from pltree.picture.canvas import drawing  # first, so that a missing Matplotlib gets our message

# isort: split
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import FancyBboxPatch, PathPatch, Rectangle
from matplotlib.path import Path
from matplotlib.textpath import text_to_path

from pltree.atomic import FilePath
from pltree.picture.cards import LONGEST_NAME, Card, cards
from pltree.picture.layout import centres
from pltree.picture.palette import INK, LINE, MUTED, TRACK, Palette
from pltree.report import summary
from pltree.report.formats import shorten
from pltree.report.outline import Outline, outline
from pltree.tree.model import Model

USUAL_TIPS, MOST_TIPS = 32, 256  # without and with a depth from the user

MARGIN, GAP, PADDING = 18, 10, 7
NARROWEST_CARD, BAR, SWATCH = 72, 6, 9
STEM, BEND = 14, 7  # a branch drops this far, and turns with this radius
ABOVE_LABEL, BELOW_LABEL = 11, 7


@dataclass(frozen=True)
class Lettering:
    size: float
    colour: str = INK
    weight: Literal["normal", "bold"] = "normal"

    @property
    def leading(self) -> float:
        return self.size * 1.35

    def width(self, *lines: str) -> float:
        font = FontProperties(size=self.size, weight=self.weight)
        widths = (text_to_path.get_text_width_height_descent(line, font, ismath=False)[0] for line in lines if line)
        return max(widths, default=0) * 1.03  # glyphs that are fitted to pixels come out a little wider

    def write(self, axes: Axes, x: float, top: float, *lines: str, align: str = "center") -> float:
        """Write the lines from `top` down, and say where they end."""
        for line in lines:
            axes.text(x, top + self.size, line, ha=align, size=self.size, weight=self.weight, color=self.colour)
            top += self.leading
        return top


HEADING, CAPTION = Lettering(13, weight="bold"), Lettering(9, MUTED)
TITLE, PLAIN, SMALL = Lettering(9.5, weight="bold"), Lettering(8.5), Lettering(7.5, MUTED)
CARD_HEIGHT = TITLE.leading + PLAIN.leading + BAR + SMALL.leading + 2 * PADDING + 4


def plot_tree(model: Model, path: FilePath | None = None, *, max_depth: int | None = None) -> Figure:
    shown = outline(model, max_depth, most_tips=USUAL_TIPS if max_depth is None else MOST_TIPS)
    deck, palette = cards(shown), Palette(model)
    title, caption = summary.title(model), shown.note or summary.size(model)
    legend = [(colour, shorten(name, LONGEST_NAME)) for colour, name in palette.legend()]
    words = [line for card in deck for line in (*card.branch, card.title, card.outcome)]
    with drawing(path, [title, *words, *(name for _, name in legend)]) as figure:
        axes = figure.add_axes((0, 0, 1, 1))
        axes.set_axis_off()
        header_width, header_end = _draw_header(axes, title, caption, legend)
        tree_width, tree_end = _draw_tree(axes, shown, deck, palette, header_end + GAP, header_width)
        width, height = max(header_width, tree_width) + 2 * MARGIN, tree_end + MARGIN
        axes.set(xlim=(-MARGIN, width - MARGIN), ylim=(height, 0))
        figure.set_size_inches(width / 72, height / 72)
    return figure


def _draw_header(axes: Axes, title: str, caption: str, legend: list[tuple[str, str]]) -> tuple[float, float]:
    """Returns its width and where it ends."""
    top = HEADING.write(axes, 0, MARGIN, title, align="left")
    top = CAPTION.write(axes, 0, top + 2, caption, align="left")
    x = 0.0
    for colour, name in legend:
        axes.add_artist(Rectangle((x, top + 7), SWATCH, SWATCH, facecolor=colour))
        PLAIN.write(axes, x + SWATCH + 4, top + 6, name, align="left")
        x += SWATCH + 4 + PLAIN.width(name) + GAP
    return max(x, HEADING.width(title), CAPTION.width(caption)), top + (6 + PLAIN.leading if legend else 0)


def _draw_tree(
    axes: Axes, shown: Outline, deck: list[Card], palette: Palette, top: float, room: float
) -> tuple[float, float]:
    """Returns its width and where it ends. A tree narrower than `room` is centred in it."""
    model = shown.model
    widths = {card.node.id: max(_width(card), PLAIN.width(*card.branch)) for card in deck}
    xs = centres({card.node.id: shown.children(card.node) for card in deck}, widths, GAP)
    width = max(x + widths[node] / 2 for node, x in xs.items())
    xs = {node: x + max(0, room - width) / 2 for node, x in xs.items()}

    for depth in range(shown.depth + 1):
        level = [card for card in deck if model.depths[card.node.id] == depth]
        parents_end = top
        if depth:
            top += STEM + ABOVE_LABEL + PLAIN.leading * max(len(card.branch) for card in level) + BELOW_LABEL
        for card in level:
            x = xs[card.node.id]
            _draw_card(axes, card, palette, x, top)
            if depth:
                start = xs[model.parent[card.node.id]], parents_end
                _draw_branch(axes, card, start, (x, top), card.node.weight / model.root.weight)
        top += CARD_HEIGHT
    return width, top


def _width(card: Card) -> float:
    text = max(TITLE.width(card.title), PLAIN.width(card.outcome), SMALL.width(card.size))
    return max(NARROWEST_CARD, text + 2 * PADDING)


def _draw_card(axes: Axes, card: Card, palette: Palette, x: float, top: float) -> None:
    width = _width(card)
    frame = FancyBboxPatch(
        (x - width / 2, top),
        width,
        CARD_HEIGHT,
        boxstyle="round,pad=0,rounding_size=5",
        facecolor=palette.fill(card.node) if card.is_tip else "white",
        edgecolor=MUTED if card.is_cut else LINE,
        linestyle=(0, (4, 3)) if card.is_cut else "solid",
        linewidth=0.8,
        gid=f"node-{card.node.id}",
    )
    axes.add_artist(frame)
    y = TITLE.write(axes, x, top + PADDING - 1, card.title)
    y = PLAIN.write(axes, x, y, card.outcome) + 3
    left, length = x - width / 2 + PADDING, width - 2 * PADDING
    axes.add_artist(Rectangle((left, y), length, BAR, facecolor="white" if card.is_tip else TRACK))
    parts = palette.bar(card.node)
    for (colour, share), end in zip(parts, accumulate(share for _, share in parts), strict=True):
        axes.add_artist(Rectangle((left + (end - share) * length, y), share * length, BAR, facecolor=colour))
    SMALL.write(axes, x, y + BAR + 3, card.size)


def _draw_branch(axes: Axes, card: Card, start: tuple[float, float], end: tuple[float, float], share: float) -> None:
    """Down from the parent, across, and down to the child, with a break for the label. More rows make it thicker."""
    (x0, y0), (x1, y1) = start, end
    across, bend = y0 + STEM, max(-BEND, min(BEND, (x1 - x0) / 2))
    label_top = y1 - BELOW_LABEL - PLAIN.leading * len(card.branch)
    strokes = [
        (Path.MOVETO, (x0, y0)),
        (Path.LINETO, (x0, across - abs(bend))),
        (Path.CURVE3, (x0, across)),
        (Path.CURVE3, (x0 + bend, across)),
        (Path.LINETO, (x1 - bend, across)),
        (Path.CURVE3, (x1, across)),
        (Path.CURVE3, (x1, across + abs(bend))),
        (Path.LINETO, (x1, label_top - 1)),
        (Path.MOVETO, (x1, y1 - BELOW_LABEL + 1)),
        (Path.LINETO, (x1, y1)),
    ]
    line = Path([point for _, point in strokes], [code for code, _ in strokes])
    axes.add_artist(PathPatch(line, fill=False, edgecolor=LINE, linewidth=0.9 + 4 * share, zorder=0))
    PLAIN.write(axes, x1, label_top, *card.branch)
