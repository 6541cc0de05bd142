"""Shards on a Dask cluster. Workers keep them; only questions, counts and splits travel.

Each shard is a chain of tasks from its slice of the query, so Dask rebuilds it if its worker dies. A slice of a plain
scan reads only its own row groups. A slice of a filter would read all the rows before it too, so such a query runs
once, here, and its rows are dealt to the workers.
"""

import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from typing import TYPE_CHECKING, Any

import polars as pl

from pltree.errors import PltreeError, import_extra
from pltree.learn.store.budget import Budget, memory_budget
from pltree.learn.store.rows import Answer, Shard, even_parts
from pltree.source.plans import has_fixed_order, sources_of

if TYPE_CHECKING:
    from distributed import Client, Future

_MOST_SHARD_ROWS = 4_000_000  # far more than on one machine, since each shard's counts cross the network
_SHARDS_PER_WORKER = 2  # at least, so that there is one to hand to a worker that comes late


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
    if any(kind != "Parquet" for kind, _ in sources_of(rows)) or not has_fixed_order(rows):
        raise PltreeError(
            "With a client, any worker must be able to read any stretch of the rows again. So data must be Parquet "
            "files that all can reach, or pl.scan_parquet of them with only filters and new columns, none of them "
            "random or in Python. For any other query, write it with sink_parquet, and pass the path."
        )
    client.wait_for_workers(1)
    workers = client.scheduler_info(n_workers=-1)["workers"]
    budget = _worker_budget(list(workers.values()), memory_limit)
    height, columns = rows.select(pl.len()).collect().item(), len(rows.collect_schema())
    shard_rows = budget.shard_rows(8 * columns, columns, _MOST_SHARD_ROWS)
    rounds = max(-(-height // (shard_rows * len(workers))), _SHARDS_PER_WORKER)
    parts = even_parts(height, max(min(rounds * len(workers), height), 1))
    homes = cycle(workers)
    if height and not _slices_at_the_scan(rows):
        placed = list(_dealt(client, rows, max(length for _, length in parts), homes))
    else:
        scans = [Shard(number, rows.slice(*part)) for number, part in enumerate(parts)]
        placed = [(_submit(client, _read, scan, home), home) for scan, home in zip(scans, homes, strict=False)]
    for shard, _ in placed:
        _wait_for(shard)  # so that a failure to read is raised by the step that reads
    return ClusterRows(client, [shard for shard, _ in placed], [home for _, home in placed])


def balanced(homes: Sequence[str], workers: Sequence[str]) -> list[str]:
    """The same homes, but for the fewest moves that give workers who came late their share, and take in orphans."""
    held: dict[str, list[int]] = {worker: [] for worker in workers or homes}
    for shard, home in enumerate(homes):
        (held[home] if home in held else min(held.values(), key=len)).append(shard)
    while len(most := max(held.values(), key=len)) > len(fewest := min(held.values(), key=len)) + 1:
        fewest.append(most.pop())
    home_of = {shard: worker for worker, shards in held.items() for shard in shards}
    return [home_of[shard] for shard in range(len(homes))]


def _slices_at_the_scan(rows: pl.LazyFrame) -> bool:
    """Whether Polars moves a slice into the scan itself, which then skips files and row groups."""
    plan = rows.slice(1, 1).explain()
    return "SLICE[" not in plan and "SLICED UNION" not in plan


def _dealt(
    client: Any, rows: pl.LazyFrame, shard_rows: int, homes: Iterator[str]
) -> "Iterator[tuple[Future[Shard], str]]":
    start = 0
    for number, (batch, home) in enumerate(zip(rows.collect_batches(chunk_size=shard_rows), homes, strict=False)):
        sent = client.scatter(Shard(number, batch), workers=[home], hash=False)
        # The task has only the key of what was sent. If it depended on that, Dask could not run it again.
        shard = _submit(client, partial(_take, sent.key), Shard(number, rows.slice(start, batch.height)), home)
        _wait_for(shard)
        start += batch.height
        yield shard, home


def _wait_for(shard: "Future[Shard]") -> None:
    if error := shard.exception():  # type: ignore[no-untyped-call]
        raise error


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


def _take(key: str, shard: Shard) -> Shard:
    """The rows that were sent to this worker, or else the same rows from the files."""
    sent: Shard | None = import_extra("distributed", "dask").get_worker().data.get(key)
    return _read(shard) if sent is None else sent
