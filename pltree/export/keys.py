"""Each used column is read once, into a key that splits can test without a thought for its dtype.

The expression does not know which dtype a column will have. So it holds one reading for each dtype that may
arrive, each behind a selector, and Polars drops all but one of them when it plans the query.
"""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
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
    """A float that is `<= cuts[cut]` exactly where the column is `<= cut`, and NaN where it is missing."""

    name: str
    expr: pl.Expr
    dtype: pl.DataType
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
    """A column that a float holds well enough is its own key. Any other gets the key of the next cut above it."""
    dtype, largest = feature.dtype, max((abs(float(cut)) for cut in cuts if math.isfinite(cut)), default=0)
    narrow = dtype == pl.Float32 or (dtype.is_integer() and largest < 2**24)  # Float32 is compared twice as fast
    keys = pl.Series([numbers.float_at_most(cut) for cut in cuts], dtype=pl.Float64)
    keys = numbers.float32_at_most(keys) if narrow else keys

    if dtype.is_numeric() and keys.n_unique() == len(cuts):
        roomy = largest < (2**24 if narrow else 2**53)  # so rounding moves no integer across a cut
        as_they_are = (cs.by_dtype(pl.Float32) if narrow else cs.float()) | (cs.integer() if roomy else cs.empty())
        ranked = numbers.rank_readers(dtype, cuts, integers=not roomy, floats=narrow)
    else:
        keys, as_they_are = pl.Series(range(len(cuts)), dtype=pl.Int64).cast(pl.Float32), cs.empty()
        ranked = numbers.rank_readers(dtype, cuts, integers=True, floats=dtype.is_numeric())

    ceilings = pl.Series([*keys, math.inf], dtype=keys.dtype)
    readers: numbers.Readers = [(dtypes - as_they_are, partial(_ceiling, ceilings, rank)) for dtypes, rank in ranked]
    expr = _read(feature, [(as_they_are, lambda column: column), *readers]).cast(keys.dtype).fill_null(math.nan)
    return NumberKey(f"number {feature.name}", expr, keys.dtype, dict(zip(cuts, keys, strict=True)))


def _ceiling(ceilings: pl.Series, rank: numbers.Reader, column: pl.Expr) -> pl.Expr:
    return lookup(ceilings, rank(column))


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
