"""`round_to` and `cuts`: the best of the allowed thresholds is found, and is shown as it was asked for."""

import datetime as dt
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from steering import assert_true_counts, fit, loans, reloaded

import pltree
from pltree.tree.values import to_values

ROWS, RNG = 400, np.random.default_rng(0)
HUNDREDTHS = pl.Series(RNG.integers(-150, 150, ROWS))
FLOATS = pl.Series([number / 100 for number in HUNDREDTHS])
TENTHS = [number / 10 for number in range(-20, 21)]
DAYS = pl.Series(RNG.integers(-200, 200, ROWS)).cast(pl.Date)
MOMENTS = pl.Series(1_709_000_000_000 + RNG.integers(0, 24 * 30, ROWS) * 3_600_000).cast(pl.Datetime("ms"))
NEW_YORK = ZoneInfo("America/New_York")
DAY_ENDS = [dt.datetime(2024, 2, 20, 23, 59, 59, 999_000) + dt.timedelta(days) for days in range(50)]
MONTH_ENDS = [dt.date(year, month, 1) - dt.timedelta(1) for year in (1969, 1970) for month in range(1, 13)]

# A column, a step, and the thresholds that it allows.
STEPS = {
    "integers": (HUNDREDTHS, 25, list(range(-200, 200, 25))),
    "integers in halves": (HUNDREDTHS, 12.5, [number * 12.5 for number in range(-15, 15)]),
    "unsigned": ((HUNDREDTHS + 150).cast(pl.UInt16), 20, list(range(0, 320, 20))),
    "huge": (HUNDREDTHS + 10**18, 10, [10**18 + number for number in range(-160, 160, 10)]),
    "floats": (FLOATS, 0.1, TENTHS),
    "odd floats": (FLOATS.clone().scatter(range(30), [float("inf"), -float("inf"), float("nan")] * 10), 0.1, TENTHS),
    "narrow floats": (FLOATS.cast(pl.Float32), 0.25, [number / 4 for number in range(-8, 9)]),
    "decimals": (FLOATS.cast(pl.Decimal(6, 2)), 0.1, [Decimal(number) / 10 for number in range(-20, 21)]),
    "months": (DAYS, "1mo", MONTH_ENDS),
    "weeks": (DAYS, "1w", [dt.date(1970, 1, 4) + dt.timedelta(weeks=weeks) for weeks in range(-40, 40)]),
    "days": (MOMENTS, dt.timedelta(days=1), DAY_ENDS),
    "local days": (
        MOMENTS.dt.convert_time_zone(NEW_YORK.key),
        "1d",
        [end.replace(tzinfo=NEW_YORK) for end in DAY_ENDS],
    ),
    "times": (MOMENTS.dt.time(), "3h", [dt.time(hour) for hour in range(0, 24, 3)]),
    "durations": (
        (HUNDREDTHS * 60_000).cast(pl.Duration("ms")),
        "15m",
        [dt.timedelta(minutes=15 * n) for n in range(-11, 11)],
    ),
}


def squared_error(y, sides):
    return sum(((y[side] - y[side].mean()) ** 2).sum() for side in sides if side.any())


def least_error(x, y, allowed):
    """Of every allowed threshold, with the missing values on either side."""
    missing = np.array([value is None or value != value for value in x])
    lefts = [np.array([not gap and value <= cut for value, gap in zip(x, missing, strict=True)]) for cut in allowed]
    return min(squared_error(y, (side, ~side)) for left in lefts for side in (left, left | missing))


@pytest.mark.parametrize("option", ["round_to", "cuts"])
@pytest.mark.parametrize("x, step, allowed", STEPS.values(), ids=STEPS)
def test_the_best_allowed_threshold_is_found(option, x, step, allowed, tmp_path):
    x = pl.select(pl.when(~pl.int_range(len(x)).is_in([50, 60, 70])).then(x)).to_series()
    y = np.sin(x.rank("average").fill_null(0).to_numpy() / 45) + np.random.default_rng(1).normal(size=ROWS) / 3
    data, allowed = pl.DataFrame({"x": x, "y": y}), allowed if option == "round_to" else allowed[::2]
    tree = pltree.fit(
        data, "y", algorithm="cart", max_depth=2, **{option: {"x": step if option == "round_to" else allowed}}
    )
    left = data.select(tree.node_filter(1)).to_series().to_numpy()
    assert squared_error(y, (left, ~left)) == pytest.approx(least_error(x.to_list(), y, allowed))
    exact = to_values(pl.Series(allowed).cast(x.dtype)) if x.dtype.is_temporal() else allowed
    assert {cut for node in tree.model.nodes if node.split for cut in node.split.cuts} <= set(exact)
    assert_true_counts(tree, data)
    assert reloaded(tree, tmp_path) == tree


def test_three_tenths_are_written_as_such():
    data = pl.DataFrame({"x": FLOATS, "y": FLOATS > 0.3})
    tree = pltree.fit(data, "y", round_to={"x": 0.1})
    assert tree.rules()["rule"].to_list() == ["x <= 0.3", "x > 0.3"]
    assert tree.nodes()["threshold"][0] == 0.3
    assert all("<= 0.3" in text and "0.30" not in text for text in (tree.to_sql(output="leaf"), tree.to_python()))


@pytest.mark.parametrize("method", [{}, {"max_bins": 4}, {"algorithm": "c45"}, {"algorithm": "id3", "discretize": 5}])
def test_every_search_keeps_to_the_grid(method):
    data = loans(1_000)
    tree = fit(
        data,
        "bad",
        features=["amount", "age"],
        round_to={"amount": 1_250},
        cuts={"age": [25, 40, 65]},
        max_depth=3,
        **method,
    )
    cuts = {
        name: {cut for n in tree.model.nodes if n.split and n.split.feature == name for cut in n.split.cuts}
        for name in ("amount", "age")
    }
    assert {cut % 1_250 for cut in cuts["amount"]} == {0}
    assert set() < cuts["age"] <= {25, 40, 65}
    assert_true_counts(tree, data)


def test_rows_that_share_a_step_are_not_taken_for_copies(penguins):
    grids = {"round_to": {"body_mass_g": 250}, "cuts": {"bill_depth_mm": [15, 16.5, 18]}}
    tree = pltree.fit(penguins, "sex", features=["species", "body_mass_g", "bill_depth_mm"], max_depth=1, **grids)
    assert tree.model.effective_rows(tree.model.root) > 0.9 * tree.model.root.rows


def test_rank_splits_shows_what_else_a_node_could_have_had():
    data, options = loans(1_000), {"round_to": {"amount": 500}, "monotone": {"age": -1}, "algorithm": "cart"}
    tree = fit(data, "bad", max_depth=2, start=("purpose", ["car"]), **options)
    ranking = pltree.rank_splits(data.filter(tree.node_filter(1)), "bad", features=tree.features, **options)
    assert ranking["feature", "threshold"].row(0) == tree.nodes()["feature", "threshold"].row(1)
    assert ranking.filter(feature="amount")["threshold"].item() % 500 == 0


@pytest.mark.parametrize("dtype", [pl.Datetime("ms"), pl.Datetime("ns", "Asia/Seoul")], ids=str)
def test_midnight_belongs_to_the_period_that_it_starts(dtype):
    days = pl.datetime_range(
        dt.date(2024, 1, 1), dt.date(2024, 3, 31), "1d", time_unit=dtype.time_unit, time_zone=dtype.time_zone
    )
    data = pl.select(x=days).with_columns(y=pl.col("x").dt.month() > 1)
    tree = pltree.fit(data, "y", round_to={"x": "1mo"}, algorithm="cart")
    assert [leaf.rows for leaf in tree.model.leaves] == [31, 60]
    assert_true_counts(tree, data)


@pytest.mark.parametrize("grid", [{"cuts": {"x": [0.3, 0.7]}}, {"round_to": {"x": 0.1}}], ids=list)
@pytest.mark.parametrize("cut", [0.3, 0.7])  # as a Float32, the one is a little more and the other a little less
def test_a_cut_on_narrow_floats_selects_the_rows_that_a_filter_does(grid, cut):
    data = pl.DataFrame({"x": pl.Series(TENTHS, dtype=pl.Float32)}).with_columns(y=pl.col("x") <= cut)
    tree = pltree.fit(data, "y", algorithm="cart", **grid)
    assert tree.rules()["rule"].to_list() == [f"x <= {cut}", f"x > {cut}"]
    assert data.filter(tree.node_filter(1)).equals(data.filter("y"))
    assert_true_counts(tree, data)
