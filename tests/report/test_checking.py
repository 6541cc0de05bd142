from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from functools import partial

import polars as pl
import pytest
from random_models import LEAF, build
from scipy import stats
from sketches import number, phone_plans

from pltree import PltreeError, Tree, fit
from pltree.tree.model import Target, ThresholdSplit

TREE = phone_plans()
ROWS = pl.DataFrame(
    [
        (1, 2, "basic", "yes"),
        (1, 3, "basic", "yes"),
        (1, 4, "gold", "no"),
        (1, 5, "plus", "yes"),
        (1, 40, None, "no"),
        (2, 50, "plus", "no"),
        (2, None, "plus", "yes"),
        (None, 60, "plus", None),
    ],
    ["month", "tenure", "plan", "churn"],
    orient="row",
)
PRICES = build([number("x")], (ThresholdSplit("x", (0.5,), 0), LEAF, LEAF), Target("price", "regression", pl.Float64()))


def test_gains_accumulate_from_the_likeliest_leaf_down():
    gains = TREE.gains(ROWS)
    assert gains.select("leaf", "rows").rows() == [(2, 3), (4, 0), (3, 1), (5, 3)]
    assert gains["cumulative_share"].to_list() == pytest.approx([3 / 7, 3 / 7, 4 / 7, 1])
    assert gains["precision"].to_list() == pytest.approx([2 / 3, 2 / 3, 3 / 4, 4 / 7])
    assert gains["recall"].to_list() == pytest.approx([0.5, 0.5, 0.75, 1])
    assert gains["lift"].to_list() == pytest.approx([7 / 6, 7 / 6, 21 / 16, 1])
    assert TREE.gains(ROWS, positive="no")["leaf"].to_list() == [5, 3, 4, 2]


def test_gains_of_a_regression_tree():
    gains = PRICES.gains(pl.DataFrame({"x": [0.0, 1.0, 1.0], "price": [2, 3, 7]}))
    assert gains["prediction"].is_sorted(descending=True)
    assert dict(gains.select("leaf", "mean").rows()) == pytest.approx({1: 2, 2: 5})
    assert gains.select("cumulative_mean", "share_of_total", "lift").row(-1) == pytest.approx((4, 1, 1))


def test_leaf_report_compares_with_training_and_keeps_empty_leaves():
    report = TREE.leaf_report(ROWS)
    assert report.select("leaf", "rows", "labelled", "share", "training_share").rows() == [
        (2, 3, 3, 3 / 8, 0.2),
        (3, 1, 1, 1 / 8, 0.1),
        (4, 0, 0, 0.0, 0.05),
        (5, 4, 3, 4 / 8, 0.65),
    ]
    wilson = stats.binomtest(2, 3).proportion_ci(method="wilson")
    first = report.select("rate", "rate_low", "rate_high", "training_rate", "lift").row(0)
    assert first == pytest.approx((2 / 3, wilson.low, wilson.high, 0.75, 7 / 6))
    assert report["rate"][2] is None


@pytest.mark.parametrize("size", [2, 3, 5, 30])
def test_the_interval_of_a_mean_is_students(size):
    prices = [float(at**2) for at in range(size)]
    report = PRICES.leaf_report(pl.DataFrame({"x": 0.0, "price": prices}))
    low, high = stats.ttest_1samp(prices, 0).confidence_interval()
    assert report["mean"][0] == pytest.approx((low + high) / 2)
    assert report["mean_high"][0] - report["mean_low"][0] == pytest.approx(high - low, rel=0.02)


@pytest.mark.parametrize("by", ["month", pl.col("month") + 0])
@pytest.mark.parametrize("report", [TREE.leaf_report, TREE.feature_report])
def test_a_group_is_reported_as_if_it_came_alone(report, by):
    whole = report(ROWS, by=by)
    assert whole["month"].unique(maintain_order=True).to_list() == [1, 2, None]
    for month in (1, 2, None):
        chosen = pl.col("month").eq_missing(month)
        assert whole.filter(chosen).drop("month").equals(report(ROWS.filter(chosen)))


def test_leaf_report_goes_without_labels():
    assert TREE.leaf_report(ROWS.drop("churn")).columns == ["leaf", "rule", "rows", "share", "training_share"]
    assert TREE.leaf_report(ROWS.clear())["rows"].to_list() == [0] * 4


def test_a_weight_counts_as_repeated_rows():
    weighted = ROWS.with_columns(w=pl.Series([1, 2, 3, 0, 1, 2, 1, 1]))
    repeated = weighted[[0, 1, 1, 2, 2, 2, 4, 5, 5, 6, 7]]
    for report, columns in ((TREE.leaf_report, ["share", "rate", "lift"]), (TREE.gains, ["precision", "recall"])):
        assert report(weighted, weight="w")[columns].equals(report(repeated)[columns])


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_feature_report_finds_missing_and_unseen_values(dtype):
    report = TREE.feature_report(ROWS.drop("churn").cast({"plan": dtype, "tenure": pl.Float32}))
    assert report.rows() == [("tenure", 8, 1 / 8, 0.0, None, None, None), ("plan", 8, 1 / 8, 0.05, 1 / 8, "gold", None)]


@pytest.mark.parametrize(
    ("trained", "batch"),
    [
        (pl.Series([0.1, 0.5], dtype=pl.Float32), pl.Series([0.1, 0.5])),
        (pl.Series([Decimal("1.1"), Decimal("1.2")]), pl.Series([Decimal("1.11"), Decimal("1.20")])),
        (
            pl.Series([datetime(2020, 1, 1), datetime(2020, 1, 2)], dtype=pl.Datetime("ms")),
            pl.Series([datetime(2020, 1, 1, microsecond=5), datetime(2020, 1, 2)]),
        ),
    ],
)
def test_a_category_that_only_rounds_to_a_known_one_is_unseen_as_it_is_in_scoring(trained, batch):
    rows = pl.DataFrame({"x": trained.gather([0, 1, 1] * 50), "y": ["rare", "usual", "usual"] * 50})
    tree, today = fit(rows, "y", nominal="x", algorithm="id3"), pl.DataFrame({"x": batch.gather([0, 1] * 50)})
    assert set(tree.predict(today)["prediction"]) == {"usual"}
    assert tree.feature_report(today)["unseen_share"].to_list() == [0.5]
    assert tree.check(today).problems["check"].to_list() == ["unseen"]


@pytest.mark.parametrize(
    "report",
    [
        TREE.evaluate,
        TREE.gains,
        TREE.leaf_report,
        TREE.feature_report,
        TREE.explain,
        TREE.check,
        partial(TREE.compare, TREE),
        lambda rows: TREE.to_html(test=rows),
    ],
)
def test_the_source_runs_once(report):
    runs = []

    def source(columns, *_):
        runs.append(columns)
        yield ROWS.head(1).select(columns or ROWS.columns)

    report(pl.io.plugins.register_io_source(source, schema=ROWS.schema))
    assert len(runs) == 1


def test_a_misspelled_category_is_refused_by_a_measure_and_shown_by_a_report_on_drift():
    rows = ROWS.with_columns(pl.col("plan").replace("gold", "Basic"))
    for measure in (TREE.evaluate, TREE.gains):
        with pytest.raises(PltreeError, match="'Basic' where training had 'basic'"):
            measure(rows)
    assert TREE.feature_report(rows)["unseen_example"][1] == "Basic"
    assert TREE.leaf_report(rows).equals(TREE.leaf_report(ROWS))


def test_columns_may_have_the_names_that_reports_use():
    clash = ROWS.rename({"churn": "label"}).with_columns(leaf=1, weight=2, group=pl.col("month"))
    assert TREE.leaf_report(clash, by="group", target="label", weight="weight")["rate"][0] == pytest.approx(2 / 3)
    with pytest.raises(PltreeError, match="alias"):
        TREE.leaf_report(clash, by="leaf")


def loaded(expression, task="classification"):
    """A tree as it comes from a file, which keeps only the text of its target."""
    dtype, classes = (pl.Boolean(), (False, True)) if task == "classification" else (pl.Float64(), ())
    target = Target(expression.meta.output_name(), task, dtype, classes, expression=str(expression))
    return build([number("x")], LEAF, target)


@pytest.mark.parametrize(
    "tree, raw",
    [
        (loaded(pl.col("y") > 15), [0, 1]),
        (loaded(~pl.col("y")), [False, True]),
        (loaded(pl.col("y") & (pl.col("x") > 1)), [False, True]),
        (loaded(pl.col("y").log(), "regression"), [1.0, 2.0]),
        (loaded(pl.col("y").log().alias("y"), "regression"), [1.0, 2.0]),
    ],
)
def test_the_source_of_a_target_expression_is_never_taken_for_the_label(tree, raw):
    rows = pl.DataFrame({"y": raw})
    with pytest.raises(PltreeError, match="target="):
        tree.evaluate(rows)
    assert "lift" not in tree.leaf_report(rows)


def as_fitted(expression):
    model = loaded(expression).model
    return Tree(replace(model, target=replace(model.target, given=expression)))


@pytest.mark.parametrize("expression", [pl.col("y") > 15, (pl.col("delay") > 15).alias("y")])
def test_a_column_that_must_be_the_result_of_the_expression_is_the_label(expression):
    rows = pl.DataFrame({"y": [True, True, True, False]})
    for tree in (loaded(expression), as_fitted(expression)):
        assert tree.leaf_report(rows)["rate"][0] == 0.75


def test_a_tree_that_has_its_expression_computes_labels_where_it_can():
    late = pl.col("delay") > 15
    tree = as_fitted(late)
    assert tree.leaf_report(pl.DataFrame({"delay": [0, 20, None]}))["rate"][0] == 0.5
    assert "rate" not in tree.leaf_report(pl.DataFrame({"x": [1.0]}))
    with pytest.raises(PltreeError, match="dealy"):
        tree.leaf_report(pl.DataFrame({"delay": [0]}), target=pl.col("dealy") > 15)
