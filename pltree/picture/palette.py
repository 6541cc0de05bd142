"""The colours of every picture."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from pltree.report import summary
from pltree.report.rates import followed_class, is_poisson
from pltree.tree.model import Model, Node

# Okabe and Ito's palette, which stays distinct under each common kind of colour blindness.
CLASS_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442")
BLUE, ORANGE = CLASS_COLOURS[:2]
OTHER = "#a3a9b0"
INK, MUTED, LINE, TRACK, WHITE = "#1f2933", "#59636e", "#b8c0c8", "#e4e8ec", "#ffffff"
# The ends and the middle of the scale for a rate or a mean. Dark text stays easy to read on them all.
COOLEST, NEUTRAL, HOTTEST = "#7fb6dd", "#f4f4f2", "#f58b4c"
STRONGEST_TINT = 0.4
# So that a trifling difference looks no stronger than it is: twice the odds or the rate, or half a deviation.
LEAST_RATIO, LEAST_DEVIATIONS = 2, 0.5


@dataclass(frozen=True)
class Palette:
    """A rate or a mean is coloured against the root's. Many classes, of which none was named, each have a colour."""

    model: Model
    tips: Sequence[Node]  # the nodes that are coloured

    @cached_property
    def at(self) -> int | None:
        """The position of the figure in a node's `estimate`, or None if the colours are those of classes."""
        return followed_class(self.model) if self.model.target.classes else 0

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
        estimates, overall = [tip.estimate[self.at] for tip in self.tips], model.root.counted[self.at]
        marks = [(min(estimates), "lowest")] * (min(estimates) < overall) + [(overall, "overall")]
        marks += [(max(estimates), "highest")] * (max(estimates) > overall)
        return [(self._heat(value), f"{word} {summary.value_of(model, value)}") for value, word in marks]

    def shares(self, node: Node) -> list[tuple[str, float]]:
        """The classes' colours with their observed shares."""
        parts = [(colour, node.counted[at]) for at, colour in self.colours.items()]
        parts.append((OTHER, 1 - sum(share for _, share in parts)))
        return [(colour, share) for colour, share in parts if share > 1e-9 and node.rows]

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
        model = self.model
        overall = model.root.counted[self.at or 0]
        if value == overall:
            return 0.0
        if model.target.classes:
            return (_log(value) - _log(overall) + _log(1 - overall) - _log(1 - value)) / math.log(LEAST_RATIO)
        if is_poisson(model):
            return (_log(value) - _log(overall)) / math.log(LEAST_RATIO)
        return (value - overall) / (LEAST_DEVIATIONS * math.sqrt(max(model.root.impurity, 0)) or 1)

    @cached_property
    def _extents(self) -> tuple[float, float]:
        """How far the scale reaches below and above. A pure leaf is infinitely far, and takes the end."""
        distances = [self._distance(tip.estimate[self.at or 0]) for tip in self.tips]
        finite = [distance for distance in distances if math.isfinite(distance)]
        return max(1, -min(finite, default=0)), max(1, max(finite, default=0))


def _log(value: float) -> float:
    return math.log(value) if value > 0 else -math.inf


def _mix(start: str, end: str, share: float) -> str:
    channels = zip(bytes.fromhex(start[1:]), bytes.fromhex(end[1:]), strict=True)
    return "#" + bytes(round(first + (last - first) * min(1, share)) for first, last in channels).hex()
