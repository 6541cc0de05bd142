"""The figures of every node are those of the rows in it."""

import numpy as np
import polars as pl
import pytest
from paths import SHARDS, patched
from tables import FEATURES, mixed_table

import pltree

DATA = mixed_table(200)
WEIGHTS = {"none": pl.lit(1), "plain": pl.col("w"), "far apart": 1e12 ** pl.col("w")}


def nodes_and_rows(target, weight, **options):
    data = DATA.with_columns(w=WEIGHTS[weight])
    options |= {"features": FEATURES, "weight": None if weight == "none" else "w", "max_depth": 3}
    with patched(SHARDS):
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
