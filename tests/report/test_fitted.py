"""Reports on trees that were fitted to real tables."""

import polars as pl
import pytest
from sketches import pruning_curve
from sklearn.tree import DecisionTreeClassifier

import pltree

LATE = pl.col("arr_delay") > 15
FEATURES = ["hour", "distance", "carrier"]


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_importances_equal_scikit_learns(flights, class_weight):
    rows = flights.select("month", "day", "distance", "dep_delay", y="origin").drop_nulls().gather_every(20)
    tree = pltree.fit(rows, "y", algorithm="cart", max_depth=4, min_samples_leaf=40, class_weight=class_weight)
    oracle = DecisionTreeClassifier(max_depth=4, min_samples_leaf=40, class_weight=class_weight, random_state=0)
    oracle.fit(rows.drop("y"), rows["y"])
    expected = dict(zip(tree.features, oracle.feature_importances_, strict=True))
    assert dict(tree.importances().rows()) == pytest.approx(expected)


def test_on_its_training_rows_a_tree_reports_what_it_counted_whatever_the_class_weights(flights):
    rows = flights.gather_every(20).drop_nulls("arr_delay")
    tree = pltree.fit(rows, LATE, features=FEATURES, algorithm="cart", max_depth=3, class_weight="balanced")
    counted = rows.group_by(tree.rule_expr()).agg(rate=LATE.mean())
    assert dict(tree.rules().select("rule", "rate").rows()) == pytest.approx(dict(counted.rows()))
    report = tree.leaf_report(rows)
    for name in ("share", "rate", "lift"):
        assert report[name].to_list() == pytest.approx(report[f"training_{name}"].to_list())
    assert str(tree).startswith("Classification tree for arr_delay > 15:")


@pytest.mark.parametrize(
    "target, loss", [("species", lambda found: found.brier), ("bill_length_mm", lambda found: found.rmse**2)]
)
def test_the_pruning_curve_is_the_loss_of_each_pruned_tree(penguins, target, loss):
    train, test = penguins.gather_every(2), penguins.gather_every(2, offset=1)
    tree = pltree.fit(train, target, algorithm="cart", max_depth=3)
    pruned = [tree.prune(ccp_alpha=alpha) for alpha in tree.pruning_path()["ccp_alpha"].reverse()]
    expected = [(each.n_leaves, loss(each.evaluate(train)), loss(each.evaluate(test))) for each in pruned]
    assert pruning_curve(tree, test) == [pytest.approx(point) for point in expected]
