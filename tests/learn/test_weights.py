"""Weights, and the statistics of every node."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from tables import FEATURES, mixed_table, predictions

import pltree

DATA = mixed_table(200)
WEIGHTS = {"none": pl.lit(1), "plain": pl.col("w"), "far apart": 1e12 ** pl.col("w")}


def nodes_and_rows(target, weight, **options):
    data = DATA.with_columns(w=WEIGHTS[weight])
    options |= {"features": FEATURES, "weight": None if weight == "none" else "w", "max_depth": 3}
    tree = pltree.fit(data, target, algorithm="cart", **options)
    return [(node, data.filter(tree.node_filter(node.id))) for node in tree.model.nodes]


@pytest.mark.parametrize("weight", WEIGHTS)
@pytest.mark.parametrize("target", ["flag", "kind"])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_class_shares_follow_the_row_weights_alone(target, weight, class_weight):
    for node, rows in nodes_and_rows(target, weight, class_weight=class_weight):
        weights = [rows["w"].filter(rows[target] == label).sum() for label in DATA[target].unique().sort()]
        assert (node.rows, node.weight) == (rows.height, pytest.approx(sum(weights), rel=1e-9))
        assert node.counted == pytest.approx([part / sum(weights) for part in weights], rel=1e-9)


@pytest.mark.parametrize("weight", WEIGHTS)
def test_means_and_variances_are_weighted(weight):
    for node, rows in nodes_and_rows("amount", weight):
        mean = np.average(rows["amount"], weights=rows["w"])
        assert node.counted == pytest.approx((mean,), rel=1e-9)
        assert node.impurity == pytest.approx(np.average((rows["amount"] - mean) ** 2, weights=rows["w"]), rel=1e-8)


@pytest.mark.parametrize("value", [0.1, -1e100, 0.0])
def test_a_node_of_equal_targets_is_pure_and_predicts_them_exactly(value):
    data = pl.DataFrame({"x": range(6), "y": [value] * 3 + [2 * value + 1 / 3] * 3, "w": [0.1, 0.7, 0.3] * 2})
    leaves = pltree.fit(data, "y", algorithm="cart", weight="w").model.leaves
    assert [(leaf.estimate, leaf.impurity) for leaf in leaves] == [((value,), 0), ((2 * value + 1 / 3,), 0)]


@pytest.mark.parametrize("labels", ["ab", "abc"])
def test_a_row_of_next_to_no_weight_still_makes_its_node_impure(labels):
    data = pl.DataFrame({"x": range(len(labels)), "y": list(labels), "w": [1.0, 1e-20, 1.0][: len(labels)]})
    assert pltree.fit(data, "y", algorithm="cart", weight="w").n_leaves == len(labels)


@pytest.mark.parametrize(
    "target, options",
    [("kind", {"algorithm": "cart"}), ("amount", {"algorithm": "cart"}), ("kind", {"algorithm": "id3"})],
)
def test_integer_weights_equal_repeated_rows(target, options):
    data = mixed_table(150).with_columns(w=(pl.col("w") * 4).cast(pl.Int64))
    repeated = data[data.select(pl.int_range(pl.len()).repeat_by("w").explode(empty_as_null=False)).to_series()]
    weighted = pltree.fit(data, target, features=FEATURES, weight="w", max_depth=5, **options)
    plain = pltree.fit(repeated, target, features=FEATURES, max_depth=5, **options)
    assert_frame_equal(weighted.nodes().drop("rows"), plain.nodes().drop("rows"))


@pytest.mark.parametrize("scale", [1e-300, 1e300])
@pytest.mark.parametrize(
    "target, options",
    [
        ("flag", {}),
        ("kind", {"algorithm": "c45", "prune": "none", "class_weight": "balanced"}),
        ("amount", {"quantiles": [0.2, 0.8]}),
        (pl.col("amount").exp(), {"criterion": "gamma"}),
    ],
    ids=["default", "c45", "quantiles", "gamma"],
)
def test_the_scale_of_the_weights_does_not_matter(scale, target, options):
    plain, scaled = (
        pltree.fit(data, target, features=FEATURES, weight="w", max_depth=2, **options)
        for data in (DATA, DATA.with_columns(pl.col("w") * scale))
    )
    assert plain.n_leaves > 1
    assert_frame_equal(scaled.nodes().drop("weight"), plain.nodes().drop("weight"))
    assert_frame_equal(*(tree.rules().select(pl.exclude("weight", "events", "exposure")) for tree in (scaled, plain)))


def test_class_weights_move_the_label_but_not_the_probability():
    data = pl.DataFrame({"x": [0] * 50 + [1] * 50, "y": [False] * 90 + [True] * 10})
    tree = pltree.fit(data, "y", algorithm="cart", class_weight="balanced")
    probe = pl.DataFrame({"x": [0, 1]})
    assert predictions(tree, probe).to_list() == [False, True]
    assert probe.select(tree.proba_expr(True)).to_series().to_list() == [0, 0.2]


def test_shrunk_probabilities_stay_true_under_class_weights():
    data = mixed_table(3000).with_columns(rare=pl.col("amount") > 2)
    tree = pltree.fit(data, "rare", features=FEATURES, class_weight="balanced")
    assert data.select(tree.proba_expr(True)).to_series().mean() == pytest.approx(data["rare"].mean(), abs=0.02)


def test_one_huge_target_costs_the_others_no_precision():
    data = pl.DataFrame({"x": [1, 2, 3, 4, 5], "y": [1.0, 2.0, 7.0, 8.0, 1e15]})
    nodes = pltree.fit(data, "y", algorithm="cart", max_depth=2).nodes()
    assert nodes["prediction"].to_list()[1:] == pytest.approx([4.5, 1.5, 7.5, 1e15])
    assert nodes["impurity"].to_list()[1:] == pytest.approx([9.25, 0.25, 0.25, 0])


def test_left_out_rows_are_counted_and_leave_no_trace():
    data = pl.DataFrame({"x": [1, 2, 3, 9], "w": [1, 0, 1, 1], "y": [0.0, 5.0, float("nan"), 1.0]})
    tree = pltree.fit(data, "y", algorithm="cart", weight="w")
    assert tree.nodes()["threshold"][0] == 5
    assert (tree.model.training.rows_without_target, tree.model.training.rows_without_weight) == (1, 1)


def test_the_gain_ratio_copes_with_a_weight_that_is_lost_in_the_sum():
    data = pl.DataFrame({"x": range(5), "y": list("ababa"), "w": [1, 1, 1, 1, 1e-17]}, strict=False)
    tree = pltree.fit(data, "y", weight="w", algorithm="cart", criterion="gain_ratio")
    assert data.select(tree.expr()).to_series().to_list()[:4] == list("abab")
