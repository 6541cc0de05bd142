"""Conditions in words: the one source for printouts, rules, pictures and `to_dict`.

Plain wording fits rows like those of training. It leaves out missing values where training had none, and it rounds
long cuts. Exact wording holds for any row. Where there is room for a legend, marks say which way missing values and
new categories go, at every split.
"""

import heapq
import math
import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import polars as pl

from pltree.formats import printable, shorten
from pltree.tree.conditions import Categories, Condition, Interval
from pltree.tree.model import Feature, Model, ThresholdSplit
from pltree.tree.values import LARGEST_FLOAT32, Number, Value, cut_text, float32_neighbours, value_text

FEWEST_LISTED = 3
WHOLE = sys.maxsize
ROOM = 48  # for a list of categories in a printout
ALWAYS_NAMED = 10  # a rule names so many categories that it takes, even if it leaves out fewer
ALL_ROWS = "all rows"
MISSING_MARK, NEW_MARK = "*", "†"


@dataclass(frozen=True)
class Wording:
    model: Model
    room: int = WHOLE  # characters for a list of categories; what does not fit is only counted
    longest: int = WHOLE  # characters for one category
    exact: bool = False
    states_unseen: bool = True  # whether to say which branch takes new categories
    marked: bool = False  # whether marks take the place of "or missing" and "or unseen"

    def rule(self, conditions: Iterable[Condition]) -> str:
        """All the conditions of a path, as in `tenure <= 15 and (plan = basic or missing)`."""
        return " and ".join(self.clauses(conditions))

    def clauses(self, conditions: Iterable[Condition]) -> list[str]:
        """The parts of a rule, between which "and" goes."""
        parts = [self._clause(condition) for condition in conditions]
        if len(parts) == 1:
            return [" or ".join(parts[0])]
        return [part[0] if len(part) == 1 else f"({' or '.join(part)})" for part in parts] or [ALL_ROWS]

    def condition(self, condition: Condition | None) -> str:
        return self.rule([condition] if condition else [])

    def branch(self, condition: Condition | None, named: bool = True) -> str:
        """Beside the other branches of its split. So it lists just the categories that the split met."""
        if condition is None:
            return ALL_ROWS
        feature = self.model.feature[condition.feature]
        name = printable(feature.name) if named else None
        is_open = feature.kind == "nominal" and feature.dtype != pl.Boolean  # not all its values are known beforehand
        if is_open and isinstance(condition, Categories) and condition.named:
            return self._one_of(feature, condition.named, name) + _marks(feature, condition)
        return " or ".join(self._alternatives(condition, name))

    def legend(self, conditions: Iterable[Condition | None]) -> list[str]:
        """What the marks on these conditions mean."""
        marks = "".join({_marks(self.model.feature[each.feature], each) for each in conditions if each})
        new = "new categories" if self.room == WHOLE else "new categories, and any that no branch names"
        meanings = {MISSING_MARK: "missing values", NEW_MARK: new}
        return [f"{mark} also takes {meaning}" for mark, meaning in meanings.items() if mark in marks]

    def states_missing(self, feature: str) -> bool:
        return self.exact or feature in self._seen_missing

    def cut(self, feature: str, cut: Number) -> Number:
        """The number that stands for a cut in words. Cuts that a person chose stay as they are."""
        own = self.model.feature[feature]
        if own.dtype == pl.Float32 and not self.exact and abs(float(cut)) < LARGEST_FLOAT32:
            return float32_neighbours(float(cut))[0]
        if self.exact or own.cuts or own.round_to or not math.isfinite(cut):
            return cut
        if not own.dtype.is_float():
            return math.floor(cut) if own.dtype.is_integer() else cut
        if (feature, cut) not in self._short_floats:
            cuts = self._cuts[feature]
            at = bisect_left(cuts, cut)
            gaps = [abs(float(other) - float(cut)) for other in cuts[max(at - 1, 0) : at + 2] if other != cut]
            self._short_floats[feature, cut] = _short_float(float(cut), min(gaps, default=math.inf), own.dtype)
        return self._short_floats[feature, cut]

    def _clause(self, condition: Condition) -> list[str]:
        """Remembered, since every leaf below a split repeats its condition."""
        if condition not in self._clauses:
            self._clauses[condition] = self._alternatives(condition, printable(condition.feature))
        return self._clauses[condition]

    def _alternatives(self, condition: Condition, name: str | None) -> list[str]:
        feature = self.model.feature[condition.feature]
        subject = "" if name is None else f"{name} is "
        if _takes_no_value(condition):
            return [subject + ("missing" if condition.missing else "none of its values")]
        if isinstance(condition, Interval):
            is_bounded = condition.low is not None or condition.high is not None
            words = [self._interval(feature, condition, name)] if is_bounded else []
        else:
            words = self._categories(feature, condition, name) if condition.values else []
        if not words:
            return [subject + ("anything" if condition.missing else "not missing")]
        if self.marked:
            return [words[0] + _marks(feature, condition)]
        return words + ["missing"] * (condition.missing and self.states_missing(feature.name))

    def _interval(self, feature: Feature, interval: Interval, name: str | None) -> str:
        low, high = (None if cut is None else self.cut(feature.name, cut) for cut in (interval.low, interval.high))
        if feature.dtype.is_integer() and not self.exact and low is not None and high == low + 1:
            return _equals(name, str(math.floor(high)))
        (above, is_from), (up_to, is_below) = (self._cut_text(feature, cut) for cut in (low, high))
        over, under = f"{'>=' if is_from else '>'} {above}", f"{'<' if is_below else '<='} {up_to}"
        if low is None or high is None:
            return _join(name, under if low is None else over)
        return f"{over} and {under}" if name is None else f"{above} {'<=' if is_from else '<'} {name} {under}"

    def _cut_text(self, feature: Feature, cut: Number | None) -> tuple[str, bool]:
        if cut is None:
            return "", False
        if self.exact and feature.dtype.is_float():  # which must hold for a wider float too
            return value_text(cut, feature.dtype), False
        return cut_text(cut, feature.dtype)

    def _categories(self, feature: Feature, condition: Categories, name: str | None) -> list[str]:
        """The values that come this way, unless those that do not are far fewer."""
        values = condition.values
        if not condition.negated:
            return [self._one_of(feature, values, name)]
        is_short = len(feature.categories) - len(values) <= max(len(values) + 1, ALWAYS_NAMED)
        known = frozenset(feature.categories) - values if is_short or feature.kind == "ordinal" else frozenset()
        if not known or not (is_short or self._run(feature, known)):
            return [_join(name, f"not in {{{self._listed(feature, values)}}}")]
        says_unseen = self.exact or (self.states_unseen and feature.kind == "nominal")  # an ordinal's levels are known
        return [self._one_of(feature, known, name)] + ["unseen"] * (says_unseen and feature.dtype != pl.Boolean)

    def _one_of(self, feature: Feature, values: frozenset[Value], name: str | None) -> str:
        if len(values) == 1:
            return _equals(name, self._listed(feature, values))
        if run := self._run(feature, values):
            first, last = (self._category(feature, feature.categories[rank]) for rank in run)
            if run[0] == 0:
                return _join(name, f"<= {last}")
            if run[1] == len(feature.categories) - 1:
                return _join(name, f">= {first}")
            return f"{first} to {last}" if name is None else f"{first} <= {name} <= {last}"
        listed = self._listed(feature, values)
        return listed if name is None else f"{name} in {{{listed}}}"

    def _run(self, feature: Feature, values: frozenset[Value]) -> tuple[int, int] | None:
        """The ranks of the first and last level, if these are neighbouring levels of an ordinal."""
        if feature.kind != "ordinal":
            return None
        ranks = [self._ranks[feature.name][value] for value in values]
        return (min(ranks), max(ranks)) if max(ranks) - min(ranks) + 1 == len(ranks) else None

    def _listed(self, feature: Feature, values: frozenset[Value]) -> str:
        order = self._ranks[feature.name].__getitem__ if feature.kind == "ordinal" else None
        texts = [self._category(feature, value) for value in heapq.nsmallest(self.room, values, key=order)]
        if self.room == WHOLE:
            return ", ".join(texts)
        shown = max(FEWEST_LISTED, sum(end <= self.room for end in accumulate(len(text) + 2 for text in texts)))
        if len(values) <= shown + 1:  # "… 1 more" would save no room
            return ", ".join(texts)
        return f"{', '.join(texts[:shown])}, … {len(values) - shown:,} more"

    def _category(self, feature: Feature, value: Value) -> str:
        return shorten(value_text(value, feature.dtype), self.longest)

    @cached_property
    def _clauses(self) -> dict[Condition, list[str]]:
        return {}

    @cached_property
    def _ranks(self) -> dict[str, dict[Value, int]]:
        ordinals = (feature for feature in self.model.used_features if feature.kind == "ordinal")
        return {feature.name: {level: rank for rank, level in enumerate(feature.categories)} for feature in ordinals}

    @cached_property
    def _seen_missing(self) -> set[str]:
        at_splits = {node.split.feature for node in self.model.nodes if node.split and node.missing_rows}
        return at_splits | {feature.name for feature in self.model.features if feature.missing_share}

    @cached_property
    def _cuts(self) -> dict[str, list[Number]]:
        """Each feature's, in rising order."""
        cuts: dict[str, set[Number]] = defaultdict(set)
        for node in self.model.nodes:
            if isinstance(node.split, ThresholdSplit):
                cuts[node.split.feature].update(node.split.cuts)
        return {name: sorted(each) for name, each in cuts.items()}

    @cached_property
    def _short_floats(self) -> dict[tuple[str, Number], float]:
        return {}


def _takes_no_value(condition: Condition) -> bool:
    return condition.empty if isinstance(condition, Interval) else not (condition.values or condition.negated)


def _marks(feature: Feature, condition: Condition) -> str:
    """A branch for missing values alone says so in words."""
    takes_new = isinstance(condition, Categories) and condition.negated and feature.dtype != pl.Boolean
    marks = MISSING_MARK * (condition.missing and not _takes_no_value(condition)) + NEW_MARK * takes_new
    return marks and f" {marks}"


def _short_float(cut: float, room: float, dtype: pl.DataType) -> float:
    """2.45 for 2.449999988079071. `room` is the distance to the nearest other cut, which must read differently."""
    roundings = [float(f"{cut:.{digits}g}") for digits in range(1, 18)]
    # Between short decimals the midpoint is a short decimal too, apart from the noise of binary floats.
    noise = abs(cut) * (2**-51 if dtype == pl.Float64 else 2**-24)
    for short in roundings[:12]:
        if abs(short - cut) <= min(noise, room / 4):
            return short
    # Otherwise six digits or more, and never a number that looks rounder than the cut is.
    tolerance = min(room / 1000, 0.05)
    return next((short for short in roundings[5:] if abs(short - cut) <= tolerance and short != roundings[3]), cut)


def _join(name: str | None, test: str) -> str:
    return test if name is None else f"{name} {test}"


def _equals(name: str | None, value: str) -> str:
    return value if name is None else f"{name} = {value}"
