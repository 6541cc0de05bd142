"""Conditions in words: the one source for text, rules, pictures and `to_dict`.

Plain wording fits rows like those of training. It leaves out missing values where training had none and categories
that training never saw, and it rounds cuts. Exact wording holds for any row.
"""

import heapq
import math
import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import polars as pl

from pltree.report.formats import printable, shorten
from pltree.tree.conditions import Categories, Condition, Interval
from pltree.tree.model import Feature, Model, ThresholdSplit
from pltree.tree.value_text import value_text
from pltree.tree.values import Number, Value

FEWEST_LISTED = 3
WHOLE = sys.maxsize
ALL_ROWS = "all rows"


@dataclass(frozen=True)
class Wording:
    model: Model
    room: int = 48  # characters for a list of categories; what does not fit is only counted
    longest: int = WHOLE  # characters for one category
    exact: bool = False

    def rule(self, conditions: Iterable[Condition]) -> str:
        """All the conditions of a path, as in `tenure <= 15 and (plan = basic or missing)`."""
        clauses = [self._alternatives(condition) for condition in conditions]
        if len(clauses) == 1:
            return " or ".join(clauses[0])
        return " and ".join(c[0] if len(c) == 1 else f"({' or '.join(c)})" for c in clauses) or ALL_ROWS

    def condition(self, condition: Condition | None) -> str:
        return self.rule([condition] if condition else [])

    def branch(self, condition: Condition) -> str:
        """Without the feature's name, for a picture that has it just above."""
        return " or ".join(self._alternatives(condition, named=False))

    def states_missing(self, feature: str) -> bool:
        return self.exact or feature in self._seen_missing

    def cut(self, feature: str, cut: Number) -> Number:
        """The number that stands for a cut in words."""
        return cut if self.exact else self._short_cuts[feature][cut]

    def _alternatives(self, condition: Condition, named: bool = True) -> list[str]:
        feature = self.model.feature[condition.feature]
        name = printable(feature.name) if named else None
        subject = "" if name is None else f"{name} is "
        missing = condition.missing and self.states_missing(feature.name)
        if isinstance(condition, Interval):
            nothing, anything = condition.empty, condition.low is None and condition.high is None
        else:
            nothing, anything = not condition.values and not condition.negated, not condition.values
        if nothing:
            return [subject + ("missing" if condition.missing else "none of its values")]
        if anything:
            return [subject + ("anything" if condition.missing else "not missing")]
        if isinstance(condition, Interval):
            return [self._interval(feature, condition, name)] + ["missing"] * missing
        return self._categories(feature, condition, name) + ["missing"] * missing

    def _interval(self, feature: Feature, interval: Interval, name: str | None) -> str:
        low, high = (None if cut is None else self.cut(feature.name, cut) for cut in (interval.low, interval.high))
        if feature.dtype.is_integer() and not self.exact and low is not None and high == low + 1:
            return _equals(name, str(high))
        above, up_to = (None if cut is None else value_text(cut, feature.dtype) for cut in (low, high))
        if above is None or up_to is None:
            return _join(name, f"<= {up_to}" if above is None else f"> {above}")
        return f"> {above} and <= {up_to}" if name is None else f"{above} < {name} <= {up_to}"

    def _categories(self, feature: Feature, condition: Categories, name: str | None) -> list[str]:
        values = condition.values
        if not condition.negated:
            return [self._one_of(feature, values, name)]
        # Name the known values that come this way, unless those that do not are fewer.
        if feature.kind == "ordinal" or len(feature.categories) <= 2 * len(values) + 1:
            known = frozenset(feature.categories) - values
            if known and (len(known) <= len(values) + 1 or self._run(feature, known)):
                return [self._one_of(feature, known, name)] + ["unseen"] * (self.exact and feature.dtype != pl.Boolean)
        listed = self._listed(feature, values)
        return [_join(name, f"!= {listed}" if len(values) == 1 else f"not in {{{listed}}}")]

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
        shown = max(FEWEST_LISTED, sum(end <= self.room for end in accumulate(len(text) + 2 for text in texts)))
        if len(values) <= shown + 1:  # "… 1 more" would save no room
            return ", ".join(texts)
        return f"{', '.join(texts[:shown])}, … {len(values) - shown:,} more"

    def _category(self, feature: Feature, value: Value) -> str:
        return shorten(value_text(value, feature.dtype), self.longest)

    @cached_property
    def _ranks(self) -> dict[str, dict[Value, int]]:
        ordinals = (feature for feature in self.model.used_features if feature.kind == "ordinal")
        return {feature.name: {level: rank for rank, level in enumerate(feature.categories)} for feature in ordinals}

    @cached_property
    def _seen_missing(self) -> set[str]:
        at_splits = {node.split.feature for node in self.model.nodes if node.split and node.missing_rows}
        return at_splits | {feature.name for feature in self.model.features if feature.missing_share}

    @cached_property
    def _short_cuts(self) -> dict[str, dict[Number, Number]]:
        cuts: dict[str, set[Number]] = defaultdict(set)
        for node in self.model.nodes:
            if isinstance(node.split, ThresholdSplit):
                cuts[node.split.feature].update(node.split.cuts)
        return {name: _shortened(sorted(each), self.model.feature[name].dtype) for name, each in cuts.items()}


def _shortened(cuts: list[Number], dtype: pl.DataType) -> dict[Number, Number]:
    """A short number for each of a feature's cuts, given in rising order."""
    if dtype.is_integer():
        return {cut: math.floor(cut) if math.isfinite(cut) else cut for cut in cuts}
    if not dtype.is_float():
        return {cut: cut for cut in cuts}
    padded = [-math.inf, *map(float, cuts), math.inf]
    return {
        cut: _short_float(cut, min(cut - below, above - cut), dtype)
        for below, cut, above in zip(padded, padded[1:-1], padded[2:], strict=False)
    }


def _short_float(cut: float, room: float, dtype: pl.DataType) -> float:
    """2.45 for 2.449999988079071. `room` is the distance to the nearest other cut, which must read differently."""
    if not math.isfinite(cut):
        return cut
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
