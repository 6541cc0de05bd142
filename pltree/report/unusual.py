"""Expressions that spot values unlike those of training."""

import polars as pl

from pltree.columns import present
from pltree.tree.model import Feature
from pltree.tree.values import to_series

TICKS_PER_SECOND = {"ms": 1e3, "us": 1e6, "ns": 1e9}
# A number that has been through Float32 has moved by up to this share of itself.
FLOAT32_ERROR = 2**-23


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


def as_number(values: pl.Expr, feature: Feature, dtype: pl.DataType) -> pl.Expr:
    """A continuous feature that arrives as `dtype`, as a float on the scale of its cuts, and null where missing."""
    number = (values.to_physical() if dtype.is_temporal() else values).cast(pl.Float64)
    if isinstance(dtype, pl.Datetime | pl.Duration) and isinstance(feature.dtype, pl.Datetime | pl.Duration):
        return number * (TICKS_PER_SECOND[feature.dtype.time_unit] / TICKS_PER_SECOND[dtype.time_unit])
    return present(number, dtype)


def is_below(number: pl.Expr, bound: float) -> pl.Expr:
    return number < bound - abs(bound) * FLOAT32_ERROR


def is_above(number: pl.Expr, bound: float) -> pl.Expr:
    return number > bound + abs(bound) * FLOAT32_ERROR
