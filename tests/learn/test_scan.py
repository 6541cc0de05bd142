"""The criteria and the scan: every split is the first of the best that a brute-force search finds."""

import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import Oracle
from tables import assert_counts_match_scoring, awkward_table

import pltree

LEVELS = ["low", "mid", "high", "top"]
COLUMNS = {
    "number": (st.sampled_from([None, -math.inf, -1.5, 0.0, 0.25, 3.0, 7.0]), pl.Float64),
    "level": (st.sampled_from([None, *LEVELS]), pl.Enum(LEVELS)),
    "text": (st.sampled_from([None, *"pqrst"]), pl.String),
}
ORDERED = ("number", "level")


@st.composite
def tables(draw, targets, names=tuple(COLUMNS)):
    size = draw(st.integers(4, 24))

    def column(values):
        return draw(st.lists(values, min_size=size, max_size=size))

    features = [pl.Series(name, column(COLUMNS[name][0]), dtype=COLUMNS[name][1]) for name in names]
    weights = [pl.Series("w", column(st.sampled_from([0.5, 1.0, 3.0])))] if draw(st.booleans()) else []
    return pl.DataFrame([*features, pl.Series("y", column(targets)), *weights])


def assert_every_split_is_best(data, criterion, **options):
    options = {"algorithm": "cart", "criterion": criterion, "weight": "w" if "w" in data else None} | options
    tree = pltree.fit(data, "y", max_depth=2, **options)
    Oracle(data, "y", max_depth=2, **options).check(tree.model)
    assert_counts_match_scoring(tree, data)


@pytest.mark.parametrize("criterion", ["gini", "entropy", "twoing"])
@pytest.mark.parametrize("labels", ["ab", "abcd"])
@settings(max_examples=10)
@given(data=st.data())
def test_class_splits_are_the_best(criterion, labels, data):
    assert_every_split_is_best(data.draw(tables(st.sampled_from(labels))), criterion)


@settings(max_examples=15)
@given(tables(st.sampled_from([-4.0, 0.125, 0.25, 1.0, 9.5])), st.booleans())
def test_regression_splits_are_the_best(data, multiway):
    assert_every_split_is_best(data, "squared_error", multiway=multiway)


@settings(max_examples=15)
@given(tables(st.sampled_from([1, 0, 2, 7])).filter(lambda data: data["y"].sum() > 0), st.booleans())
def test_poisson_splits_are_the_best(data, multiway):
    assert_every_split_is_best(data, "poisson", multiway=multiway)


@settings(max_examples=20)
@given(tables(st.sampled_from("abc")), st.sampled_from(["entropy", "gain_ratio"]), st.integers(1, 3))
def test_multiway_splits_are_the_best(data, criterion, least):
    assert_every_split_is_best(data, criterion, multiway=True, min_samples_leaf=least)


@settings(max_examples=15)
@given(tables(st.sampled_from("abc")))
def test_c45_splits_are_quinlans(data):
    assert_every_split_is_best(data, "gain_ratio", algorithm="c45", prune="none")


@settings(max_examples=15)
@given(tables(st.sampled_from("abc"), ORDERED), st.integers(2, 5), st.sampled_from([0.0, 0.07]))
def test_cuts_leave_enough_rows_and_gain_enough(data, least, min_gain):
    assert_every_split_is_best(data, "gini", min_samples_leaf=least, min_gain=min_gain)


@pytest.mark.parametrize("criterion", ["gini", "entropy", "twoing"])
def test_a_class_for_every_few_rows(criterion):
    assert_every_split_is_best(awkward_table(90, 40), criterion)


@pytest.mark.parametrize("scale, shift", [(1e-120, 0), (1e120, 0), (1, 1e9), (1, -1e9)])
def test_the_units_of_the_target_change_no_split(scale, shift):
    data = awkward_table(100, "amount").with_columns((pl.col("y") * 1024).round())
    plain, moved = (
        pltree.fit(rows, "y", algorithm="cart", max_depth=3).nodes()
        for rows in (data, data.with_columns(pl.col("y") * scale + shift))
    )
    assert moved["threshold"].equals(plain["threshold"])
    np.testing.assert_allclose(moved["gain"].drop_nulls() / scale**2, plain["gain"].drop_nulls(), rtol=1e-9)


def test_the_oracle_refuses_a_tree_that_is_not_the_best():
    data = awkward_table(60, 3)
    model = pltree.fit(data, "y", algorithm="cart", max_depth=2, min_samples_leaf=25).model
    with pytest.raises(AssertionError):
        Oracle(data, "y", "gini", max_depth=2).check(model)
