"""Shards on a Dask cluster. Workers read and keep them; only questions, counts and splits travel.

Each shard is a chain of tasks from its slice of the files, so Dask rebuilds it if its worker dies.
"""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle, pairwise
from typing import TYPE_CHECKING, Any

import polars as pl

from pltree.errors import PltreeError, import_extra
from pltree.learn.rows.memory import Budget
from pltree.learn.rows.store import Answer, Shard

if TYPE_CHECKING:
    from distributed import Client, Future


class ClusterStore:
    def __init__(self, client: "Client", slices: list[pl.LazyFrame], workers: list[str]) -> None:
        self.client: Any = client
        self.shards: list[Future[Shard]] = [
            self.client.submit(Shard, number, rows, key=_new_key(), workers=worker, allow_other_workers=True)
            for number, (rows, worker) in enumerate(zip(slices, cycle(workers)))
        ]

    def __len__(self) -> int:
        return len(self.shards)

    def ask(self, question: Callable[[Shard], Answer]) -> Iterator[Answer]:
        answers = self._map(question)
        while answers:  # one at a time and then let go, so that the counts of all shards are never here at once
            yield answers.pop(0).result()

    def update(self, step: Callable[[Shard], Shard]) -> None:
        self.shards = self._map(step)

    def _map(self, work: Callable[[Shard], Any]) -> list[Any]:
        return list(self.client.map(_apply, self.shards, work=work, key=[_new_key() for _ in self.shards]))


@contextmanager
def cluster_store(client: "Client", rows: pl.LazyFrame, height: int, budget: Budget) -> Iterator[ClusterStore]:
    if not isinstance(client, import_extra("distributed", "dask").Client):
        raise PltreeError(f"client must be a dask.distributed.Client, not {type(client).__name__}.")
    client.wait_for_workers(1)
    workers = list(client.nthreads())
    columns = len(rows.collect_schema())
    rounds = -(-height // (budget.shard_rows(8 * columns, columns) * len(workers)))
    shards = max(min(rounds * len(workers), height), 1)
    bounds = pairwise(height * number // shards for number in range(shards + 1))
    store = ClusterStore(client, [rows.slice(start, end - start) for start, end in bounds], workers)
    try:
        yield store
    finally:
        store.shards.clear()  # which frees them on the workers


def _new_key() -> str:
    # An idle worker never takes over a task with this prefix. If it did, the task's shard would have to follow.
    return f"split-shuffle-{uuid.uuid4().hex}"


def _apply(shard: Shard, work: Callable[[Shard], Any]) -> Any:
    return work(shard)
