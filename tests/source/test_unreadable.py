"""A column that Polars cannot read is named where it is needed, and does no harm elsewhere."""

import datetime as dt
from decimal import Decimal

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pltree

COLUMNS = {"x": [1, 2, 3, 4], "y": ["a", "a", "b", "b"]}
LONG_DECIMALS = pa.table({**COLUMNS, "gap": pa.array([Decimal(1)] * 4, pa.decimal256(50, 2))})


@pytest.fixture(params=["interval", "decimal", "table", "feather", "pandas"])
def data(request, tmp_path):
    path = tmp_path / "t"
    match request.param:
        case "interval":
            rows = "SELECT i AS x, if(i < 3, 'a', 'b') AS y, to_days(i::INT) AS gap FROM range(1, 5) t(i)"
            duckdb.sql(rows).write_parquet(str(path))
        case "decimal":
            pq.write_table(LONG_DECIMALS, path)
        case "table":
            return LONG_DECIMALS
        case "feather":
            with pa.ipc.new_file(path := tmp_path / "t.arrow", LONG_DECIMALS.schema) as file:
                file.write(LONG_DECIMALS)
        case "pandas":
            return pd.DataFrame({**COLUMNS, "gap": ["a", 1, 2, 3]})
    return path


def test_it_is_named_and_can_be_left_out(data, capfd):
    with pytest.raises(pltree.PltreeError, match=r"'gap'.*unreadable"):
        pltree.fit(data, "y")
    tree = pltree.fit(data, "y", exclude="gap", algorithm="cart")
    assert tree.predict(data).to_dict(as_series=False) == {**COLUMNS, "prediction": COLUMNS["y"]}
    assert tree.evaluate(data).accuracy == 1
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("way", ["frame", "parquet", "feather"])
def test_an_offset_without_a_name_is_read_as_the_same_instant(read, way, tmp_path, capfd):
    frame = pd.DataFrame({"at": pd.to_datetime(["2024-01-01T12:00+05:30"])})
    if way != "frame":
        getattr(frame, f"to_{way}")(tmp_path / f"t.{way}")
    rows = read(frame if way == "frame" else tmp_path)
    assert rows.item() == dt.datetime(2024, 1, 1, 6, 30, tzinfo=dt.UTC)
    assert capfd.readouterr().err == ""
