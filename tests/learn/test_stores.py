"""Memory, disk and cluster give the same tree, and leave nothing behind."""

import ctypes
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import polars as pl
import pyarrow.dataset
import pytest
from paths import IN_PARTS, OPENED, PATHS, patched, recorded
from polars.io.plugins import register_io_source
from tables import FEATURES, awkward_table, mixed_table

import pltree
from pltree.learn.encode.survey import take_survey
from pltree.learn.prepare import encoded
from pltree.learn.queries import stretches
from pltree.learn.route import Routes
from pltree.learn.store import budget as memory
from pltree.learn.store.budget import container_limits, memory_budget
from pltree.learn.store.cluster import ClusterRows, balanced

CASES = {
    "default": (6_000, "kind", {"max_depth": 2}),
    "weighted regression": (6_000, "amount", {"weight": "w", "group_by": "shop", "max_depth": 2}),
    "binned": (6_000, "flag", {"algorithm": "cart", "max_bins": 32, "max_depth": 3}),
    "multiway": (6_000, "kind", {"algorithm": "c45", "max_depth": 2}),
    "lookahead": (4_000, "flag", {"algorithm": "cart", "lookahead": True, "max_depth": 2}),
    "sampled and opened": (105_000, "flag", {"max_depth": 2, "order_by": "day"}),
}
every_case = pytest.mark.parametrize("rows, target, options", CASES.values(), ids=CASES)


@every_case
def test_rows_on_disk_give_the_same_tree(rows, target, options, tmp_path):
    data = mixed_table(rows)
    on_disk = pltree.fit(data, target, features=FEATURES, memory_limit=rows * 200, temp_dir=tmp_path, **options)
    assert on_disk == pltree.fit(data, target, features=FEATURES, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("changes", [OPENED, IN_PARTS], ids=["whole", "parts"])
def test_sums_and_keys_of_128_bits_go_to_disk_too(changes):
    data = mixed_table(5_000).select("x", "amount", w=1e15 ** pl.col("w"), hash=pl.col("day").hash())
    options = {"algorithm": "cart", "weight": "w", "max_depth": 2}
    plain = pltree.fit(data, "amount", **options)
    with patched(changes):
        assert pltree.fit(data, "amount", memory_limit=1_000, **options) == plain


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


def test_the_memory_limit_bounds_the_counts_of_hundreds_of_classes():
    data = awkward_table(4_000, 300)
    data = data.with_columns((pl.col("smooth") * step).sin().alias(f"wave {step}") for step in range(1, 40))
    options = {"algorithm": "cart", "max_depth": 3}
    plain = pltree.fit(data, "y", **options)
    with recorded("search.batch.Batch.bins_of") as calls:
        assert pltree.fit(data, "y", memory_limit="20MB", **options) == plain
    sizes = [counts.height for _, counts in calls]
    assert max(sizes) <= 2 * memory_budget("20MB").most_cells < data.height * 40


def test_a_node_too_large_for_a_batch_is_searched_alone():
    assert stretches([1, 905, 2, 3, 700, 810], 100) == [range(1), range(1, 2), range(2, 4), range(4, 5), range(5, 6)]


def scan_of_folder(folder):
    return pl.scan_parquet(folder / "*.parquet").filter(pl.col("count") > 9)


@pytest.mark.parametrize("memory_limit", [None, 1_000])
@pytest.mark.parametrize("change", ["rewritten", "shortened", "deleted"])
@pytest.mark.parametrize("given", [str, scan_of_folder, pyarrow.dataset.dataset])
def test_a_file_that_changes_during_a_fit_is_an_error(memory_limit, change, given, tmp_path, monkeypatch):
    data, path = mixed_table(5_000), tmp_path / "rows.parquet"
    data.write_parquet(path)
    data.write_parquet(tmp_path / "first.parquet")

    def change_and_go_on(*args):
        path.unlink()
        if change != "deleted":
            (data.reverse() if change == "rewritten" else data.head(10)).write_parquet(path)
        return take_survey(*args)

    monkeypatch.setattr("pltree.learn.prepare.take_survey", change_and_go_on)
    with pytest.raises(pltree.PltreeError, match=r"rows\.parquet' changed during the fit"):
        pltree.fit(given(tmp_path), "flag", features=FEATURES, memory_limit=memory_limit, max_depth=1)


@dataclass
class Multiplied:
    """Rows whose every count and sum is so many `times` that of the real ones."""

    rows: object
    times: int

    def ask(self, question):
        for answer in self.rows.ask(question):
            sums = (column * self.times for column in answer if column.name in ("rows", "sum"))
            yield answer.with_columns(sums)

    def map(self, step):
        return Multiplied(self.rows.map(step), self.times)


@pytest.mark.parametrize("path", ["group-by", "sorting", "histograms", "opened", "opened in parts"])
@pytest.mark.parametrize("classes", [2, 3])
def test_counts_past_32_bits_give_the_same_splits(path, classes):
    """A shard's own counts fit in 32 bits, so this also fails if it answers in those."""
    data, times = awkward_table(200, classes), 2**30
    options = {"algorithm": "cart", "max_depth": 3}
    plain = pltree.fit(data, "y", **options).model.nodes
    with patched(PATHS[path] | {"fit.encoded": lambda *args: Multiplied(encoded(*args), times)}):
        many = pltree.fit(data, "y", **options).model.nodes
    assert [(n.rows, n.missing_rows, n.split) for n in many] == [
        (n.rows * times, n.missing_rows * times, n.split) for n in plain
    ]


def test_windows_is_asked_for_its_memory(monkeypatch):
    def fill(status):
        assert (status[0], ctypes.sizeof(status)) == (64, 64)
        status[1], status[2] = 3 * 2**32, 7

    monkeypatch.setattr(memory, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(ctypes, "windll", SimpleNamespace(kernel32=SimpleNamespace(GlobalMemoryStatusEx=fill)), False)
    assert memory.physical_memory() == 3 * 2**32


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
@pytest.mark.parametrize(
    "query",
    [
        lambda scan: scan,
        lambda scan: scan.filter(pl.col("count") > 9).with_columns(x=pl.col("x") * 2),
        lambda scan: scan.with_columns(x=pl.col("x") - pl.col("w").mean().over("shop")),
    ],
    ids=["plain", "filtered", "window"],
)
def test_a_cluster_takes_a_scan_of_parquet(query, client, tmp_path):
    rows = query(pl.scan_parquet(as_files(mixed_table(3_000), tmp_path)))
    options = {"features": FEATURES, "algorithm": "cart", "max_depth": 2}
    assert pltree.fit(rows, "flag", client=client, **options) == pltree.fit(rows.collect(), "flag", **options)


@pytest.mark.xdist_group("cluster")
@pytest.mark.parametrize(
    "query",
    [
        lambda scan: scan.collect(),
        lambda scan: scan.collect().lazy(),
        lambda scan: scan.unique("count"),
        lambda scan: scan.sort("count"),
        lambda scan: scan.group_by("count").first(),
        lambda scan: scan.join(scan.select("count"), on="count"),
    ],
    ids=["frame", "lazy frame", "unique", "sort", "group-by", "join"],
)
def test_a_cluster_refuses_rows_that_have_no_fixed_place_in_files(query, client, tmp_path):
    rows = query(pl.scan_parquet(as_files(mixed_table(30), tmp_path)))
    with pytest.raises(pltree.PltreeError, match="sink_parquet"):
        pltree.fit(rows, "flag", client=client)


@pytest.mark.xdist_group("cluster")
@pytest.mark.parametrize("name, cause", [("rows", "changed during the fit"), ("more", "appeared after the scan")])
def test_a_cluster_notices_a_change_behind_a_scan(name, cause, client, tmp_path):
    data = mixed_table(500)
    data.write_parquet(tmp_path / "rows.parquet")

    def change_and_go_on(*args):
        data.reverse().write_parquet(tmp_path / f"{name}.parquet")
        return take_survey(*args)

    with patched({"prepare.take_survey": change_and_go_on}), pytest.raises(pltree.PltreeError, match=cause):
        pltree.fit(scan_of_folder(tmp_path), "flag", features="x", algorithm="cart", max_depth=1, client=client)


@pytest.fixture
def small_cluster():
    """Of one worker."""
    distributed = pytest.importorskip("distributed")
    settings = {"host": "127.0.0.1", "processes": True, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, memory_limit=0, **settings) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_a_worker_that_joins_late_gets_work(small_cluster, tmp_path):
    data, options = mixed_table(2_000), {"features": FEATURES, "algorithm": "cart", "max_depth": 3}

    def join_and_go_on(*args):
        small_cluster.cluster.scale(2)
        small_cluster.wait_for_workers(2)
        return take_survey(*args)

    with patched({"prepare.take_survey": join_and_go_on}):
        tree = pltree.fit(as_files(data, tmp_path), "flag", client=small_cluster, **options)
    assert tree == pltree.fit(data, "flag", **options)
    done = small_cluster.run(lambda dask_worker: dask_worker.state.executed_count).values()
    assert min(done) > max(done) / 3


def test_shards_are_sized_by_the_workers_memory(small_cluster, tmp_path, monkeypatch):
    files, info, counts = as_files(mixed_table(20_000), tmp_path), small_cluster.scheduler_info(n_workers=-1), []
    monkeypatch.setattr(small_cluster, "scheduler_info", lambda **_: info)
    for limit in (10**10, 10**6):
        next(iter(info["workers"].values()))["memory_limit"] = limit
        with recorded("prepare.take_survey") as calls:
            pltree.fit(files, "flag", features="x", algorithm="cart", max_depth=0, client=small_cluster)
        counts.append(len(calls[0][0].shards))
    assert counts == [2, 10]


@pytest.mark.parametrize(
    "homes, workers, expected",
    [("abab", "ab", "abab"), ("aaaa", "ab", "aabb"), ("abcabc", "ab", "abaabb"), ("ab", "abc", "ab"), ("ab", "", "ab")],
)
def test_shards_move_only_to_even_out_the_workers(homes, workers, expected):
    assert "".join(balanced(list(homes), list(workers))) == expected
