"""Which dtypes may stand in for those of training, and how an expression tells them apart without a schema.

It holds a reading for each dtype that may arrive, behind a selector. A selector that matches no column takes its
whole operand out of a `coalesce`, so Polars keeps only the readings that apply when it plans the query.
"""

import operator
from collections.abc import Iterable
from functools import reduce
from typing import Literal, get_args

import polars as pl
import polars.selectors as cs

from pltree.tree.model import Feature

TimeUnit = Literal["ms", "us", "ns"]

TEXT = cs.by_dtype(pl.String, pl.Categorical, pl.Enum)


def if_dtype(name: str, dtypes: cs.Selector) -> pl.Expr:
    """The column if it has one of these dtypes, and else nothing."""
    return (cs.by_name(name) & dtypes).as_expr()


def guards(features: Iterable[Feature]) -> list[pl.Expr]:
    """Operands for a `coalesce`, which vanish if the columns have fitting dtypes and else fail the plan.

    The failure is that of asking for a struct's field that does not exist, since that error quotes the field's name.
    """
    alike: dict[str, list[Feature]] = {}
    for feature in features:
        alike.setdefault(accepted(feature.dtype)[1], []).append(feature)
    checks = []
    for words, group in alike.items():
        names = [feature.name for feature in group]
        misfits = cs.by_name(names) - accepted(group[0].dtype)[0] - cs.by_dtype(pl.Null)
        columns = " or ".join(map(repr, names))
        # Inside `agg`, no selector of dtypes sees the keys of the `group_by`, so they count as misfits too.
        fixes = "Cast it first. If it is a key of group_by, score before grouping."
        checks.append(misfits.as_expr().struct.field(f"pltree: column {columns} must hold {words}. {fixes}"))
    return checks


def accepted(dtype: pl.DataType) -> tuple[cs.Selector, str]:
    """The columns that may stand in for one that had `dtype` in training, and the same in words."""
    if dtype.is_numeric():
        return cs.numeric(), "numbers"
    if is_text(dtype):
        return TEXT, "text"
    if isinstance(dtype, pl.Datetime | pl.Duration):
        in_any_unit = reduce(operator.or_, (in_unit(dtype, unit) for unit in get_args(TimeUnit)))
        if isinstance(dtype, pl.Duration):
            return in_any_unit, "Duration"
        return in_any_unit, f"Datetime {'with a' if dtype.time_zone else 'with no'} time zone"
    return cs.by_dtype(dtype), str(dtype)


def is_text(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum)


def in_unit(dtype: pl.DataType, unit: TimeUnit) -> cs.Selector:
    """The Datetimes or Durations that hold the same thing as `dtype`, in `unit`. An instant is the same in any zone."""
    if isinstance(dtype, pl.Datetime):
        return cs.datetime(unit, "*" if dtype.time_zone else None)
    return cs.duration(unit)
