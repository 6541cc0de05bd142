"""The ways in which one engine or another would misread SQL that is right elsewhere."""

import bisect
import datetime as dt
from decimal import Decimal

import polars as pl
import pytest
import sql_engines
from random_models import LEAF, build, fan, stump, walk

from pltree import PltreeError
from pltree.tree.model import CategorySplit, Feature
from pltree.tree.values import to_values


def among(dtype, values):
    """Leaf 1 is for these values, and leaf 2 for all else."""
    split = CategorySplit("x", (tuple(values), ()), missing=1, other=1)
    return build([Feature("x", "nominal", dtype, tuple(values))], (split, LEAF, LEAF))


@pytest.mark.parametrize(
    "trained, cut, scale, values",
    [
        (pl.Int64(), 1.5, 0, ["1", "2"]),
        (pl.Float64(), 1.5, 0, ["1", "2"]),
        (pl.Float64(), 1.7, 0, ["1", "2"]),
        (pl.Decimal(38, 0), Decimal("1.5"), 0, ["1", "2"]),
        (pl.Decimal(38, 0), Decimal("-1.5"), 0, ["-2", "-1"]),
        (pl.Decimal(9, 2), Decimal("0.105"), 2, ["0.10", "0.11"]),
        (pl.Decimal(9, 2), Decimal("0.105"), 3, ["0.105", "0.106"]),
        (pl.Decimal(9, 2), Decimal("0.1"), 2, ["0.10", "0.11"]),
    ],
)
def test_a_cut_is_not_rounded_to_the_scale_of_the_widest_decimal(on_sql, trained, cut, scale, values):
    rows = pl.Series("x", map(Decimal, values), pl.Decimal(38, scale)).to_frame()
    assert on_sql(stump(trained, cut), rows, output="leaf") == [1, 2]


@pytest.mark.parametrize("cut", [0.3, 0.5, 500, 500.0, 2**24 + 3])
def test_a_round_cut_meets_a_float32_exactly(on_sql, cut):
    tree = stump(pl.Float32(), cut)
    rows = pl.Series("x", [0.29999998, 0.3, 0.5, 500, 500.00003, 2**24 + 2, 2**24 + 4], pl.Float32).to_frame()
    assert on_sql(tree, rows, output="leaf") == walk(tree, rows)


@pytest.mark.parametrize("connection", ["utf8mb4", "latin1"])
@pytest.mark.parametrize("column", ["utf8mb4", "latin1", "utf16"])
def test_mysql_matches_text_in_any_character_set(mysql_address, connection, column):
    rows = pl.DataFrame({"x": ["Zürich", "Zurich", "zürich", "Zürich ", "Bern"]})
    with sql_engines.on_mysql(mysql_address, connection, column) as run:
        for tree in (among(pl.String(), ["Zürich"]), among(pl.String(), ["Zürich", "Bern"])):
            assert run(tree.to_sql("mysql", output="leaf"), rows) == walk(tree, rows)


@pytest.mark.parametrize("mode", ["", "NO_BACKSLASH_ESCAPES", "ANSI"])
def test_mysql_reads_backslashes_in_any_mode(mysql_address, mode):
    texts = ["a\\b", "a\\\\b", "\\", "\\'", "a\nb", "a\\nb", "\t", "é\\"]
    tree, rows = fan(pl.String(), texts), pl.DataFrame({"x": texts})
    with sql_engines.on_mysql(mysql_address, mode=mode) as run:
        assert run(tree.to_sql("mysql", output="leaf"), rows) == walk(tree, rows)
        assert run(tree.to_sql("mysql", output="rule"), rows) == tree.rules()["rule"].to_list()[: len(texts)]


def test_mysql_finds_times_in_a_list(on_mysql):
    times = pl.Series("x", [dt.time(0), dt.time(9, 30), dt.time(9, 30, 0, 2), dt.time(23)])
    tree = among(pl.Time(), to_values(times[:2]))
    assert on_mysql(tree.to_sql("mysql", output="leaf"), times.to_frame()) == [1, 1, 2, 2]


def test_clickhouse_takes_the_longest_sql_that_is_allowed(on_clickhouse):
    def tree_of(cuts):
        return stump(pl.Int64(), *range(cuts), name="amount_in_cents")

    def is_refused(cuts):
        try:
            return not tree_of(cuts).to_sql("clickhouse", output="leaf")
        except PltreeError:
            return True

    tree = tree_of(bisect.bisect_left(range(20_000), True, key=is_refused) - 1)
    rows = pl.DataFrame({"amount_in_cents": [0, 77, 10**6, None]})
    assert on_clickhouse(tree.to_sql("clickhouse", output="leaf"), rows) == walk(tree, rows)


def test_clickhouse_takes_longer_sql_once_its_limits_are_raised(on_clickhouse):
    texts = [f"{n:0100}" for n in range(3000)]
    tree, rows = among(pl.String(), texts), pl.DataFrame({"x": [texts[-1], "new"]})
    with pytest.raises(PltreeError, match=r"262,144.*Prune.*max_query_size.*max_bytes="):
        tree.to_sql("clickhouse", output="leaf")
    sql = tree.to_sql("clickhouse", output="leaf", max_bytes=10**6)
    assert on_clickhouse(sql, rows, {"max_query_size": 10**6}) == [1, 2]


def test_sql_server_turns_text_into_unicode_before_it_changes_the_collation():
    sql = among(pl.String(), ["서울"]).to_sql("tsql", output="leaf")
    assert "CAST([x] AS NVARCHAR(MAX)) COLLATE Latin1_General_100_BIN2 + '|' = N'서울|'" in sql


@pytest.mark.parametrize("dialect", ["snowflake", "oracle"])
@pytest.mark.parametrize("name, stored", [("age", "AGE"), ("order", "ORDER"), ("Age", "Age"), ("my age", "my age")])
def test_a_plain_lower_case_name_finds_the_column_that_was_created_without_quotes(dialect, name, stored):
    assert f'"{stored}" <= 1' in stump(pl.Int64(), 1, name=name).to_sql(dialect, output="leaf")
