import polars as pl
import pytest
from polars.testing import assert_frame_equal
from tables import FEATURES, mixed_table, predictions

import pltree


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


@pytest.mark.parametrize("scale", [2.0**-200, 2.0**200])
def test_the_scale_of_the_weights_does_not_matter(scale):
    data = mixed_table(300)
    trees = [
        pltree.fit(d, "flag", features=FEATURES, weight="w") for d in (data, data.with_columns(pl.col("w") * scale))
    ]
    assert_frame_equal(*(tree.nodes().drop("weight") for tree in trees))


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
