"""On small tables, every split is the first of the best that a brute-force search finds."""

import math

import numpy as np
import polars as pl
import pytest
from oracle import POWERS, Oracle
from tables import FEATURES, assert_counts_match_scoring, awkward_table, mixed_table, predictions

import pltree

LEVELS = pl.Enum(list("31042"))
FOR_CLASSES = ["gini", "entropy", "twoing", "gain_ratio"]


def assert_best(data, criterion="gini", **options):
    options = {"algorithm": "cart", "criterion": criterion, "weight": "w" if "w" in data else None} | options
    tree = pltree.fit(data, "y", **options)
    Oracle(data, "y", **options).check(tree.model)
    assert_counts_match_scoring(tree, data)


def random_column(rng, rows, only_ordered):
    numbers = pl.Series(rng.integers(0, rng.choice([2, 3, 4, 8]), rows))
    levels, floats = (numbers % 5).cast(pl.String).cast(LEVELS), (numbers / 3).replace(1, -math.inf)
    column = [floats, levels, numbers % 2 == 0, *[numbers.cast(pl.String)] * 2][rng.integers(2 if only_ordered else 5)]
    return column.scatter(np.flatnonzero(rng.random(rows) < rng.choice([0, 0.2])), None)


def random_table(criterion, seed, only_ordered=False):
    """Its nodes have few rows, many ties and odd shapes."""
    rng = np.random.default_rng([seed, len(criterion)])
    rows = rng.choice([9, 16, 30])
    y = pl.Series(rng.permutation(rows) % rng.choice([2, 3, 5, 9])) + (criterion == "gamma")
    table = pl.DataFrame({f"x{at}": random_column(rng, rows, only_ordered) for at in range(rng.integers(1, 4))})
    table = table.with_columns(y=y.cast(pl.Float64 if criterion in POWERS else pl.String))
    return table if seed % 3 else table.with_columns(w=rng.integers(1, 6, rows) / 2)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("criterion", [*FOR_CLASSES, *POWERS])
def test_splits_in_two(criterion, seed):
    assert_best(random_table(criterion, seed), criterion)


@pytest.mark.parametrize("least", [1, 2, 3])
@pytest.mark.parametrize("criterion", ["entropy", "gain_ratio", "squared_error", "poisson"])
def test_multiway_splits(criterion, least):
    assert_best(random_table(criterion, 10 + least), criterion, multiway=True, min_samples_leaf=least)


@pytest.mark.parametrize("seed", range(20, 28))
def test_c45_splits_are_quinlans(seed):
    assert_best(random_table("gain_ratio", seed), "gain_ratio", algorithm="c45", prune="none")


@pytest.mark.parametrize("seed", range(6))
def test_cuts_leave_enough_rows_and_gain_enough(seed):
    assert_best(random_table("gini", seed, only_ordered=True), min_samples_leaf=2 + seed % 3, min_gain=seed % 2 * 0.07)


@pytest.mark.parametrize("criterion", ["gini", "entropy", "twoing"])
def test_a_class_for_every_few_rows(criterion):
    assert_best(awkward_table(90, 40), criterion, max_depth=2)


def test_the_oracle_refuses_a_tree_that_is_not_the_best():
    data = awkward_table(60, 3)
    model = pltree.fit(data, "y", algorithm="cart", max_depth=2, min_samples_leaf=25).model
    with pytest.raises(AssertionError):
        Oracle(data, "y", "gini", max_depth=2).check(model)


@pytest.mark.parametrize("scale, shift", [(1e-120, 0), (1e120, 0), (1, 1e9), (1, -1e9)])
def test_the_units_of_the_target_change_no_split(scale, shift):
    data = awkward_table(100, "squared_error").with_columns((pl.col("y") * 1024).round())
    plain, moved = (
        pltree.fit(rows, "y", algorithm="cart", max_depth=3).nodes()
        for rows in (data, data.with_columns(pl.col("y") * scale + shift))
    )
    assert moved["threshold"].equals(plain["threshold"])
    np.testing.assert_allclose(moved["gain"].drop_nulls() / scale**2, plain["gain"].drop_nulls(), rtol=1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {"algorithm": "cart", "max_bins": 8},
        {"algorithm": "id3", "min_samples_leaf": 4},
        {"algorithm": "id3", "discretize": 4},
        {"prune": "none"},
        {"prune": "none", "multiway": True},
    ],
    ids=str,
)
def test_training_routes_rows_as_scoring_does(options):
    data = mixed_table(300)
    tree = pltree.fit(data, "kind", features=FEATURES, max_depth=4, **options)
    assert tree.n_leaves > 8
    assert_counts_match_scoring(tree, data)


# Ties


@pytest.mark.parametrize("first", ["number", "level", "text"])
@pytest.mark.parametrize("algorithm", ["cart", "id3", "c45"])
def test_the_kind_of_a_column_wins_no_tie(first, algorithm):
    text = pl.Series(list("ppppqqqq"))
    columns = {"number": (text == "q").cast(pl.Int8), "level": text.cast(pl.Enum(["p", "q"])), "text": text}
    data = pl.DataFrame({first: columns[first]} | columns | {"y": list("aaaabbbb")})
    assert pltree.fit(data, "y", algorithm=algorithm).used_features == [first]


@pytest.mark.parametrize("outcome", [2, 4, "squared_error"])
def test_neither_rounding_nor_the_order_of_the_rows_decides_a_tie(outcome):
    data = awkward_table(200, outcome).select("smooth", "y", mirror=-pl.col("smooth"), w=pl.col("rare").abs() + 0.1)
    tree, backwards = (pltree.fit(rows, "y", algorithm="cart", weight="w", max_depth=6) for rows in (data, data[::-1]))
    assert tree.used_features == ["smooth"]
    assert tree == backwards


# Categories


def shops(values, classes, rows):
    rng = np.random.default_rng(values)
    shop = rng.permutation(rows) % values
    label = [rng.choice(classes, p=rates) for rates in rng.dirichlet(np.ones(classes), values)[shop]]
    return pl.DataFrame({"shop": [f"s{n}" if n else None for n in shop], "y": [f"c{n}" for n in label]})


@pytest.mark.parametrize("criterion", FOR_CLASSES)
@pytest.mark.parametrize("values, classes, rows", [(9, 2, 150), (12, 5, 150), (10, 3, 22), (7, 6, 9)])
def test_the_best_of_all_subsets_is_found(criterion, values, classes, rows):
    assert_best(shops(values, classes, rows), criterion, max_depth=2)


def test_a_limit_on_the_rows_may_part_values_of_one_class():
    data = pl.DataFrame({"shop": list("pqrstuvw"), "y": list("aaaaaabc")})
    tree = pltree.fit(data, "y", algorithm="cart", min_samples_leaf=4)
    assert [leaf.rows for leaf in tree.model.leaves] == [4, 4]


@pytest.mark.parametrize("classes", [3, 6])
def test_many_values_get_the_best_cut_in_the_order_of_any_class(classes):
    data = shops(30, classes, 600).fill_null("none")
    rates = {f"rate {label}": (pl.col("y") == label).mean().over("shop") for label in data["y"].unique()}
    by_rates = pltree.fit(data.select("y", **rates), "y", algorithm="cart", max_depth=1)
    assert pltree.fit(data, "y", algorithm="cart", max_depth=1).model.root.gain >= by_rates.model.root.gain - 1e-12


@pytest.mark.parametrize("algorithm", ["cart", "id3"])
@pytest.mark.parametrize("weights, expected", [([1, 1, 1], "b"), ([5, 1, 1], "a")])
def test_new_and_missing_values_take_the_heavier_branch(algorithm, weights, expected):
    data = pl.DataFrame({"x": list("pqq"), "y": list("abb"), "w": weights})
    tree = pltree.fit(data, "y", algorithm=algorithm, weight="w")
    assert predictions(tree, pl.DataFrame({"x": ["new", None]})).to_list() == [expected] * 2


def test_levels_that_training_lacked_keep_their_place_in_the_order():
    levels = pl.Enum(list("abcdef"))
    tree = pltree.fit(pl.DataFrame({"x": pl.Series(list("be"), dtype=levels), "y": list("pq")}), "y", algorithm="cart")
    assert predictions(tree, pl.DataFrame({"x": pl.Series(list("abcdef"), dtype=levels)})).to_list() == list("pppqqq")
