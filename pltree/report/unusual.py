"""Expressions that spot values unlike those of training."""

import polars as pl

from pltree.columns import present
from pltree.tree.model import Feature
from pltree.tree.values import to_series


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


def has_fraction(values: pl.Expr) -> pl.Expr:
    number = values.cast(pl.Float64)
    return number != number.floor()
