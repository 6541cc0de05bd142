"""Each node's colour, and its gauge: a small chart on a scale that all the nodes of a picture share."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from pltree.picture.scene import CLASS_COLOURS, INK, LINE, MUTED, OTHER, SYMBOL, WHITE, Box, Stroke, Symbol, dot
from pltree.report import summary
from pltree.report.rates import outcome_variance, rate_name
from pltree.report.summary import Reading
from pltree.tree.classes import followed_class
from pltree.tree.model import Model, Node

# The ends and the middle of the scale for a rate or a mean. Dark text stays easy to read on them all.
COOLEST, NEUTRAL, HOTTEST = "#7fb6dd", "#f4f4f2", "#f58b4c"
STRONGEST_TINT = 0.4
# So that a trifling difference looks no stronger than it is: twice the odds or the rate, or half a deviation.
LEAST_RATIO, LEAST_DEVIATIONS = 2, 0.5
LEAST_EFFECT = 0.1  # likewise, in deviations of the outcome
GAUGE_WIDTH, GAUGE_HEIGHT = 80, 8
BAND = "#9aa5b1"
# The scale of a rate ends this far beyond the highest one, so that a small leaf's interval cannot flatten the rest.
HEADROOM = 1.4
WIDE_RATIO = 8  # a rate this many times the overall one calls for a log scale


@dataclass(frozen=True)
class Palette:
    """A rate or a mean is coloured against the root's, and an effect against zero. Else each class has a colour."""

    model: Model
    tips: Sequence[Node]  # the nodes that are coloured

    @cached_property
    def at(self) -> int | None:
        """The position of the figure in a node's `estimate`, or None if the colours are those of classes."""
        if not self.model.target.classes:
            return 0
        return None if summary.is_textbook(self.model) else followed_class(self.model)

    @cached_property
    def centre(self) -> tuple[float, str]:
        """The figure that gets no colour, and its name."""
        if self.model.target.experiment:
            return 0.0, "no effect"
        return self.model.root.counted[self.at or 0], "overall"

    @cached_property
    def colours(self) -> dict[int, str]:
        """By the class's position. When colours run out, the smallest classes share a grey."""
        shares = self.model.root.counted
        largest = sorted(range(len(self.model.target.classes)), key=lambda at: -shares[at])[: len(CLASS_COLOURS)]
        return dict(zip(sorted(largest), CLASS_COLOURS, strict=False))

    def legend(self) -> list[tuple[str, str]]:
        """Each colour with its meaning."""
        model, classes = self.model, self.model.target.classes
        if self.at is None:
            entries = [(colour, summary.class_text(model, classes[at])) for at, colour in self.colours.items()]
            return [*entries, (OTHER, "other classes")] if len(classes) > len(entries) else entries
        estimates, (centre, _) = [tip.estimate[self.at] for tip in self.tips], self.centre
        marks = [(min(estimates), "lowest")] * (min(estimates) < centre) + [self.centre]
        marks += [(max(estimates), "highest")] * (max(estimates) > centre)
        return [(self._heat(value), f"{word} {summary.value_of(model, value)}") for value, word in marks]

    def fill(self, node: Node) -> str:
        if self.at is not None:
            return self._heat(node.estimate[self.at])
        at = self.model.target.classes.index(self.model.prediction(node))
        return _mix(WHITE, self.colours.get(at, OTHER), STRONGEST_TINT * (0.15 + 0.85 * node.estimate[at] ** 2))

    def _heat(self, value: float) -> str:
        distance, (below, above) = self._distance(value), self._extents
        return _mix(NEUTRAL, HOTTEST, distance / above) if distance > 0 else _mix(NEUTRAL, COOLEST, -distance / below)

    def _distance(self, value: float) -> float:
        """From the root's figure, in log odds or a log ratio, so that rare events differ as plainly as common ones."""
        model, (overall, _) = self.model, self.centre
        if value == overall:
            return 0.0
        if model.target.experiment:
            return value / (LEAST_EFFECT * math.sqrt(outcome_variance(model)) or 1)
        if model.target.classes:
            return (_log(value) - _log(overall) + _log(1 - overall) - _log(1 - value)) / math.log(LEAST_RATIO)
        if model.training.is_rate:
            return (_log(value) - _log(overall)) / math.log(LEAST_RATIO)
        return (value - overall) / (LEAST_DEVIATIONS * math.sqrt(max(model.root.impurity, 0)) or 1)

    @cached_property
    def _extents(self) -> tuple[float, float]:
        """How far the scale reaches below and above. A pure leaf is infinitely far, and takes the end."""
        distances = [self._distance(tip.estimate[self.at or 0]) for tip in self.tips]
        finite = [distance for distance in distances if math.isfinite(distance)]
        below, above = max(1, -min(finite, default=0)), max(1, max(finite, default=0))
        return (max(below, above), max(below, above)) if self.model.target.experiment else (below, above)


def _log(value: float) -> float:
    return math.log(value) if value > 0 else -math.inf


def _mix(start: str, end: str, share: float) -> str:
    channels = zip(bytes.fromhex(start[1:]), bytes.fromhex(end[1:]), strict=True)
    return "#" + bytes(round(first + (last - first) * min(1, share)) for first, last in channels).hex()


@dataclass(frozen=True)
class Gauge:
    """A dot for what was observed, on a band for its interval or, in regression, for the spread of the rows.

    A tick marks the estimate. Where classes have colours, the gauge is a bar of their shares.
    """

    palette: Palette
    readings: Sequence[Reading]

    def shapes(self, reading: Reading, left: float, top: float) -> Iterator[Box | Stroke]:
        if self.palette.at is None:
            yield from self._shares(reading.node, left, top)
            return
        start, end = self.ends

        def x(value: float) -> float:
            value = min(max(value, start), end)
            along = math.log(value / start, end / start) if self.is_log else (value - start) / (end - start)
            return left + 2 + (GAUGE_WIDTH - 4) * along

        (low, high), middle = self.band(reading), top + GAUGE_HEIGHT / 2
        yield Box(left, top, GAUGE_WIDTH, GAUGE_HEIGHT, WHITE, LINE, radius=1.5)
        yield _band(x(low), middle, x(high) - x(low))
        yield _overall(x(self.palette.centre[0]), middle)
        yield _estimate(x(reading.estimate), middle)
        if reading.rate is not None:
            yield _observed(x(reading.rate), middle)

    def _shares(self, node: Node, left: float, top: float) -> Iterator[Box]:
        parts = [(colour, node.counted[at]) for at, colour in self.palette.colours.items()]
        for colour, share in [*parts, (OTHER, 1 - sum(share for _, share in parts))]:
            if share > 1e-9 and node.rows:
                yield Box(left, top + 1, share * GAUGE_WIDTH, GAUGE_HEIGHT - 2, colour)
                left += share * GAUGE_WIDTH

    def key(self) -> list[tuple[Symbol | None, str]]:
        """A bar of classes needs none but their colours."""
        model, (start, end) = self.palette.model, map(self._end_text, self.ends)
        spread = summary.range_heading(model) if len(model.target.quantiles) > 1 else "± 1 standard deviation"
        return [
            (lambda x, y: _observed(x + SYMBOL / 2, y), "observed"),
            (lambda x, y: _band(x, y, SYMBOL), "95% interval" if rate_name(model) != "mean" else spread),
            (lambda x, y: _estimate(x + SYMBOL / 2, y), "estimate"),
            (lambda x, y: _overall(x + SYMBOL / 2, y), self.palette.centre[1]),
            (None, f"on a {'log ' * self.is_log}scale from {start} to {end}"),
        ]

    def band(self, reading: Reading) -> tuple[float, float]:
        node = reading.node
        if reading.rate is None:
            return reading.estimate, reading.estimate
        if rate_name(reading.model) != "mean":
            return reading.low or 0.0, reading.high or 0.0
        if len(node.quantiles) > 1:
            return node.quantiles[0], node.quantiles[-1]
        deviation = math.sqrt(max(node.impurity, 0)) if math.isfinite(node.impurity) else 0
        return reading.rate - deviation, reading.rate + deviation

    def _end_text(self, end: float) -> str:
        model = self.palette.model
        if rate_name(model) != "rate":
            return summary.value_of(model, end)
        return f"{100 * end:g}%" if model.target.classes else f"{end:g}"

    @cached_property
    def is_log(self) -> bool:
        overall, _ = self.palette.centre
        return rate_name(self.palette.model) == "rate" and max(self._points) > WIDE_RATIO * overall > 0

    @cached_property
    def ends(self) -> tuple[float, float]:
        """Round numbers that hold every node's figures."""
        model, points = self.palette.model, self._points
        bounds = [bound for reading in self.readings for bound in self.band(reading)]
        start, end = min(*points, *bounds), max(*points, *bounds)
        if rate_name(model) == "rate":
            start, end = 0, min(end, HEADROOM * max(points) or end)
        elif model.target.experiment:
            start, end = min(start, -end), max(end, -start)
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


def _band(left: float, y: float, width: float) -> Box:
    return Box(left, y - GAUGE_HEIGHT / 2 + 1.2, width, GAUGE_HEIGHT - 2.4, BAND)


def _observed(x: float, y: float) -> Box:
    return dot(x, y, 1.8, WHITE, INK)


def _estimate(x: float, y: float) -> Stroke:
    return Stroke([(x, y - GAUGE_HEIGHT / 2 - 1), (x, y + GAUGE_HEIGHT / 2 + 1)], INK, 1.2)


def _overall(x: float, y: float) -> Stroke:
    return Stroke([(x, y - GAUGE_HEIGHT / 2), (x, y + GAUGE_HEIGHT / 2)], MUTED, 0.5, dashed=True)
