"""Rows reach the child that scoring would send them to."""

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from paths import LONG_COLUMNS, OPENED, SEARCHED_ROUTES, patched
from tables import FEATURES, assert_counts_match_scoring, mixed_table

import pltree
from pltree.learn.route import Targets

SIZE = 30
ADDRESSES = st.integers(0, SIZE - 1)


@settings(max_examples=40)
@given(st.lists(ADDRESSES, max_size=8), st.sets(ADDRESSES, max_size=6))
def test_the_table_and_the_search_give_the_same_children(starts, members):
    starts, members = sorted([0, *starts]), sorted(members)
    children = Targets(
        SIZE,
        pl.Series(starts, dtype=pl.Int64),
        pl.Series(range(len(starts)), dtype=pl.UInt32),
        pl.Series(members, dtype=pl.Int64),
        pl.Series([100 + member for member in members], dtype=pl.UInt32),
    )
    expected = [100 + at if at in members else sum(start <= at for start in starts) - 1 for at in range(SIZE)]
    assert children.table.to_list() == expected
    assert children.at(pl.int_range(SIZE, eager=True)).to_list() == expected


@pytest.mark.parametrize("changes", [{}, SEARCHED_ROUTES, OPENED | LONG_COLUMNS], ids=["table", "search", "by value"])
@pytest.mark.parametrize(
    "options",
    [
        {"algorithm": "cart"},
        {"algorithm": "cart", "max_bins": 8},
        {"algorithm": "id3", "min_samples_leaf": 4},
        {"algorithm": "id3", "discretize": 4},
        {"prune": "none"},
        {"prune": "none", "multiway": True},
    ],
    ids=str,
)
def test_training_routes_rows_as_scoring_does(options, changes):
    data = mixed_table(300)
    with patched(changes):
        tree = pltree.fit(data, "kind", features=FEATURES, max_depth=4, **options)
    assert tree.n_leaves > 8
    assert_counts_match_scoring(tree, data)
