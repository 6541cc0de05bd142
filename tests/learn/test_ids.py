"""The default leaves out columns that would win for the wrong reason."""

import numpy as np
import polars as pl
import pytest
from tables import ROW, STUMP, A, mixed_table, noise_table, with_chance

import pltree


def sorted_by_target():
    return with_chance(noise_table(300, columns=1), 0.2 + 0.6 * (A > 0)).sort("y")


@pytest.mark.parametrize(
    "counter",
    [
        ROW,
        (ROW * 2 + 1000).cast(pl.Float64),
        ROW.reverse().cast(pl.Decimal(9, 0)),
        ROW.cast(pl.Int128),
        pl.when(ROW != 5).then(ROW),
    ],
    ids=str,
)
def test_a_counter_does_not_win_on_a_sorted_table(counter):
    assert pltree.fit(sorted_by_target().with_columns(reading=counter), "y", **STUMP).used_features == ["a"]


@pytest.mark.parametrize(
    "rows, rate", [(300, 0.1 + 0.8 * (ROW > 150)), (10_000, 0.02 * (ROW > 8000))], ids=["common", "rare"]
)
def test_a_regular_time_stays_if_the_target_only_drifts_with_it(rows, rate):
    data = with_chance(noise_table(rows).with_columns(seconds=ROW * 3600), rate)
    assert pltree.fit(data, "y", **STUMP).used_features == ["seconds"]


def test_a_measurement_stays_although_the_table_is_sorted_by_it():
    prices = np.sort(np.random.default_rng(0).choice(100_000, 300, replace=False))
    data = noise_table(300).with_columns(price_index=prices, y=prices > 40_000)
    assert pltree.fit(data, "y", **STUMP).used_features == ["price_index"]


def test_a_measurement_that_never_repeats_is_no_counter():
    data = noise_table(200).with_columns(price_id=np.random.default_rng(0).choice(50_000, 200, replace=False))
    assert pltree.fit(data, "y", **STUMP).model.training.ignored == ()


def test_a_row_that_came_twice_does_not_hide_a_counter():
    data = sorted_by_target().with_columns(n=ROW)
    assert pltree.fit(pl.concat([data, data[:2]]), "y", **STUMP).used_features == ["a"]


def test_distinct_seconds_stay_if_the_target_only_drifts_with_them():
    seconds = np.random.default_rng(0).choice(20_000, 2000, replace=False)
    data = with_chance(noise_table(2000).with_columns(seconds=seconds), 0.2 + 0.6 * (pl.col("seconds") > 9000))
    assert pltree.fit(data, "y", **STUMP).used_features == ["seconds"]


DAY = pl.date(2021, 1, 1) + pl.duration(days=ROW)


@pytest.mark.parametrize("time", [ROW + 1900, ROW + 1900.0, DAY.dt.strftime("%Y%m%d").cast(pl.Int64)], ids=str)
def test_years_and_days_are_no_counters(time):
    data = with_chance(noise_table(120).with_columns(time=time), 0.1 + 0.8 * (ROW > 60))
    assert pltree.fit(data, "y", **STUMP).used_features == ["time"]


@pytest.mark.parametrize("first", [1, 1901, 18_001, 20_210_101, 202_101_010_001])
def test_numbers_that_only_start_like_them_are(first):
    assert pltree.fit(sorted_by_target().with_columns(n=ROW + first), "y", **STUMP).used_features == ["a"]


def test_a_counter_that_is_asked_for_is_used():
    assert pltree.fit(sorted_by_target().with_columns(n=ROW), "y", features=["a", "n"]).used_features == ["n"]


def test_a_time_that_only_follows_the_row_order_is_named():
    data = sorted_by_target().with_columns(loaded=(ROW * 10**6).cast(pl.Datetime))
    assert "'loaded' follows the row order" in str(pltree.fit(data, "y"))
    assert not pltree.fit(data.sample(fraction=1, shuffle=True, seed=0), "y").model.training.notes


@pytest.mark.parametrize("text", [ROW % 150 + 1000, ROW * 7 + 1000, (ROW % 150) / 8], ids=str)
def test_numbers_stored_as_text_are_named(text):
    assert "stored as text" in str(pltree.fit(noise_table(600).with_columns(income=text.cast(pl.String)), "y", **STUMP))


@pytest.mark.parametrize("spelling", ["{},345", "{}.345,50", "${}", "{},5 %", "({},000.00)"])
def test_formatted_numbers_stored_as_text_are_named(spelling):
    data = noise_table(600).with_columns(income=pl.format(spelling, ROW + 1), phone=pl.format("555-{}", ROW))
    ignored = pltree.fit(data, "y", **STUMP).model.training.ignored
    assert dict(ignored) == {"income": "numbers stored as text", "phone": "id-like"}


def test_unfit_columns_are_ignored_with_a_reason():
    data = mixed_table(400).select(
        "x",
        "flag",
        same=pl.lit(1),
        nothing=pl.lit(None),
        id=pl.format("c{}", pl.int_range(pl.len())),
        price=pl.col("w").round(2).mul(pl.col("count")).cast(pl.String),
        row_id=pl.int_range(pl.len()),
        rank=pl.int_range(pl.len()),
        zip=(pl.col("count") + 10_000).cast(pl.String),
    )
    assert dict(pltree.fit(data, "flag", **STUMP).model.training.ignored) == {
        "same": "constant",
        "nothing": "always missing",
        "id": "id-like",
        "row_id": "id-like",
        "rank": "id-like",
        "price": "numbers stored as text",
    }
