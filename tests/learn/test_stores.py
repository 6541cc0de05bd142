"""Memory, disk and cluster give the same tree, and leave nothing behind."""

import os
import signal
import subprocess
import sys

import polars as pl
import pytest
from polars.io.plugins import register_io_source
from tables import FEATURES, mixed_table

import pltree
from pltree.learn.route import Routes
from pltree.learn.store.memory import container_limits, memory_budget

CASES = {
    "default": (6_000, "kind", {"max_depth": 4}),
    "weighted regression": (6_000, "amount", {"weight": "w", "group_by": "shop", "max_depth": 4}),
    "binned": (60_000, "flag", {"algorithm": "cart", "max_bins": 32, "max_depth": 5}),
    "screened": (12_000, "flag", {"algorithm": "cart", "max_depth": 3}),
    "multiway": (6_000, "kind", {"algorithm": "c45", "max_depth": 3}),
    "lookahead": (5_000, "flag", {"algorithm": "cart", "lookahead": True, "max_depth": 2}),
    "sharpened": (105_000, "flag", {"max_depth": 3, "order_by": "day"}),
}
every_case = pytest.mark.parametrize("rows, target, options", CASES.values(), ids=CASES)


@every_case
def test_rows_on_disk_give_the_same_tree(rows, target, options, tmp_path):
    data = mixed_table(rows)
    on_disk = pltree.fit(data, target, features=FEATURES, memory_limit=rows * 200, temp_dir=tmp_path, **options)
    assert on_disk == pltree.fit(data, target, features=FEATURES, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("target", ["kind", "amount"])
@pytest.mark.parametrize("as_file", [False, True])
def test_shards_may_lose_all_their_rows(target, as_file, tmp_path):
    data = mixed_table(7_000).sort("x").with_columns(w=pl.col("w") * (pl.int_range(pl.len()) > 2_500))
    data.write_parquet(tmp_path / "rows.parquet")
    options = {"features": FEATURES, "weight": "w", "max_depth": 3}
    on_disk = pltree.fit(tmp_path / "rows.parquet" if as_file else data, target, memory_limit=1_000, **options)
    assert on_disk == pltree.fit(data, target, **options)


def test_the_number_of_threads_does_not_change_the_tree(tmp_path):
    mixed_table(60_000).write_parquet(tmp_path / "rows.parquet")
    call = f"pltree.fit('rows.parquet', 'amount', features={FEATURES}, weight='w', max_depth=3).save(sys.argv[1])"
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

    pltree.fit(register_io_source(read, schema=data.schema), "flag", memory_limit=memory_limit, max_depth=3)
    assert len(runs) == 1


@pytest.mark.parametrize("failure", [KeyboardInterrupt, RuntimeError])
def test_the_private_folder_goes_when_a_fit_is_stopped(failure, tmp_path, monkeypatch):
    modes = []

    def stop(request, shard):
        modes.extend(folder.stat().st_mode & 0o777 for folder in tmp_path.iterdir())
        raise failure

    monkeypatch.setattr(Routes, "__call__", stop)
    with pytest.raises(failure):
        pltree.fit(mixed_table(3_000), "flag", memory_limit="100kB", temp_dir=tmp_path)
    assert set(modes) == {0o700}
    assert not list(tmp_path.iterdir())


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


def test_exact_thresholds_need_no_room_for_all_values():
    data, options = mixed_table(100_000), {"features": FEATURES, "algorithm": "cart", "max_depth": 2}
    assert pltree.fit(data, "flag", memory_limit="10MB", **options) == pltree.fit(data, "flag", **options)


@pytest.mark.parametrize(
    "text, size", [("500MB", 5e8), ("1.5 GiB", 1.5 * 2**30), ("2g", 2e9), (1000, 1000), (2e9, 2e9)]
)
def test_memory_limits_are_read(text, size):
    assert memory_budget(text).limit == size


def test_container_limits_are_found_above_the_process_too(tmp_path):
    files = {
        "proc/self/cgroup": "0::/pod/job\n4:memory:/old\n",
        "sys/fs/cgroup/pod/job/memory.max": "max\n",
        "sys/fs/cgroup/pod/memory.max": "700\n",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": "900\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert container_limits(tmp_path) == [700, 900]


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
@every_case
def test_a_cluster_gives_the_same_tree(rows, target, options, client, tmp_path):
    data = mixed_table(rows)
    on_cluster = pltree.fit(
        as_files(data, tmp_path), target, features=FEATURES, client=client, memory_limit=rows * 200, **options
    )
    assert on_cluster == pltree.fit(data, target, features=FEATURES, **options)
    assert not any(client.run(lambda dask_worker: dask_worker.state.transfer_incoming_count_total).values())


@pytest.mark.xdist_group("cluster")
def test_a_worker_may_die_in_the_middle(client, tmp_path, monkeypatch):
    from pltree.learn.store.cluster import ClusterRows

    data, steps, update = mixed_table(8_000), [], ClusterRows.map
    options = {"features": FEATURES, "algorithm": "cart", "max_depth": 5}

    def update_and_kill(store, step):
        steps.append(step)
        if len(steps) == 4:
            holder = client.who_has(store.shards)[store.shards[0].key][0]
            os.kill(client.run(os.getpid)[holder], signal.SIGKILL)
        return update(store, step)

    monkeypatch.setattr(ClusterRows, "map", update_and_kill)
    assert pltree.fit(as_files(data, tmp_path), "kind", client=client, **options) == pltree.fit(data, "kind", **options)
    assert len(steps) > 4


@pytest.mark.xdist_group("cluster")
def test_a_cluster_needs_files(client):
    with pytest.raises(pltree.PltreeError, match="Parquet"):
        pltree.fit(pl.DataFrame({"x": [1], "y": ["a"]}), "y", client=client)
