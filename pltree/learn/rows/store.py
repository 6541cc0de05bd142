"""Where the shards live. Learning only ever asks each shard a question, or replaces it with its next state."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar

import polars as pl

from pltree.atomic import FilePath
from pltree.errors import PltreeError
from pltree.learn.queries import Frame, run
from pltree.learn.rows.memory import Budget
from pltree.learn.rows.roles import Roles

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Shard:
    """Some consecutive rows. Each frame is in memory, or a scan of a file."""

    number: int
    values: Frame  # as read; after encoding, only the columns whose thresholds get sharpened
    codes: Frame = field(default_factory=pl.DataFrame)  # one column: every row's code for feature 0, then 1...
    outcomes: Frame = field(default_factory=pl.DataFrame)  # label or target, and weight
    places: Frame = field(default_factory=pl.DataFrame)  # `row`, its `node`, and if it is `held` out; once a tree
    roots: Frame = field(default_factory=pl.DataFrame)  # the first places, if the trees may be grown again
    height: int = 0

    def all_codes(self) -> pl.Series:
        return run(self.codes).to_series().rechunk()

    def frames(self) -> dict[str, Frame]:
        return {f.name: frame for f in fields(self) if isinstance(frame := getattr(self, f.name), Frame)}

    def __sizeof__(self) -> int:
        return int(sum(frame.estimated_size() for frame in self.frames().values() if isinstance(frame, pl.DataFrame)))


class Shards(Protocol):
    def __len__(self) -> int: ...

    def ask(self, question: Callable[[Shard], Answer]) -> Iterator[Answer]:
        """Each shard's answer, in the order of the rows."""


class Store(Shards, Protocol):
    def update(self, step: Callable[[Shard], Shard]) -> None:
        """Replace each shard with its next state."""


class Preview:
    """A store whose steps are not kept, but taken again for each question."""

    def __init__(self, shards: Shards, *steps: Callable[[Shard], Shard]) -> None:
        self.shards = shards
        self.steps = list(steps)

    def __len__(self) -> int:
        return len(self.shards)

    def ask(self, question: Callable[[Shard], Answer]) -> Iterator[Answer]:
        return self.shards.ask(partial(_after, self.steps, question))

    def update(self, step: Callable[[Shard], Shard]) -> None:
        self.steps.append(step)


def _after(steps: list[Callable[[Shard], Shard]], question: Callable[[Shard], Answer], shard: Shard) -> Answer:
    for step in steps:
        shard = step(shard)
    return question(shard)


class LocalStore:
    """Shards in this process: in memory, or in `folder` if there is one."""

    def __init__(self) -> None:
        self.shards: list[Shard] = []
        self.folder: Path | None = None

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
            scans.append(self._written(batch, f"{len(self)}-values-{len(scans)}"))
            height += batch.height
        self.append(pl.concat(scans))

    def _opened(self, shard: Shard) -> Shard:
        """Map the files that every step reads. That is ten times as fast as the copy that Polars' reader makes."""
        if self.folder is None or not isinstance(shard.places, pl.LazyFrame):
            return shard
        import pyarrow

        def mapped(path: Path) -> pl.DataFrame:
            return pl.DataFrame(pyarrow.ipc.open_file(pyarrow.memory_map(str(path))).read_all())

        codes, places = (mapped(self.folder / f"{shard.number}-{name}.arrow") for name in ("codes", "places"))
        return replace(shard, codes=codes, places=places)

    def _stored(self, shard: Shard) -> Shard:
        """Swap the frames that a step computed for scans of them. The rest are scans already."""
        if self.folder is None:
            return shard
        scans = {}
        for name, frame in shard.frames().items():
            if isinstance(frame, pl.DataFrame):
                for old in self.folder.glob(f"{shard.number}-{name}*"):
                    old.unlink()  # not overwritten, since it may still be mapped
                if frame.width:
                    scans[name] = self._written(frame, f"{shard.number}-{name}")
        return replace(shard, **scans)  # type: ignore[arg-type]

    def _written(self, frame: pl.DataFrame, name: str) -> pl.LazyFrame:
        assert self.folder
        path = self.folder / f"{name}.arrow"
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
    batches = roles.batches(frame, budget.batch_rows(len(schema)))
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


def _emptying(read: list[pl.DataFrame], batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """The rows already `read`, which are let go of one by one, and then those still to come."""
    while read:
        yield read.pop(0)
    yield from batches


def _private_folder(temp_dir: FilePath | None) -> "tempfile.TemporaryDirectory[str]":
    try:
        return tempfile.TemporaryDirectory(prefix="pltree-", dir=temp_dir)
    except (OSError, TypeError) as error:
        raise _disk_error(temp_dir or tempfile.gettempdir(), error) from error


def _disk_error(folder: FilePath, error: Exception) -> PltreeError:
    return PltreeError(
        f"The rows do not fit in memory_limit, and cannot be kept on disk in {str(folder)!r}: {error}. "
        "Free some space, pass another folder as temp_dir, or raise memory_limit."
    )
