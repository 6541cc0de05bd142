"""Thresholds, categories and classes as exact Python values.

A temporal value is its integer in the column's own unit, because `datetime` drops nanoseconds.
"""

import math
from collections.abc import Sequence
from decimal import ROUND_FLOOR, Context, Decimal

import polars as pl

Number = int | float | Decimal
Value = Number | str | bool

HALVES_ARE_EXACT_BELOW = 2**52
DECIMAL_DIGITS = 38
_WIDE = Context(prec=2 * DECIMAL_DIGITS)


def to_values(series: pl.Series) -> list[Value]:
    return (series.alias("value").to_physical() if series.dtype.is_temporal() else series).to_list()


def to_series(values: Sequence[Value], dtype: pl.DataType) -> pl.Series:
    """The inverse of `to_values`."""
    if dtype.is_temporal():
        return pl.Series(values, dtype=pl.Int64).cast(dtype)
    return pl.Series(values, dtype=dtype)


def midpoint(low: Number, high: Number, dtype: pl.DataType) -> Number:
    """The threshold between two neighbours: `low <= threshold < high`, as near the middle as can be written."""
    if isinstance(low, Decimal) and isinstance(high, Decimal):
        exact = _WIDE.divide(_WIDE.add(low, high), 2)
        _, digits, exponent = exact.as_tuple()
        return exact if max(len(digits), -int(exponent)) <= DECIMAL_DIGITS else exact.quantize(low, ROUND_FLOOR, _WIDE)
    if isinstance(low, int) and isinstance(high, int):
        if dtype.is_temporal() or abs(low + high) >= 2 * HALVES_ARE_EXACT_BELOW:
            return (low + high) // 2
        return (low + high) / 2
    middle = float(low) / 2 + float(high) / 2  # halved first, or huge floats would overflow
    return middle if math.isfinite(middle) and low <= middle < high else low
