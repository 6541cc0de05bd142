"""A branch's test on the user's own column, as a person would write it, and exact for any dtype that may arrive.

A comparison is null for a null, and NaN is above every number, so `x <= cut` is never true for a missing value.
Polars compares a Decimal with a float, or two units of time, after rounding one of them. Such columns get a second
comparison behind a selector, which Polars drops when it plans the query for a column of another dtype.
"""

import math
import operator
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import polars as pl
import polars.selectors as cs

from pltree.columns import column
from pltree.export import numbers
from pltree.export.chains import Link
from pltree.export.dtypes import if_dtype, is_text
from pltree.export.keys import CategoryKey
from pltree.export.nested import Question
from pltree.tree.conditions import Categories, Interval
from pltree.tree.model import Feature, Model
from pltree.tree.values import DECIMAL_DIGITS, Number

Comparison = Callable[[pl.Expr, Any], pl.Expr]

NAN = pl.lit(math.nan, pl.Float32)  # in Polars it equals itself, and unlike `is_nan` that works on Decimals too


def question(model: Model, link: Link) -> Question:
    feature = model.feature[link.test.feature]
    if isinstance(link.test, Interval):
        return _within(feature, link.test, link.meets_missing)
    return _among(feature, link.test, link.meets_missing)


def _within(feature: Feature, test: Interval, meets_missing: bool) -> Question:
    def at_most(cut: Number) -> pl.Expr:
        return _compare(feature, operator.le, cut)

    def above(cut: Number) -> pl.Expr:
        greater = _compare(feature, operator.gt, cut)
        return greater & (column(feature.name) != NAN) if feature.dtype.is_numeric() else greater

    low, high, takes_missing = test.low, test.high, test.missing and meets_missing
    if low is not None and high is not None:
        if takes_missing:
            return Question(at_most(low) | above(high), opposite=True)
        return Question(_compare(feature, operator.gt, low) & at_most(high))
    if high is not None:
        return Question(above(high), opposite=True) if takes_missing else Question(at_most(high))
    if low is not None:
        return Question(at_most(low), opposite=True) if takes_missing or not meets_missing else Question(above(low))
    return Question(_is_missing(feature), opposite=not test.empty)


def _among(feature: Feature, test: Categories, meets_missing: bool) -> Question:
    if not test.values:
        return Question(_is_missing(feature) & (test.missing != test.negated), opposite=test.negated)
    listed = _is_in(feature, sorted(test.values))
    if meets_missing and test.missing != test.negated:
        listed |= _is_missing(feature)
    return Question(listed, opposite=test.negated)


def _is_missing(feature: Feature) -> pl.Expr:
    values = column(feature.name)
    return values.is_null() | (values == NAN) if feature.dtype.is_numeric() else values.is_null()


def _compare(feature: Feature, compare: Comparison, cut: Number) -> pl.Expr:
    name, dtype = feature.name, feature.dtype
    if dtype.is_temporal():
        exact = [
            compare(if_dtype(name, other_unit).to_physical(), numbers.floor(cut, factor))
            for other_unit, _, factor in numbers.integer_dtypes(dtype)
            if factor != 1
        ]
        values = column(name).cast(dtype, strict=False) if exact else column(name)
        usual = compare(values, pl.lit(cut, dtype))
    elif 0 <= cut < 2**32 and cut == int(cut):  # Polars compares a UInt32 exactly with every kind of number
        exact, usual = [], compare(column(name), pl.lit(int(cut), pl.UInt32))
    else:
        exact = [*_compare_decimals(name, compare, cut), *_compare_integers(name, compare, cut)]
        limit = pl.lit(numbers.float_at_most(cut), pl.Float64)  # typed, or a Float32 column would narrow it
        usual = compare(column(name), limit)
    return pl.coalesce(*exact, usual) if exact else usual


def _compare_decimals(name: str, compare: Comparison, cut: Number) -> list[pl.Expr]:
    if not -(10**DECIMAL_DIGITS) < cut < 10**DECIMAL_DIGITS:
        return []
    exact = numbers.spelled(cut)
    if -int(exact.as_tuple().exponent) > DECIMAL_DIGITS:  # no column is so fine
        exact = Decimal(f"{numbers.floor(exact, 10**DECIMAL_DIGITS)}e-{DECIMAL_DIGITS}")
    # From text, because Polars imports NumPy to convert a Decimal, which would be a quarter of a short command's time.
    literal = pl.lit(f"{exact:f}").cast(pl.Decimal(DECIMAL_DIGITS, max(-int(exact.as_tuple().exponent), 0)))
    return [compare(if_dtype(name, cs.decimal()), literal)]


def _compare_integers(name: str, compare: Comparison, cut: Number) -> list[pl.Expr]:
    if math.isinf(cut) or abs(float(cut)) < numbers.FLOATS_HOLD_INTEGERS_BELOW:
        return []
    whole, ways = numbers.floor(cut), []
    for selector, physical, _ in numbers.integer_dtypes(pl.Int64()):
        values, room = if_dtype(name, selector).cast(physical), numbers.RANGES[physical]
        if whole >= room.start:
            ways.append(compare(values, pl.lit(min(whole, room.stop - 1), physical)))
    return ways


def _is_in(feature: Feature, values: Sequence[Any]) -> pl.Expr:
    name, dtype = feature.name, feature.dtype
    if is_text(dtype) and len(values) > 1:
        return column(name).cast(pl.String).is_in(values)  # Polars 1 refuses values that an Enum lacks
    if is_text(dtype) or dtype == pl.Boolean:
        return column(name).eq(values[0]) if len(values) == 1 else column(name).is_not_null()
    if dtype.is_numeric() and all(-(2**53) < value < 2**53 and value == int(value) for value in values):
        whole = column(name).cast(pl.Int64, strict=False)
        return whole.is_in([int(value) for value in values]) & (whole == column(name))
    return CategoryKey(feature, values).read() < len(values)
