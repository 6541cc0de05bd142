"""How the learner runs its queries: without overhead, in batches, and several at once."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

import polars as pl

Frame = pl.DataFrame | pl.LazyFrame
Dtype = pl.DataType | type[pl.DataType]
Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_THREADS = 8  # each of ours needs the interpreter between its queries
_AS_WRITTEN = pl.QueryOptFlags.none()


def collected(query: Frame) -> pl.DataFrame:
    """Run a query over frames in memory. Optimising it would cost more than it saves.

    `collect_all` hands the whole query to Polars' threads at once, where `collect` would hand over every step.
    """
    return pl.collect_all([query.lazy()], engine="in-memory", optimizations=_AS_WRITTEN)[0]


def loaded(table: Frame) -> pl.DataFrame:
    """A shard's table, which may be a scan of files."""
    return table if isinstance(table, pl.DataFrame) else table.collect()


def scrambled(number: pl.Expr, seed: int) -> pl.Expr:
    """32 well-mixed bits of an integer. Plain arithmetic, because `Expr.hash` changes between versions."""
    mixed = number.cast(pl.UInt64, wrap_numerical=True) + pl.lit((seed + 1) * 0x9E3779B97F4A7C15 % 2**64, pl.UInt64)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        mixed = (mixed ^ (mixed // 2**31)) * pl.lit(multiplier, pl.UInt64)
    return (mixed // 2**32).cast(pl.Int64)


def batches(costs: Sequence[float], budget: float) -> list[range]:
    """Consecutive positions that together cost at most `budget`, or one position if that alone costs more.

    >>> batches([1, 2, 9, 1], 3)
    [range(0, 2), range(2, 3), range(3, 4)]
    """
    found, start, spent = [], 0, 0.0
    for position, cost in enumerate(costs):
        if spent + cost > budget and position > start:
            found.append(range(start, position))
            start, spent = position, 0.0
        spent += cost
    return [*found, range(start, len(costs))] if costs else []


def threads() -> int:
    return min(pl.thread_pool_size(), MOST_THREADS)


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map` on threads, since a cumulative sum keeps only one core busy. It stays only a few results ahead.

    Work that is already one of several stays on its thread.
    """
    if len(items) < 2 or threads() == 1 or threading.current_thread().name.startswith("pltree"):
        yield from map(work, items)
        return
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(_pool(os.getpid()).submit(work, item))
            if len(pending) > 2 * threads():
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:  # after a failure, nothing may go on writing to a folder that is about to be removed
        wait([future for future in pending if not future.cancel()])


@cache
def _pool(_process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads(), thread_name_prefix="pltree")
