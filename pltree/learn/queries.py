"""Small Polars idioms that every stage uses.

A level of a small tree costs a few milliseconds, so fixed costs matter. Arithmetic, `filter` and `series[index]` on
eager Series take about 5 µs. A query takes 30, each node of an expression 10 more, and waking Polars' threads 50. Most
methods of a whole frame wake them, so the code that runs at every level goes column by column, and uses `select_seq`.
"""

from collections.abc import Sequence
from functools import cache, lru_cache, reduce
from itertools import accumulate, groupby, pairwise
from typing import Any

import polars as pl
from polars.lazyframe.group_by import LazyGroupBy

Frame = pl.DataFrame | pl.LazyFrame
Dtype = pl.DataType | type[pl.DataType]

_AS_WRITTEN = pl.QueryOptFlags.none()
_CACHED_INDICES = 2**18
_RUN_NUMBER = pl.col("run").rle_id()


def run(query: pl.LazyFrame) -> pl.DataFrame:
    """Collect a query over frames in memory. Optimising it, or starting to stream, would cost more than it saves."""
    return query.collect(engine="in-memory", optimizations=_AS_WRITTEN)


def loaded(frame: Frame) -> pl.DataFrame:
    return frame if isinstance(frame, pl.DataFrame) else frame.collect()


def indices(count: int) -> pl.Series:
    return (
        _first_indices().slice(0, count)
        if count <= _CACHED_INDICES
        else pl.int_range(count, dtype=pl.UInt32, eager=True)
    )


@cache
def _first_indices() -> pl.Series:
    return pl.int_range(_CACHED_INDICES, dtype=pl.UInt32, eager=True)


def integers(values: Sequence[int]) -> pl.Series:
    return pl.Series(values, dtype=pl.UInt32)


def filled(count: int, value: Any, dtype: Dtype = pl.UInt32) -> pl.Series:
    return _single(value, dtype).new_from_index(0, count)


@lru_cache(maxsize=256, typed=True)
def _single(value: Any, dtype: Dtype) -> pl.Series:
    return pl.Series([value]).cast(dtype)


def quotient(numbers: pl.Series, divisor: int) -> pl.Series:
    """`numbers // divisor` for UInt32, which as such would be a query."""
    return ((numbers.cast(pl.Float64) + 0.5) * (1 / divisor)).cast(pl.UInt32, wrap_numerical=True)


def divided(numbers: pl.Series, divisor: int, *names: str) -> list[pl.Series]:
    """`divmod` for UInt32, under these two names."""
    return run(numbers.to_frame().lazy().select_seq(_dividing(divisor, *names))).get_columns()


@lru_cache(maxsize=64)
def _dividing(divisor: int, whole: str, rest: str) -> list[pl.Expr]:
    return [(pl.first() // divisor).alias(whole), (pl.first() % divisor).alias(rest)]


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


def chained(parts: Sequence[pl.Series]) -> pl.Series:
    """`pl.concat`, without its checks."""
    return reduce(pl.Series.append, parts[1:], parts[0].clone()).rechunk()


def frame_of(*columns: pl.Series, **named: pl.Series) -> pl.DataFrame:
    """`pl.DataFrame`, at a fifth of its cost."""
    first, *others = *columns, *(column.alias(name) for name, column in named.items())
    return first.to_frame().hstack(others)


def joined(parts: Sequence[pl.DataFrame]) -> pl.DataFrame:
    return parts[0] if len(parts) == 1 else frame_of(*map(chained, zip(*parts, strict=True)))


def gathered(frame: pl.DataFrame, at: pl.Series) -> pl.DataFrame:
    return frame_of(*(column[at] for column in frame.get_columns()))


def filtered(frame: pl.DataFrame, mask: pl.Series) -> pl.DataFrame:
    return frame_of(*(column.filter(mask) for column in frame.get_columns()))


def replaced(frame: pl.DataFrame, name: str, values: pl.Series) -> pl.DataFrame:
    """With other values in one column."""
    return frame.clone().replace_column(frame.get_column_index(name), values.alias(name))


def by_rising(rows: pl.DataFrame, key: str) -> LazyGroupBy:
    """A group-by on a sorted column, which takes a fifth of the time of any other."""
    return rows.lazy().set_sorted(key).group_by(key, maintain_order=True)


def ends_run(values: pl.Series) -> pl.Series:
    """Whether each value differs from the next."""
    return _changes(values).append(filled(min(len(values), 1), True, pl.Boolean)).rechunk()


def starts_run(values: pl.Series) -> pl.Series:
    """Whether each value differs from the one before."""
    return filled(min(len(values), 1), True, pl.Boolean).append(_changes(values)).rechunk()


def _changes(values: pl.Series) -> pl.Series:
    return values.slice(0, max(len(values) - 1, 0)) != values.slice(1)


def moved_down(values: pl.Series) -> pl.Series:
    """`values.shift(fill_value=0)`: the value in the row above."""
    return filled(1, 0, values.dtype).append(values).slice(0, len(values)).rechunk()


def unchecked(number: pl.Expr, dtype: Dtype) -> pl.Expr:
    """A cast for numbers that are known to fit. Skipping the check makes it four times as fast."""
    return number.cast(dtype, wrap_numerical=True)


def over_runs(rows: pl.DataFrame, cumulative_sums: Sequence[pl.Expr]) -> tuple[pl.Series, list[pl.Series]]:
    """Each row's `run`, numbered from 0, and each of the sums `.over("run")`, at a third of the cost.

    One sum goes on through all runs, and each run takes off what came before it. That is exact even if it wraps around.
    """
    runs, *sums = run(rows.lazy().select_seq(_RUN_NUMBER, *cumulative_sums))
    is_last = ends_run(runs)
    return runs, [total - moved_down(total.filter(is_last))[runs] for total in sums]


def stable_order(keys: pl.Series) -> pl.Series:
    """`arg_sort` of 32-bit keys, with ties in the order of the rows. One sort of packed integers is the quickest."""
    packed = keys.cast(pl.UInt64) * 2**32 + indices(len(keys))
    return packed.sort(multithreaded=False).cast(pl.UInt32, wrap_numerical=True)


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
