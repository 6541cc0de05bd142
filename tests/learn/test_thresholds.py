"""Exact, binned and sharpened thresholds on every continuous dtype."""

import datetime as dt
import math
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from tables import FEATURES, assert_counts_match_scoring, mixed_table, predictions

import pltree
from pltree.learn.accelerate.binning import BinTable
from pltree.learn.encode.codebook import quantile_bins
from pltree.tree.model import Feature

STEP = pl.col("step")
RISING = {
    "float32": (STEP / 7 - 5000).cast(pl.Float32),
    "float64": (STEP - 60_000) * 1e-300,
    "past 2^53": STEP + 2**62,
    "uint64": STEP.cast(pl.UInt64) + pl.lit(2**63, pl.UInt64),
    "int128": STEP.cast(pl.Int128) * pl.lit(-(2**100), pl.Int128) * -1,
    "nanoseconds": (STEP + 1_700_000_000 * 10**9).cast(pl.Datetime("ns", "Asia/Seoul")),
    "date": (STEP - 50_000).cast(pl.Date),
    "time": STEP.cast(pl.Time),
    "duration": (STEP - 70_000).cast(pl.Duration("ms")),
    "decimal": ((STEP - 80_000).cast(pl.String) + "e-3").cast(pl.Decimal(20, 3)),
}


@pytest.mark.parametrize("x", RISING.values(), ids=RISING)
def test_a_cut_inside_a_bin_lands_where_the_exact_search_puts_it(x):
    data = pl.select(step=pl.int_range(120_000)).select(x=x, y=STEP > 31_234)
    sharpened, exact = pltree.fit(data, "y"), pltree.fit(data, "y", algorithm="cart")
    assert sharpened.model.root.split == exact.model.root.split
    assert predictions(sharpened, data).equals(data["y"])


@pytest.mark.parametrize("x", RISING.values(), ids=RISING)
def test_binned_rows_are_scored_as_they_were_counted(x):
    data = pl.select(step=pl.int_range(500)).select(x=pl.when(STEP % 11 > 0).then(x), y=STEP * STEP % 7 > 2)
    assert_counts_match_scoring(pltree.fit(data, "y", algorithm="cart", max_bins=16, max_depth=4), data)


@pytest.mark.parametrize("low, high", [(50_010, 50_040), (199_950, 199_980), (5, 30)])
def test_a_narrow_band_within_one_bin_is_found(low, high):
    noise = np.random.default_rng(0).normal(size=200_000)
    data = pl.DataFrame({"noise": noise, "x": range(200_000)}).with_columns(y=pl.col("x").is_between(low, high))
    assert predictions(pltree.fit(data, "y", features=["noise", "x"]), data).equals(data["y"])


def test_a_flag_too_rare_for_the_sample_is_found():
    data = pl.select(x=(pl.int_range(1_000_000) % 100_003 == 77).cast(pl.Int8)).with_columns(y=pl.col("x") > 0)
    assert pltree.fit(data, "y", algorithm="cart", max_bins=255).n_leaves == 2


@pytest.mark.parametrize("target", ["kind", "amount"])
def test_sharpened_rows_are_scored_as_they_were_counted(target):
    data = mixed_table(110_000)
    assert_counts_match_scoring(pltree.fit(data, target, features=FEATURES, max_depth=5), data)


def test_a_cut_towards_infinity_clears_the_lower_bin():
    rng = np.random.default_rng(0)
    low = pl.DataFrame({"group": 0, "x": rng.random(150_000), "y": "a"})
    middle = pl.DataFrame({"group": 1, "x": rng.random(150_000) + 1, "y": "b"})
    top = pl.DataFrame({"group": [0, 1] * 20_000, "x": math.inf, "y": ["c", "b"] * 20_000})
    data = pl.concat([low, middle, top], how="vertical_relaxed")
    assert_counts_match_scoring(pltree.fit(data, "y", algorithm="cart", max_bins=16), data)


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64, pl.Int64])
@pytest.mark.parametrize("bins", [2, 255])
def test_many_rows_get_the_same_bins_as_few(dtype, bins):
    awkward = [0.0, -0.0, None, *([math.inf, -math.inf, math.nan, 1e-300, -1e-300] if dtype.is_float() else [])]
    x = pl.concat([pl.Series(np.random.default_rng(0).normal(size=20_000) * 1000), pl.Series(awkward * 50)]).cast(dtype)
    values = x.fill_nan(None).drop_nulls() if dtype.is_float() else x.drop_nulls()
    edges = quantile_bins(Feature("x", "continuous", x.dtype), values.sort(), bins).edges
    table = BinTable.of(edges, values.min(), values.max())
    assert table.search_sorted(values).to_list() == edges.search_sorted(values.cast(edges.dtype)).to_list()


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
