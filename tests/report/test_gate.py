"""`check` passes honest batches of any size, and names what is wrong with the others."""

import json
import math
from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from sketches import nominal, number, sketch, steered

import pltree
from pltree import PltreeError
from pltree.tree.model import CategorySplit, ThresholdSplit

HOUR, DISTANCE, CARRIER = pl.col("hour"), pl.col("distance"), pl.col("carrier")
FEATURES = ["hour", "distance", "carrier"]


def every(nth):
    return pl.int_range(pl.len()) % nth == 0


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
    return tree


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
    assert "seasonal=" in str(tree.check(batch))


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
    tree = pltree.fit(rows, "y", features="day", algorithm="cart")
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


@pytest.mark.parametrize("rows, gaps, ok", [(3, 3, True), (10, 10, False), (100, 10, True), (10_000, 1000, False)])
def test_a_small_batch_is_allowed_its_luck(rows, gaps, ok):
    batch = pl.DataFrame({"x": [None] * gaps + [0.0, 1.0] * ((rows - gaps) // 2)}, {"x": pl.Float64})
    assert stump(ThresholdSplit("x", (0.5,), 0), number("x")).check(batch).ok == ok


def applicants(rows, seed):
    random = np.random.default_rng(seed)
    people = pl.DataFrame(
        {
            "loan": random.lognormal(6, 1, rows),
            "age": random.integers(21, 80, rows),
            "born": pl.Series(random.integers(-7000, 8000, rows)).cast(pl.Date),
        }
    )
    risks = (pl.col("loan") > 400) + (pl.col("age") < 40).cast(int) + (pl.col("born") > date(1975, 1, 1))
    return people.with_columns(risk=risks.cast(pl.Float64))


@pytest.fixture(scope="module")
def lender():
    return pltree.fit(applicants(10_000, 0), "risk", algorithm="cart")


@pytest.mark.parametrize(
    "name, filler, nth, words",
    [
        ("loan", -999, 5, "20.0% of the values are outside"),
        ("age", 0, 5, "20.0% of the values are outside 21 to 79, against none"),
        ("age", 99, 10, "10.0% of the values are outside 21 to 79"),
        ("age", 30, 1, "all of the values are below the lower quartile, 35, against at most 25.0%"),
        ("born", date(1970, 1, 1), 1, "all of the values are between the quartiles"),
        ("born", date(1900, 1, 1), 1, "far outside"),
        ("born", date(1948, 1, 1), 5, "are outside"),
        ("born", date(2026, 1, 1), 1, "far outside"),
        ("born", date(9999, 12, 31), 5, "far outside"),
    ],
)
def test_a_filler_for_missing_values_is_stopped(lender, name, filler, nth, words):
    batch = applicants(2000, 1)
    assert (lender.check(batch).ok, lender.check(batch).notes) == (True, ())
    verdict = lender.check(batch.with_columns(pl.when(~every(nth)).then(name).otherwise(filler)))
    assert found(verdict) == [("range", name)]
    assert words in str(verdict)


def test_dates_are_excused_only_where_they_run_on(lender):
    later = applicants(2000, 1).with_columns(pl.when(every(2)).then("born").otherwise(date(1995, 1, 1)))
    assert lender.check(later).ok
    assert "'born' run on past training's end" in lender.check(later).notes[0]
    filled = later.with_columns(pl.when(~every(2)).then("born").otherwise(date(1970, 1, 1)))
    assert found(lender.check(filled)) == [("range", "born")]


def test_dates_may_run_on_but_not_back_without_percentiles(lender):
    batches = [applicants(500, 1).with_columns(born=date(year, 1, 1)) for year in (1995, 1900)]
    assert [found(as_format_1(lender).check(batch)) for batch in batches] == [[], [("range", "born")]]


def test_a_seasonal_feature_may_move_within_its_range_but_not_break(lender):
    young = applicants(4000, 1).filter(pl.col("age") < 30)
    assert "pass seasonal='age'" in lender.check(young).problems["message"].item()
    assert lender.check(young, seasonal="age").ok
    assert lender.check(young, seasonal="age").notes == ("Moves of 'age' within training's range were not checked.",)
    age = pl.col("age")
    for change in (age * 100, age / 100, pl.when(every(2)).then(age)):
        verdict = lender.check(young.with_columns(change), seasonal=["age"])
        assert verdict.problems["feature"].to_list() == ["age"]
        assert "seasonal=" not in str(verdict)
    with pytest.raises(PltreeError, match="seasonal= names 'aeg'"):
        lender.check(young, seasonal="aeg")


def test_a_seasonal_category_may_take_over_but_not_be_new(tree, batch):
    assert "seasonal='carrier'" in str(tree.check(batch.filter(carrier="EV").head(200).vstack(batch.head(20))))
    verdicts = [tree.check(batch.with_columns(carrier=pl.lit(code)), seasonal="carrier") for code in ("EV", "??")]
    assert [("unseen", "carrier") in found(verdict) for verdict in verdicts] == [False, True]
    assert "carrier" not in verdicts[0].problems["feature"]


def test_a_verdict_names_the_tests_that_were_off(lender):
    batch = applicants(100, 1)
    assert lender.check(batch, ignore="age").notes == ("Only the schema of 'age' was checked.",)
    assert "shares were not checked" in lender.check(batch.head(10)).notes[0]
    assert "until the schema is mended" in lender.check(batch.drop("age")).notes[0]


@pytest.mark.parametrize("unlabelled, passes", [(0.0, [True, False]), (0.6, [True, True]), (None, [True, True])])
def test_unlabelled_rows_excuse_the_gaps_that_they_had(unlabelled, passes):
    tree = stump(ThresholdSplit("x", (0.5,), 0), number("x"), rows_without_target=10_000)
    tree = steered(tree, features={"x": {"unlabelled_missing_share": unlabelled}})
    whole = pl.select(x=pl.int_range(3000) % 2 * 1.0)
    verdicts = [tree.check(rows) for rows in (whole, whole.with_columns(pl.when(~every(3)).then("x")))]
    assert [verdict.ok for verdict in verdicts] == passes
    assert ("rows without a target" in str(verdicts[1])) == (unlabelled is None)


def test_gaps_that_are_excused_are_no_shift():
    tree = stump(ThresholdSplit("x", (0.5,), 0), number("x"), left=1000, right=9000, rows_without_target=10_000)
    tree = steered(tree, features={"x": {"unlabelled_missing_share": 1.0}})
    assert tree.check(pl.DataFrame({"x": [None] * 1000 + [0.0] * 100 + [1.0] * 900})).ok


def test_too_few_gaps_are_told_as_missing_values():
    tree = stump(ThresholdSplit("x", (0.5,), 0), number("x", missing_share=0.3))
    assert "none of the values are missing, against 30.0%" in str(tree.check(pl.DataFrame({"x": [0.0, 1.0] * 500})))


def test_a_tree_from_counts_expects_the_cases_that_were_counted():
    cells = {"plan": ["a", "a", "b", "b"], "left": [True, False, True, False], "n": [6000, 3000, 100, 900]}
    table = pl.DataFrame(cells)
    tree = steered(pltree.fit(table, "left", weight="n", algorithm="cart"), weights_are_counts=True)
    batches = [pl.DataFrame({"plan": ["a"] * many + ["b"] * (1000 - many)}) for many in (900, 500, 0)]
    assert [tree.check(batch).ok for batch in batches] == [True, False, False]
    assert found(tree.check(batches[0].vstack(pl.DataFrame({"plan": ["c"] * 100})))) == [("unseen", "plan")]
    assert tree.check(pl.concat([table] * 100)).ok


@pytest.mark.parametrize(
    "start, dtype",
    [
        (17 * 10**17, pl.Int64),
        (-17 * 10**17, pl.Int64),
        (2**64 - 10_000, pl.UInt64),
        (17 * 10**17, pl.Datetime("ns")),
        (10**30, pl.Int128),
        (Decimal(10**20), pl.Decimal(30, 2)),
    ],
    ids=str,
)
def test_huge_numbers_are_compared_exactly(start, dtype):
    def batch(shift):
        return pl.DataFrame({"x": pl.Series([start + shift + at % 100 for at in range(1000)], dtype=dtype)})

    tree = pltree.fit(batch(0).with_columns(y=pl.int_range(1000) % 100 > 50), "y", algorithm="cart")
    assert [found(tree.check(batch(shift))) for shift in (0, -30)] == [[], [("range", "x")]]
    assert [tree.feature_report(batch(shift))["outside_share"].item() for shift in (0, 30)] == [0, 0.3]


@pytest.mark.parametrize("dtype, end", [(pl.Date, 2**31 - 1), (pl.Datetime("us"), 2**63 - 1)], ids=str)
@pytest.mark.parametrize("sign", [1, -1])
def test_dates_without_end_pass_only_if_training_had_them(dtype, end, sign):
    row = pl.int_range(600)
    rows = pl.select(ends=pl.when(row % 3 == 0).then(sign * end).otherwise(18_000 + row).cast(dtype), y=row % 3 == 0)
    assert pltree.fit(rows, "y", algorithm="cart").check(rows).ok
    finite = rows.remove("y").with_columns(y=pl.int_range(400) > 200)
    assert found(pltree.fit(finite, "y", algorithm="cart").check(rows)) == [("range", "ends")]
