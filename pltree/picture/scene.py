"""A picture as plain shapes, for Matplotlib or SVG to draw. Every length is in points, and y runs downwards."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pltree.picture.palette import INK, LINE, MUTED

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


HEADING, CAPTION = Lettering(13, weight="bold"), Lettering(9, MUTED)
TITLE, STRONG, PLAIN = Lettering(10, weight="bold"), Lettering(8.5, weight="bold"), Lettering(8.5)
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

    def dot(self, x: float, y: float, radius: float, fill: str, edge: str | None = None) -> None:
        self.shapes.append(Box(x - radius, y - radius, 2 * radius, 2 * radius, fill, edge, radius))
