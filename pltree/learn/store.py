"""Where the shards live. Learning only ever asks each shard a question, or replaces it with its next state."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Protocol, TypeVar

import polars as pl

from pltree.atomic import FilePath
from pltree.errors import PltreeError
from pltree.learn.memory import Budget
from pltree.learn.queries import Frame, run

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Shard:
    """Some consecutive rows. Each frame is in memory, or a scan of a file."""

    number: int
    values: Frame  # as read; after encoding, only the columns whose thresholds get sharpened
    codes: Frame = field(default_factory=pl.DataFrame)  # one column: every row's code for feature 0, then 1...
    outcomes: Frame = field(default_factory=pl.DataFrame)  # label or target, and weight
    places: Frame = field(default_factory=pl.DataFrame)  # `row`, its `node`, and if it is `held` out; once a tree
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


class LocalStore:
    """Shards in this process: in memory, or in `folder` if there is one."""

    def __init__(self) -> None:
        self.shards: list[Shard] = []
        self.folder: Path | None = None

    def __len__(self) -> int:
        return len(self.shards)

    def ask(self, question: Callable[[Shard], Answer]) -> Iterator[Answer]:
        return map(question, self.shards)

    def update(self, step: Callable[[Shard], Shard]) -> None:
        for number, shard in enumerate(self.shards):
            self.shards[number] = self._stored(step(shard))

    def append(self, rows: pl.DataFrame) -> None:
        self.shards.append(self._stored(Shard(len(self), rows)))

    def _stored(self, shard: Shard) -> Shard:
        """Swap the frames that a step computed for scans of them. The rest are scans already."""
        if self.folder is None:
            return shard
        scans = {}
        for name, frame in shard.frames().items():
            if isinstance(frame, pl.DataFrame):
                path = self.folder / f"{shard.number}-{name}.arrow"
                try:
                    path.unlink(missing_ok=True)  # not overwritten, since the old file may still be mapped
                    if frame.width:
                        frame.write_ipc(path, record_batch_size=max(frame.height, 1))
                        scans[name] = pl.scan_ipc(path, glob=False, hive_partitioning=False)
                except (OSError, pl.exceptions.ComputeError) as error:
                    raise _disk_error(self.folder.parent, error) from error
        return replace(shard, **scans)  # type: ignore[arg-type]


@contextmanager
def local_store(rows: pl.LazyFrame, budget: Budget, temp_dir: FilePath | None) -> Iterator[LocalStore]:
    """Run the user's query, once, and keep its rows: in memory as long as they fit, else in a private folder."""
    store, width = LocalStore(), len(rows.collect_schema())
    with ExitStack() as cleanup:
        size = height = 0
        with closing(_batches(rows, budget.shard_rows(width))) as batches:
            for batch in batches:
                size, height = size + int(batch.estimated_size()), height + batch.height
                if store.folder is None and not budget.holds(size, height, width):
                    store.folder = Path(cleanup.enter_context(_private_folder(temp_dir)))
                    store.update(lambda shard: shard)
                store.append(batch)
        if store.folder is None:  # one shard, so that no counts need merging
            parts = [shard.values for shard in store.shards] or [pl.DataFrame(schema=rows.collect_schema())]
            store.shards = [Shard(0, pl.concat(parts))]  # type: ignore[type-var]
            del parts
        yield store


def _batches(rows: pl.LazyFrame, height: int):  # type: ignore[no-untyped-def]
    yield from rows.collect_batches(chunk_size=height)


def _private_folder(temp_dir: FilePath | None) -> "tempfile.TemporaryDirectory[str]":
    try:
        return tempfile.TemporaryDirectory(prefix="pltree-", dir=temp_dir)
    except OSError as error:
        raise _disk_error(temp_dir or tempfile.gettempdir(), error) from error


def _disk_error(folder: FilePath, error: Exception) -> PltreeError:
    return PltreeError(
        f"The rows do not fit in memory_limit, and cannot be kept on disk in {str(folder)!r}: {error}. "
        "Free some space, pass another folder as temp_dir, or raise memory_limit."
    )
