"""Exact comparison of a column with a model's values, whichever dtype the column has today.

Polars compares unlike dtypes after a lossy cast. So here the column stays as it is, and the values are
converted instead, once for each dtype that may arrive.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import partial, reduce
from typing import Any

import polars as pl
import polars.selectors as cs

from pltree.export.dtypes import TimeUnit, in_unit
from pltree.export.lookup import lookup
from pltree.tree.model import Feature
from pltree.tree.values import DECIMAL_DIGITS, Number

Reader = Callable[[pl.Expr], pl.Expr]
Readers = list[tuple[cs.Selector, Reader]]

FLOAT_DIGITS = 15
FLOATS_HOLD_INTEGERS_BELOW = 2**53
TICKS_PER_SECOND: dict[TimeUnit, int] = {"ms": 10**3, "us": 10**6, "ns": 10**9}
RANGES: dict[type[pl.DataType], range] = {
    pl.Int64: range(-(2**63), 2**63),
    pl.Int128: range(-(2**127), 2**127),
    pl.UInt128: range(2**128),
}


def rank_readers(dtype: pl.DataType, cuts: Sequence[Number]) -> Readers:
    """Ways to count the ascending `cuts` that lie below each value. A missing one gets null."""
    readers: Readers = [
        (selector, partial(_rank_integers, cuts=cuts, dtype=physical, factor=factor))
        for selector, physical, factor in integer_dtypes(dtype)
    ]
    if dtype.is_numeric():
        readers += [(cs.float(), partial(_rank_floats, cuts=cuts)), (cs.decimal(), partial(_rank_decimals, cuts=cuts))]
    return readers


def position_readers(dtype: pl.DataType, values: Sequence[Number]) -> Readers:
    """Ways to find each value's position among `values`. One that is not there gets null."""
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
        return [(in_unit(dtype, unit), pl.Int64, Fraction(ticks, trained)) for unit, ticks in TICKS_PER_SECOND.items()]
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
