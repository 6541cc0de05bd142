"""Users' columns in expressions."""

from collections.abc import Container

import polars as pl
import polars.selectors as cs

from pltree.errors import PltreeError, require_columns


def column(name: str) -> pl.Expr:
    """The column of exactly this name; `pl.col` reads "*" and "^a$" as patterns."""
    is_pattern = name == "*" or (name.startswith("^") and name.endswith("$"))
    return cs.by_name(name).as_expr() if is_pattern else pl.col(name)


def unused(name: str, taken: Container[str], mark: str = "_") -> str:
    """A name for a column of ours, among the user's."""
    while name in taken:
        name += mark
    return name


def is_text(dtype: pl.DataType | None) -> bool:
    return dtype in (pl.String, pl.Categorical, pl.Enum)


def present(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """The values with NaN as null, since both mean missing."""
    return values.fill_nan(None) if dtype.is_float() else values


def is_since(time: pl.Expr, times: pl.Series, at: int) -> pl.Expr:
    """Whether `time` is `times[at]` or later. That stays in its Series, since Python would drop its nanoseconds."""
    return (time >= pl.lit(times.slice(at, 1)).first()).fill_null(False)


def has_values(rows: pl.LazyFrame, name: str) -> bool:
    values = present(column(name), rows.collect_schema()[name])
    return not rows.select(values).drop_nulls().head(1).collect().is_empty()


def require_arms(name: str, dtype: pl.DataType) -> None:
    """A treatment is Boolean, or 0 and 1. Which of two names is the control cannot be guessed."""
    if not (dtype.is_numeric() or dtype == pl.Boolean):
        raise PltreeError(
            f"The treatment {name!r} is {dtype}, and must be true for the treated rows and false for the control. "
            f"Give a comparison, such as pl.col({name!r}) != 'control', or in SQL {name} <> 'control'."
        )


def refuse_bad_arms(name: str, rows: int) -> None:
    if rows:
        raise PltreeError(
            f"The treatment {name!r} is missing, or neither true (1) nor false (0), in {rows:,} rows. "
            "Filter out those that were in neither arm, and compare two arms at a time."
        )


def weight_column(name: str, schema: pl.Schema) -> pl.Expr:
    """A column of row weights, as Float64."""
    require_columns([name], schema.names(), "given as weight")
    if not (schema[name].is_numeric() or schema[name] == pl.Boolean):
        raise PltreeError(f"The weight column {name!r} is {schema[name]}. Cast it to a number.")
    return column(name).cast(pl.Float64)
