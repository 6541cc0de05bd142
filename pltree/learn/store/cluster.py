"""Shards on a Dask cluster. Workers read and keep them; only questions, counts and splits travel.

Each shard is a chain of tasks from its slice of the files, so Dask rebuilds it if its worker dies.
"""

import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import TYPE_CHECKING, Any

import polars as pl

from pltree.errors import PltreeError, import_extra
from pltree.learn.store.budget import Budget, memory_budget
from pltree.learn.store.rows import Answer, Shard, even_parts

if TYPE_CHECKING:
    from distributed import Client, Future

_MOST_SHARD_ROWS = 4_000_000  # far more than on one machine, since each shard's counts cross the network
_SHARDS_PER_WORKER = 2  # at least, so that there is one to hand to a worker that comes late
# After these steps, the rows are no longer a function of their position in the files.
_REORDERING = re.compile(r"^\s*(DF \[|PYTHON\b|AGGREGATE|UNIQUE|SORT|(?:\w+ )?JOIN|(?!Parquet)\w+ SCAN)", re.MULTILINE)


@dataclass(frozen=True)
class ClusterRows:
    client: Any
    shards: "Sequence[Future[Shard]]"
    homes: Sequence[str]  # the worker that should hold each shard

    def ask(self, question: Callable[[Shard], Answer]) -> Iterator[Answer]:
        answers = self._submitted(question, self.homes)
        while answers:  # one at a time and then let go, so that the counts of all shards are never here at once
            yield answers.pop(0).result()

    def map(self, step: Callable[[Shard], Shard]) -> "ClusterRows":
        homes = balanced(self.homes, list(self.client.nthreads()))
        return ClusterRows(self.client, self._submitted(step, homes), homes)

    def _submitted(self, work: Callable[[Any], Any], homes: Sequence[str]) -> list[Any]:
        return [_submit(self.client, work, shard, home) for shard, home in zip(self.shards, homes, strict=True)]


def cluster_rows(client: "Client", rows: pl.LazyFrame, memory_limit: int | str | None) -> ClusterRows:
    if not isinstance(client, import_extra("distributed", "dask").Client):
        raise PltreeError(f"client must be a dask.distributed.Client, not {type(client).__name__}.")
    plan = rows.explain(optimized=False)
    if "Parquet SCAN" not in plan or _REORDERING.search(plan):
        raise PltreeError(
            "With a client, each worker reads a stretch of the rows itself. So data must be Parquet files that all "
            "can reach, or pl.scan_parquet of them with only filters and new columns. For any other query, write "
            "it with sink_parquet, and pass the path."
        )
    client.wait_for_workers(1)
    workers = client.scheduler_info(n_workers=-1)["workers"]
    budget = _worker_budget(list(workers.values()), memory_limit)
    height, columns = rows.select(pl.len()).collect().item(), len(rows.collect_schema())
    shard_rows = budget.shard_rows(8 * columns, columns, _MOST_SHARD_ROWS)
    rounds = max(-(-height // (shard_rows * len(workers))), _SHARDS_PER_WORKER)
    parts = even_parts(height, max(min(rounds * len(workers), height), 1))
    homes = [worker for worker, _ in zip(cycle(workers), parts)]
    scans = [Shard(number, rows.slice(*part)) for number, part in enumerate(parts)]
    return ClusterRows(client, [_submit(client, _read, *task) for task in zip(scans, homes, strict=True)], homes)


def balanced(homes: Sequence[str], workers: Sequence[str]) -> list[str]:
    """The same homes, but for the fewest moves that give workers who came late their share, and take in orphans."""
    held: dict[str, list[int]] = {worker: [] for worker in workers or homes}
    for shard, home in enumerate(homes):
        (held[home] if home in held else min(held.values(), key=len)).append(shard)
    while len(most := max(held.values(), key=len)) > len(fewest := min(held.values(), key=len)) + 1:
        fewest.append(most.pop())
    home_of = {shard: worker for worker, shards in held.items() for shard in shards}
    return [home_of[shard] for shard in range(len(homes))]


def _worker_budget(workers: list[dict[str, Any]], memory_limit: int | str | None) -> Budget:
    """Half of what the smallest worker has for each of its threads, unless a limit is given."""
    limits = [worker["memory_limit"] // worker["nthreads"] // 2 for worker in workers if worker["memory_limit"]]
    return memory_budget(min(limits, default=None) if memory_limit is None else memory_limit)


def _submit(client: Any, work: Callable[[Any], Any], shard: object, home: str) -> Any:
    # An idle worker never takes over a task with this prefix. If it did, the task's shard would have to follow.
    key = f"split-shuffle-{uuid.uuid4().hex}"
    return client.submit(work, shard, key=key, workers=home, allow_other_workers=True)


def _read(shard: Shard) -> Shard:
    return Shard(shard.number, shard.table.lazy().collect())
