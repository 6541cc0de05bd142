import datetime as dt
import pickle

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

from pltree import PltreeError
from pltree.source import is_files, reading, scan

SIZES = ["small", "medium", "large"]


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pl.DataFrame(columns).write_parquet(path)
    return path


def values(data, name="x"):
    return scan(data).collect()[name].to_list()


@pytest.fixture
def from_pandas():
    return pd.DataFrame(
        {
            "size": pd.Categorical(["large", None, "small"], SIZES, ordered=True),
            "kind": pd.Categorical(["b", "a", None]),
        },
        index=pd.Index([7, 3, 5], name="id"),
    )


@pytest.mark.parametrize("way", ["frame", "table", "dataset", "parquet", "feather", "stream"])
def test_pandas_keeps_its_order_of_levels_and_loses_its_index(from_pandas, way, tmp_path):
    table = pa.Table.from_pandas(from_pandas)
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=1)
    from_pandas.to_feather(tmp_path / "t.feather")
    with pa.ipc.new_stream(tmp_path / "t.arrow", table.schema) as stream:
        stream.write(table)
    data = {
        "frame": from_pandas,
        "table": table,
        "dataset": pyarrow.dataset.dataset(tmp_path / "t.parquet"),
        "parquet": tmp_path / "t.parquet",
        "feather": tmp_path / "t.feather",
        "stream": tmp_path / "t.arrow",
    }[way]
    schema = {"size": pl.Enum(SIZES), "kind": pl.Categorical}
    assert_frame_equal(scan(data).collect(), pl.DataFrame([["large", None, "small"], ["b", "a", None]], schema))
    assert scan(data).select(pl.len()).collect().item() == 3
    assert scan(data).head(2).filter(pl.col("kind") == "a").collect().rows() == [(None, "a")]
    assert is_files(data) == (way == "parquet")
    if way != "frame":
        assert scan(data, index=True).collect()["id"].to_list() == [7, 3, 5]


def test_an_index_that_only_some_files_store_is_left_out(tmp_path):
    pd.DataFrame({"x": [1, 2]}).to_parquet(tmp_path / "1.parquet")
    pd.DataFrame({"x": [3, 4, 5]}, index=[9, 4, 7]).to_parquet(tmp_path / "2.parquet")
    assert scan(tmp_path, index=True).collect().to_dict(as_series=False) == {"x": [1, 2, 3, 4, 5]}


def test_levels_from_several_files_are_merged_in_order(tmp_path):
    for number, levels in enumerate([["small", "large"], SIZES]):
        pd.DataFrame({"x": pd.Categorical(levels, levels, ordered=True)}).to_parquet(tmp_path / f"{number}.parquet")
    assert scan(tmp_path).collect().schema["x"] == pl.Enum(SIZES)


def test_pandas_bands_and_numbered_columns():
    frame = pd.DataFrame({0: pd.cut([20, 1], [0, 5, 10, 30]), 1: ["a", float("nan")]})
    read = scan(frame).collect()
    assert read.schema["0"] == pl.Enum(["(0, 5]", "(5, 10]", "(10, 30]"])
    assert read.rows() == [("(10, 30]", "a"), ("(0, 5]", None)]
    assert list(frame.columns) == [0, 1]


def test_a_spark_folder(tmp_path):
    days = [dt.datetime(1, 1, 1), dt.datetime(2024, 5, 6, 7, 8, 9, 10), dt.datetime(9999, 12, 31)]
    part = tmp_path / "part-00000.snappy.parquet"
    pq.write_table(pa.table({"x": days}), part, use_deprecated_int96_timestamps=True, store_schema=False)
    for marker in ["_SUCCESS", "_committed_1", ".part-00000.snappy.parquet.crc", "README.md"]:
        (tmp_path / marker).write_text("note")
    write(tmp_path / "_temporary" / "0.parquet", x=[0])
    assert values(tmp_path) == values(f"{tmp_path}/*") == values(f"{tmp_path}/**/*.parquet") == days


def test_a_duckdb_file(tmp_path):
    duckdb.sql("select 'a'::enum('b', 'a') as x, 1.5 as d").write_parquet(str(tmp_path / "t.parquet"))
    assert values(tmp_path) == ["a"]


@pytest.mark.parametrize("kind", ["parquet", "ipc", "csv"])
def test_hive_partitions_below_the_given_folder_are_columns(kind, tmp_path):
    root = tmp_path / "run=1" / "sales"
    table = pa.table({"x": [1, 2, 3], "month": [10, 2, 2], "city": ["São Paulo/SP", None, None]})
    pyarrow.dataset.write_dataset(table, root, format=kind, partitioning=["month", "city"], partitioning_flavor="hive")
    for data in [root, f"{root}/*/*/*", [root / "month=2", root / "month=10"]]:
        assert scan(data).collect().to_arrow().to_pylist() == table.take([1, 2, 0]).to_pylist()
    assert scan(root).select("month").collect()["month"].to_list() == [2, 2, 10]


def test_partition_columns_that_the_files_hold_keep_their_dtype(tmp_path):
    frame = pl.DataFrame({"zip": ["007", "010"], "x": [1, 2]})
    frame.write_parquet(tmp_path, partition_by="zip")
    assert_frame_equal(scan(tmp_path).collect(), frame)


def test_brackets_and_spaces_are_part_of_a_name(tmp_path):
    path = write(tmp_path / "old [2024]" / "a [1].parquet", x=[1])
    write(tmp_path / "old 2" / "a 1.parquet", x=[2])
    assert values(path) == values(path.parent) == values(f"{path.parent}/*.parquet") == [1]


def test_files_come_in_natural_order_unless_listed(tmp_path):
    paths = [write(tmp_path / f"part-{number}", x=[number]) for number in (10, 2, 1)]
    assert values(tmp_path) == [1, 2, 10]
    assert values(paths) == [10, 2, 1]


def test_columns_may_differ_in_order_and_width_and_any_slice_pickles(tmp_path, monkeypatch):
    write(tmp_path / "1.parquet", x=pl.Series([1], dtype=pl.Int8), y=[None], z=[1])
    write(tmp_path / "2.parquet", y=["a"], z=[0.5], x=[2**40])
    write(tmp_path / "3.parquet", z=[2], x=pl.Series([3], dtype=pl.UInt16), y=pl.Series(["b"], dtype=pl.Categorical))
    monkeypatch.chdir(tmp_path)
    sent = pickle.dumps(scan(".").slice(1, 2))
    monkeypatch.chdir(tmp_path.parent)
    assert pickle.loads(sent).collect().rows() == [(2**40, "a", 0.5), (3, "b", 2.0)]


@pytest.mark.parametrize(("columns", "mentions"), [({"x": ["a"]}, "'x' is String"), ({"x": [1], "more": [1]}, "more")])
def test_files_that_disagree_are_named(columns, mentions, tmp_path):
    write(tmp_path / "1.parquet", x=[1])
    write(tmp_path / "2.parquet", **columns)
    with pytest.raises(PltreeError, match=mentions) as refusal:
        scan(tmp_path)
    assert "2.parquet" in str(refusal.value)


@pytest.mark.parametrize("kind", ["parquet", "ipc"])
@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-30], lambda b: b[:4] + bytes(400) + b[404:]])
def test_a_corrupt_file_is_named(kind, damage, tmp_path):
    for name in "abc":
        getattr(pl.DataFrame({"x": range(5000)}), f"write_{kind}")(tmp_path / f"{name}.{kind}")
    bad = tmp_path / f"b.{kind}"
    bad.write_bytes(damage(bad.read_bytes()))
    with pytest.raises(PltreeError, match=bad.name), reading(tmp_path):
        scan(tmp_path).collect()


@pytest.mark.parametrize(
    ("data", "mentions"),
    [
        ("absent.parquet", "No file matches 'absent.parquet'"),
        ("notes", "holds no"),
        ("mixed", "mix"),
        ("delta", "scan_delta"),
        ("", "empty"),
        ([], "empty"),
        ({"x": [1, 2], "y": [1, 2, 3]}, "dict"),
        (7, "int"),
        (pd.DataFrame({"both": ["a", 1]}), "both"),
        (pd.DataFrame([[1, 2]], columns=["twin", "twin"]), "twin"),
    ],
)
def test_what_is_no_table_is_refused(data, mentions, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ["notes", "delta/_delta_log"]:
        (tmp_path / folder).mkdir(parents=True)
    write(tmp_path / "mixed" / "a.parquet", x=[1]).with_suffix(".csv").write_text("x\n1\n")
    with pytest.raises(PltreeError, match=mentions), reading(data):
        scan(data).collect()


@pytest.mark.parametrize("data", ["t/*/*.parquet", "t/**/*.parquet", "t/day=1", ["t/day=1/0.parquet"]])
def test_no_part_of_a_delta_table_is_read_as_plain_files(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "t" / "day=1" / "0.parquet", x=[1])
    (tmp_path / "t" / "_delta_log").mkdir()
    with pytest.raises(PltreeError, match="scan_delta"):
        scan(data)


@pytest.mark.parametrize("kind", ["parquet", "ipc", "csv"])
def test_hive_keys_keep_their_zeros_and_follow_a_wanted_dtype(kind, tmp_path):
    table = pa.table({"x": [1, 2], "area": ["01001", "1001"], "shop": [7, 8], "day": [dt.date(2024, 1, 2)] * 2})
    keys = ["area", "shop", "day"]
    pyarrow.dataset.write_dataset(table, tmp_path, format=kind, partitioning=keys, partitioning_flavor="hive")
    assert scan(tmp_path).collect().rows(named=True) == table.to_pylist()
    wanted = scan(tmp_path, dtypes={"area": pl.Int64(), "shop": pl.String()}).collect()
    assert wanted.select("area", "shop").rows() == [(1001, "7"), (1001, "8")]


@pytest.mark.parametrize("kind", ["parquet", "ipc"])
@pytest.mark.parametrize("blank", [pl.Series([float("nan")]), pl.Series([None], dtype=pl.Int32), pl.Series([None])])
@pytest.mark.parametrize("value", ["a", 2**60 + 1, dt.date(2024, 1, 2), True])
def test_a_column_that_is_all_missing_in_one_file_has_the_dtype_of_the_others(kind, blank, value, tmp_path):
    for number, x in enumerate([blank, [value], blank]):
        getattr(pl.DataFrame({"x": x, "n": [number]}), f"write_{kind}")(tmp_path / f"{number}.{kind}")
    assert_frame_equal(scan(tmp_path).collect(), pl.DataFrame({"x": [None, value, None], "n": [0, 1, 2]}))
    assert scan(tmp_path).slice(1, 2).collect().rows() == [(value, 1), (None, 2)]


@pytest.mark.parametrize(
    ("data", "rows"),
    [
        ({"x": 1, "y": "ab", "z": None}, [(1, "ab", None)]),
        ({"x": [1, 2.5], "y": "ab"}, [(1, "ab"), (2.5, "ab")]),
        ([{"x": 1}, {"x": 2, "y": "ab"}], [(1, None), (2, "ab")]),
    ],
)
def test_dicts_are_rows_or_columns(data, rows):
    assert scan(data).collect().rows() == rows
