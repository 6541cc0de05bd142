"""A cluster takes only queries whose rows have fixed places in Parquet files, and gives the tree of one machine."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

import pltree

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.xdist_group("cluster")

OPTIONS = {"features": ["dep_delay", "distance", "carrier"], "algorithm": "cart", "max_depth": 3}
DELAY, ROW = pl.col("dep_delay"), pl.int_range(pl.len())
QUERIES = {
    "plain": lambda scan: scan,
    "new column": lambda scan: scan.with_columns(distance=pl.col("time_hour").cast(pl.Datetime("ms", "UTC"))),
    "filtered": lambda scan: scan.filter(DELAY > 0).with_columns(DELAY * 2),
    "window": lambda scan: scan.with_columns(DELAY - DELAY.max().over("carrier")),
    "stacked": lambda scan: pl.concat([scan.filter(DELAY > 0), scan.head(500)]),
}
REFUSED = {
    "frame": lambda scan: scan.collect(),
    "lazy frame": lambda scan: scan.collect().lazy(),
    "unique": lambda scan: scan.unique("distance"),
    "sort": lambda scan: scan.sort("distance"),
    "group-by": lambda scan: scan.group_by("distance").first(),
    "join": lambda scan: scan.join(scan.select("distance").head(1), on="distance"),
    "function of a frame": lambda scan: scan.map_batches(lambda rows: rows),
    "function of a column": lambda scan: scan.filter(DELAY.map_batches(lambda delay: delay > 0, pl.Boolean)),
    "random filter": lambda scan: scan.filter(ROW.shuffle() < 1_000),
    "random ties": lambda scan: scan.filter(DELAY.rank("random") < 1_000),
}


@pytest.fixture(scope="module")
def client():
    settings = {"host": "127.0.0.1", "processes": True, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def folder(flights, tmp_path):
    flights.gather_every(8).write_parquet(tmp_path, partition_by="month", row_group_size=200)
    return tmp_path


@pytest.mark.parametrize("query", QUERIES.values(), ids=QUERIES)
def test_a_query_on_parquet_gives_the_same_tree(client, folder, query):
    rows = query(pl.scan_parquet(folder))
    on_cluster = pltree.fit(rows, "origin", client=client, memory_limit="1MB", **OPTIONS)
    assert on_cluster == pltree.fit(rows.collect(), "origin", **OPTIONS)


def test_a_hive_folder_gives_the_same_tree(client, flights, tmp_path):
    for (origin,), part in flights.gather_every(8).group_by("origin"):
        (tmp_path / f"origin={origin}").mkdir()
        part.drop("origin").write_parquet(tmp_path / f"origin={origin}" / "0.parquet")
    assert pltree.fit(tmp_path, "origin", client=client, **OPTIONS) == pltree.fit(tmp_path, "origin", **OPTIONS)


@pytest.mark.parametrize("query", REFUSED.values(), ids=REFUSED)
def test_rows_that_have_no_fixed_place_in_files_are_refused(client, folder, query):
    with pytest.raises(pltree.PltreeError, match="sink_parquet"):
        pltree.fit(query(pl.scan_parquet(folder)), "origin", client=client, **OPTIONS)


def test_workers_read_a_plain_scan_but_do_not_run_a_filter_again(client, folder, monkeypatch):
    monkeypatch.chdir(folder)  # where the workers are not, so that they cannot find the files
    scan = pl.scan_parquet("month=1")
    with pytest.raises(pltree.PltreeError, match="Cannot read the data"):
        pltree.fit(scan, "origin", client=client, **OPTIONS)
    late = scan.filter(DELAY > 0)
    assert pltree.fit(late, "origin", client=client, **OPTIONS) == pltree.fit(late, "origin", **OPTIONS)


def test_a_filter_that_leaves_no_row_is_refused(client, folder):
    with pytest.raises(pltree.PltreeError, match="no rows"):
        pltree.fit(pl.scan_parquet(folder).filter(DELAY > 10**4), "origin", client=client, **OPTIONS)


@pytest.mark.parametrize("query", ["plain", "filtered"])
def test_a_worker_may_die_in_the_middle(client, folder, query):
    client.wait_for_workers(2)
    rows, options = QUERIES[query](pl.scan_parquet(folder)), OPTIONS | {"max_depth": 8}
    worker, process = client.run(os.getpid).popitem()

    def tasks_done():
        return client.run(lambda dask_worker: dask_worker.state.executed_count, workers=[worker])[worker]

    with ThreadPoolExecutor() as pool:
        before, fitting = tasks_done(), pool.submit(pltree.fit, rows, "origin", client=client, **options)
        while tasks_done() < before + 6 and not fitting.done():
            time.sleep(0.005)
        os.kill(process, signal.SIGKILL)
        assert not fitting.done()
        assert fitting.result() == pltree.fit(rows, "origin", **options)


def test_an_effect_tree_is_that_of_one_machine(client, flights, tmp_path):
    treated = ROW % 3 == 0
    rows = flights.head(20_000).select("distance", "carrier", t=treated, y=DELAY + treated * pl.col("distance") / 20)
    rows.write_parquet(tmp_path / "rows.parquet")
    here = pltree.fit(rows, "y", treatment="t", max_depth=2)
    assert here.used_features == ["distance"]
    assert pltree.fit(tmp_path / "rows.parquet", "y", treatment="t", max_depth=2, client=client) == here
