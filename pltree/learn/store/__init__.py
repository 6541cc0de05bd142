"""Open the user's data as rows in a store, and make sure that files stay as they were while they are read."""

import os
import pickle
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import polars as pl

from pltree import source
from pltree.atomic import FilePath
from pltree.errors import PltreeError
from pltree.learn.roles import Roles
from pltree.learn.store.budget import Budget, memory_budget
from pltree.learn.store.cluster import cluster_rows
from pltree.learn.store.rows import Rows, local_rows
from pltree.source.plans import sources_of

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class Place:
    """Where the rows should live."""

    memory_limit: int | str | None = None
    temp_dir: FilePath | None = None
    client: "Client | None" = None

    @property
    def budget(self) -> Budget:
        return memory_budget(self.memory_limit)

    def rows(self, frame: pl.LazyFrame, roles: Roles, cleanup: ExitStack, rereadable: bool = False) -> Rows:
        if self.client is None:
            return local_rows(frame, roles, self.budget, self.temp_dir, rereadable, cleanup)
        return cluster_rows(self.client, roles.select(frame), self.memory_limit)


@contextmanager
def unchanging(data: source.Data, place: Place) -> Iterator[None]:
    """Files are read in stretches, and some more than once. A change in between would blend two versions."""
    files = source.files_of(data)
    before = list(map(_stamp, files))
    try:
        yield
    except Exception:
        _refuse_changes(files, before)  # a change is then the likely cause
        raise
    _refuse_changes(files, before)
    # A frame lists a glob's files once, but every copy that is sent to a worker lists them again.
    is_sent = place.client is not None and isinstance(data, pl.LazyFrame)
    if is_sent and sources_of(pickle.loads(pickle.dumps(data))) != sources_of(data):
        raise PltreeError("A file went or appeared after the scan had listed its files. Scan again, and fit again.")


def _refuse_changes(files: list[str], before: list[object]) -> None:
    for file, stamp in zip(files, before, strict=True):
        if _stamp(file) != stamp:
            raise PltreeError(f"{file!r} changed during the fit. Fit again once it is written, or fit on a copy.")


def _stamp(file: str) -> object:
    try:
        status = os.stat(file)  # noqa: PTH116
    except OSError:
        return None
    return (status.st_ino, status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None
