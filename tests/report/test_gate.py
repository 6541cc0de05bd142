"""`check` passes honest batches of any size, and names what is wrong with the others."""

import json
import math
from datetime import date, timedelta

import polars as pl
import pytest
from scipy import stats
from sketches import nominal, number, sketch, steered

import pltree
from pltree import PltreeError
from pltree.report.gate import chance
from pltree.tree.model import PERCENTILES, CategorySplit, ThresholdSplit
from pltree.tree.values import to_values

HOUR, DISTANCE, CARRIER = pl.col("hour"), pl.col("distance"), pl.col("carrier")
FEATURES = ["hour", "distance", "carrier"]


def every(nth):
    return pl.int_range(pl.len()) % nth == 0


def with_percentiles(tree, rows):
    def of(name):
        values = rows[name].drop_nulls().sort()
        return tuple(to_values(values.gather([level * (len(values) - 1) // 100 for level in PERCENTILES])))

    numbers = [feature.name for feature in tree.model.used_features if feature.kind == "continuous"]
    return steered(tree, features={name: {"percentiles": of(name)} for name in numbers})


def as_format_1(tree):
    return steered(tree, features={name: {"percentiles": ()} for name in tree.features})


def found(verdict):
    return verdict.problems.select("check", "feature").rows()


@pytest.fixture(scope="module")
def batch(flights):
    return flights.filter(month=7).select(FEATURES)


@pytest.fixture(scope="module")
def tree(flights):
    rows = flights.filter(pl.col("month") <= 6).drop_nulls("arr_delay")
    tree = pltree.fit(
        rows, pl.col("arr_delay") > 15, features=FEATURES, algorithm="cart", max_depth=5, min_samples_leaf=300
    )
    assert set(tree.used_features) == set(FEATURES)
    return with_percentiles(tree, rows)


@pytest.mark.parametrize("size", [1, 10, 100, 1000])
def test_honest_samples_pass(tree, batch, size):
    for seed in range(8):
        assert tree.check(batch.sample(size, seed=seed)).ok
        assert as_format_1(tree).check(batch.sample(size, seed=seed)).ok


def test_a_huge_batch_does_not_fail_on_a_trifle(tree, batch):
    verdict = tree.check(pl.concat([batch.lazy()] * 100))
    assert (verdict.ok, bool(verdict), verdict.rows, verdict.notes) == (True, True, 100 * batch.height, ())
    assert str(verdict) == f"The batch of {verdict.rows:,} rows passed the check."
    verdict.raise_if_failed()


@pytest.mark.parametrize("size", [100, 5000])
@pytest.mark.parametrize(
    "change, problem",
    [
        (HOUR * 100, ("range", "hour")),
        (HOUR / 24, ("range", "hour")),
        (-HOUR, ("range", "hour")),
        (DISTANCE / 1000, ("range", "distance")),
        (DISTANCE * 0, ("range", "distance")),
        (pl.when(~every(4)).then(HOUR).otherwise(-999), ("range", "hour")),
        (HOUR / ~every(4), ("range", "hour")),
        (pl.when(every(2)).then(HOUR), ("missing", "hour")),
        (pl.when(every(2)).then(HOUR).otherwise(math.nan), ("missing", "hour")),
        (pl.lit(None).alias("carrier"), ("missing", "carrier")),
        (CARRIER + "-2", ("unseen", "carrier")),
        (pl.lit("EV").alias("carrier"), ("shift", "carrier")),
        (HOUR.cast(pl.String), ("schema", "hour")),
    ],
    ids=str,
)
def test_a_broken_column_is_named_and_no_other(tree, batch, size, change, problem):
    verdict = tree.check(batch.sample(size, seed=0).with_columns(change))
    assert found(verdict)[0] == problem
    assert problem[1] in str(verdict)
    assert problem[0] == "shift" or found(verdict) == [problem]


def test_a_few_strays_pass_and_more_do_not(tree, batch):
    assert tree.check(batch.with_columns(pl.when(~every(1000)).then(HOUR).otherwise(9999))).ok
    assert not tree.check(batch.with_columns(pl.when(~every(50)).then(HOUR).otherwise(9999))).ok


def test_what_predict_refuses_does_not_pass(tree, batch):
    misspelled = batch.with_columns(pl.when(every(70)).then(CARRIER.str.to_lowercase()).otherwise(CARRIER))
    assert "spelled otherwise" in str(tree.check(misspelled))


@pytest.mark.parametrize("change", [HOUR * 100, HOUR / 24, DISTANCE / 1000], ids=str)
def test_a_model_without_percentiles_checks_its_cuts(tree, batch, change):
    verdict = as_format_1(tree).check(batch.with_columns(change))
    assert found(verdict) == [("range", change.meta.output_name())]
    assert "only its cuts were used" in verdict.notes[0]


def test_a_failure_is_told_in_every_form(tree, batch):
    verdict = tree.check(batch.drop("carrier").with_columns(HOUR * 100))
    assert found(verdict) == [("schema", "carrier"), ("range", "hour")]
    assert not verdict
    assert json.loads(json.dumps(verdict.to_dict()))["problems"] == verdict.problems.to_dicts()
    with pytest.raises(
        PltreeError, match="'hour': all of the values are far outside 5 to 23, against none in training"
    ):
        verdict.raise_if_failed()


def test_an_empty_batch_fails(tree, batch):
    assert found(tree.check(batch.clear())) == [("rows", None)]


def test_a_spoiled_csv_is_a_verdict_too(tree, batch, tmp_path):
    batch.head(50).with_columns(pl.when(~every(9)).then(HOUR.cast(pl.String)).otherwise(pl.lit("?"))).write_csv(
        tmp_path / "b.csv"
    )
    assert "'hour'" in tree.check(tmp_path / "b.csv").problems.filter(check="schema")["message"].item()


def test_ignore_and_tolerance(tree, batch):
    assert tree.check(batch.with_columns(HOUR * 100), ignore="hour").ok
    gaps = batch.with_columns(pl.when(~every(20)).then(HOUR))
    assert [tree.check(gaps, tolerance=tolerance).ok for tolerance in (1, 2)] == [False, True]
    for options, message in (({"ignore": ["huor"]}, "'huor'.*'hour'"), ({"tolerance": 0}, "above 0")):
        with pytest.raises(PltreeError, match=message):
            tree.check(batch, **options)


def stump(split, feature, left=5000, right=5000, **training):
    return sketch((split, [left, 0], [0, right]), feature, **training)


def test_many_small_shifts_add_up():
    def halves(depth):
        return (ThresholdSplit(str(depth), (0.5,), 0), halves(depth - 1), halves(depth - 1)) if depth else [500, 500]

    tree, row = sketch(halves(4), *(number(str(depth)) for depth in range(1, 5))), pl.int_range(10_000)
    batch = pl.select(**{str(depth + 1): (row // 10**depth % 10 < 7).cast(pl.Float64) for depth in range(4)})
    assert found(tree.check(batch)) == [("shift", None)]


def test_missing_values_may_not_vanish_and_may_come_with_rows_that_had_no_target():
    split, half = ThresholdSplit("x", (0.5,), 0), pl.select(x=pl.int_range(2000) % 2 * 1.0)
    assert found(stump(split, number("x", missing_share=0.3)).check(half)) == [("missing", "x")]
    gaps = half.with_columns(pl.when(~every(10)).then("x"))
    assert [stump(split, number("x"), rows_without_target=rows).check(gaps).ok for rows in (0, 1100)] == [False, True]


@pytest.mark.parametrize("categories, ok", [(10, False), (2000, True)])
def test_new_values_are_expected_of_a_column_with_many(categories, ok):
    tree = stump(CategorySplit("x", (("0",), ("1",)), 0, 0), nominal("x", map(str, range(categories))))
    assert tree.check(pl.DataFrame({"x": ["new", "0", "0", "1", "1", "1"] * 500})).ok == ok


def test_the_new_values_of_such_a_column_are_no_shift():
    tree = stump(CategorySplit("x", (("0",), ("1",)), 0, 0), nominal("x", map(str, range(8000))))
    assert tree.check(pl.DataFrame({"x": ["new"] * 7 + ["0", "1"]}).sample(5000, with_replacement=True, seed=0)).ok


def test_a_column_that_is_mostly_zero_may_not_become_all_zero():
    tree = stump(ThresholdSplit("x", (500.0,), 0), number("x"), left=9500, right=500)
    tree = steered(tree, features={"x": {"percentiles": (0.0, 0.0, 0.0, 0.0, 0.0, 9000.0, 99_000.0)}})
    batches = [pl.DataFrame({"x": [0.0] * (5000 - large) + [1000.0] * large}) for large in (250, 50, 0)]
    assert [found(tree.check(batch)) for batch in batches] == [[], [], [("range", "x")]]


def test_infinities_are_fine_if_training_had_them():
    tree, batch = (
        stump(ThresholdSplit("x", (0.5,), 0), number("x")),
        pl.DataFrame({"x": [0.0, 0.0, 1.0, math.inf] * 500}),
    )
    for share, ok in ((0.0, False), (0.25, True)):
        known = {"percentiles": (0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 1.0), "infinite_share": share}
        assert steered(tree, features={"x": known}).check(batch).ok == ok


def test_float32_rounding_puts_no_value_outside():
    tree = stump(ThresholdSplit("x", (0.05,), 0), number("x"))
    tree = steered(tree, features={"x": {"percentiles": (0.0, 0.0, 0.0, 0.0, 0.1, 0.1, 0.1)}})
    assert tree.check(pl.DataFrame({"x": [0.0, 0.1] * 500}, {"x": pl.Float32})).ok


def test_a_batch_may_be_like_the_weighted_population_or_like_the_rows():
    tree = stump(ThresholdSplit("x", (0.5,), 0), number("x"), weight="w")
    tree = steered(tree, nodes={0: {"weight": 100.0}, 1: {"weight": 90.0}, 2: {"weight": 10.0}})
    batches = [pl.DataFrame({"x": [0.0] * left + [1.0] * (1000 - left)}) for left in (900, 500, 100)]
    assert [tree.check(batch).ok for batch in batches] == [True, True, False]


def test_people_are_like_the_table_that_counted_them():
    tree = stump(ThresholdSplit("x", (0.5,), 0), number("x", missing_share=0.3), weight="w", weights_are_counts=True)
    weights = {0: {"weight": 1e6}, 1: {"weight": 990_000.0}, 2: {"weight": 10_000.0}}
    tree = steered(tree, weights, {"x": {"percentiles": (0.0, 0.0, 0.2, 0.5, 0.8, 1.0, 1.0)}})
    assert tree.check(pl.DataFrame({"x": [0.0] * 990 + [1.0] * 10})).ok
    assert found(tree.check(pl.DataFrame({"x": [None] * 1000}))) == [("missing", "x")]


@pytest.mark.parametrize("trained, arrives", [(pl.Date, pl.Date), (pl.Datetime("us"), pl.Datetime("ms"))])
def test_time_may_move_on_but_not_jump(trained, arrives):
    days = pl.DataFrame({"day": pl.date_range(date(2024, 1, 1), date(2024, 12, 31), eager=True)}).cast(trained)
    rows = days.with_columns(y=pl.col("day").dt.month() > 6)
    tree = with_percentiles(pltree.fit(rows, "y", features="day", algorithm="cart"), rows)
    nights = [date(2025, 1, 1) + timedelta(later) for later in (30, -20_089, 36_500)]
    assert [tree.check(pl.DataFrame({"day": [night] * 500}).cast(arrives)).ok for night in nights] == [
        True,
        False,
        False,
    ]


def test_feature_report_shows_numbers_outside_those_of_training(tree, batch):
    report = tree.feature_report(batch.with_columns(HOUR * 100))
    assert dict(report.select("feature", "outside_share").rows()) == {
        "hour": 1,
        "distance": pytest.approx(0, abs=0.001),
        "carrier": None,
    }


def test_a_single_leaf_takes_any_rows():
    assert sketch([1, 3], number("x")).check(pl.DataFrame({"leaf": [1], "rows": [2]})).ok


@pytest.mark.parametrize("rows", [1, 5, 100, 3000])
@pytest.mark.parametrize("allowed", [0.001, 0.02, 0.5, 0.99])
def test_a_false_alarm_is_as_rare_as_promised(rows, allowed):
    first = next((hits for hits in range(rows + 1) if chance.exceeds(hits, rows, allowed)), rows + 1)
    assert stats.binom.sf(first - 1, rows, allowed) <= math.exp(-chance.SURPRISE)
    assert stats.binom.sf(first - 3, rows, allowed) > math.exp(-chance.SURPRISE) / 50
