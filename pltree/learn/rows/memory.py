"""The memory limit, and the sizes of work that follow from it. None of them changes the tree."""

import os
import re
from dataclasses import dataclass
from numbers import Real
from pathlib import Path

from pltree.errors import PltreeError
from pltree.learn.queries import REUSED_ROWS, threads

_POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_MAX_SHARD_CELLS = 2**32 - 1  # Polars indexes a column with 32 bits
_FEWEST_ROWS, _MOST_SHARD_ROWS = 2_000, 2_000_000
_CACHED_CELLS = 250_000  # about what a core's share of the cache holds
_ASSUMED_MEMORY = 8 * 2**30  # where the system does not tell


@dataclass(frozen=True)
class Budget:
    limit: int  # bytes

    def holds(self, size: int, rows: int, columns: int) -> bool:
        """Whether a table of `size` bytes fits in memory, with its codes and the work on them."""
        return 2 * size + rows * (8 * columns + 200) <= self.limit and rows * columns <= _MAX_SHARD_CELLS

    def batch_rows(self, columns: int) -> int:
        """How many rows to take from the user's query at a time."""
        return min(max(self.limit // (400 * columns), _FEWEST_ROWS), REUSED_ROWS)

    def shard_rows(self, row_size: int, columns: int) -> int:
        rows = self.limit // (4 * row_size + 6 * columns + 100)
        return min(max(rows, _FEWEST_ROWS), _MOST_SHARD_ROWS, _MAX_SHARD_CELLS // columns)

    def searched_cells(self, statistics: int) -> int:
        """How many rows of a count matrix one thread searches at once."""
        return min(self._working_cells(statistics) // 2, _CACHED_CELLS)

    def counted_cells(self, statistics: int, wanted: int) -> int:
        """How many cells one thread asks of the shards at once: as `wanted`, within reason."""
        return min(max(wanted, _CACHED_CELLS), 3 * self._working_cells(statistics))

    def kept_cells(self, statistics: int) -> int:
        """How many rows of a count matrix may stay at hand, to be read again or subtracted from."""
        return max(self.limit // 4, 2**24) // (80 + 20 * statistics)

    def _working_cells(self, statistics: int) -> int:
        return min(max(self.limit // 4, 2**25), 2**30) // threads() // (100 + 50 * statistics)

    def holds_exact(self, distinct_values: list[int]) -> bool:
        """Exact search keeps every distinct value, and searches at least one feature's at once."""
        return 16 * sum(distinct_values) + 200 * max(distinct_values, default=0) <= max(self.limit, 2**23)


def memory_budget(memory_limit: int | str | None) -> Budget:
    """By default, half of the memory that the machine or the container has."""
    if memory_limit is None:
        return Budget(min([_physical_memory(), *container_limits()]) // 2)
    size = memory_limit if isinstance(memory_limit, Real) else 0.0
    if found := re.fullmatch(r"(\d+\.?\d*) *(?:([kmgt])(i?))?b?", str(memory_limit).strip().lower()):
        size = float(found[1]) * (1024 if found[3] else 1000) ** _POWERS[found[2] or ""]
    if not 1 <= size < 2**70:
        raise PltreeError(f'memory_limit must be a number of bytes or a size such as "500MB", not {memory_limit!r}.')
    return Budget(int(size))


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


def _physical_memory() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else _ASSUMED_MEMORY
