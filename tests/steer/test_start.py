"""`start` dictates the first splits. Growth goes on below them, and nothing prunes them."""

import datetime as dt

import polars as pl
import pytest
from steering import FEATURES, assert_true_counts, fit, loans, values

import pltree

DATA = loans(1_500).with_columns(
    coin=pl.int_range(pl.len()) % 7 < 3,
    number=pl.int_range(pl.len()).cast(pl.String),
    day=(pl.int_range(pl.len()) % 365 + 19_723).cast(pl.Date),
)
WITH_COIN = [*FEATURES, "coin"]


def dictated(tree):
    return [node.split for node in tree.model.nodes if node.origin == "dictated"]


@pytest.mark.parametrize(
    "start, left",
    [
        (("age", 25), pl.col("age") <= 25),
        (("day", "2024-03-31"), pl.col("day") <= dt.date(2024, 3, 31)),
        (("purpose", ["car", "other"]), pl.col("purpose").is_in(["car", "other"])),
        (("purpose", "house"), pl.col("purpose") == "house"),
        (("coin", "true"), pl.col("coin")),
        (("grade", "B"), pl.col("grade") <= "B"),
        (("grade", ["B", None]), (pl.col("grade") == "B").fill_null(True)),
    ],
)
def test_a_place_is_taken_as_named(start, left):
    tree = fit(DATA, "bad", features=[*WITH_COIN, "day"], start=start, algorithm="cart", max_depth=2)
    assert DATA.select((tree.node_filter(1) == left).all()).item()
    assert (tree.n_leaves, len(dictated(tree))) == (4, 1)
    assert f"the split on {start[0]} at node 0" in str(tree)
    assert_true_counts(tree, DATA)


def test_a_value_that_the_list_does_not_name_goes_right():
    tree = fit(DATA, "bad", start=("purpose", ["car", "house", "other"]), max_depth=1)
    assert values(pl.DataFrame({"purpose": ["boat", None, "car"]}), tree.leaf_expr()).tolist() == [2, 2, 1]


@pytest.mark.parametrize("flag, side", [(False, 0), (True, 1)])
def test_missing_values_join_the_side_that_they_resemble(flag, side):
    data = pl.DataFrame({"x": [1, 2, 3, 4, None], "y": [False, False, True, True, flag]})
    assert pltree.fit(data, "y", start=("x", 2), algorithm="cart").model.root.split.missing == side


def test_a_feature_alone_takes_its_best_split():
    tree, alone = (
        fit(DATA, "loss", algorithm="cart", max_depth=1, **given) for given in ({"start": "age"}, {"features": ["age"]})
    )
    assert tree.model.root.split == alone.model.root.split
    assert tree.model.root.gain == pytest.approx(alone.model.root.gain)


def test_below_it_grows_the_tree_of_those_rows():
    tree = fit(DATA, "loss", start=("age", 30), algorithm="cart", max_depth=4)
    young = DATA.filter(pl.col("age") <= 30)
    assert values(young, tree.expr()) == pytest.approx(
        values(young, fit(young, "loss", algorithm="cart", max_depth=3).expr())
    )


@pytest.mark.parametrize(
    "method",
    [
        {},
        {"max_leaves": 2},
        {"max_leaves": 5},
        {"validation": loans(400, 1).with_columns(coin=pl.int_range(pl.len()) % 2 == 0)},
        {"order_by": "day"},
        {"algorithm": "c45"},
        {"algorithm": "cart", "ccp_alpha": 1.0},
        {"algorithm": "cart", "min_gain": 1.0, "min_samples_leaf": 600},
        {"algorithm": "cart", "lookahead": True},
    ],
)
def test_a_useless_split_stays(method):
    tree = fit(DATA, "bad", features=WITH_COIN, start="coin", max_depth=2, **method)
    for each in (tree, tree.prune(max_leaves=2), tree.prune(ccp_alpha=9.0)):
        assert [split.feature for split in dictated(each)] == ["coin"]
    assert tree.n_leaves <= method.get("max_leaves", 99)
    assert_true_counts(tree, DATA)


def test_validation_takes_it_as_given():
    """The held-out loss is that of the dictated split, which leaves out the feature that tells all."""
    data = DATA.with_columns(old=pl.col("age") > 50)
    validation = fit(data, "old", features=WITH_COIN, start="coin", max_depth=1).model.training.validation
    assert validation.loss == pytest.approx(validation.baseline, rel=0.02)


@pytest.mark.parametrize("algorithm", ["cart", "c45"])
def test_a_tree_lends_its_rules_to_another_target_and_other_rows(algorithm):
    policy = fit(DATA, "bad", algorithm=algorithm, start="purpose", max_depth=2)
    rows = loans(800, 1).filter(pl.col("purpose") != "car")  # which leaves some of its nodes empty
    tree = fit(rows, "claims", exposure="years", start=policy, max_depth=4)
    assert dictated(tree) == [node.split for node in policy.model.nodes if node.split]
    assert "car" in tree.model.feature["purpose"].categories
    assert values(DATA, tree.expr()).min() > 0
    assert_true_counts(tree, rows)


def test_a_column_that_looks_like_an_id_is_not_called_ignored_once_dictated():
    tree = pltree.fit(DATA.select("number", "age", "bad"), "bad", start=("number", ["1", "2"]), max_depth=2)
    assert "Ignored" not in str(tree)
    assert_true_counts(tree, DATA)


def test_a_dictated_branch_that_a_fold_leaves_empty_takes_its_parents_estimate():
    data = pl.DataFrame({"x": range(12), "y": list("abaabbabbaba")})
    tree = pltree.fit(data, "y", algorithm="cart", prune="cv", start=("x", 0.5))
    assert tree.n_leaves >= 2 and 0 < tree.model.training.validation.loss < 2
