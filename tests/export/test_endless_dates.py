"""DuckDB and PostgreSQL store `infinity` as the largest date or timestamp, which Polars cannot spell."""

import duckdb
import polars as pl
import pytest
from random_models import fan, generated, stump

import pltree


@pytest.mark.parametrize("kind", ["DATE", "TIMESTAMP", "TIMESTAMPTZ"])
@pytest.mark.parametrize("end, cut", [("infinity", "2020-02-29"), ("-infinity", "2020-01-01")])
def test_the_cut_beside_infinity_is_a_real_day_in_every_output(kind, end, cut, on_duckdb):
    day = f"CASE WHEN i % 3 = 0 THEN {kind} '{end}' ELSE (DATE '2020-01-01' + i::INT)::{kind} END"
    rows = duckdb.sql(f"SELECT {day} AS ends, i % 3 = 0 AS active FROM range(60) t(i)").pl()
    tree = pltree.fit(rows, "active", algorithm="cart")

    assert cut in tree.to_sql()
    if end == "-infinity" and kind != "DATE":  # the last instant of a day reads as "before the next"
        cut = "2020-01-02"
    for text in (str(tree), tree.to_html(test=rows), tree.to_dot(), *tree.rules()["rule"]):
        assert cut in text
    assert tree.plot().axes and tree.explain(rows[0])["value"][-1] == end
    assert rows.select(tree.expr()).equals(rows.select(generated(tree).prediction()))
    assert tree.predict(rows)["prediction"].to_list() == on_duckdb(tree.to_sql(), rows) == rows["active"].to_list()


def test_a_saved_value_beyond_the_calendar_prints():
    assert "x <= 1073750000 days from 1970" in str(stump(pl.Date(), 1_073_750_000))
    assert "x = infinity" in str(fan(pl.Date(), [0, 2**31 - 1]))
