"""Exact comparison of a column with a model's values, whichever dtype the column has today.

Polars compares unlike dtypes after a lossy cast. So here the column stays as it is, and the values are converted
instead, once for each dtype that may arrive. An expression has no schema, so each reading stands behind a selector.
A selector that matches no column takes its whole operand out of a `coalesce`, and Polars plans only the one that fits.
"""

import math
import operator
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import partial, reduce
from typing import Any, Literal

import polars as pl
import polars.selectors as cs

from pltree.columns import is_text
from pltree.tree.model import Feature
from pltree.tree.values import DECIMAL_DIGITS, TICKS_PER_SECOND, Number

TimeUnit = Literal["ms", "us", "ns"]
Reader = Callable[[pl.Expr], pl.Expr]
Readers = list[tuple[cs.Selector, Reader]]
UNITS: tuple[TimeUnit, ...] = ("ms", "us", "ns")
TEXT = cs.by_dtype(pl.String, pl.Categorical, pl.Enum)
FLOAT_DIGITS = 15
FLOATS_HOLD_INTEGERS_BELOW = 2**53
RANGES: dict[type[pl.DataType], range] = {
    pl.Int64: range(-(2**63), 2**63),
    pl.Int128: range(-(2**127), 2**127),
    pl.UInt128: range(2**128),
}


def lookup(table: pl.Series, index: pl.Expr) -> pl.Expr:
    """Each row's `table[index]`; a null index gives null. An Int64 index is the quickest.

    This is `gather` in a form that Polars knows to be row-wise. With `gather` itself, an eager query runs on one
    thread, and a streaming group-by cannot plan it inside a struct's fields.
    """
    return pl.lit([table]).list.first().list.get(index)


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
        in_any_unit = reduce(operator.or_, (in_unit(dtype, unit) for unit in UNITS))
        if isinstance(dtype, pl.Duration):
            return in_any_unit, "Duration"
        return in_any_unit, f"Datetime {'with a' if dtype.time_zone else 'with no'} time zone"
    return cs.by_dtype(dtype), str(dtype)


def in_unit(dtype: pl.DataType, unit: TimeUnit) -> cs.Selector:
    """The Datetimes or Durations that hold the same thing as `dtype`, in `unit`. An instant is the same in any zone."""
    if isinstance(dtype, pl.Datetime):
        return cs.datetime(unit, "*" if dtype.time_zone else None)
    return cs.duration(unit)


def read(feature: Feature, readers: Readers, dtype: pl.DataType | None = None) -> pl.Expr:
    """The feature's column through the reader for its `dtype`. If that is not known yet, Polars picks among them."""
    readers = [*readers, (cs.by_dtype(pl.Null), lambda nulls: nulls.cast(pl.UInt32))]
    if dtype is not None:
        reader = next(reader for dtypes, reader in readers if cs.expand_selector({"column": dtype}, dtypes))
        return reader(cs.by_name(feature.name).as_expr())
    return pl.coalesce(*(reader(if_dtype(feature.name, dtypes)) for dtypes, reader in readers), *guards([feature]))


def rank_readers(dtype: pl.DataType, cuts: Sequence[Number]) -> Readers:
    """Ways to count the ascending `cuts` that lie below each value. A missing one gets null."""
    readers: Readers = [
        (selector, partial(_rank_integers, cuts=cuts, dtype=physical, factor=factor))
        for selector, physical, factor in integer_dtypes(dtype)
    ]
    if dtype.is_numeric():
        readers += [(cs.float(), partial(_rank_floats, cuts=cuts)), (cs.decimal(), partial(_rank_decimals, cuts=cuts))]
    return readers


def position_readers(dtype: pl.DataType, values: Sequence[Any]) -> Readers:
    """Ways to find each value's position among `values`. One that is not there gets null."""
    if is_text(dtype):
        return [(TEXT, lambda text: text.cast(pl.Enum(values), strict=False).to_physical())]
    readers: Readers = [
        (selector, partial(_find_integers, values=dict(enumerate(values)), dtype=physical, factor=factor))
        for selector, physical, factor in integer_dtypes(dtype)
    ]
    if dtype.is_numeric():
        floats = {float(value): at for at, value in enumerate(values) if is_float(value)}
        readers += [
            (cs.float(), lambda column: _find(column.cast(pl.Float64), floats, pl.Float64)),
            (cs.decimal(), partial(_find_decimals, values=values)),
        ]
    return readers


def spelled(value: Number) -> Decimal:
    """The number that a value stands for: the float 0.1 means one tenth, as it does to whoever typed it."""
    return Decimal(repr(value) if isinstance(value, float) and abs(value) < FLOATS_HOLD_INTEGERS_BELOW else value)


def whole_below_half(feature: Feature, cut: Number) -> int | None:
    """22 for the cut 22.5 between two integers, which the rule shows as 22. Exports write `22 + 0.5`.

    The half tells where a float goes, should one arrive. A cut that was asked for is shown as it was asked.
    """
    asked = feature.round_to or feature.cuts
    return math.floor(cut) if feature.dtype.is_integer() and cut % 1 == 0.5 and not asked else None


def floats_suffice(values: Iterable[Number], dtype: pl.DataType) -> bool:
    """Whether a column of `dtype`, or of integers, compares with these values as it does when all become floats."""
    if isinstance(dtype, pl.Decimal):
        return all(abs(floor(value, 10**dtype.scale)) < 10**FLOAT_DIGITS // 10 for value in values)
    return all(math.isinf(value) or abs(float(value)) < FLOATS_HOLD_INTEGERS_BELOW for value in values)


def is_float(value: Number) -> bool:
    return spelled(float(value)) == spelled(value)


def float_at_most(value: Number) -> float:
    nearest = float(value)
    return nearest if nearest == value or spelled(nearest) <= spelled(value) else math.nextafter(nearest, -math.inf)


def floor(value: Number, factor: Fraction | int = 1) -> int | float:
    """`value * factor` rounded down to an integer, without a rounding error. An infinity stays."""
    return float(value) if math.isinf(value) else _scale(value, factor)[0]


def _rank_decimals(column: pl.Expr, cuts: Sequence[Number]) -> pl.Expr:
    ranks = []
    for scale, group in _by_scale(cuts):
        near = column.cast(pl.Decimal(DECIMAL_DIGITS, scale), strict=False)
        rounded_up = near.to_physical() + (column > near).cast(pl.Int128)
        overflowed = pl.when(column > 0).then(10**DECIMAL_DIGITS).when(column < 0).then(-(10**DECIMAL_DIGITS))
        ranks.append(_rank_integers(rounded_up.fill_null(overflowed), list(group.values()), pl.Int128, 10**scale))
    return reduce(pl.Expr.add, ranks)  # unlike sum_horizontal, this vanishes along with its selector


def _rank_floats(column: pl.Expr, cuts: Sequence[Number]) -> pl.Expr:
    return _rank(column.cast(pl.Float64).fill_nan(None), [float_at_most(cut) for cut in cuts], pl.Float64)


def _rank_integers(
    column: pl.Expr, cuts: Sequence[Number], dtype: type[pl.DataType], factor: Fraction | int
) -> pl.Expr:
    floors = [floor(cut, factor) for cut in cuts]
    low, high = (bisect_left(floors, end) for end in (RANGES[dtype].start, RANGES[dtype].stop))
    return _rank(column.to_physical().cast(dtype), floors[low:high], dtype) + low


def _rank(column: pl.Expr, cuts: Sequence[int | float], dtype: type[pl.DataType]) -> pl.Expr:
    """A binary search, with a struct's fields for variables. `search_sorted` would hold the whole column in memory."""
    levels = len(cuts).bit_length()
    padded = pl.Series([*cuts, *[None] * (2**levels - len(cuts))], dtype=dtype)
    value, rank = pl.field("value"), pl.field("rank")
    # A struct does not vanish with a selector that is inside it. The `when` around it does.
    search = pl.struct(value=pl.coalesce(column, pl.lit(None, dtype)), rank=pl.lit(0, pl.Int64))
    for step in (2**level for level in reversed(range(levels))):
        is_above = value > lookup(padded, rank + (step - 1))
        search = search.struct.with_fields(rank=pl.when(is_above).then(rank + step).otherwise(rank))
    return pl.when(column.is_not_null()).then(search.struct.field("rank"))


def _find_decimals(column: pl.Expr, values: Sequence[Number]) -> pl.Expr:
    found = []
    for scale, group in _by_scale(values):
        near = column.cast(pl.Decimal(DECIMAL_DIGITS, scale), strict=False)
        found.append(_find_integers(pl.when(column == near).then(near), group, pl.Int128, 10**scale))
    return reduce(pl.Expr.fill_null, found)


def _find_integers(
    column: pl.Expr, values: Mapping[int, Number], dtype: type[pl.DataType], factor: Fraction | int
) -> pl.Expr:
    scaled = ((at, *_scale(value, factor)) for at, value in values.items() if math.isfinite(value))
    positions = {whole: at for at, whole, rest in scaled if not rest and whole in RANGES[dtype]}
    return _find(column.to_physical().cast(dtype), positions, dtype)


def _find(column: pl.Expr, positions: Mapping[Any, int], dtype: type[pl.DataType]) -> pl.Expr:
    old, new = pl.Series(list(positions), dtype=dtype), pl.Series(list(positions.values()), dtype=pl.UInt32)
    return column.replace_strict(old, new, default=None, return_dtype=pl.UInt32)


def integer_dtypes(dtype: pl.DataType) -> list[tuple[cs.Selector, type[pl.DataType], Fraction | int]]:
    """The dtypes held as integers that may replace `dtype`: (which, room for them, their ticks in one of its own)."""
    if dtype.is_numeric():
        widest = cs.by_dtype(pl.UInt128)
        return [(cs.integer() - widest, pl.Int128, 1), (widest, pl.UInt128, 1)]
    if isinstance(dtype, pl.Datetime | pl.Duration):
        trained = TICKS_PER_SECOND[dtype.time_unit]
        return [(in_unit(dtype, unit), pl.Int64, Fraction(TICKS_PER_SECOND[unit], trained)) for unit in UNITS]
    return [(cs.by_dtype(dtype), pl.Int64, 1)]


def _by_scale(values: Sequence[Number]) -> Iterator[tuple[int, dict[int, Decimal]]]:
    """Share out values, with their positions, among Decimal scales that hold them exactly. Usually one does."""
    left = dict(enumerate(map(spelled, values)))
    while True:
        whole_digits = max((value.adjusted() + 1 for value in left.values() if value), default=0)
        scale = min(max(DECIMAL_DIGITS - whole_digits, 0), DECIMAL_DIGITS)
        finer = {at: value for at, value in left.items() if value.is_finite() and _scale(value, 10**scale)[1]}
        if not finer or scale == DECIMAL_DIGITS:  # no Decimal column is finer than that
            yield scale, left
            return
        yield scale, {at: value for at, value in left.items() if at not in finer}
        left = finer


def _scale(value: Number, factor: Fraction | int) -> tuple[int, int]:
    """`value * factor` as its floor and a remainder."""
    above, below = value.as_integer_ratio()
    return divmod(above * factor.numerator, below * factor.denominator)
