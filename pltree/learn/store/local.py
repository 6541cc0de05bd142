"""Run the user's query, once, and keep its rows: in memory as long as they fit, else in a private folder."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import pairwise

import polars as pl

from pltree.atomic import FilePath
from pltree.columns import column
from pltree.learn.queries import run
from pltree.learn.roles import Roles
from pltree.learn.store.disk import DiskRows, disk_error
from pltree.learn.store.memory import Budget
from pltree.learn.store.shards import MemoryRows, Rows, Shard
from pltree.scratch import private_folder


def local_rows(
    frame: pl.LazyFrame, roles: Roles, budget: Budget, temp_dir: FilePath | None, rereadable: bool, cleanup: ExitStack
) -> Rows:
    """Rows that come straight from files are `rereadable`, and need no copy on disk."""
    columns = len(roles.features) + 2
    batches = _batches(frame, roles, budget.batch_rows(columns))
    read, size, height = list[pl.DataFrame](), 0, 0
    while budget.holds(size, height, columns):
        if (batch := next(batches, None)) is None:
            table = pl.concat(read) if read else roles.select(frame.clear()).collect()
            parts = even_parts(height, budget.memory_shards(height, columns))
            return MemoryRows([Shard(number, table.slice(*part)) for number, part in enumerate(parts)])
        read.append(batch)
        size, height = size + int(batch.estimated_size()), height + batch.height
    del batch

    shard_rows = budget.shard_rows(size // height, columns)
    try:
        folder = cleanup.enter_context(private_folder(temp_dir))
    except (OSError, TypeError) as error:
        raise disk_error(temp_dir or tempfile.gettempdir(), error) from error
    if not rereadable:
        return DiskRows.of_batches(folder, _emptying(read, batches), shard_rows)
    del batches, read
    starts = range(0, frame.select(pl.len()).collect().item(), shard_rows)
    return DiskRows.of_scans(folder, (roles.select(frame).slice(start, shard_rows) for start in starts))


def even_parts(height: int, parts: int) -> list[tuple[int, int]]:
    """The start and length of each."""
    return [(start, end - start) for start, end in pairwise(height * part // parts for part in range(parts + 1))]


def _batches(frame: pl.LazyFrame, roles: Roles, height: int) -> Iterator[pl.DataFrame]:
    """`roles.select`, a batch at a time."""
    if roles.target_text is not None:  # an expression may need all the rows, as a mean does
        yield from roles.select(frame).collect_batches(chunk_size=height)
        return
    # Any step after a scan makes the engine buffer some 250 MB more, so the columns are renamed out here.
    names = frame.collect_schema().names()
    needed = [name for name in names if name in roles.sources]
    read = frame if needed == names else frame.select(map(column, needed))
    for batch in read.collect_batches(chunk_size=height):
        yield run(roles.select(batch.lazy()))


def _emptying(read: list[pl.DataFrame], batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """The rows already `read`, which are let go of one by one, and then those still to come."""
    while read:
        yield read.pop(0)
    yield from batches
