"""Thresholds, categories and classes as exact Python values.

A temporal value is its integer in the column's own unit, because `datetime` drops nanoseconds.
"""

import math
import re
import struct
from collections.abc import Sequence
from decimal import ROUND_FLOOR, Context, Decimal

import polars as pl

Number = int | float | Decimal
Value = Number | str | bool

HALVES_ARE_EXACT_BELOW = 2**52
DECIMAL_DIGITS = 38
LARGEST_FLOAT32 = 2.5e38  # with room to round up
TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
CALENDAR_DAYS = 90_000_000  # either side of 1970; Polars panics if it is to spell a date much further off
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
        if _is_off_the_calendar(low, dtype) != _is_off_the_calendar(high, dtype):  # as an `infinity` from SQL is
            return low if _is_off_the_calendar(high, dtype) else high - 1
        if dtype.is_temporal() or abs(low + high) >= 2 * HALVES_ARE_EXACT_BELOW:
            return (low + high) // 2
        return (low + high) / 2
    middle = float(low) / 2 + float(high) / 2  # halved first, or huge floats would overflow
    return middle if math.isfinite(middle) and low <= middle < high else low


# Text that would read as part of the sentence around it, or as nothing.
_NEEDS_QUOTES = re.compile(r"""^$|^\s|\s$|^['"<>=]|[,{}…†]| \*$| (and|or) |^(missing|unseen|null)$""")


def value_text(value: Value, dtype: pl.DataType) -> str:
    """A category, class or cut, exactly."""
    if isinstance(value, str):
        return repr(value) if _NEEDS_QUOTES.search(value) or not value.isprintable() else value
    if isinstance(value, bool):
        return str(value).lower()
    if dtype.is_temporal():
        return _temporal_text(int(value), dtype)
    if isinstance(value, Decimal):
        return f"{value:f}"
    return repr(value).removesuffix(".0")


def cut_text(cut: Number, dtype: pl.DataType) -> tuple[str, bool]:
    """A cut as a person would type it in a filter, and whether that is with `<` and `>=`, not `<=` and `>`."""
    if isinstance(dtype, pl.Datetime) and (int(cut) + 1) % TICKS_PER_SECOND[dtype.time_unit] == 0:
        return value_text(cut + 1, dtype), True  # the last instant before a boundary
    if dtype != pl.Float32 or not abs(float(cut)) < LARGEST_FLOAT32:
        return value_text(cut, dtype), False
    # Polars rounds the number in a filter to a Float32, so the cut is named by one of the two on either side of it.
    (low_digits, low), (high_digits, high) = map(_shortest_float32, float32_neighbours(float(cut)))
    return (value_text(high, dtype), True) if high_digits < low_digits - 1 else (value_text(low, dtype), False)


def float32_neighbours(cut: float) -> tuple[float, float]:
    """The highest Float32 that is at most `cut`, and the next one up."""
    nearest = _float32(cut)
    towards = -1 if nearest > cut else 1
    # Floats are ordered as their bits, but backwards below zero.
    [bits] = struct.unpack("I", struct.pack("f", abs(nearest)))
    sign = math.copysign(1, nearest or towards)
    other = sign * struct.unpack("f", struct.pack("I", bits + int(sign) * towards))[0]
    return min(nearest, other), max(nearest, other)


def _shortest_float32(value: float) -> tuple[int, float]:
    """The fewest digits that round to it, and the number that they spell."""
    roundings = ((digits, float(f"{value:z.{digits}g}")) for digits in range(1, 10))
    return next((digits, short) for digits, short in roundings if _float32(short) == value)


def _float32(value: float) -> float:
    return float(struct.unpack("f", struct.pack("f", value))[0])


def _is_off_the_calendar(ticks: int, dtype: pl.DataType) -> bool:
    if isinstance(dtype, pl.Datetime):
        return abs(ticks) > CALENDAR_DAYS * 86_400 * TICKS_PER_SECOND[dtype.time_unit]
    return dtype == pl.Date and abs(ticks) > CALENDAR_DAYS


def _temporal_text(value: int, dtype: pl.DataType) -> str:
    if _is_off_the_calendar(value, dtype):
        if abs(value) >= (2**31 - 1 if dtype == pl.Date else 2**63 - 1):  # as DuckDB and PostgreSQL store it
            return "infinity" if value > 0 else "-infinity"
        return f"{value} {getattr(dtype, 'time_unit', 'days')} from 1970"
    if isinstance(dtype, pl.Datetime):
        pattern = "%F %T%.f %Z" if dtype.time_zone else "%F %T%.f"
    else:
        pattern = "polars" if isinstance(dtype, pl.Duration) else "iso"
    return str(to_series([value], dtype).dt.to_string(pattern).item())
