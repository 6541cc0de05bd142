"""The eager idioms give what Polars' own methods give."""

import polars as pl
import pytest

from pltree.learn import queries


@pytest.mark.parametrize("dtype", [pl.Boolean, pl.UInt32, pl.Int128, pl.Float64], ids=str)
def test_moving_down_is_a_shift_whatever_has_been_cached(dtype):
    queries._single.cache_clear()
    values = pl.Series([1, 0, 1, 1]).cast(dtype)
    assert queries.moved_down(values).equals(pl.Series([0, 1, 0, 1]).cast(dtype), check_dtypes=True)


@pytest.mark.parametrize("values", [[], [4], [4, 4, 2, 7, 7, 7]], ids=str)
def test_runs_start_and_end_where_their_ids_change(values):
    values = pl.Series(values, dtype=pl.UInt32)
    assert queries.starts_run(values).to_list() == values.rle_id().is_first_distinct().to_list()
    assert queries.ends_run(values).to_list() == values.rle_id().is_last_distinct().to_list()


def test_running_sums_are_a_cumulative_sum_over_each_run_even_if_the_whole_wraps_around():
    rows = pl.DataFrame({"run": [5, 5, 2, 2, 9], "x": [2**62, 1, 2**62, -3, 2**62]})
    _, (sums,) = queries.over_runs(rows, [pl.col("x").cum_sum()])
    assert sums.to_list() == rows.select(pl.col("x").cum_sum().over("run")).to_series().to_list()
