import math
import random
import re
from datetime import date
from decimal import Decimal

import duckdb
import polars as pl
import pytest
from random_models import LEAF, build, random_case
from sketches import nominal, number, ordinal, sketch

import pltree
from pltree.tree.model import CategorySplit, ThresholdSplit

ROWS = [1, 1]


def rules(shape, *features):
    return sketch(shape, *features).rules()["rule"].to_list()


def cut(at, left=ROWS, right=ROWS, missing=0):
    return ThresholdSplit("x", (at,), missing), left, right


def choice(*groups, missing=0, other=0):
    return CategorySplit("x", tuple(map(tuple, groups)), missing, other), *[ROWS] * len(groups)


def float32(value):
    return pl.Series([value], dtype=pl.Float32).item()


@pytest.mark.parametrize(
    "dtype, at, text",
    [
        (pl.Int64, 15.5, "15"),
        (pl.Int64, -0.5, "-1"),
        (pl.Int64, 2**60 + 1, "1152921504606846977"),
        (pl.Float64, 0.15000000000000002, "0.15"),
        (pl.Float64, 2500.0, "2500"),
        (pl.Float64, math.pi, "3.14159"),
        (pl.Float64, 1e9 + 0.5, "1000000000.5"),
        (pl.Float64, 1e9 + 1 / 3, "1000000000.3"),
        (pl.Float64, 1.00000015, "1.00000015"),
        (pl.Float64, 0.9999999876543213, "0.99999999"),
        (pl.Float64, 4e-10, "4e-10"),
        (pl.Float64, -math.inf, "-inf"),
        (pl.Float32, float32(2.45), "2.45"),
        (pl.Decimal(10, 2), Decimal("0.105"), "0.105"),
        (pl.Date, (date(2024, 2, 29) - date(1970, 1, 1)).days, "2024-02-29"),
        (pl.Datetime("ns"), 1_700_000_000_000_000_001, "2023-11-14 22:13:20.000000001"),
        (pl.Datetime("ms", "Asia/Seoul"), 0, "1970-01-01 09:00:00 KST"),
        (pl.Duration("ms"), 5_400_000, "1h 30m"),
        (pl.Time, 45_000 * 10**9, "12:30:00"),
    ],
)
def test_a_cut_reads_as_its_dtype_would_have_it(dtype, at, text):
    assert rules(cut(at), number("x", dtype)) == [f"x <= {text}", f"x > {text}"]


@pytest.mark.parametrize("digits", [1, 7])
def test_a_float32_cut_pasted_into_a_filter_selects_the_rows_of_the_tree(digits):
    rng = random.Random(0)
    for at in [0.0, -1e-50, 1e-50, 2.45, -2.45, 0.3, 0.7, *(round(rng.uniform(-9, 9), digits) for _ in range(40))]:
        tree = sketch(cut(at), number("x", pl.Float32))
        rows = pl.DataFrame({"x": [at * (1 + step * 3e-8) + step * 1e-45 for step in range(-9, 10)]}, {"x": pl.Float32})
        for leaf, rule in tree.rules().select("leaf", "rule").rows():
            pasted = eval(rule, {"x": pl.col("x")})
            assert rows.filter(pasted).equals(rows.filter(tree.node_filter(leaf))), rule
        assert set(rows.select(tree.rule_expr()).to_series()) == set(tree.rules()["rule"])


def test_a_float32_cut_just_below_a_short_number_is_named_by_it():
    assert rules(cut((float32(1.9) + float32(3.0)) / 2), number("x", pl.Float32)) == ["x < 2.45", "x >= 2.45"]


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_steps_read_as_they_were_given(unit):
    days = pl.datetime_range(date(2024, 5, 1), date(2024, 9, 30), "1d", time_unit=unit, eager=True).to_frame("t")
    tree = pltree.fit(days.with_columns(y=pl.col("t").dt.month() == 7), "y", algorithm="cart", round_to={"t": "1mo"})
    july, august = "2024-07-01 00:00:00", "2024-08-01 00:00:00"
    assert set(tree.rules()["rule"]) == {f"t < {july}", f"{july} <= t < {august}", f"t >= {august}"}
    if unit == "ns":  # which PostgreSQL has not
        assert f"TIMESTAMP '{july}'" in tree.to_sql("postgres")
    assert duckdb.sql(f"SELECT {tree.to_sql()} FROM days").pl().to_series().sum() == 31


@pytest.mark.parametrize("at", [0.3, 0.7])
def test_a_float32_cut_reads_as_it_was_given(at):
    rows = pl.select(x=(pl.int_range(11) / 10).cast(pl.Float32)).with_columns(y=pl.col("x") <= at)
    for steering in ({"cuts": {"x": [at]}}, {"round_to": {"x": 0.1}}):
        tree = pltree.fit(rows, "y", algorithm="cart", **steering)
        assert tree.rules().select("rule", "rate").rows() == [(f"x <= {at}", 1), (f"x > {at}", 0)]


def test_close_cuts_read_differently():
    low, high = math.pi, math.pi + 1e-8
    shown = re.fullmatch(r"(.*) < x <= (.*)", rules(cut(low, right=cut(high)), number("x"))[1]).groups()
    assert list(map(float, shown)) == pytest.approx([low, high], abs=1e-10)


def test_bounds_on_one_column_are_merged():
    shape = cut(30.5, left=cut(15.5, right=cut(16.5)))
    assert rules(shape, number("x", pl.Int64)) == ["x <= 15", "x = 16", "16 < x <= 30", "x > 30"]


def test_missing_values_are_stated_on_the_one_path_that_they_take():
    shape = cut(5.0, left=cut(2.0, missing=1), right=cut(8.0))
    assert rules(shape, number("x", missing_share=0.1)) == ["x <= 2", "2 < x <= 5 or missing", "5 < x <= 8", "x > 8"]


def test_missing_or_not():
    assert rules((ThresholdSplit("x", (), 1), ROWS, ROWS), number("x")) == ["x is not missing", "x is missing"]


def test_an_ordinal_reads_as_runs():
    split = CategorySplit("x", (tuple("fedc"), tuple("ba")), 0, 0)
    shape = (split, choice("fe", "dcba"), ROWS)
    assert rules(shape, ordinal("x", list("fedcba"))) == ["x <= e", "d <= x <= c", "x >= b"]


def test_a_rule_shows_where_new_values_go():
    assert rules(choice("a", "b"), nominal("x", "ab")) == ["x = a or unseen", "x = b"]
    assert rules(choice("abcd", "e"), nominal("x", "abcde")) == ["x in {a, b, c, d} or unseen", "x = e"]


def test_a_rule_names_every_known_value_that_it_takes_unless_they_are_many():
    assert rules(choice("a", "b"), nominal("x", "abc")) == ["x in {a, c} or unseen", "x = b"]
    assert rules(choice("a", "bc"), nominal("x", "abcdefghijklmn")) == ["x not in {b, c}", "x in {b, c}"]


def test_marks_show_where_missing_and_new_values_go_at_every_split():
    by_size = ThresholdSplit("size", (1.5,), 1), ROWS, ROWS
    shape = CategorySplit("x", (("a",), ("b", "c")), missing=1, other=0), by_size, ROWS
    tree = sketch(shape, number("size"), nominal("x", "abcdefg"))
    for text in (str(tree), tree.to_dot(), tree.to_html(), tree._repr_html_()):
        assert all(words in text for words in ("a †", " 1.5 *", "* also takes missing", "† also takes new", "node 1"))
        assert re.search(r"b, c}? \*", text) and not re.search("unseen|any other|not in|!=", text)
    assert "x in {a, d, e, f, g} †" in tree.to_html()


def test_long_lists_are_whole_in_rules_and_shortened_only_in_printouts_and_pictures():
    cities = [f"city {number:02}" for number in range(40)]
    tree, whole = sketch(choice("z", cities), nominal("x", [*cities, "z"])), f"x in {{{', '.join(cities)}}}"
    scored = pl.DataFrame({"x": ["city 39"]}).select(tree.rule_expr()).item()
    assert tree.rules()["rule"][1] == tree.nodes()["condition"][2] == scored == whole
    assert whole in tree.to_html() and whole in tree._repr_html_()
    assert "… 35 more" in str(tree) and "… 36 more" in tree.to_dot()


def test_values_that_could_be_misread_are_quoted():
    values = ["", "\x1b[31m", "a *", "missing", "p,q"]
    assert (
        rules(choice("z", values), nominal("x", [*values, "z"]))[1] == r"x in {'', '\x1b[31m', 'a *', 'missing', 'p,q'}"
    )


def holds(rule, row, known):
    """Read a rule as a person would."""

    def alternative(text, name):
        value = row[name]
        missing = value is None or value != value
        if text.endswith(("missing", "anything")):
            return text.endswith("anything") or missing != text.endswith("not missing")
        if missing or text == "unseen":
            return not missing and value not in known
        text = re.sub(r"\b([a-h])\b", r"'\1'", text.replace(" = ", " == "))  # levels are in alphabetical order
        return eval(text, {}, row) and (value in known or not isinstance(value, str) or "<" not in text)

    clauses = [(clause.strip("()"), re.search("size|count|colour|grade", clause)[0]) for clause in rule.split(" and ")]
    return all(any(alternative(text, name) for text in clause.split(" or ")) for clause, name in clauses)


@pytest.mark.parametrize("seed", range(25))
def test_a_rule_is_true_of_the_row_beside_it_however_unusual_the_row(seed):
    rng, known = random.Random(seed), list("abcdefg")
    features = [number("size"), number("count", pl.Int64, 0.1), nominal("colour", known), ordinal("grade", known)]
    cuts = {"size": [0.19999999999999998, 0.30000000000000004, math.pi], "count": [0.5, 1.5, 4.0]}

    def grow(depth):
        if not depth:
            return LEAF
        name, missing, at = rng.choice(features).name, rng.randrange(2), rng.randrange(1, 7)
        values = known if name == "grade" else rng.sample(known, 6)
        if name in cuts:
            return ThresholdSplit(name, (rng.choice(cuts[name]),), missing), grow(depth - 1), grow(depth - 1)
        groups = tuple(values[:at]), tuple(values[at:])
        return CategorySplit(name, groups, missing, rng.randrange(2)), grow(depth - 1), grow(depth - 1)

    tree = build(features, grow(4))
    pools = {
        "size": [0.0, 0.2, 0.3, 0.30000000000000004, 3.141591, 4.0, math.nan, None],
        "count": [0.0, 0.25, 1.0, 1.25, 2.0, 4.0, 5.0, None],
        "colour": [*known, "h", None],
        "grade": [*known, "h", None],
    }
    rows = pl.DataFrame({name: rng.choices(pool, k=150) for name, pool in pools.items()})
    for row in rows.with_columns(tree.rule_expr()).iter_rows(named=True):
        assert holds(row["rule"], row, known), row

    usual = rows.drop_nulls(["colour", "grade"]).filter(
        pl.col("size").is_in([0.0, 4.0]),
        pl.col("count").fill_null(0) % 1 == 0,
        pl.all_horizontal(pl.col("colour", "grade") != "h"),
    )
    listed = dict(tree.rules().select("leaf", "rule").rows())
    assert all(listed[leaf] == rule for leaf, rule in usual.select(tree.leaf_expr(), tree.rule_expr()).rows())


@pytest.mark.parametrize("seed", range(12))
def test_awkward_names_values_and_dtypes_get_printable_words(seed):
    tree, rows = random_case(seed, depth=3)
    scored = rows.select(tree.leaf_expr(), tree.rule_expr())
    assert all(rule.isprintable() for rule in [*scored["rule"], *tree.to_text().split("\n")])
    assert tree.explain(rows[0])["node"][-1] == scored["leaf"][0]
    assert tree.feature_report(rows)["unseen_share"].sum() == 0
