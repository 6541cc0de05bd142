"""The rows, as shards. Learning only ever asks each shard a question, or maps it to its next state."""

import tempfile
import uuid
import weakref
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, fields, replace
from itertools import pairwise
from pathlib import Path
from typing import Protocol, TypeVar

import polars as pl

from pltree.atomic import FilePath, private_folder
from pltree.columns import column
from pltree.errors import PltreeError
from pltree.learn.queries import Frame, collected, in_parallel
from pltree.learn.roles import Roles
from pltree.learn.store.budget import Budget

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Shard:
    """Some consecutive rows: first as they were read, then encoded."""

    number: int
    table: Frame = field(default_factory=pl.DataFrame)  # as read, or a scan; empty once encoded
    start: int = 0  # the position of its first row among all, once it is encoded
    height: int = 0
    bins: pl.DataFrame = field(default_factory=pl.DataFrame)  # one column: each row's bin for feature 0, then 1...
    keys: pl.DataFrame = field(default_factory=pl.DataFrame)  # likewise their order keys, for the coarse features
    rows: pl.DataFrame = field(default_factory=pl.DataFrame)  # those in the present level, in order of `node`

    def bin(self, feature: int | pl.Expr) -> pl.Expr:
        """Of each `row`."""
        if isinstance(feature, int):
            return pl.lit(self.bins.to_series().slice(feature * self.height, self.height)).gather("row")
        return pl.lit(self.bins.to_series()).gather(feature * self.height + pl.col("row"))

    def key(self, key_column: pl.Expr) -> pl.Expr:
        return pl.lit(self.keys.to_series()).gather(key_column * self.height + pl.col("row"))

    def rows_of(self, first: int, last: int) -> pl.DataFrame:
        """Those of the nodes from the one to the other."""
        nodes = self.rows["node"]
        return self.rows[bisect_left(nodes, first) : bisect_right(nodes, last)]

    def with_columns(self, columns: dict[str, pl.Expr]) -> "Shard":
        return replace(self, table=self.table.with_columns(**columns))

    def frames(self) -> dict[str, Frame]:
        return {f.name: frame for f in fields(self) if isinstance(frame := getattr(self, f.name), Frame)}

    def __sizeof__(self) -> int:
        return int(sum(frame.estimated_size() for frame in self.frames().values() if isinstance(frame, pl.DataFrame)))


class Rows(Protocol):
    """Immutable, so a split can be tried and forgotten."""

    def ask(self, question: Callable[[Shard], Answer]) -> Iterator[Answer]:
        """Each shard's answer, in the order of the rows."""

    def map(self, step: Callable[[Shard], Shard]) -> "Rows":
        """The rows after a step."""


@dataclass(frozen=True)
class MemoryRows:
    shards: Sequence[Shard]

    def ask(self, question: Callable[[Shard], Answer]) -> Iterator[Answer]:
        return in_parallel(question, self.shards)

    def map(self, step: Callable[[Shard], Shard]) -> "MemoryRows":
        return MemoryRows(list(self.ask(step)))


class _File:
    def __init__(self, folder: Path, frame: pl.DataFrame) -> None:
        self.path = folder / f"{uuid.uuid4().hex}.arrow"
        weakref.finalize(self, _delete, self.path)
        try:
            frame.rechunk().write_ipc(self.path, record_batch_size=max(frame.height, 1))
        except (OSError, pl.exceptions.ComputeError) as error:
            raise disk_error(folder.parent, error) from error
        self.is_portable = not any(dtype in (pl.Int128, pl.UInt128) for dtype in frame.dtypes)

    def scan(self) -> pl.LazyFrame:
        return pl.scan_ipc(self.path, glob=False, hive_partitioning=False)

    def mapped(self) -> pl.DataFrame:
        """Ten times as fast as the copy that Polars' reader makes. Arrow has no 128-bit integers."""
        import pyarrow

        if not self.is_portable:
            return self.scan().collect().rechunk()
        return pl.DataFrame(pyarrow.ipc.open_file(pyarrow.memory_map(str(self.path))).read_all())


@dataclass(frozen=True)
class _Stored:
    shard: Shard  # without the frames that are in files
    files: dict[str, _File] = field(default_factory=dict)
    scanned: Sequence[_File] = ()  # which the shard's lazy `table` reads

    def opened(self) -> Shard:
        return replace(self.shard, **{name: file.mapped() for name, file in self.files.items()})  # type: ignore[arg-type]


@dataclass(frozen=True)
class DiskRows:
    folder: Path
    stored: Sequence[_Stored]

    @classmethod
    def of_scans(cls, folder: Path, scans: Iterable[pl.LazyFrame]) -> "DiskRows":
        return cls(folder, [_Stored(Shard(number, scan)) for number, scan in enumerate(scans)])

    @classmethod
    def of_batches(cls, folder: Path, batches: Iterable[pl.DataFrame], shard_rows: int) -> "DiskRows":
        """Write each batch as it comes, and make a shard of every few."""
        groups: list[list[_File]] = [[]]
        height = 0
        for batch in batches:
            if height and height + batch.height > shard_rows:
                groups.append([])
                height = 0
            groups[-1].append(_File(folder, batch))
            height += batch.height
        shards = (Shard(number, pl.concat(file.scan() for file in files)) for number, files in enumerate(groups))
        return cls(folder, [_Stored(shard, scanned=files) for shard, files in zip(shards, groups, strict=True)])

    def ask(self, question: Callable[[Shard], Answer]) -> Iterator[Answer]:
        return in_parallel(lambda stored: question(stored.opened()), self.stored)

    def map(self, step: Callable[[Shard], Shard]) -> "DiskRows":
        def stepped(stored: _Stored) -> _Stored:
            old = stored.opened()
            new = step(old)
            files = {
                name: stored.files[name] if frame is getattr(old, name) else _File(self.folder, frame)
                for name, frame in new.frames().items()
                if isinstance(frame, pl.DataFrame) and frame.width
            }
            emptied = replace(new, **dict.fromkeys(files, pl.DataFrame()))  # type: ignore[arg-type]
            return _Stored(emptied, files, stored.scanned if isinstance(new.table, pl.LazyFrame) else ())

        return DiskRows(self.folder, list(in_parallel(stepped, self.stored)))


def disk_error(folder: FilePath, error: Exception) -> PltreeError:
    return PltreeError(
        f"The rows do not fit in memory_limit, and cannot be kept on disk in {str(folder)!r}: {error}. "
        "Free some space, pass another folder as temp_dir, or raise memory_limit."
    )


def _delete(path: Path) -> None:
    with suppress(OSError):  # Windows keeps a mapped file, which then goes with the folder
        path.unlink()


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
    if roles.has_expression:  # an expression may need all the rows, as a mean does
        yield from roles.select(frame).collect_batches(chunk_size=height)
        return
    # Any step after a scan makes the engine buffer some 250 MB more, so the columns are renamed out here.
    names = frame.collect_schema().names()
    needed = [name for name in names if name in roles.sources]
    read = frame if needed == names else frame.select(map(column, needed))
    for batch in read.collect_batches(chunk_size=height):
        yield collected(roles.select(batch.lazy()))


def _emptying(read: list[pl.DataFrame], batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """The rows already `read`, which are let go of one by one, and then those still to come."""
    while read:
        yield read.pop(0)
    yield from batches
