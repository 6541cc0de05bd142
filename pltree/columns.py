"""Users' columns in expressions."""

import polars as pl
import polars.selectors as cs

from pltree.errors import PltreeError, require_columns


def column(name: str) -> pl.Expr:
    """The column of exactly this name; `pl.col` reads "*" and "^a$" as patterns."""
    is_pattern = name == "*" or (name.startswith("^") and name.endswith("$"))
    return cs.by_name(name).as_expr() if is_pattern else pl.col(name)


def is_text(dtype: pl.DataType | None) -> bool:
    return dtype in (pl.String, pl.Categorical, pl.Enum)


def present(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """The values with NaN as null, since both mean missing."""
    return values.fill_nan(None) if dtype.is_float() else values


def weight_column(name: str, schema: pl.Schema) -> pl.Expr:
    """A column of row weights, as Float64."""
    require_columns([name], schema.names(), "given as weight")
    if not (schema[name].is_numeric() or schema[name] == pl.Boolean):
        raise PltreeError(f"The weight column {name!r} is {schema[name]}. Cast it to a number.")
    return column(name).cast(pl.Float64)
