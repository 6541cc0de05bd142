"""The tests on each feature's own values: missing, unseen, and out of range."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import polars as pl

from pltree.columns import column
from pltree.report import unusual
from pltree.report.formats import percent
from pltree.report.gate.chance import exceeds, highest
from pltree.report.gate.verdict import Problem
from pltree.report.wording import Wording
from pltree.tree.model import PERCENTILES, Feature, Model, ThresholdSplit
from pltree.tree.values import Number, value_text

# The tolerances, as angles.
GAPS = 0.15  # missing and unseen values: from none to 2%
FILLED_GAPS = 0.3  # fewer missing values, as when they are filled with zeros: from 9% to none
STRAYS = 0.07  # numbers far outside training's: from none to 0.5%
BULK = 0.45  # numbers beyond a percentile: from 1% to 27%, and from 25% to 68%
ONE_SIDED = 0.1  # numbers on one side of every cut: from 99% to all
EMPTIED = 10  # which counts only if the other side has shrunk by this factor too

NEARLY_ALL = 0.9
BULK_LEVELS = (1, 99, 25, 75)
SECONDS_IN_A_YEAR = 366 * 86_400


@dataclass(frozen=True)
class Test:
    """The batch fails if the share of `among` that are `hits` exceeds `allowed`, and is at least `least`."""

    check: Literal["missing", "unseen", "range"]
    feature: str
    hits: pl.Expr
    expected: float
    allowed: float
    words: str  # what the hits are
    among: pl.Expr | None = None  # None for all rows
    example: pl.Expr | None = None  # the hits as text
    least: float = 0.0

    def fails(self, hits: int, among: int) -> bool:
        return hits >= self.least * among and exceeds(hits, among, self.allowed)

    def problem(self, share: float, example: str | None) -> Problem:
        such_as = "" if example is None else f", such as {example!r}"
        bound = "at most " if self.check == "range" and self.expected else ""
        against = "" if self.check == "unseen" else f", against {bound}{_share(self.expected)} in training"
        message = f"{self.feature!r}: {_share(share)} of the values are {self.words}{such_as}{against}."
        return Problem(self.check, self.feature, share, self.expected, message)


def moves_on(feature: Feature) -> bool:
    """A batch is expected to be later than training, and to cover a shorter time."""
    return feature.kind == "continuous" and feature.dtype in (pl.Date, pl.Datetime)


def tests(model: Model, feature: Feature, dtype: pl.DataType, tolerance: float) -> Iterator[Test]:
    """Those of one check come with the most telling first."""
    values, rows = column(feature.name), model.root.rows
    # The rows of a table of counts tell which values occur, but not how common each is.
    knows_shares = not model.training.weights_are_counts
    yield from _missing(model, feature, unusual.is_missing(values, feature), tolerance, knows_shares)
    if feature.kind != "continuous":
        # New values turn up ever more rarely, so no more often than they did over the whole of training.
        expected = len(feature.categories) / rows * model.training.design_effect if feature.kind == "nominal" else 0.0
        unseen = unusual.is_unseen(values, feature)
        example = unusual.unseen_text(values, feature, unseen)
        allowed = highest(expected, rows, GAPS * tolerance)
        yield Test("unseen", feature.name, unseen, 0.0, allowed, "ones that training never saw", example=example)
        return
    number = unusual.as_number(values, feature, dtype)
    if feature.percentiles:
        yield from _strays(model, feature, number, tolerance)
    if knows_shares and not moves_on(feature):
        yield from _against_bulk(model, feature, number, tolerance)
        yield from _against_cuts(model, feature, number, tolerance)


def _missing(model: Model, feature: Feature, missing: pl.Expr, tolerance: float, knows_shares: bool) -> Iterator[Test]:
    # Rows without a target, such as cancelled flights, often lack other values too. A batch has such rows.
    rows, share = model.root.rows, feature.missing_share
    kept = rows / (rows + model.training.rows_without_target)
    allowed = highest(share * kept + 1 - kept, rows, GAPS * tolerance) if knows_shares or not share else NEARLY_ALL
    yield Test("missing", feature.name, missing, share, allowed, "missing")
    if share and knows_shares:
        allowed = highest(1 - share * kept, rows, FILLED_GAPS * tolerance)
        yield Test("missing", feature.name, ~missing, 1 - share, allowed, "present")


def _strays(model: Model, feature: Feature, number: pl.Expr, tolerance: float) -> Iterator[Test]:
    rows, present = _rows_with_values(model, feature), number.is_not_null()
    (low, high), (least, *_, greatest) = _fences(feature), feature.percentiles
    far = number.is_finite() & (unusual.is_below(number, low) | unusual.is_above(number, high))
    words = f"far outside {_text(least, feature)} to {_text(greatest, feature)}"
    yield Test("range", feature.name, far, 0.0, highest(0, rows, STRAYS * tolerance), words, present)
    if feature.dtype.is_numeric():
        share = feature.infinite_share * model.root.rows / rows
        allowed = highest(share, rows, STRAYS * tolerance)
        yield Test("range", feature.name, number.is_infinite(), share, allowed, "infinite", present)


def _against_bulk(model: Model, feature: Feature, number: pl.Expr, tolerance: float) -> Iterator[Test]:
    at, finite = dict(zip(PERCENTILES, feature.percentiles, strict=False)), number.is_finite()
    for level in BULK_LEVELS if at else ():
        side, is_beyond = ("below", unusual.is_below) if level < 50 else ("above", unusual.is_above)
        beyond, share = finite & is_beyond(number, float(at[level])), min(level, 100 - level) / 100
        allowed = highest(share, _rows_with_values(model, feature), BULK * tolerance)
        yield Test("range", feature.name, beyond, share, allowed, f"{side} {_text(at[level], feature)}", finite)


def _rows_with_values(model: Model, feature: Feature) -> int:
    return max(1, round(model.root.rows * (1 - feature.missing_share)))


def _fences(feature: Feature) -> tuple[float, float]:
    """Far is beyond the least or the greatest value by the width of training's middle 98%."""
    least, first, *_, last, greatest = map(float, feature.percentiles)
    reach = last - first or greatest - least
    if not moves_on(feature):
        return least - reach, greatest + reach
    dtype = feature.dtype
    per_second = unusual.TICKS_PER_SECOND[dtype.time_unit] if isinstance(dtype, pl.Datetime) else 1 / 86_400
    reach = max(reach, SECONDS_IN_A_YEAR * per_second)
    return least - reach, greatest + reach


def _against_cuts(model: Model, feature: Feature, number: pl.Expr, tolerance: float) -> Iterator[Test]:
    """The splits tell, even without percentiles, that training had rows below the last cut and above the first."""
    cuts: list[Number] = []
    below: dict[int, int] = {}  # for each node, how many of its rows must have been so
    above: dict[int, int] = {}
    for node in reversed(model.nodes):
        lows, highs = [below.pop(child) for child in node.children], [above.pop(child) for child in node.children]
        if isinstance(split := node.split, ThresholdSplit) and split.feature == feature.name:
            sizes = [model.node[child].rows for child in node.children]
            sizes[split.missing] -= node.missing_rows
            lows, highs = sizes[: len(split.cuts)] + lows[len(split.cuts) :], highs[:1] + sizes[1:]
            cuts += split.cuts
        below[node.id], above[node.id] = sum(lows), sum(highs)
    if not cuts:
        return
    rows, wording, present = model.root.rows, Wording(model), number.is_not_null()
    sides = (
        ("above", max(cuts), number > float(max(cuts)), below[model.root.id] / rows),
        ("at or below", min(cuts), number <= float(min(cuts)), above[model.root.id] / rows),
    )
    for side, cut, hits, rest in sides:
        allowed = highest(1 - rest, rows, ONE_SIDED * tolerance)
        words = f"{side} {value_text(wording.cut(feature.name, cut), feature.dtype)} and so past every cut"
        yield Test("range", feature.name, hits, 1 - rest, allowed, words, present, least=1 - rest / EMPTIED)


def _text(value: Number, feature: Feature) -> str:
    return f"{value:.7g}" if isinstance(value, float) else value_text(value, feature.dtype)


def _share(share: float) -> str:
    return "none" if share == 0 else "all" if share == 1 else percent(share)
