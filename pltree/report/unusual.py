"""Expressions that spot values unlike those of training."""

import polars as pl

from pltree.tree.model import Feature
from pltree.tree.values import to_series


def is_missing(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    return (values.cast(pl.Float64).fill_nan(None) if dtype.is_numeric() else values).is_null()


def is_unseen(values: pl.Expr, feature: Feature) -> pl.Expr:
    """True for a category that training did not have."""
    dtype = pl.String() if isinstance(feature.dtype, pl.Enum) else feature.dtype
    known = values.cast(dtype, strict=False).is_in(to_series(feature.categories, dtype).implode())
    if dtype.is_integer():
        known &= ~has_fraction(values)
    return ~known.fill_null(False) & ~is_missing(values, feature.dtype)


def has_fraction(values: pl.Expr) -> pl.Expr:
    number = values.cast(pl.Float64)
    return number != number.floor()
