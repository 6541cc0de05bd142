"""`max_bins` and `discretize`, on every continuous dtype."""

import datetime as dt
import math
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from tables import RISING, STEP, assert_counts_match_scoring, mixed_table, predictions

import pltree


@pytest.mark.parametrize("x", RISING.values(), ids=RISING)
def test_binned_rows_are_scored_as_they_were_counted(x):
    data = pl.select(step=pl.int_range(0, 120_000, 401)).select(x=pl.when(STEP % 11 > 0).then(x), y=STEP * STEP % 7 > 2)
    assert_counts_match_scoring(pltree.fit(data, "y", algorithm="cart", max_bins=16, max_depth=4), data)


def test_a_flag_too_rare_for_the_sample_is_found():
    data = pl.select(x=(pl.int_range(1_000_000) % 100_003 == 77).cast(pl.Int8)).with_columns(y=pl.col("x") > 0)
    assert pltree.fit(data, "y", algorithm="cart", max_bins=255).n_leaves == 2


def test_a_cut_towards_infinity_clears_the_lower_bin():
    rng = np.random.default_rng(0)
    low = pl.DataFrame({"group": 0, "x": rng.random(150_000), "y": "a"})
    middle = pl.DataFrame({"group": 1, "x": rng.random(150_000) + 1, "y": "b"})
    top = pl.DataFrame({"group": [0, 1] * 20_000, "x": math.inf, "y": ["c", "b"] * 20_000})
    data = pl.concat([low, middle, top], how="vertical_relaxed")
    assert_counts_match_scoring(pltree.fit(data, "y", algorithm="cart", max_bins=16), data)


def test_enough_bins_give_the_exact_tree():
    data = mixed_table(800).select("count", "day", "flag")
    assert pltree.fit(data, "flag", algorithm="cart", max_bins=1000) == pltree.fit(data, "flag", algorithm="cart")


def test_a_very_common_value_leaves_the_other_bins_to_the_rest():
    data = pl.DataFrame({"x": [0] * 9000 + list(range(1, 1001))}).with_columns(y=pl.col("x") % 2 == 0)
    assert 14 <= pltree.split_table(data, "y", "x", max_bins=16).collect().height <= 15


def test_discretize_makes_equal_intervals():
    data = pl.DataFrame({"x": range(90), "y": ["a"] * 30 + ["b"] * 30 + ["c"] * 30})
    assert pltree.fit(data, "y", algorithm="id3", discretize=3).model.root.split.cuts == (29.5, 59.5)


@pytest.mark.parametrize(
    "x",
    [
        pl.Series([-math.inf, math.inf]),
        pl.Series([5e-324, 1e-323]),
        pl.Series([1, 2], dtype=pl.Float16),
        pl.Series([-128, 127], dtype=pl.Int8),
        pl.Series([2**64 - 2, 2**64 - 1], dtype=pl.UInt64),
        pl.Series([Decimal(10**37), Decimal(10**37 + 1)], dtype=pl.Decimal(38, 0)),
        pl.Series([dt.time(1), dt.time(2)]),
        pl.Series([True, None]),
        pl.Series([False, None]),
        pl.Series([math.nan, 1.0]),
    ],
    ids=lambda x: f"{x.dtype} {x[0]}",
)
@pytest.mark.parametrize("options", [{}, {"max_bins": 2}, {"nominal": "x"}], ids=str)
def test_two_values_are_told_apart(x, options):
    data = pl.DataFrame({"x": x, "y": ["a", "b"]})
    assert predictions(pltree.fit(data, "y", algorithm="cart", **options), data).to_list() == ["a", "b"]
