"""Subsets of a nominal feature's values."""

import numpy as np
import polars as pl
import pytest
from oracle import Oracle
from paths import BATCHES, patched, recorded
from tables import predictions

import pltree
from pltree.learn.search.subsets import MOST_FOR_ALL_SUBSETS, chains


def shops(values, classes, rows=150):
    rng = np.random.default_rng(values)
    shop = rng.permutation(rows) % values
    label = [rng.choice(classes, p=rates) for rates in rng.dirichlet(np.ones(classes), values)[shop]]
    return pl.DataFrame({"shop": [f"s{n}" if n else None for n in shop], "y": [f"c{n}" for n in label]})


@pytest.mark.parametrize("values", range(1, MOST_FOR_ALL_SUBSETS))
def test_every_subset_is_a_prefix_of_some_chain(values):
    prefixes = {frozenset(chain[:end]) for chain in chains(values) for end in range(len(chain) + 1)}
    assert len(prefixes) == 2**values


@pytest.mark.parametrize("values, classes", [(9, 2), (8, 3), (MOST_FOR_ALL_SUBSETS, 5)])
def test_the_best_of_all_subsets_is_found(values, classes):
    data = shops(values, classes)
    Oracle(data, "y", "gini", max_depth=2).check(pltree.fit(data, "y", algorithm="cart", max_depth=2).model)


@pytest.mark.parametrize("criterion", ["gini", "entropy", "twoing", "gain_ratio"])
@pytest.mark.parametrize("values, classes, rows", [(8, 3, 12), (9, 4, 16), (10, 3, 22), (7, 6, 9)])
def test_so_it_is_where_many_values_hold_one_class(criterion, values, classes, rows):
    data = shops(values, classes, rows)
    tree = pltree.fit(data, "y", algorithm="cart", criterion=criterion)
    Oracle(data, "y", criterion).check(tree.model)


def test_a_limit_on_the_rows_may_part_such_values():
    data = pl.DataFrame({"shop": list("pqrstuvw"), "y": list("aaaaaabc")})
    tree = pltree.fit(data, "y", algorithm="cart", min_samples_leaf=4)
    assert [leaf.rows for leaf in tree.model.leaves] == [4, 4]


def test_such_values_are_not_tried_apart():
    with recorded("search.level.scan") as calls:
        pltree.fit(shops(12, 3, rows=12), "y", algorithm="cart", max_depth=1)
    assert calls[0][0].height < 30


@pytest.mark.parametrize("classes", [3, 6])
def test_many_values_get_the_best_cut_in_the_order_of_any_class(classes):
    data = shops(30, classes, rows=600).fill_null("none")
    rates = {f"rate {label}": (pl.col("y") == label).mean().over("shop") for label in data["y"].unique()}
    by_rates = pltree.fit(data.select("y", **rates), "y", algorithm="cart", max_depth=1)
    assert pltree.fit(data, "y", algorithm="cart", max_depth=1).model.root.gain >= by_rates.model.root.gain - 1e-12


@pytest.mark.parametrize("algorithm, values, tries_all", [("cart", 12, True), ("auto", 8, True), ("auto", 9, False)])
def test_the_default_tries_all_subsets_of_fewer_values(algorithm, values, tries_all):
    with recorded("search.categories._by_class_rates") as calls:
        pltree.fit(shops(values, 4), "y", algorithm=algorithm, max_depth=1, prune="none")
    assert tries_all == (not calls)


def test_a_tie_between_subsets_does_not_depend_on_the_nodes_that_are_searched_together():
    rng = np.random.default_rng(44)
    data = pl.DataFrame([rng.integers(0, values, 40).astype(str) for values in (9, 7, 4)], ["a", "b", "y"])
    together = pltree.fit(data, "y", algorithm="cart")
    with patched(BATCHES):
        assert pltree.fit(data, "y", algorithm="cart").model == together.model


def test_many_values_and_many_classes_are_grouped_by_class():
    data = pl.DataFrame({"x": [f"v{n}" for n in range(60)] * 2, "y": list("abc") * 40})
    assert pltree.fit(data, "y", algorithm="cart").n_leaves == 3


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
