import datetime as dt
import random
import sqlite3
from decimal import Decimal

import polars as pl
import pytest
import sqlglot
from random_models import LEAF, NAMES, TEXTS, build, fan, random_case, staircase, stump, walk

import pltree
from pltree import PltreeError
from pltree.tree.model import Feature, Target, ThresholdSplit
from pltree.tree.values import to_series

DIALECTS = ["duckdb", "postgres", "sqlite", "clickhouse", "mysql", "spark", "bigquery", "databricks", "oracle"]
DIALECTS += ["presto", "redshift", "snowflake", "trino", "tsql"]


def balanced(depth):
    shape = LEAF
    for level in range(depth):
        shape = (ThresholdSplit("x", (level + 0.5,), 0), shape, shape)
    return build([Feature("x", "continuous", pl.Int64())], shape)


def test_a_fitted_tree_scores_alike(on_sql, penguins):
    rows = penguins.with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))
    rows = rows.with_columns(pl.selectors.integer().cast(pl.Int64))
    classifier, regressor = pltree.fit(rows, "species"), pltree.fit(rows, "bill_depth_mm")
    for tree, options in [(classifier, {}), (classifier, {"positive": "Adelie", "threshold": 0.01}), (regressor, {})]:
        assert on_sql(tree, rows, **options) == rows.select(tree.expr(**options))["prediction"].to_list()


def test_the_rule_is_that_of_the_row_s_leaf(on_sql, penguins):
    rows = penguins.select("species", pl.col("island").cast(pl.String), "bill_length_mm")
    tree = pltree.fit(rows, "species", algorithm="cart", max_leaves=5)
    assert on_sql(tree, rows, output="rule") == rows.select(tree.rule_expr())["rule"].to_list()


def test_it_reads_as_one_plain_case():
    shape = (ThresholdSplit("age", (17.5,), 0), LEAF, (ThresholdSplit("age", (64.0,), 0), LEAF, LEAF))
    assert build([Feature("age", "continuous", pl.Int64())], shape).to_sql("sqlite", output="leaf").splitlines() == [
        "CASE",
        "  WHEN `age` <= 17 + 0.5 OR `age` IS NULL THEN 1",
        "  WHEN `age` <= 64 THEN 3",
        "  ELSE 4",
        "END",
    ]


@pytest.mark.parametrize("dtype, label", [(pl.Boolean(), True), (pl.Int8(), -1), (pl.String(), "two\n  lines")])
def test_one_leaf_gives_its_label_to_every_row(on_sql, dtype, label):
    tree = build([], LEAF, Target("y", "classification", dtype, (label,)))
    assert on_sql(tree, pl.DataFrame({"x": [1, 2]})) == [label, label]


def test_deep_and_wide_trees_run(on_sql):
    wide = fan(pl.String(), [f"v{n}" for n in range(2500)]), pl.DataFrame({"x": ["v0", "v2499", "new", None]})
    # Spark compiles a query to Java, which takes minutes for a longer chain.
    for tree, rows in (staircase(300 if on_sql.dialect == "spark" else 1500), wide):
        assert on_sql(tree, rows, output="leaf") == walk(tree, rows)


def test_sqlite_takes_the_deepest_nesting_that_is_allowed(on_sqlite):
    tree, rows = balanced(12), pl.DataFrame({"x": [0, 5, None]})
    assert on_sqlite(tree.to_sql("sqlite", output="leaf"), rows) == walk(tree, rows)


def test_every_float_is_read_back_to_the_last_bit(on_sql):
    rng = random.Random(0)
    # The first is a number that some versions of SQLite misread.
    cuts = sorted({0.828076, *(rng.random() * 10.0 ** rng.randint(-320, 307) for _ in range(200))})
    tree, rows = stump(pl.Float64(), *cuts), pl.DataFrame({"x": cuts})
    above = (rows["x"].reinterpret(dtype=pl.Int64) + 1).reinterpret(dtype=pl.Float64)
    rows = pl.concat([rows, above.to_frame()])
    assert on_sql(tree, rows, output="leaf") == walk(tree, rows)


def test_integers_may_arrive_as_floats_or_decimals(on_sql):
    tree = stump(pl.Int64(), 97.5)
    assert on_sql(tree, pl.DataFrame({"x": [97.5, 97.6, float("nan"), None]}), output="leaf") == [1, 2, 3, 3]
    assert on_sql(tree, pl.DataFrame({"x": [Decimal("97.50"), Decimal("97.51"), None]}), output="leaf") == [1, 2, 3]


def test_time_units_may_change_in_duckdb(on_duckdb):
    nanoseconds = to_series([1000, 1001], pl.Datetime("ns")).to_frame("x")
    assert on_duckdb(stump(pl.Datetime("us"), 1).to_sql(output="leaf"), nanoseconds) == [1, 2]
    microseconds = pl.DataFrame({"x": [dt.datetime(1970, 1, 1), dt.datetime(1970, 1, 1, microsecond=1)]})
    assert on_duckdb(stump(pl.Datetime("ns"), 999).to_sql(output="leaf"), microseconds) == [1, 2]


def test_sqlite_does_not_take_an_absent_column_for_text(on_sqlite):
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        on_sqlite(stump(pl.Int64(), 1.5).to_sql("sqlite", output="leaf"), pl.DataFrame({"other": [1]}))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_parses_and_keeps_values_as_text(dialect):
    texts = [text for text in TEXTS if text]
    sql = fan(pl.String(), texts).to_sql(dialect, output="leaf")
    case = sqlglot.parse_one(sql, dialect)
    found = {node.name.removesuffix("|") for node in case.find_all(sqlglot.exp.Literal, sqlglot.exp.National)}
    assert isinstance(case, sqlglot.exp.Case)
    assert found >= {text for text in texts if dialect != "mysql" or (text.isprintable() and "\\" not in text)}
    assert ("not executed" in sql) == (dialect not in ("duckdb", "postgres", "sqlite", "mysql", "clickhouse", "spark"))

    names = [name for name in NAMES if name.isprintable() and name and not set(name) & set('\\`"')]
    names = [name.upper() for name in names]  # as every dialect keeps them
    for seed in range(5):
        tree, _ = random_case(seed, ["int", "big int", "decimal", "date", "boolean"], names, depth=3)
        case = sqlglot.parse_one(tree.to_sql(dialect, output="leaf"), dialect)
        assert {column.name for column in case.find_all(sqlglot.exp.Column) if column.this.quoted} == set(
            tree.used_features
        )


@pytest.mark.parametrize(
    "dialect, tree, mentions",
    [
        ("postgres", stump(pl.Datetime("ns"), 500), "microseconds"),
        ("postgres", stump(pl.Date(), 10**7), "9999"),
        ("postgres", fan(pl.String(), ["a\0b"]), "text"),
        ("duckdb", stump(pl.Int64(), 1.5, name=""), "column name"),
        ("sqlite", stump(pl.Datetime("us"), 1), "Datetime"),
        ("sqlite", stump(pl.UInt64(), 2**63), "number"),
        ("sqlite", stump(pl.Decimal(38, 20), Decimal("0.5")), "number"),
        ("mysql", stump(pl.Float64(), -float("inf")), "infinity"),
        ("oracle", fan(pl.String(), [""]), "text"),
        ("oracle", fan(pl.String(), ["é" * 2001]), "4,000 bytes"),
        *((name, fan(pl.String(), ["a" * 1_100_000]), "max_bytes=") for name in ("bigquery", "presto", "trino")),
        ("spark", fan(pl.String(), ["${env:HOME}"]), "text"),
        ("bigquery", stump(pl.Int64(), 1.5, name="a\\"), "column name"),
        ("tsql", balanced(11), "Prune"),
    ],
)
def test_what_a_dialect_cannot_express_is_refused(dialect, tree, mentions):
    with pytest.raises(PltreeError, match=f"{dialect}.*{mentions}"):
        tree.to_sql(dialect, output="leaf")


def test_names_that_an_engine_cannot_tell_apart_are_refused():
    features = [Feature(name, "continuous", pl.Int64()) for name in "aA"]
    tree = build(features, (ThresholdSplit("A", (0.5,), 0), LEAF, LEAF))
    assert '"A"' in tree.to_sql("postgres", output="leaf")
    with pytest.raises(PltreeError, match="case"):
        tree.to_sql("duckdb")


@pytest.mark.parametrize(
    "options, mentions",
    [
        ({"dialect": "excel"}, "'postgres'"),
        ({"output": "label"}, "'prediction'"),
        ({"output": "probability"}, "positive="),
        ({"output": "leaf", "threshold": 0.5}, "threshold="),
        ({"output": "rule", "quantile": 0.5}, "quantile="),
        ({"quantile": 0.5}, "quantiles="),
    ],
)
def test_bad_options_are_refused(options, mentions):
    with pytest.raises(PltreeError, match=mentions):
        build([], LEAF).to_sql(**options)
