"""Shards in a private folder. A frame is written once, mapped while a question reads it, and deleted when unused."""

import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl

from pltree.atomic import FilePath
from pltree.errors import PltreeError
from pltree.learn.store.shards import Answer, Shard
from pltree.learn.threads import in_parallel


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
