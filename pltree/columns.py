"""Users' columns in expressions."""

import polars as pl
import polars.selectors as cs


def column(name: str) -> pl.Expr:
    """The column of exactly this name; `pl.col` reads "*" and "^a$" as patterns."""
    is_pattern = name == "*" or (name.startswith("^") and name.endswith("$"))
    return cs.by_name(name).as_expr() if is_pattern else pl.col(name)


def present(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """The values with NaN as null, since both mean missing."""
    return values.fill_nan(None) if dtype.is_float() else values
