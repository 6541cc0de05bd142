import ast
import subprocess
import sys
from decimal import Decimal

import polars as pl
import pytest
from random_models import LEAF, build, fan, generated, staircase, stump, walk

import pltree
from pltree.tree.model import MAX_DEPTH, Feature, Target, ThresholdSplit


@pytest.fixture(scope="module")
def late_flights(flights):
    late = pl.col("arr_delay") > 15
    rows = flights.select("time_hour", "carrier", "dest", "dep_time", day=pl.date("year", "month", "day"), late=late)
    return pltree.fit(rows, "late", algorithm="cart", max_depth=5), rows.head(2000)


def wide(dtype, values):
    return fan(dtype, values), pl.DataFrame({"x": [values[0], values[-1], values[-1] * 2, None]})


def test_the_module_needs_only_polars_and_is_formatted(late_flights):
    source = late_flights[0].to_python()
    imports = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Import | ast.ImportFrom)]
    assert {getattr(node, "module", None) or node.names[0].name for node in imports} == {"polars"}
    for command in (["format", "--diff"], ["check", "--select=E,F,I,B"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--isolated", "--no-cache", "-"]
        done = subprocess.run(ruff, input=source, text=True, capture_output=True)
        assert done.returncode == 0, done.stdout


def test_a_test_reads_as_the_tree_s_own():
    shape = (ThresholdSplit("Bill Length", (43.25,), 1), LEAF, LEAF)
    source = build([Feature("Bill Length", "continuous", pl.Float64())], shape).to_python()
    assert "pl.when((bill_length <= 43.25).fill_null(False)).then(1).otherwise(2)" in source


def test_a_cut_on_integers_reads_as_the_rule_and_places_floats_as_the_tree_does():
    tree, rows = stump(pl.Int64(), -3.5, 22.5, 30.0), pl.DataFrame({"x": [-3.5, -3.4, 22.5, 22.6, 30.1]})
    assert all(f"x <= {cut})" in tree.to_python() for cut in ("-4 + 0.5", "22 + 0.5", "30"))
    assert rows.select(generated(tree).leaf())["leaf"].to_list() == [1, 2, 2, 3, 4]


def test_a_threshold_is_built_in(late_flights):
    tree, rows = late_flights
    expected = rows.select(tree.expr(threshold=0.2))
    assert rows.select(generated(tree, threshold=0.2).prediction()).equals(expected)
    assert not expected.equals(rows.select(tree.expr()))


def test_names_and_values_stay_text():
    code = '"""\'\'\'\n\\"); raise SystemExit #'
    for name in (code, "pl", "float", "leaf", "node", "_number", "class", "1st", "²", "PREDICTIONS"):
        shape = (ThresholdSplit(name, (-float("inf"),), 1), LEAF, LEAF)
        target = Target(code, "classification", pl.Enum([code, "\u2028"]), (code, "\u2028"))
        tree = build([Feature(name, "continuous", pl.Float64())], shape, target)
        rows, module = pl.DataFrame({name: [-float("inf"), 0.0]}), generated(tree)
        assert rows.select(module.prediction(), module.probability()).equals(
            rows.select(tree.expr(), tree.proba_expr())
        )


@pytest.mark.parametrize(
    "dtype, label",
    [
        (pl.Boolean(), True),
        (pl.UInt64(), 2**64 - 1),
        (pl.Float32(), 0.5),
        (pl.Categorical(), "a"),
        (pl.Decimal(5, 2), Decimal("1.10")),
        (pl.Date(), 5),
        (pl.Time(), 5),
        (pl.Duration("ms"), 5),
        (pl.Datetime("ns", "Asia/Seoul"), 5),
    ],
)
@pytest.mark.parametrize("height", [0, 3])
def test_one_leaf_predicts_the_target_s_dtype_for_every_row(dtype, label, height):
    tree, rows = build([], LEAF, Target("y", "classification", dtype, (label,))), pl.DataFrame({"x": range(height)})
    found = rows.select(generated(tree).prediction())
    assert found.dtypes == [dtype]
    assert found.equals(rows.select(tree.expr()))


def test_regression_has_no_probability():
    tree = build([], LEAF, Target("y", "regression", pl.Int64()))
    assert pl.DataFrame({"x": [1]}).select(generated(tree).prediction()).item() == tree.model.root.estimate[0]
    with pytest.raises(ValueError, match="regression"):
        generated(tree).probability()


LARGE = {
    "deep": lambda: staircase(MAX_DEPTH // 8),
    "many texts": lambda: wide(pl.String(), [f"v{n}" for n in range(6000)]),
    "many big codes": lambda: wide(pl.Int64(), range(2**60, 2**60 + 100)),
    "codes that round to a known one": lambda: (
        fan(pl.Int64(), range(2**60, 2**60 + 100)),
        pl.DataFrame({"x": [2**60 - 1, 2**60, 2**60 + 100, None]}),
    ),
    "big codes as floats": lambda: (
        fan(pl.Int64(), range(2**60, 2**60 + 100)),
        pl.DataFrame({"x": [2.0**60, 2.0**61, None]}),
    ),
    "many cuts": lambda: (stump(pl.Int64(), *(n + 0.5 for n in range(100))), pl.DataFrame({"x": [*range(102), None]})),
}


@pytest.mark.parametrize("make", LARGE.values(), ids=LARGE)
def test_a_large_tree_runs(make):
    tree, rows = make()
    assert rows.select(generated(tree).leaf())["leaf"].to_list() == walk(tree, rows)


def test_real_and_large_trees_run_on_polars_1(on_old_polars, late_flights):
    pairs = [late_flights, staircase(300), *(make() for name, make in LARGE.items() if name != "deep")]
    for (tree, rows), found in zip(pairs, on_old_polars(pairs), strict=True):
        assert [leaf for leaf, *_ in found] == walk(tree, rows)
