"""Small Polars idioms that every stage uses.

A level of a small tree costs a few milliseconds, so fixed costs matter: a query takes about 50 µs and each node of an
expression 10 more, while arithmetic, `filter` and `series[index]` on eager Series take about 5. Queries that
run at every level use `select_seq` and `with_columns_seq`, as waking Polars' threads would cost more than they save.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, groupby, pairwise
from typing import Any

import polars as pl

Frame = pl.DataFrame | pl.LazyFrame
Dtype = pl.DataType | type[pl.DataType]

_AS_WRITTEN = pl.QueryOptFlags.none()


def run(query: pl.LazyFrame) -> pl.DataFrame:
    """Collect a query over frames in memory. Optimising it, or starting to stream, would cost more than it saves."""
    return query.collect(engine="in-memory", optimizations=_AS_WRITTEN)


def loaded(frame: Frame) -> pl.DataFrame:
    return frame if isinstance(frame, pl.DataFrame) else frame.collect()


def indices(count: int) -> pl.Series:
    return pl.int_range(count, dtype=pl.UInt32, eager=True)


def integers(values: Sequence[int]) -> pl.Series:
    return pl.Series(values, dtype=pl.UInt32)


def filled(count: int, value: Any, dtype: Dtype = pl.UInt32) -> pl.Series:
    return _single(value, dtype).new_from_index(0, count)


@lru_cache(maxsize=256)
def _single(value: Any, dtype: Dtype) -> pl.Series:
    return pl.Series([value], dtype=dtype)


def quotient(numbers: pl.Series, divisor: int) -> pl.Series:
    """`numbers // divisor` for UInt32, which as such would be a query."""
    return ((numbers.cast(pl.Float64) + 0.5) * (1 / divisor)).cast(pl.UInt32, wrap_numerical=True)


def positions(mask: pl.Series) -> pl.Series:
    """`mask.arg_true()`, at a tenth of its cost."""
    return indices(len(mask)).filter(mask)


def marked(count: int, at: pl.Series) -> pl.Series:
    """The inverse of `positions`."""
    return filled(count, False, pl.Boolean).scatter(at, filled(len(at), True, pl.Boolean))


def table_of(count: int, at: pl.Series, values: pl.Series, default: Any = 0) -> pl.Series:
    """A table that holds `values` at the positions `at`. Indexing it is a join on a dense key."""
    return filled(count, default, values.dtype).scatter(at, values).alias(values.name)


def tiled(values: pl.Series, times: int) -> pl.Series:
    """The values, and then the same again."""
    return values.reshape((1, -1))[filled(times, 0)].reshape((-1,))


def joined(parts: Sequence[pl.DataFrame]) -> pl.DataFrame:
    return parts[0] if len(parts) == 1 else pl.concat(parts, rechunk=True)


def ends_run(values: pl.Series) -> pl.Series:
    """Whether each value differs from the next."""
    return _changes(values).append(filled(min(len(values), 1), True, pl.Boolean)).rechunk()


def starts_run(values: pl.Series) -> pl.Series:
    """Whether each value differs from the one before."""
    return filled(min(len(values), 1), True, pl.Boolean).append(_changes(values)).rechunk()


def _changes(values: pl.Series) -> pl.Series:
    return values.slice(0, max(len(values) - 1, 0)) != values.slice(1)


def moved_down(values: pl.Series) -> pl.Series:
    """`before`, for a Series."""
    return filled(1, 0, values.dtype).append(values).slice(0, len(values)).rechunk()


def before(values: pl.Expr) -> pl.Expr:
    """The value in the row above."""
    return values.shift(fill_value=0)


def unchecked(number: pl.Expr, dtype: Dtype) -> pl.Expr:
    """A cast for numbers that are known to fit. Skipping the check makes it four times as fast."""
    return number.cast(dtype, wrap_numerical=True)


def stable_order(key: pl.Expr) -> pl.Expr:
    """`arg_sort` of a 32-bit key, with ties in the order of the rows. One sort of packed integers is the quickest."""
    packed = unchecked(key, pl.UInt64) * 2**32 + pl.int_range(pl.len(), dtype=pl.UInt64)
    return unchecked(packed.sort(), pl.UInt32)


def stretches(costs: Sequence[float], budget: float) -> list[range]:
    """Consecutive positions that together cost about `budget`, or one position if that alone costs more."""
    if sum(costs) <= budget:
        return [range(len(costs))]
    marks = (((so_far - 1) // budget, cost > budget) for so_far, cost in zip(accumulate(costs), costs, strict=True))
    lengths = (len(list(part)) for _, part in groupby(marks))
    return [range(start, end) for start, end in pairwise(accumulate(lengths, initial=0))]


def scrambled(number: pl.Expr, seed: int) -> pl.Expr:
    """32 well-mixed bits of an integer. Plain arithmetic, because `Expr.hash` changes between versions."""
    mixed = unchecked(number, pl.UInt64) + pl.lit((seed + 1) * 0x9E3779B97F4A7C15 % 2**64, pl.UInt64)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        mixed = (mixed ^ (mixed // 2**31)) * pl.lit(multiplier, pl.UInt64)
    return (mixed // 2**32).cast(pl.Int64)
