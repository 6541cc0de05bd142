"""A picture as plain shapes, a line chart of them, and SVG. Every length is in points, and y runs downwards."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from html import escape
from typing import Literal, NamedTuple

import polars as pl

from pltree.formats import width

# Okabe and Ito's palette, which stays distinct under each common kind of colour blindness.
CLASS_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442")
BLUE, ORANGE = CLASS_COLOURS[:2]
OTHER = "#a3a9b0"
INK, MUTED, LINE, TRACK, WHITE = "#1f2933", "#59636e", "#b8c0c8", "#e4e8ec", "#ffffff"

Point = tuple[float, float]
Align = Literal["left", "center", "right"]


@dataclass(frozen=True)
class Lettering:
    size: float
    colour: str = INK
    weight: Literal["normal", "bold"] = "normal"

    @property
    def leading(self) -> float:
        return self.size * 1.35


NOTE, SMALL = Lettering(8), Lettering(8, MUTED)

Measure = Callable[[str, Lettering], float]  # the width of a line, in the font that will draw it


@dataclass(frozen=True)
class Box:
    x: float
    y: float
    width: float
    height: float
    fill: str
    edge: str | None = None
    radius: float = 0
    dashed: bool = False
    node: int | None = None  # the node that it stands for


@dataclass(frozen=True)
class Stroke:
    points: Sequence[Point]
    colour: str = LINE
    width: float = 1
    dashed: bool = False


def dot(x: float, y: float, radius: float, fill: str, edge: str | None = None) -> Box:
    return Box(x - radius, y - radius, 2 * radius, 2 * radius, fill, edge, radius)


Symbol = Callable[[float, float], Box | Stroke]  # of a key: from the left and the middle of its room, a shape
SYMBOL = 9  # the width of that room


@dataclass(frozen=True)
class Words:
    x: float
    baseline: float
    text: str
    lettering: Lettering
    align: Align


@dataclass
class Scene:
    """Shapes are drawn in order, and words on top of them."""

    measure: Measure
    width: float = 0
    height: float = 0
    shapes: list[Box | Stroke] = field(default_factory=list)
    words: list[Words] = field(default_factory=list)

    def span(self, lettering: Lettering, *lines: str) -> float:
        """The width of the widest line."""
        return max((self.measure(line, lettering) for line in lines if line), default=0)

    def write(self, lettering: Lettering, x: float, top: float, *lines: str, align: Align = "left") -> float:
        """Write the lines from `top` down, and say where they end."""
        for line in lines:
            if line:
                self.words.append(Words(x, top + lettering.size, line, lettering, align))
            top += lettering.leading
        return top

    def key(
        self, lettering: Lettering, left: float, top: float, room: float, entries: Iterable[tuple[Symbol | None, str]]
    ) -> float:
        """Write symbols with their meanings, in lines as wide as `room`, and say where they end. The scene widens."""
        x = left
        for symbol, meaning in entries:
            indent = SYMBOL + 4 if symbol else 0
            span = indent + self.span(lettering, meaning)
            if x > left and x + span > left + room:
                x, top = left, top + lettering.leading + 2
            if symbol:
                self.shapes.append(symbol(x, top + 5.5))
            self.write(lettering, x + indent, top, meaning)
            x, self.width = x + span + 10, max(self.width, x + span)
        return top + lettering.leading


class Curve(NamedTuple):
    name: str
    colour: str
    figures: pl.DataFrame  # a row for each point
    width: float = 1.5


class Axis(NamedTuple):
    value: pl.Expr  # of a curve's figures
    label: str
    tick: Callable[[float], str]


Chance = tuple[str, float] | None  # a straight line from zero, where the curves then start too: its name and its end
CHART_LEFT, CHART_TOP, CHART_WIDTH, CHART_HEIGHT = 28, 18, 190, 118
MOST_DOTS, MOST_POINTS = 16, 400


def line_chart(curves: Sequence[Curve], across: Axis, up: Axis, chance: Chance) -> Scene:
    """For SVG. `across` runs from 0 to 1, and `up` as far as the curves go."""
    lines = [curve.figures.select(across.value, up.value).drop_nulls().rows() for curve in curves]
    heights = [y for line in lines for _, y in line] + ([0, chance[1]] if chance else [])
    low, high = min(heights), max(heights)
    ticks = {at: up.tick(low + at * (high - low)) for at in (0, 0.25, 0.5, 0.75, 1)}
    scene = Scene(svg_width)
    left, bottom = max(CHART_LEFT, scene.span(SMALL, *ticks.values()) + 5), CHART_TOP + CHART_HEIGHT

    def place(x: float, y: float) -> Point:
        return left + x * CHART_WIDTH, bottom - CHART_HEIGHT * (y - low) / (high - low or 1)

    scene.write(SMALL, 0, 0, up.label)
    for at, tick in ticks.items():
        y = bottom - CHART_HEIGHT * at
        scene.shapes.append(Stroke([(left, y), (left + CHART_WIDTH, y)], TRACK if at else LINE, 0.7))
        scene.write(SMALL, left - 4, y - SMALL.leading / 2, tick, align="right")
        scene.write(SMALL, left + at * CHART_WIDTH, bottom + 3, across.tick(at), align="center")
    below = scene.write(SMALL, left + CHART_WIDTH / 2, bottom + 3 + SMALL.leading, across.label, align="center")
    key = [(partial(_sample, Stroke([], curve.colour, curve.width)), curve.name) for curve in curves]
    if chance:
        scene.shapes.append(straight := Stroke([place(0, 0), place(1, chance[1])], MUTED, 0.7, dashed=True))
        key.append((partial(_sample, straight), chance[0]))
    for curve, line in zip(curves, lines, strict=True):
        points = [*{int(x * MOST_POINTS): place(x, y) for x, y in line}.values()]  # the last of any that lie close
        scene.shapes.append(Stroke([place(0, 0)] * bool(chance) + points, curve.colour, curve.width))
        if len(line) <= MOST_DOTS:
            scene.shapes += [dot(*point, curve.width / 2 + 1.1, curve.colour) for point in points]
    scene.width = left + CHART_WIDTH + 14
    scene.height = scene.key(NOTE, left, below + 3, CHART_WIDTH, key)
    return scene


def _sample(stroke: Stroke, x: float, y: float) -> Stroke:
    return replace(stroke, points=[(x, y), (x + SYMBOL, y)])


class Html(str):
    """Markup. Any other string is text, which `tag` escapes."""


def tag(name: str, /, *content: str, **attributes: object) -> Html:
    """An element; write `class` as `class_`, and `font-size` as `font_size`."""
    listed = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"' for key, value in attributes.items()
    )
    inside = "".join(part if isinstance(part, Html) else escape(part) for part in content)
    return Html(f"<{name}{listed}>{inside}</{name}>")


# The widths, in ems, err on the wide side, so that they suit the wider font of a system that has none of these.
FONTS = "Helvetica, Arial, 'Liberation Sans', sans-serif"
WIDTHS = {
    **dict.fromkeys("ABCDEFGHJKLNOPQRSTUVXYZ&", 0.72),
    **dict.fromkeys("ijlI .,:;'|!/[]·", 0.31),
    **dict.fromkeys('frt-()"', 0.39),
    **dict.fromkeys("mwMW%@…<=>", 0.88),
}
USUAL_WIDTH, BOLD = 0.61, 1.1
ANCHORS = {"left": "start", "center": "middle", "right": "end"}


def svg_width(text: str, lettering: Lettering) -> float:
    ems = sum(WIDTHS.get(char) or USUAL_WIDTH * width(char) for char in text)
    return ems * lettering.size * (BOLD if lettering.weight == "bold" else 1)


def to_svg(scene: Scene, label: str) -> Html:
    """It shrinks to fit the page, and the style sheet says how far it may grow."""
    shapes = [_box(shape) if isinstance(shape, Box) else _stroke(shape) for shape in scene.shapes]
    return tag(
        "svg",
        *shapes,
        *map(_words, scene.words),
        viewBox=f"-2 0 {scene.width + 4:.0f} {scene.height + 2:.0f}",
        style=f"--width:{scene.width:.0f}pt",
        font_family=FONTS,
        role="img",
        aria_label=label,
    )


def _box(box: Box) -> Html:
    place = {"x": box.x, "y": box.y, "width": box.width, "height": box.height, "rx": box.radius}
    edge = {"stroke": box.edge, "stroke_width": 0.8} if box.edge else {}
    return tag("rect", **{key: round(at, 1) for key, at in place.items()}, fill=box.fill, **edge, **_dashes(box))


def _stroke(stroke: Stroke) -> Html:
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in stroke.points)
    looks = {"stroke": stroke.colour, "stroke_width": round(stroke.width, 1), "stroke_linejoin": "round"}
    return tag("polyline", points=points, fill="none", **looks, **_dashes(stroke))


def _dashes(shape: Box | Stroke) -> dict[str, str]:
    return {"stroke_dasharray": "3 2"} if shape.dashed else {}


def _words(words: Words) -> Html:
    lettering = words.lettering
    looks = {"font_size": lettering.size, "font_weight": lettering.weight, "fill": lettering.colour}
    place = {"x": round(words.x, 1), "y": round(words.baseline, 1), "text_anchor": ANCHORS[words.align]}
    return tag("text", words.text, **place, **looks)
