"""Expressions that spot values unlike those of training."""

import math
import sys
from fractions import Fraction

import polars as pl

from pltree.columns import present
from pltree.tree.model import Feature
from pltree.tree.values import Number, to_series

Bound = Number | Fraction

WIDEST = 2**127 - 1
TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
ROUNDING = 2**-23  # a number that has been through Float32 has moved by up to this share of itself


def is_missing(values: pl.Expr, feature: Feature) -> pl.Expr:
    """A feature that held integers in training may arrive as floats, with NaN among them."""
    return (present(values.cast(pl.Float64), pl.Float64()) if feature.dtype.is_numeric() else values).is_null()


def is_unseen(values: pl.Expr, feature: Feature) -> pl.Expr:
    """True for a category that training did not have."""
    dtype = pl.String() if isinstance(feature.dtype, pl.Enum) else feature.dtype
    known = values.cast(dtype, strict=False).is_in(to_series(feature.categories, dtype).implode())
    if dtype.is_integer():
        known &= ~has_fraction(values)
    return ~known.fill_null(False) & ~is_missing(values, feature)


def unseen_text(values: pl.Expr, feature: Feature, unseen: pl.Expr) -> pl.Expr:
    """The values that are `unseen` as text, and null for the rest."""
    odd = pl.when(unseen).then(values)
    return odd.dt.to_string() if feature.dtype == pl.Duration else odd.cast(pl.String)


def has_fraction(values: pl.Expr) -> pl.Expr:
    number = values.cast(pl.Float64)
    return number != number.floor()


def is_above(values: pl.Expr, feature: Feature, dtype: pl.DataType, bound: Bound, slack: float = ROUNDING) -> pl.Expr:
    """For a continuous feature that arrives as `dtype`. Null where it is missing."""
    number, _, high = _comparable(values, feature, dtype, bound, slack)
    return number > high


def is_below(values: pl.Expr, feature: Feature, dtype: pl.DataType, bound: Bound) -> pl.Expr:
    number, low, _ = _comparable(values, feature, dtype, bound, ROUNDING)
    return number < low


def _comparable(
    values: pl.Expr, feature: Feature, dtype: pl.DataType, bound: Bound, slack: float
) -> tuple[pl.Expr, pl.Expr, pl.Expr]:
    """The values, and the lowest and highest that count as equal to `bound`. All but floats compare exactly."""
    if dtype.is_float() or feature.dtype.is_float():
        low, high = sorted(float(_within(bound, sys.float_info.max)) * (1 + side) for side in (-slack, slack))
        return values.cast(pl.Float64).fill_nan(None), pl.lit(low), pl.lit(high)
    scale = 10**dtype.scale if isinstance(dtype, pl.Decimal) else 1
    ticks = _within(bound, WIDEST) * scale * ticks_per_day(dtype) / ticks_per_day(feature.dtype)
    fits = dtype.is_temporal() or dtype in (pl.Int8, pl.Int16, pl.Int32, pl.Int64)
    whole = pl.Int64 if fits and abs(ticks) < 2**62 else pl.Int128  # which is slower
    ceiling, floor = (pl.lit(rounded(_within(ticks, WIDEST)), whole) for rounded in (math.ceil, math.floor))
    return values.to_physical().cast(whole, strict=False), ceiling, floor


def _within(bound: Bound, most: float) -> Fraction:
    return Fraction(most if bound > most else -most if bound < -most else bound)


def ticks_per_day(dtype: pl.DataType) -> int:
    """1 for a Date, and for any other dtype without a time unit."""
    return 86_400 * TICKS_PER_SECOND[dtype.time_unit] if isinstance(dtype, pl.Datetime | pl.Duration) else 1
