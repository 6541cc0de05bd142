"""Shards in this process: in memory as long as they fit, else in a private folder."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

import polars as pl

from pltree.atomic import FilePath
from pltree.columns import column
from pltree.errors import PltreeError
from pltree.learn.queries import Frame, run
from pltree.learn.rows.memory import Budget
from pltree.learn.rows.roles import Roles
from pltree.learn.rows.store import Answer, Shard
from pltree.scratch import private_folder


class LocalStore:
    def __init__(self) -> None:
        self.shards: list[Shard] = []
        self.folder: Path | None = None
        self._files: dict[tuple[int, str], list[Path]] = {}  # of each shard's frames
        self._serial = count()

    def __len__(self) -> int:
        return len(self.shards)

    def ask(self, question: Callable[[Shard], Answer]) -> Iterator[Answer]:
        return (question(self._opened(shard)) for shard in self.shards)

    def update(self, step: Callable[[Shard], Shard]) -> None:
        for number, shard in enumerate(self.shards):
            opened = self._opened(shard)
            stepped = step(opened)
            unchanged = {n: f for n, f in shard.frames().items() if getattr(stepped, n) is getattr(opened, n)}
            self.shards[number] = self._stored(replace(stepped, **unchanged))  # type: ignore[arg-type]

    def append(self, rows: Frame) -> None:
        self.shards.append(self._stored(Shard(len(self), rows)))

    def spool(self, batches: Iterable[pl.DataFrame], shard_rows: int) -> None:
        """Write each batch as it comes, and make a shard of every few."""
        scans: list[pl.LazyFrame] = []
        height = 0
        for batch in batches:
            if height and height + batch.height > shard_rows:
                self.append(pl.concat(scans))
                scans, height = [], 0
            scans.append(self._written(batch, len(self), "values"))
            height += batch.height
        self.append(pl.concat(scans))

    def _opened(self, shard: Shard) -> Shard:
        """Map the files that every step reads. That is ten times as fast as the copy that Polars' reader makes."""
        if (shard.number, "codes") not in self._files:
            return shard
        import pyarrow

        def mapped(path: Path) -> pl.DataFrame:
            return pl.DataFrame(pyarrow.ipc.open_file(pyarrow.memory_map(str(path))).read_all())

        codes, places = (mapped(self._files[shard.number, name][0]) for name in ("codes", "places"))
        return replace(shard, codes=codes, places=places)

    def _stored(self, shard: Shard) -> Shard:
        """Swap the frames that a step computed for scans of them. The rest are scans already."""
        if self.folder is None:
            return shard
        scans = {}
        for name, frame in shard.frames().items():
            if isinstance(frame, pl.DataFrame):
                for old in self._files.pop((shard.number, name), []):
                    with suppress(PermissionError):  # Windows keeps a mapped file; it goes with the folder
                        old.unlink()
                if frame.width:
                    scans[name] = self._written(frame, shard.number, name)
        return replace(shard, **scans)  # type: ignore[arg-type]

    def _written(self, frame: pl.DataFrame, shard: int, name: str) -> pl.LazyFrame:
        assert self.folder
        path = self.folder / f"{next(self._serial)}.arrow"
        self._files.setdefault((shard, name), []).append(path)
        try:
            frame.write_ipc(path, record_batch_size=max(frame.height, 1))
        except (OSError, pl.exceptions.ComputeError) as error:
            raise _disk_error(self.folder.parent, error) from error
        return pl.scan_ipc(path, glob=False, hive_partitioning=False)


@contextmanager
def local_store(
    frame: pl.LazyFrame, roles: Roles, budget: Budget, temp_dir: FilePath | None, is_files: bool
) -> Iterator[LocalStore]:
    """Run the user's query, once, and keep its rows: in memory as long as they fit, else in a private folder.

    Rows that come straight from files need no copy, as they can be read again.
    """
    store, rows = LocalStore(), roles.select(frame)
    schema = rows.collect_schema()
    batches = _batches(frame, roles, budget.batch_rows(len(schema)))
    read, size, height = [pl.DataFrame(schema=schema)], 0, 0
    while budget.holds(size, height, len(schema)):
        if (batch := next(batches, None)) is None:
            store.append(pl.concat(read))  # one shard, so that no counts need merging
            read.clear()
            yield store
            return
        read.append(batch)
        size, height = size + int(batch.estimated_size()), height + batch.height
    del batch

    shard_rows = budget.shard_rows(size // height, len(schema))
    with _private_folder(temp_dir) as folder:
        store.folder = Path(folder)
        if is_files:
            del batches, read
            for start in range(0, frame.select(pl.len()).collect().item(), shard_rows):
                store.append(rows.slice(start, shard_rows))
        else:
            store.spool(_emptying(read, batches), shard_rows)
        yield store


def _batches(frame: pl.LazyFrame, roles: Roles, height: int) -> Iterator[pl.DataFrame]:
    """`roles.select`, a batch at a time."""
    if roles.target_text is not None:  # an expression may need all the rows, as a mean does
        yield from roles.select(frame).collect_batches(chunk_size=height)
        return
    # Any step after a scan makes the engine buffer some 250 MB more, so the columns are renamed out here.
    needed = {roles.target_name, roles.weight, roles.fold_by, *(feature.name for feature in roles.features)}
    read = frame.select(column(name) for name in frame.collect_schema() if name in needed)
    for batch in read.collect_batches(chunk_size=height):
        yield run(roles.select(batch.lazy()))


def _emptying(read: list[pl.DataFrame], batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """The rows already `read`, which are let go of one by one, and then those still to come."""
    while read:
        yield read.pop(0)
    yield from batches


@contextmanager
def _private_folder(temp_dir: FilePath | None) -> Iterator[Path]:
    with ExitStack() as stack:
        try:
            folder = stack.enter_context(private_folder(temp_dir))
        except (OSError, TypeError) as error:
            raise _disk_error(temp_dir or tempfile.gettempdir(), error) from error
        yield folder


def _disk_error(folder: FilePath, error: Exception) -> PltreeError:
    return PltreeError(
        f"The rows do not fit in memory_limit, and cannot be kept on disk in {str(folder)!r}: {error}. "
        "Free some space, pass another folder as temp_dir, or raise memory_limit."
    )
