"""Each used column is read once, into a key that splits can test without a thought for its dtype.

The expression does not know which dtype a column will have. So it holds one reading for each dtype that may
arrive, each behind a selector, and Polars drops all but one of them when it plans the query.
"""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import reduce
from typing import Any

import polars as pl
import polars.selectors as cs

from pltree.export import numbers
from pltree.export.lookup import lookup
from pltree.tree.model import CategorySplit, Feature, Model, ThresholdSplit
from pltree.tree.values import Number, Value

TEXT = cs.string(include_categorical=True) | cs.enum()


@dataclass(frozen=True)
class NumberKey:
    """A Float64 that is `<= cuts[cut]` exactly where the column is `<= cut`, and NaN where it is missing."""

    name: str
    expr: pl.Expr
    cuts: dict[Number, float]


@dataclass(frozen=True)
class CategoryKey:
    """A UInt32: `codes[value]`, or one of two further codes."""

    name: str
    expr: pl.Expr
    codes: dict[Value, int]

    @property
    def other(self) -> int:
        return len(self.codes)

    @property
    def missing(self) -> int:
        return len(self.codes) + 1


class Keys:
    """The keys of a model, by feature name. Their own names are those of the fields of `struct()`."""

    def __init__(self, model: Model) -> None:
        cuts: dict[str, set[Number]] = {}
        values: dict[str, dict[Value, None]] = {}
        for node in model.nodes:
            if isinstance(split := node.split, ThresholdSplit):
                cuts.setdefault(split.feature, set()).update(split.cuts)
            elif isinstance(split, CategorySplit):
                values.setdefault(split.feature, {}).update((value, None) for group in split.groups for value in group)
        self.numbers = {name: _number_key(model.feature[name], sorted(found)) for name, found in cuts.items()}
        self.categories = {name: _category_key(model.feature[name], list(found)) for name, found in values.items()}
        self.all: list[NumberKey | CategoryKey] = [*self.numbers.values(), *self.categories.values()]

    def struct(self) -> pl.Expr:
        return pl.struct(key.expr.alias(key.name) for key in self.all)


def accepted(dtype: pl.DataType) -> tuple[cs.Selector, str]:
    """The columns that may stand in for one that had `dtype` in training, and the same in words."""
    if dtype.is_numeric():
        return cs.numeric(), "numbers"
    if is_text(dtype):
        return TEXT, "text (String, Categorical or Enum)"
    if isinstance(dtype, pl.Datetime | pl.Duration):
        in_any_unit = reduce(operator.or_, (numbers.in_unit(dtype, unit) for unit in numbers.TICKS_PER_SECOND))
        if isinstance(dtype, pl.Duration):
            return in_any_unit, "Duration"
        return in_any_unit, f"Datetime {'with a' if dtype.time_zone else 'with no'} time zone"
    return cs.by_dtype(dtype), str(dtype)


def is_text(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum)


def _number_key(feature: Feature, cuts: Sequence[Number]) -> NumberKey:
    if feature.dtype.is_numeric() and all(map(_compares_as_float, cuts)):
        keys = {cut: float(cut) for cut in cuts}
        ceilings = pl.Series([*keys.values(), math.inf], dtype=pl.Float64)
        readers: numbers.Readers = [
            (cs.integer() | cs.float(), lambda column: column),
            (cs.decimal(), lambda column: lookup(ceilings, numbers.rank_decimals(column, cuts))),
        ]
    else:
        keys = {cut: float(rank) for rank, cut in enumerate(cuts)}
        readers = numbers.rank_readers(feature.dtype, cuts)
    return NumberKey(f"number {feature.name}", _read(feature, readers).cast(pl.Float64).fill_null(math.nan), keys)


def _compares_as_float(cut: Number) -> bool:
    """Whether every integer stays on its side of the cut when it is rounded to a float."""
    return not isinstance(cut, Decimal) and (abs(cut) < numbers.FLOATS_HOLD_INTEGERS_BELOW or math.isinf(cut))


def _category_key(feature: Feature, values: Sequence[Any]) -> CategoryKey:
    if is_text(feature.dtype):
        known = pl.Enum(values)
        readers: numbers.Readers = [(TEXT, lambda column: column.cast(known, strict=False).to_physical())]
    else:
        readers = numbers.position_readers(feature.dtype, values)
    position = _read(feature, readers).cast(pl.UInt32)
    column = cs.by_name(feature.name)
    missing = pl.coalesce((column & cs.float()).as_expr().is_nan(), column.as_expr().is_null())
    code = position.fill_null(missing.cast(pl.UInt32) + len(values))
    return CategoryKey(f"code {feature.name}", code, {value: at for at, value in enumerate(values)})


def _read(feature: Feature, readers: numbers.Readers) -> pl.Expr:
    column, all_null = cs.by_name(feature.name), cs.by_dtype(pl.Null)
    fitting, words = accepted(feature.dtype)
    # Asking for a field that does not exist fails while the query is planned, and the error quotes its name.
    complaint = f"pltree: column {feature.name!r} must hold {words}, as in training. Cast it first."
    return pl.coalesce(
        *(read((column & dtypes).as_expr()) for dtypes, read in readers),
        (column & all_null).as_expr().cast(pl.UInt32),
        (column - fitting - all_null).as_expr().struct.field(complaint),
    )
