"""Splits against a brute-force search in plain Python. Gains are compared, since ties exist."""

import math
from collections import Counter
from itertools import combinations

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tables import assert_counts_match_scoring

import pltree

LEVELS = ["low", "mid", "high", "top"]
COLUMNS = {
    "number": (st.sampled_from([None, -math.inf, -1.5, 0.0, 0.25, 3.0, 7.0]), pl.Float64),
    "level": (st.sampled_from([None, *LEVELS]), pl.Enum(LEVELS)),
    "text": (st.sampled_from([None, *"pqrst"]), pl.String),
}


def mass(rows):
    return sum(weight for _, weight in rows)


def shares(rows):
    totals = Counter()
    for label, weight in rows:
        totals[label] += weight / mass(rows)
    return totals


def bits(parts):
    return -sum(part * math.log2(part) for part in parts)


def impurity(criterion, rows):
    if criterion == "squared_error":
        mean = sum(y * weight for y, weight in rows) / mass(rows)
        return sum((y - mean) ** 2 * weight for y, weight in rows) / mass(rows)
    return 1 - sum(p * p for p in shares(rows).values()) if criterion == "gini" else bits(shares(rows).values())


def gain(criterion, branches):
    rows = [row for branch in branches for row in branch]
    sizes = [mass(branch) / mass(rows) for branch in branches]
    if criterion == "twoing":
        left, right = map(shares, branches)
        return math.prod(sizes) / 4 * sum(abs(left[c] - right[c]) for c in shares(rows)) ** 2
    drop = impurity(criterion, rows) - sum(s * impurity(criterion, b) for s, b in zip(sizes, branches, strict=True))
    return drop / bits(sizes) if criterion == "gain_ratio" else drop


def rank(name, value):
    return -1 if value is None else LEVELS.index(value) if name == "level" else ord(value)


def partitions(name, data, multiway, least):
    """Every allowed way to group a column's values into branches."""
    values = data[name].to_list()
    seen = set(values)
    if multiway and name != "number":
        large = sorted((value for value in seen if values.count(value) >= least), key=lambda v: rank(name, v))
        weight = {value: sum(w for x, w in zip(values, data["w"], strict=True) if x == value) for value in large}
        heaviest = max(large, key=weight.get, default=None)
        return [[{value} | (seen - set(large) if value == heaviest else set()) for value in large]]
    if name == "text":
        lefts = [set(left) for size in range(1, len(seen)) for left in combinations(seen, size)]
    else:
        order = sorted(seen - {None}, key=LEVELS.index if name == "level" else None)
        lefts = [set(order[:end]) | (missing & seen) for end in range(len(order) + 1) for missing in (set(), {None})]
    return [[left, seen - left] for left in lefts]


def best_gain(data, criterion, multiway=False, least=1):
    rows = data.select("y", "w").rows()
    found = []
    for name in set(COLUMNS) & set(data.columns):
        for groups in partitions(name, data, multiway, least):
            branches = [[row for row, x in zip(rows, data[name], strict=True) if x in group] for group in groups]
            if len(branches) > 1 and min(map(len, branches)) >= least:
                found.append(gain(criterion, branches))
    return max(found, default=None)


@st.composite
def tables(draw, targets, names=tuple(COLUMNS)):
    size = draw(st.integers(4, 24))

    def column(values):
        return draw(st.lists(values, min_size=size, max_size=size))

    features = [pl.Series(name, column(COLUMNS[name][0]), dtype=COLUMNS[name][1]) for name in names]
    weights = column(st.sampled_from([0.5, 1.0, 3.0])) if draw(st.booleans()) else [1.0] * size
    return pl.DataFrame([*features, pl.Series("y", column(targets)), pl.Series("w", weights)])


def assert_every_split_is_best(data, criterion, multiway=False, least=1):
    roles = {"exclude": "w"} if (data["w"] == 1).all() else {"weight": "w"}
    tree = pltree.fit(
        data,
        "y",
        algorithm="cart",
        criterion=criterion,
        multiway=multiway,
        min_samples_leaf=least,
        max_depth=2,
        **roles,
    )
    assert_counts_match_scoring(tree, data)
    for node in tree.nodes().filter(pl.col("depth") < 2).iter_rows(named=True):
        rows = data.filter(tree.node_filter(node["node"]))
        expected = best_gain(rows, criterion, multiway, least) if rows["y"].n_unique() > 1 else None
        assert node["gain"] == pytest.approx(expected, abs=1e-9)
        if node["feature"]:
            children = tree.nodes().filter(pl.col("parent") == node["node"])["node"]
            made = [data.filter(tree.node_filter(child)).select("y", "w").rows() for child in children]
            assert gain(criterion, made) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("criterion", ["gini", "entropy", "twoing"])
@pytest.mark.parametrize("labels", ["ab", "abcd"])
@settings(max_examples=12)
@given(data=st.data())
def test_class_splits_are_the_best(criterion, labels, data):
    assert_every_split_is_best(data.draw(tables(st.sampled_from(labels))), criterion)


@settings(max_examples=20)
@given(tables(st.sampled_from([-4.0, 0.1, 0.2, 1.0, 9.5])), st.booleans())
def test_regression_splits_are_the_best(data, multiway):
    assert_every_split_is_best(data, "squared_error", multiway)


@settings(max_examples=20)
@given(tables(st.sampled_from("abc")), st.sampled_from(["entropy", "gain_ratio"]), st.integers(1, 3))
def test_multiway_splits_are_the_best(data, criterion, least):
    assert_every_split_is_best(data, criterion, multiway=True, least=least)


@settings(max_examples=15)
@given(tables(st.sampled_from("abc"), names=("number", "level")), st.integers(2, 5))
def test_cuts_leave_enough_rows(data, least):
    assert_every_split_is_best(data, "gini", least=least)


def test_many_values_and_many_classes_are_grouped_by_class():
    data = pl.DataFrame({"x": [f"v{n}" for n in range(60)] * 2, "y": list("abc") * 40})
    assert pltree.fit(data, "y", algorithm="cart").n_leaves == 3


def test_ties_go_to_the_earlier_column_and_the_lower_threshold():
    data = pl.DataFrame({"z": [1, 2, 3, 4], "a": [4, 3, 2, 1], "y": list("abba")})
    root = pltree.fit(data, "y", algorithm="cart").nodes().row(0, named=True)
    assert (root["feature"], root["threshold"]) == ("z", 1.5)
