"""Values as codes: order keys, bins and the table that finds them, on every continuous dtype."""

import datetime as dt
import math
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tables import RISING, STEP, assert_counts_match_scoring, mixed_table, predictions

import pltree
from pltree.learn.accelerate.binning import BinTable
from pltree.learn.encode.codebook import openable_bins, quantile_bins
from pltree.learn.encode.keys import from_order_key, order_keys
from pltree.tree.model import Feature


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


VALUES = {
    pl.Float32: st.floats(width=32, allow_nan=False),
    pl.Float64: st.floats(allow_nan=False),
    pl.Int8: st.integers(-128, 127),
    pl.Int64: st.integers(-(2**63), 2**63 - 1),
    pl.UInt64: st.integers(0, 2**64 - 1),
    pl.Int128: st.integers(-(2**127), 2**127 - 1),
}


def sorted_values(dtype):
    return st.lists(VALUES[dtype], min_size=2, max_size=30).map(lambda values: pl.Series(values, dtype=dtype).sort())


@pytest.mark.parametrize("dtype", VALUES)
@settings(max_examples=20)
@given(data=st.data())
def test_order_keys_sort_as_their_values_and_turn_back_into_them(dtype, data):
    values = data.draw(sorted_values(dtype))
    keys = order_keys(values)
    assert keys.rank("dense").equals(values.rank("dense"))
    assert from_order_key(keys, values.dtype).to_list() == values.to_list()


@pytest.mark.parametrize("dtype", VALUES)
@settings(max_examples=25)
@given(data=st.data())
def test_the_bin_table_gives_what_a_binary_search_gives(dtype, data):
    edges, others = data.draw(sorted_values(dtype)).unique().sort(), data.draw(sorted_values(dtype))
    values = pl.concat([edges, others])
    if table := BinTable.of(edges, values.min(), values.max()):
        assert table.search_sorted(values).to_list() == edges.search_sorted(values).to_list()


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64, pl.Int64])
@pytest.mark.parametrize("bins", [2, 255])
def test_ordinary_columns_get_a_bin_table(dtype, bins):
    awkward = [0.0, -0.0, *([math.inf, -math.inf, 1e-300, -1e-300] if dtype.is_float() else [])]
    values = pl.Series([*np.random.default_rng(0).normal(size=20_000) * 1000, *awkward * 50]).cast(dtype)
    edges = quantile_bins(Feature("x", "continuous", values.dtype), values.sort(), bins).edges
    table = BinTable.of(edges, values.min(), values.max())
    assert table.search_sorted(values).to_list() == edges.search_sorted(values.cast(edges.dtype)).to_list()


def test_a_common_value_gets_a_bin_that_never_needs_opening():
    rng = np.random.default_rng(0)
    values = pl.Series(rng.normal(size=5000) * (rng.random(5000) < 0.2)).sort()
    book = openable_bins(Feature("x", "continuous", values.dtype), values, 255)
    assert (0, 0) in zip(book.first_keys, book.last_keys, strict=True)
    assert len(book.last_keys) > 200
