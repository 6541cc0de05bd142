"""Memory, disk and cluster give the same tree, and leave nothing behind."""

import os
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from unittest import mock

import numpy as np
import polars as pl
import pyarrow.dataset
import pytest
from polars.io.plugins import register_io_source
from tables import FEATURES, mixed_table

import pltree
from pltree.learn.store.budget import container_limits

POLICY = {"monotone": {"x": 1, "size": -1}, "round_to": {"day": "1w"}, "cuts": {"count": [10, 25]}, "start": "shop"}
CASES = {
    "default": (5_000, "kind", {}),
    "weighted regression": (5_000, "amount", {"weight": "w", "group_by": "shop"}),
    "binned": (5_000, "flag", {"algorithm": "cart", "max_bins": 32}),
    "multiway": (5_000, "kind", {"algorithm": "c45"}),
    "lookahead": (4_000, "flag", {"algorithm": "cart", "lookahead": True}),
    "few leaves": (40_000, "flag", {"max_leaves": 5, "max_depth": None}),
    "steered quantiles": (5_000, "amount", POLICY | {"quantiles": [0.1, 0.9]}),
    "rates": (5_000, pl.col("amount").exp().floor(), {"exposure": "w"}),
    "sampled and opened": (105_000, "flag", {"order_by": "day"}),
}


@cache
def in_memory(case):
    rows, target, options = CASES[case]
    data, options = mixed_table(rows), {"target": target, "features": FEATURES, "max_depth": 2} | options
    return data, options, pltree.fit(data, **options)


@contextmanager
def while_growing(act):
    """Act once, at the first cumulative sum."""
    cum_sum, acts = pl.Expr.cum_sum, [act]

    def acting(*args, **kwargs):
        if acts:
            acts.pop()()
        return cum_sum(*args, **kwargs)

    with mock.patch.object(pl.Expr, "cum_sum", acting):
        yield


@pytest.mark.parametrize("case", CASES)
def test_rows_on_disk_give_the_same_tree(case, tmp_path):
    data, options, tree = in_memory(case)
    assert pltree.fit(data, memory_limit=data.height * 200, temp_dir=tmp_path, **options) == tree
    assert not list(tmp_path.iterdir())


def test_so_they_do_in_a_deep_tree_that_was_validated_on_coarse_bins():
    data, options = mixed_table(26_000), {"features": ["x", "count", "day", "w"], "algorithm": "cart", "prune": "cv"}
    trees = [pltree.fit(data, "amount", max_depth=6, memory_limit=limit, **options) for limit in (None, "5MB")]
    assert trees[0] == trees[1]


def test_and_where_a_node_is_too_large_to_search_all_its_features_at_once():
    rng = np.random.default_rng(0)
    a, b, noise = rng.normal(size=(3, 12_000))
    data = pl.DataFrame({"a": a, "zip": rng.integers(0, 6_000, len(a)).astype(str), "b": b})
    data = data.with_columns(y=pl.Series(2 * (a + b) + noise).round().clip(-4, 5).cast(pl.String))
    assert pltree.fit(data, "y", max_depth=6, memory_limit="100MB") == pltree.fit(data, "y", max_depth=6)


def test_sums_and_keys_of_128_bits_go_to_disk_too():
    hashes = {f"hash {seed}": pl.col("amount").hash(seed) for seed in range(20)}
    data = mixed_table(5_000).select("x", "amount", w=1e15 ** pl.col("w"), **hashes)
    options = {"algorithm": "cart", "weight": "w", "max_depth": 2}
    assert pltree.fit(data, "amount", memory_limit=1_000, **options) == pltree.fit(data, "amount", **options)


@pytest.mark.parametrize("limit, on_disk", [("0.1 MiB", True), (1e5, True), ("2g", False)])
@pytest.mark.parametrize("failure", [KeyboardInterrupt, RuntimeError])
def test_past_the_limit_the_rows_are_in_a_private_folder_that_goes_when_a_fit_stops(limit, on_disk, failure, tmp_path):
    modes = []

    def stop():
        modes.extend(folder.stat().st_mode & 0o777 for folder in tmp_path.iterdir())
        raise failure

    with while_growing(stop), pytest.raises(failure):
        pltree.fit(mixed_table(3_000), "flag", memory_limit=limit, temp_dir=tmp_path)
    assert modes == [0o700] * on_disk
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("target, as_file", [("kind", False), ("amount", True)])
def test_shards_may_lose_all_their_rows(target, as_file, tmp_path):
    data = mixed_table(7_000).sort("x").with_columns(w=pl.col("w") * (pl.int_range(pl.len()) > 2_500))
    data.write_parquet(tmp_path / "rows.parquet")
    options = {"features": FEATURES, "weight": "w", "max_depth": 2}
    on_disk = pltree.fit(tmp_path / "rows.parquet" if as_file else data, target, memory_limit=1_000, **options)
    assert on_disk == pltree.fit(data, target, **options)


def test_the_number_of_threads_does_not_change_the_tree(tmp_path):
    mixed_table(40_000).write_parquet(tmp_path / "rows.parquet")
    call = f"pltree.fit('rows.parquet', 'amount', features={FEATURES}, weight='w', max_depth=2).save(sys.argv[1])"
    for threads in "15":
        command = [sys.executable, "-c", f"import sys, pltree; {call}", threads]
        subprocess.run(command, cwd=tmp_path, env=os.environ | {"POLARS_MAX_THREADS": threads}, check=True)
    assert (tmp_path / "1").read_bytes() == (tmp_path / "5").read_bytes()


@pytest.mark.parametrize("memory_limit", [None, "100kB"])
def test_the_users_query_runs_once(memory_limit):
    data, runs = mixed_table(3_000).select("x", "shop", "flag"), []

    def read(columns, predicate, rows, batch_size):
        runs.append(columns)
        yield from data.select(columns or data.columns).iter_slices(700)

    pltree.fit(register_io_source(read, schema=data.schema), "flag", memory_limit=memory_limit, max_depth=2)
    assert len(runs) == 1


@pytest.mark.parametrize(
    "membership, folder, name",
    [("0::/jobs/ours", "", "memory.max"), ("5:cpu:/\n4:memory:/jobs/ours", "memory", "memory.limit_in_bytes")],
)
def test_the_limit_of_a_container_is_found_in_any_group_above_the_process(membership, folder, name, tmp_path):
    groups = f"sys/fs/cgroup/{folder}/jobs"
    files = {"proc/self/cgroup": membership, f"{groups}/ours/{name}": "max\n", f"{groups}/{name}": "5000\n"}
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    assert container_limits(tmp_path) == [5000]


def test_a_full_disk_is_named(tmp_path):
    script = f"""
import resource, polars as pl, pltree
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
try:
    data = pl.DataFrame({{"x": range(9000), "y": [0.5] * 9000}})
    pltree.fit(data, "y", memory_limit=1000, temp_dir={str(tmp_path)!r})
except pltree.PltreeError as error:
    print(error)
"""
    printed = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, text=True, check=True).stdout
    assert "Free some space" in printed
    assert not list(tmp_path.iterdir())


def scan_of_folder(folder):
    return pl.scan_parquet(folder / "*.parquet").filter(pl.col("count") > 9)


@pytest.mark.parametrize("memory_limit", [None, 1_000])
@pytest.mark.parametrize(
    "change, given", [("rewritten", str), ("shortened", scan_of_folder), ("deleted", pyarrow.dataset.dataset)]
)
def test_a_file_that_changes_during_a_fit_is_an_error(memory_limit, change, given, tmp_path):
    data, path = mixed_table(3_000), tmp_path / "rows.parquet"
    data.write_parquet(path)
    data.write_parquet(tmp_path / "first.parquet")

    def act():
        path.unlink()
        if change != "deleted":
            (data.reverse() if change == "rewritten" else data.head(10)).write_parquet(path)

    with while_growing(act), pytest.raises(pltree.PltreeError, match=r"rows\.parquet' changed during the fit"):
        pltree.fit(given(tmp_path), "flag", features="x", algorithm="cart", memory_limit=memory_limit, max_depth=1)


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    settings = {"host": "127.0.0.1", "processes": True, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        cluster.get_client() as client,
    ):
        yield client


def as_files(data, folder):
    for number, part in enumerate(data.iter_slices(data.height // 3 + 1)):
        part.write_parquet(folder / f"{number}.parquet", row_group_size=1_000)
    return folder


@pytest.mark.xdist_group("cluster")
@pytest.mark.parametrize("case", ["multiway", "steered quantiles", "sampled and opened"])
def test_a_cluster_gives_the_same_tree(case, client, tmp_path):
    data, options, tree = in_memory(case)
    assert pltree.fit(as_files(data, tmp_path), client=client, **options) == tree
    assert not any(client.run(lambda dask_worker: dask_worker.state.transfer_incoming_count_total).values())


@pytest.mark.xdist_group("cluster")
def test_a_cluster_notices_a_file_that_appears_behind_a_scan(client, tmp_path):
    data = mixed_table(500)
    scan, more = scan_of_folder(as_files(data, tmp_path)), tmp_path / "more.parquet"
    with while_growing(lambda: data.write_parquet(more)), pytest.raises(pltree.PltreeError, match="appeared"):
        pltree.fit(scan, "flag", features="x", algorithm="cart", max_depth=1, client=client)


@pytest.mark.xdist_group("cluster")
def test_a_worker_that_joins_late_gets_work(client, tmp_path):
    data, options = mixed_table(2_000), {"features": "x", "algorithm": "cart", "max_depth": 3}
    early = set(client.nthreads())

    def join():
        client.cluster.scale(3)
        client.wait_for_workers(3)

    with while_growing(join):
        tree = pltree.fit(as_files(data, tmp_path), "flag", client=client, **options)
    assert tree == pltree.fit(data, "flag", **options)
    done = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert [count > 0 for worker, count in done.items() if worker not in early] == [True]
