"""A parallel `map`. A running sum or a gather keeps only one core busy, so several run at once."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

import polars as pl

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 8  # each of ours needs the interpreter between its queries
_NAME = "pltree"


def threads() -> int:
    return min(pl.thread_pool_size(), _MOST_THREADS)


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Results in order, only a few ahead of the reader. Work that is already one of several stays on its thread."""
    if len(items) < 2 or threads() == 1 or threading.current_thread().name.startswith(_NAME):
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
    return ThreadPoolExecutor(threads(), thread_name_prefix=_NAME)
