"""Quinlan's weather table, and the working behind a split."""

import polars as pl
import pytest

import pltree

WEATHER = pl.DataFrame(
    {
        "outlook": [{"s": "sunny", "o": "overcast", "r": "rainy"}[day] for day in "ssorrrossrsoor"],
        "temperature": [85, 80, 83, 70, 68, 65, 64, 72, 69, 75, 75, 72, 81, 71],
        "humidity": [85, 90, 86, 96, 80, 70, 65, 95, 70, 80, 70, 90, 75, 91],
        "windy": [day == "1" for day in "01000110001101"],
        "play": ["yes" if day == "1" else "no" for day in "00111010111110"],
    }
)


def test_id3_ranks_features_by_the_published_gains():
    ranked = pltree.rank_splits(WEATHER, "play", features=["outlook", "windy"], algorithm="id3")
    assert dict(ranked.select("feature", "gain").rows()) == pytest.approx({"outlook": 0.247, "windy": 0.048}, abs=1e-3)


def test_c45_grows_the_published_tree():
    tree = pltree.fit(WEATHER, "play", algorithm="c45")
    assert tree.nodes()["gain"][0] == pytest.approx(0.156, abs=1e-3)
    assert tree.nodes()["feature"].drop_nulls().to_list() == ["outlook", "windy", "humidity"]
    assert tree.nodes()["threshold"].drop_nulls().to_list() == [77.5]


def test_error_based_pruning_drops_a_split_that_saves_one_lucky_error():
    data = pl.DataFrame({"x": ["p"] * 6 + ["q"] * 9 + ["r"], "y": ["a"] * 15 + ["b"]})
    assert [pltree.fit(data, "y", algorithm="id3", prune=prune).n_leaves for prune in ("none", "error_based")] == [3, 1]


def test_id3_votes_when_features_run_out():
    data = pl.DataFrame({"x": list("pppq"), "y": list("abba")})
    assert pltree.fit(data, "y", algorithm="id3").to_dict() == {"x": {"p": "b", "q": "a"}}


def test_a_nominal_feature_has_a_row_of_counts_for_each_value():
    table = pltree.split_table(WEATHER, "play", "outlook", criterion="entropy").collect()
    assert table[:, :4].rows() == [("overcast", 4, 0, 4), ("rainy", 5, 2, 3), ("sunny", 5, 3, 2)]
    assert table["impurity"].to_list() == pytest.approx([0, 0.971, 0.971], abs=1e-3)
    assert table["weighted_impurity", "gain"].rows() == [pytest.approx((0.694, 0.247), abs=1e-3)] * 3
