"""The small chart at each node. All the nodes of a picture share its scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from pltree.picture.palette import INK, LINE, MUTED, WHITE, Palette
from pltree.picture.scene import SMALL, Box, Scene, Stroke
from pltree.report import summary
from pltree.report.rates import rate_name
from pltree.report.readings import Reading, range_heading

HEIGHT = 8
BAND = "#9aa5b1"
# The scale of a rate ends this far beyond the highest one, so that a small leaf's interval cannot flatten the rest.
HEADROOM = 1.4
WIDE_RATIO = 8  # a rate this many times the overall one calls for a log scale


@dataclass(frozen=True)
class Gauge:
    """A dot for what was observed, on a band for its interval or, in regression, for the spread of the rows.

    A tick marks the estimate. With many classes, the gauge is a bar of their shares.
    """

    palette: Palette
    readings: Sequence[Reading]

    def draw(self, scene: Scene, reading: Reading, left: float, top: float, width: float) -> None:
        if self.palette.at is None:
            for colour, share in self.palette.shares(reading.node):
                scene.shapes.append(Box(left, top + 1, share * width, HEIGHT - 2, colour))
                left += share * width
            return
        start, end = self.ends

        def x(value: float) -> float:
            value = min(max(value, start), end)
            along = math.log(value / start, end / start) if self.is_log else (value - start) / (end - start)
            return left + 2 + (width - 4) * along

        low, high = self.band(reading)
        scene.shapes.append(Box(left, top, width, HEIGHT, WHITE, LINE, radius=1.5))
        _band(scene, x(low), x(high), top)
        _overall(scene, x(reading.model.root.counted[self.palette.at]), top)
        _estimate(scene, x(reading.estimate), top)
        if reading.rate is not None:
            _observed(scene, x(reading.rate), top)

    def draw_key(self, scene: Scene, top: float) -> float:
        """Returns its width."""
        if self.palette.at is None:
            words = "Bars are the observed shares of the classes."
            scene.write(SMALL, 0, top, words)
            return scene.span(SMALL, words)
        model, x = self.palette.model, 0.0
        spread = range_heading(model) if len(model.target.quantiles) > 1 else "± 1 standard deviation"
        band = "95% interval" if rate_name(model) == "rate" else spread
        for mark, words in ((_observed, "observed"), (None, band), (_estimate, "estimate"), (_overall, "overall")):
            if mark is None:
                _band(scene, x, x + 9, top + 1.5)
            else:
                mark(scene, x + 4.5, top + 1.5)
            scene.write(SMALL, x + 13, top, words)
            x += 23 + scene.span(SMALL, words)
        start, end = map(self._end_text, self.ends)
        scale = f"on a {'log ' * self.is_log}scale from {start} to {end}"
        scene.write(SMALL, x, top, scale)
        return x + scene.span(SMALL, scale)

    def band(self, reading: Reading) -> tuple[float, float]:
        node = reading.node
        if reading.rate is None:
            return reading.estimate, reading.estimate
        if rate_name(reading.model) == "rate":
            return reading.low or 0.0, reading.high or 0.0
        if len(node.quantiles) > 1:
            return node.quantiles[0], node.quantiles[-1]
        deviation = math.sqrt(max(node.impurity, 0)) if math.isfinite(node.impurity) else 0
        return reading.rate - deviation, reading.rate + deviation

    def _end_text(self, end: float) -> str:
        model = self.palette.model
        if rate_name(model) == "mean":
            return summary.value_of(model, end)
        return f"{100 * end:g}%" if model.target.classes else f"{end:g}"

    @cached_property
    def is_log(self) -> bool:
        overall = self.palette.model.root.counted[self.palette.at or 0]
        return rate_name(self.palette.model) == "rate" and max(self._points) > WIDE_RATIO * overall > 0

    @cached_property
    def ends(self) -> tuple[float, float]:
        """Round numbers that hold every node's figures."""
        model, points = self.palette.model, self._points
        bounds = [bound for reading in self.readings for bound in self.band(reading)]
        start, end = min(*points, *bounds), max(*points, *bounds)
        if rate_name(model) == "rate":
            start, end = 0, min(end, HEADROOM * max(points) or end)
        if self.is_log:
            least = min(point for point in points if point > 0)
            start, end = 10 ** math.floor(math.log10(least)), 10 ** math.ceil(math.log10(end))
        else:
            step = 10 ** math.floor(math.log10((end - start or abs(end) or 1) / (10 if start else 3)))
            start, end = math.floor(start / step) * step, math.ceil(end / step) * step
            end = end if end > start else start + step
        return start, min(end, 1) if model.target.classes else end

    @cached_property
    def _points(self) -> list[float]:
        return [value for reading in self.readings for value in (reading.rate, reading.estimate) if value is not None]


def _band(scene: Scene, left: float, right: float, top: float) -> None:
    scene.shapes.append(Box(left, top + 1.2, right - left, HEIGHT - 2.4, BAND))


def _observed(scene: Scene, x: float, top: float) -> None:
    scene.dot(x, top + HEIGHT / 2, 1.8, WHITE, INK)


def _estimate(scene: Scene, x: float, top: float) -> None:
    scene.shapes.append(Stroke([(x, top - 1), (x, top + HEIGHT + 1)], INK, 1.2))


def _overall(scene: Scene, x: float, top: float) -> None:
    scene.shapes.append(Stroke([(x, top), (x, top + HEIGHT)], MUTED, 0.5, dashed=True))
