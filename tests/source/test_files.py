import datetime as dt
import subprocess
import sys

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

from pltree import PltreeError, fit, read_csv, train_test_split

SIZES = ["small", "medium", "large"]


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pl.DataFrame(columns).write_parquet(path)
    return path


@pytest.fixture
def values(read):
    return lambda data: read(data)["x"].to_list()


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
def test_pandas_keeps_its_order_of_levels_and_loses_its_index(read, from_pandas, way, tmp_path):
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
    rows = read(data)
    assert_frame_equal(rows.drop("id"), pl.DataFrame([["large", None, "small"], ["b", "a", None]], schema))
    assert rows["id"].to_list() == [7, 3, 5]
    assert fit(data, "kind", algorithm="cart").features == ["size"]


def test_an_index_that_only_some_files_store_is_left_out(read, tmp_path):
    pd.DataFrame({"x": [1, 2]}).to_parquet(tmp_path / "1.parquet")
    pd.DataFrame({"x": [3, 4, 5]}, index=[9, 4, 7]).to_parquet(tmp_path / "2.parquet")
    assert read(tmp_path).to_dict(as_series=False) == {"x": [1, 2, 3, 4, 5]}


def test_levels_from_several_files_are_merged_in_order(read, tmp_path):
    for number, levels in enumerate([["small", "large"], SIZES]):
        pd.DataFrame({"x": pd.Categorical(levels, levels, ordered=True)}).to_parquet(tmp_path / f"{number}.parquet")
    assert read(tmp_path).schema["x"] == pl.Enum(SIZES)


def test_pandas_bands_and_numbered_columns(read):
    frame = pd.DataFrame({0: pd.cut([20, 1], [0, 5, 10, 30]), 1: ["a", float("nan")]})
    rows = read(frame)
    assert rows.schema["0"] == pl.Enum(["(0, 5]", "(5, 10]", "(10, 30]"])
    assert rows.rows() == [("(10, 30]", "a"), ("(0, 5]", None)]
    assert list(frame.columns) == [0, 1]


def test_a_spark_folder(values, tmp_path):
    days = [dt.datetime(1, 1, 1), dt.datetime(2024, 5, 6, 7, 8, 9, 10), dt.datetime(9999, 12, 31)]
    part = tmp_path / "part-00000.snappy.parquet"
    pq.write_table(pa.table({"x": days}), part, use_deprecated_int96_timestamps=True, store_schema=False)
    for marker in ["_SUCCESS", "_committed_1", ".part-00000.snappy.parquet.crc", "README.md"]:
        (tmp_path / marker).write_text("note")
    write(tmp_path / "_temporary" / "0.parquet", x=[0])
    assert values(tmp_path) == values(f"{tmp_path}/*") == values(f"{tmp_path}/**/*.parquet") == days


def test_a_duckdb_file(values, tmp_path):
    duckdb.sql("select 'a'::enum('b', 'a') as x, 1.5 as d").write_parquet(str(tmp_path / "t.parquet"))
    assert values(tmp_path) == ["a"]


@pytest.mark.parametrize("kind", ["parquet", "ipc", "csv"])
def test_hive_partitions_below_the_given_folder_are_columns(read, kind, tmp_path):
    root = tmp_path / "run=1" / "sales"
    table = pa.table({"x": [1, 2, 3], "month": [10, 2, 2], "city": ["São Paulo/SP", None, None]})
    pyarrow.dataset.write_dataset(table, root, format=kind, partitioning=["month", "city"], partitioning_flavor="hive")
    for data in [root, f"{root}/*/*/*", [root / "month=2", root / "month=10"]]:
        assert (read_csv if kind == "csv" else read)(data).to_dicts() == table.take([1, 2, 0]).to_pylist()
    assert train_test_split(root, order_by="month")[1].select("month").collect().item() == 10


def test_partition_columns_that_the_files_hold_keep_their_dtype(read, tmp_path):
    frame = pl.DataFrame({"zip": ["007", "010"], "x": [1, 2]})
    frame.write_parquet(tmp_path, partition_by="zip")
    assert_frame_equal(read(tmp_path), frame)


def test_brackets_and_spaces_are_part_of_a_name(values, tmp_path):
    path = write(tmp_path / "old [2024]" / "a [1].parquet", x=[1])
    write(tmp_path / "old 2" / "a 1.parquet", x=[2])
    assert values(path) == values(path.parent) == values(f"{path.parent}/*.parquet") == [1]


def test_files_come_in_natural_order_unless_listed(values, tmp_path):
    paths = [write(tmp_path / f"part-{number}", x=[number]) for number in (10, 2, 1)]
    assert values(tmp_path) == [1, 2, 10]
    assert values(paths) == [10, 2, 1]


def test_columns_may_differ_in_order_and_width(read, tmp_path):
    write(tmp_path / "1.parquet", x=pl.Series([1], dtype=pl.Int8), y=[None], z=[1])
    write(tmp_path / "2.parquet", y=["a"], z=[0.5], x=[2**40])
    write(tmp_path / "3.parquet", z=[2], x=pl.Series([3], dtype=pl.UInt16), y=pl.Series(["b"], dtype=pl.Categorical))
    assert read(tmp_path).rows() == [(1, None, 1.0), (2**40, "a", 0.5), (3, "b", 2.0)]


@pytest.mark.parametrize(("columns", "mentions"), [({"x": ["a"]}, "'x' is String"), ({"x": [1], "more": [1]}, "more")])
def test_files_that_disagree_are_named(read, columns, mentions, tmp_path):
    write(tmp_path / "1.parquet", x=[1])
    write(tmp_path / "2.parquet", **columns)
    with pytest.raises(PltreeError, match=mentions) as refusal:
        read(tmp_path)
    assert "2.parquet" in str(refusal.value)


@pytest.mark.parametrize("kind", ["parquet", "ipc"])
@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-30], lambda b: b[:4] + bytes(400) + b[404:]])
def test_a_corrupt_file_is_named(read, kind, damage, tmp_path):
    for name in "abc":
        getattr(pl.DataFrame({"x": range(5000)}), f"write_{kind}")(tmp_path / f"{name}.{kind}")
    bad = tmp_path / f"b.{kind}"
    bad.write_bytes(damage(bad.read_bytes()))
    with pytest.raises(PltreeError, match=bad.name):
        read(tmp_path)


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
    with pytest.raises(PltreeError, match=mentions):
        fit(data, "both")


@pytest.mark.parametrize("data", ["t/*/*.parquet", "t/**/*.parquet", "t/day=1", ["t/day=1/0.parquet"]])
@pytest.mark.parametrize(("name", "marker"), [("delta", "_delta_log/0.json"), ("iceberg", "metadata/v1.metadata.json")])
def test_no_part_of_a_table_format_is_read_as_plain_files(read, data, name, marker, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "t" / "day=1" / "0.parquet", x=[1])
    (tmp_path / "t" / marker).parent.mkdir()
    (tmp_path / "t" / marker).touch()
    with pytest.raises(PltreeError, match=f"scan_{name}"):
        read(data)


WITH_DELETED_ROWS = {
    "delta": """
import deltalake
rows.write_delta("t")
deltalake.DeltaTable("t").delete("x >= 60")
scan = pl.scan_delta("t")
""",
    "iceberg": """
from pyiceberg.catalog.sql import SqlCatalog
catalog = SqlCatalog("local", uri="sqlite:///catalog.db", warehouse=pathlib.Path.cwd().as_uri())
catalog.create_namespace("t")
table = catalog.create_table("t.rows", rows.to_arrow().schema)
table.append(rows.to_arrow())
table.delete("x >= 60")
scan = pl.scan_iceberg(table)
""",
}


@pytest.mark.parametrize(("name", "library"), [("delta", "deltalake"), ("iceberg", "pyiceberg")])
def test_a_table_format_trains_on_its_live_rows(name, library, tmp_path):
    """In a process of its own, since a deadlock there would hold the GIL."""
    pytest.importorskip(library)
    program = f"""
import pathlib, pltree, polars as pl
rows = pl.DataFrame(dict(x=range(100))).with_columns(y=pl.col("x") > 50)
{WITH_DELETED_ROWS[name]}
tree = pltree.fit(scan, "y", algorithm="cart")
print(tree.rules()["rows"].sum(), tree.evaluate(scan).accuracy, pltree.train_test_split(scan)[1].collect().height)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True, timeout=120)
    assert printed.split() == ["60", "1.0", "15"]
    with pytest.raises(PltreeError, match=f"scan_{name}"):
        fit(tmp_path / "t", "y")


@pytest.mark.parametrize("kind", ["parquet", "ipc", "csv"])
def test_hive_keys_keep_their_zeros_and_follow_the_models_dtypes(read, kind, tmp_path):
    table = pa.table({"x": [1, 2], "area": ["01001", "1001"], "shop": [7, 8], "day": [dt.date(2024, 1, 2)] * 2})
    keys = ["area", "shop", "day"]
    pyarrow.dataset.write_dataset(table, tmp_path, format=kind, partitioning=keys, partitioning_flavor="hive")
    assert (read_csv if kind == "csv" else read)(tmp_path).to_dicts() == table.to_pylist()
    for name, expected in [("area", [1001, 1001]), ("shop", ["7", "8"])]:
        tree = fit({name: [expected[0], expected[0] * 2], "y": ["a", "b"]}, "y", algorithm="cart")
        assert tree.predict(tmp_path)[name].to_list() == expected


@pytest.mark.parametrize("kind", ["parquet", "ipc", "csv"])
def test_an_empty_hive_key_is_text_and_not_missing(kind, tmp_path):
    rows = pl.DataFrame({"code": ["", None, "a"], "y": [1.5, 2.5, 3.5]})
    pyarrow.dataset.write_dataset(
        rows.to_arrow(), tmp_path, format=kind, partitioning=["code"], partitioning_flavor="hive"
    )
    for data in (rows, tmp_path):
        tree = fit(data, "y", algorithm="cart")
        assert dict(tree.predict(tmp_path).select("code", "prediction").rows()) == pytest.approx(dict(rows.rows()))


def test_a_dataset_on_another_file_system_is_split(tmp_path):
    write(tmp_path / "t.parquet", x=range(8))
    inside = pyarrow.fs.SubTreeFileSystem(str(tmp_path), pyarrow.fs.LocalFileSystem())
    parts = train_test_split(pyarrow.dataset.dataset("t.parquet", filesystem=inside))
    assert [part.collect().height for part in parts] == [6, 2]


def test_a_folder_above_the_data_replaces_no_column(read, tmp_path):
    write(tmp_path / "x=9" / "sales" / "day=1" / "0.parquet", x=[1])
    assert read(tmp_path / "x=9" / "sales").to_dicts() == [{"x": 1, "day": 1}]


def test_sparse_pandas_columns_are_read_as_dense_ones(read):
    frame = pd.DataFrame({"x": pd.arrays.SparseArray([1.5, None]), "flag": pd.arrays.SparseArray([False, True])})
    assert read(frame).rows() == [(1.5, False), (None, True)]


@pytest.mark.parametrize("kind", ["parquet", "ipc"])
@pytest.mark.parametrize("blank", [pl.Series([float("nan")]), pl.Series([None], dtype=pl.Int32), pl.Series([None])])
@pytest.mark.parametrize("value", ["a", 2**60 + 1, dt.date(2024, 1, 2), True])
def test_a_column_that_is_all_missing_in_one_file_has_the_dtype_of_the_others(read, kind, blank, value, tmp_path):
    for number, x in enumerate([blank, [value], blank]):
        getattr(pl.DataFrame({"x": x, "n": [number]}), f"write_{kind}")(tmp_path / f"{number}.{kind}")
    assert_frame_equal(read(tmp_path), pl.DataFrame({"x": [None, value, None], "n": [0, 1, 2]}))


@pytest.mark.parametrize(
    ("data", "rows"),
    [
        ({"x": 1, "y": "ab", "z": None}, [(1, "ab", None)]),
        ({"x": [1, 2.5], "y": "ab"}, [(1, "ab"), (2.5, "ab")]),
        ([{"x": 1}, {"x": 2, "y": "ab"}], [(1, None), (2, "ab")]),
    ],
)
def test_dicts_are_rows_or_columns(read, data, rows):
    assert read(data).rows() == rows
