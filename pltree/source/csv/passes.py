"""The text of several files, in batches that are worth a query each: once to check it, and again for each query."""

from collections.abc import Iterator, Sequence

import polars as pl

from pltree.errors import PltreeError
from pltree.source.csv.engine import BATCH_ROWS, Engine
from pltree.source.csv.text import TextFile
from pltree.source.paths import File, naming

KEPT_CELLS = 2_000_000  # up to so many stay in memory, which spares small files a second reading
CACHED_CELLS = 50_000_000  # the same on request, which is about a gigabyte


class Passes:
    def __init__(self, tables: Sequence[TextFile], names: list[str], cache: bool) -> None:
        self._tables, self._names = tables, names
        self._versions = [_version(table.file) for table in tables]
        self._most_cells = CACHED_CELLS if cache else KEPT_CELLS
        self._kept: list[pl.DataFrame] | None = None

    def first_pass(self, engine: Engine) -> Iterator[pl.DataFrame]:
        kept: list[pl.DataFrame] = []
        cells = 0
        for batch in self._read(engine):
            cells += batch.height * batch.width
            kept = [*kept, batch] if cells <= self._most_cells else []
            yield batch
        self._kept = kept if cells <= self._most_cells else None

    def next_pass(self) -> Iterator[pl.DataFrame]:
        if self._kept is not None:
            yield from self._kept
            return
        for table, version in zip(self._tables, self._versions, strict=True):
            if _version(table.file) != version:
                raise PltreeError(f"{table.file} has changed since its columns were checked. Scan it again.")
        with Engine() as engine:
            yield from self._read(engine)

    def _read(self, engine: Engine) -> Iterator[pl.DataFrame]:
        waiting, height = [], 0
        for table in self._tables:
            for batch in table.batches(engine):
                waiting.append(batch if batch.columns == self._names else pl.DataFrame([batch[n] for n in self._names]))
                if (height := height + batch.height) >= BATCH_ROWS // 2:
                    yield pl.concat(waiting, rechunk=len(waiting) > 1)
                    waiting, height = [], 0
        if waiting:
            yield pl.concat(waiting, rechunk=True)


def _version(file: File) -> tuple[int, int]:
    with naming(file):
        status = file.path.stat()
    return status.st_size, status.st_mtime_ns
