"""Small Polars idioms that every stage uses."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

import polars as pl

Frame = pl.DataFrame | pl.LazyFrame

Item = TypeVar("Item")
Result = TypeVar("Result")

_WORTH_STREAMING = 200_000  # rows; below this, the streaming engine costs more to start than its threads save
# Columns of more rows than this come fresh from the system each time, which costs more than the work on them.
REUSED_ROWS = 500_000
_MOST_THREADS = 8  # each of ours needs the interpreter between its queries


def run(query: Frame, rows: int = 0) -> pl.DataFrame:
    """Collect a query over about so many rows."""
    if isinstance(query, pl.DataFrame):
        return query
    return query.collect(engine="streaming" if rows >= _WORTH_STREAMING else "in-memory")


def threads() -> int:
    return min(pl.thread_pool_size(), _MOST_THREADS)


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, a few items ahead. A sort or a running sum keeps only one core busy, so several run at once."""
    rest = iter(items)
    first = list(islice(rest, 2))
    if len(first) < 2 or threads() == 1:
        yield from map(work, chain(first, rest))
        return
    with ThreadPoolExecutor(threads()) as pool:
        pending: deque[Future[Result]] = deque()
        for item in chain(first, rest):
            pending.append(pool.submit(work, item))
            if len(pending) > threads():
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def to_index(number: pl.Expr) -> pl.Expr:
    """As UInt32, for numbers known to fit. Skipping the check makes it four times as fast."""
    return number.cast(pl.UInt32, wrap_numerical=True)


def look_up(table: pl.Series, index: pl.Expr | str) -> pl.Expr:
    """`table[index]` for each row: a join on a dense key, at a fraction of the cost."""
    # Polars' optimiser takes all empty Series for one and the same, whatever their dtypes.
    values = pl.lit(table) if len(table) else pl.lit(None, table.dtype).alias(table.name)
    return values.gather(pl.col(index) if isinstance(index, str) else index)


def spread(size: int, index: pl.Series, values: pl.Series, default: int | None = None) -> pl.Series:
    """A table for `look_up` that holds `values` at `index`."""
    return pl.Series(values.name, [default], dtype=values.dtype).new_from_index(0, size).scatter(index, values)


def is_run_end(name: str) -> pl.Expr:
    return pl.col(name).ne_missing(pl.col(name).shift(-1))


def is_run_start(name: str) -> pl.Expr:
    return pl.col(name).ne_missing(pl.col(name).shift(1))


def in_chunks(frame: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Slices of `REUSED_ROWS`, and at least one."""
    return (frame.slice(start, REUSED_ROWS) for start in range(0, max(frame.height, 1), REUSED_ROWS))


def in_batches(frame: pl.DataFrame, cost: pl.Expr, budget: int) -> Iterator[pl.DataFrame]:
    """Consecutive slices that each cost about `budget`, or one row if that alone costs more."""
    if frame.select(cost.cast(pl.Int64).sum()).item() <= budget:
        yield from [frame] if frame.height else []
        return
    batch = ((cost.cast(pl.Int64).cum_sum() - 1) // budget).rle().struct.field("len")
    start = 0
    for length in frame.select(batch).to_series():
        yield frame.slice(start, length)
        start += length


def scrambled(number: pl.Expr, seed: int) -> pl.Expr:
    """32 well-mixed bits of an integer. Plain arithmetic, because `Expr.hash` changes between versions."""
    mixed = number.cast(pl.UInt64) + pl.lit((seed + 1) * 0x9E3779B97F4A7C15 % 2**64, pl.UInt64)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        mixed = (mixed ^ (mixed // 2**31)) * pl.lit(multiplier, pl.UInt64)
    return (mixed // 2**32).cast(pl.Int64)
