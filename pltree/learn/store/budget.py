"""The memory limit, and the sizes of work that follow from it. None of them changes the tree."""

import ctypes
import os
import re
import sys
from dataclasses import dataclass
from functools import cache
from numbers import Real
from pathlib import Path

from pltree.errors import PltreeError
from pltree.learn.queries import threads

_POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_FEWEST_ROWS = 2_000
_UNSHARDED_ROWS = 120_000  # up to here, adding up the counts of two shards costs more than a second thread saves
_MOST_SHARD_ROWS = 500_000  # more would outgrow the cache, and fewer would repeat each question's fixed cost
_CACHED_CELLS = 400_000  # and likewise a count matrix
_MOST_SHARD_CELLS = 2**28  # well within the 32 bits with which Polars indexes a column
_CELL_BYTES, _CLASS_BYTES = 250, 50  # of a row of a count matrix, with all that a search adds to it
_PLAN_BYTES = 500_000  # for each class
_THREAD_CELLS = 20_000  # fewer are not worth a thread of their own


@dataclass(frozen=True)
class Budget:
    limit: int  # bytes

    def holds(self, size: int, rows: int, columns: int) -> bool:
        """Whether a table of `size` bytes fits in memory, with its codes and the work on them."""
        return 2 * size + rows * (8 * columns + 200) <= self.limit

    def batch_rows(self, columns: int) -> int:
        """How many rows to take from the user's query at a time."""
        return min(max(self.limit // (400 * columns), _FEWEST_ROWS), _MOST_SHARD_ROWS)

    def memory_shards(self, rows: int, columns: int) -> int:
        """As many for each thread."""
        most = self.shard_rows(0, columns)
        return 1 if rows <= min(most, _UNSHARDED_ROWS) else -(-rows // (most * threads())) * threads()

    def shard_rows(self, row_size: int, columns: int, most: int = _MOST_SHARD_ROWS) -> int:
        rows = self.limit // threads() // (2 * row_size + 30 * columns + 200)
        return min(max(rows, _FEWEST_ROWS), most, _MOST_SHARD_CELLS // columns)

    def searchers(self, classes: int) -> int:
        """How many threads search at once. With hundreds of classes, even the plans of their queries are large."""
        return threads() if threads() * classes * _PLAN_BYTES <= self.limit else 1

    def most_cells(self, classes: int) -> int:
        """How many rows of a count matrix one of those may hold."""
        share = max(self.limit // 3, 2**25) // self.searchers(classes)
        return min(share, 2**27) // (_CELL_BYTES + _CLASS_BYTES * classes)

    def batch_cells(self, cells: float, classes: int) -> float:
        """How many of a level's `cells` to search at once: enough for a thread, and few enough for the cache."""
        return min(max(cells / threads() * 1.1, _THREAD_CELLS), _CACHED_CELLS, self.most_cells(classes))

    @property
    def kept_cells(self) -> int:
        """How many cells a level may keep for the next one to subtract from."""
        return min(max(self.limit // 4, 2**24) // 100, 2**24)


def memory_budget(memory_limit: int | str | None) -> Budget:
    """By default, half of the memory that the machine or the container has."""
    if memory_limit is None:
        return Budget(_available_memory() // 2)
    size = memory_limit if isinstance(memory_limit, Real) else 0.0
    if found := re.fullmatch(r"(\d+\.?\d*) *(?:([kmgt])(i?))?b?", str(memory_limit).strip().lower()):
        size = float(found[1]) * (1024 if found[3] else 1000) ** _POWERS[found[2] or ""]
    if not 1 <= size < 2**70:
        raise PltreeError(f'memory_limit must be a number of bytes or a size such as "500MB", not {memory_limit!r}.')
    return Budget(int(size))


@cache
def _available_memory() -> int:
    return min([physical_memory(), *container_limits()])


def container_limits(root: Path = Path("/")) -> list[int]:
    """The limits of this process's control group and of the groups above it, under cgroup v2 or v1."""
    membership = root / "proc/self/cgroup"
    files = []
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            inner = Path(group.lstrip("/"))
            files += [root / "sys/fs/cgroup" / controllers / folder / name for folder in (inner, *inner.parents)]
    texts = (file.read_text().strip() for file in files if os.access(file, os.R_OK))
    return [int(text) for text in texts if text.isdigit()]


def physical_memory() -> int:
    if sys.platform != "win32":
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX: its own length comes first, and the total memory second
    ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
    return int(status[1])
