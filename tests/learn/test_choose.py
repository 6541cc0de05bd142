"""Ties go to the earlier column, the lower threshold and missing values on the left, on every path."""

import polars as pl
import pytest
from paths import PATHS, patched
from tables import awkward_table

import pltree

every_path = pytest.mark.parametrize("changes", PATHS.values(), ids=PATHS)


def root_split(data, changes, **options):
    with patched(changes):
        return pltree.fit(data, "y", **{"algorithm": "cart", "max_depth": 1} | options).model.root.split


@every_path
@pytest.mark.parametrize("low, high", [("a", "b"), (0.1, 0.7)])
def test_ties_go_to_the_earlier_column_and_the_lower_threshold(changes, low, high):
    data = pl.DataFrame({"z": range(60), "a": range(60, 0, -1), "y": [low] * 13 + [high] * 34 + [low] * 13})
    split = root_split(data.cast({"z": pl.Float64, "a": pl.Float32}), changes)
    assert (split.feature, split.cuts) == ("z", (12.5,))


@every_path
def test_where_nothing_gains_the_lowest_threshold_wins(changes):
    data = pl.DataFrame({"x": [n // 3 / 4 for n in range(90)], "y": list("abc") * 30})
    assert root_split(data, changes, criterion="entropy").cuts == (0.125,)


@every_path
def test_missing_values_that_fit_both_sides_go_left(changes):
    data = pl.DataFrame({"x": [n / 2 for n in range(40)] + [None] * 2, "y": list("a" * 20 + "b" * 20 + "ab")})
    split = root_split(data, changes)
    assert (split.cuts, split.missing) == ((9.75,), 0)


@pytest.mark.parametrize("first", ["number", "level", "text"])
@pytest.mark.parametrize("algorithm", ["cart", "id3", "c45"])
def test_the_kind_of_a_column_wins_no_tie(first, algorithm):
    text = pl.Series(list("ppppqqqq"))
    columns = {"number": (text == "q").cast(pl.Int8), "level": text.cast(pl.Enum(["p", "q"])), "text": text}
    data = pl.DataFrame({first: columns[first]} | columns | {"y": list("aaaabbbb")})
    assert root_split(data, {}, algorithm=algorithm).feature == first


@pytest.mark.parametrize("outcome", [2, 4, "amount"])
def test_a_mirrored_column_never_wins_by_rounding(outcome):
    data = awkward_table(200, outcome).select("smooth", "y", mirror=-pl.col("smooth"), w=pl.col("rare").abs() + 0.1)
    assert pltree.fit(data, "y", algorithm="cart", weight="w", max_depth=6).used_features == ["smooth"]


@pytest.mark.parametrize("outcome", [3, "amount"])
def test_the_order_of_the_rows_does_not_matter(outcome):
    data = awkward_table(200, outcome).with_columns(w=pl.col("smooth").abs() + 0.1)
    options = {"algorithm": "cart", "weight": "w", "max_depth": 6}
    assert pltree.fit(data.reverse(), "y", **options) == pltree.fit(data, "y", **options)
