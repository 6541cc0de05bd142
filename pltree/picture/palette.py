"""The colours of every picture."""

from dataclasses import dataclass
from functools import cached_property

from pltree.report.summary import class_text
from pltree.tree.model import Model, Node

# Okabe and Ito's palette, which stays distinct under each common kind of colour blindness.
CLASS_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442")
BLUE, ORANGE = CLASS_COLOURS[:2]
OTHER = "#a3a9b0"
INK, MUTED, LINE, TRACK = "#1f2933", "#59636e", "#b8c0c8", "#e4e8ec"
STRONGEST_TINT = 0.3  # dark text stays easy to read on it


@dataclass(frozen=True)
class Palette:
    model: Model

    @cached_property
    def colours(self) -> dict[int, str]:
        """By the class's position. When colours run out, the smallest classes share a grey."""
        shares = self.model.root.counted
        largest = sorted(range(len(self.model.target.classes)), key=lambda at: -shares[at])[: len(CLASS_COLOURS)]
        return dict(zip(sorted(largest), CLASS_COLOURS, strict=False))

    def legend(self) -> list[tuple[str, str]]:
        """Each colour with its meaning."""
        classes = self.model.target.classes
        entries = [(colour, class_text(self.model, classes[at])) for at, colour in self.colours.items()]
        return [*entries, (OTHER, "other classes")] if len(classes) > len(entries) else entries

    def bar(self, node: Node) -> list[tuple[str, float]]:
        """Colours with their shares of a bar: the classes, or where the mean lies between the least and greatest."""
        if self.model.target.task == "regression":
            return [(BLUE, self._level(node))]
        parts = [(colour, node.estimate[at]) for at, colour in self.colours.items()]
        parts.append((OTHER, 1 - sum(share for _, share in parts)))
        return [(colour, share) for colour, share in parts if share > 1e-9]

    def fill(self, node: Node) -> str:
        """A light shade of the predicted class's colour, stronger the surer it is; or stronger with the mean."""
        classes = self.model.target.classes
        if not classes:
            return _tint(BLUE, self._level(node))
        at = classes.index(self.model.prediction(node))
        return _tint(self.colours.get(at, OTHER), node.estimate[at] ** 2)

    def _level(self, node: Node) -> float:
        least, greatest = self._range
        return (node.estimate[0] - least) / (greatest - least) if greatest > least else 1.0

    @cached_property
    def _range(self) -> tuple[float, float]:
        means = [node.estimate[0] for node in self.model.nodes]
        return min(means), max(means)


def _tint(colour: str, strength: float) -> str:
    share = STRONGEST_TINT * (0.15 + 0.85 * strength)
    return "#" + bytes(round(255 + (channel - 255) * share) for channel in bytes.fromhex(colour[1:])).hex()
