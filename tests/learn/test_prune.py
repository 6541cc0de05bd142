"""The size that validation chooses, the shrunk estimates, and the held-out loss that the model reports."""

import numpy as np
import polars as pl
import pytest
from paths import recorded
from tables import FEATURES, mixed_table, noise_table, predictions

import pltree
from pltree.learn.encode.folds import count_folds, random_folds

TRAIN, GIVEN = mixed_table(500), mixed_table(800, seed=1)


def true_loss(tree, data, target, weight=None):
    """The Brier score over all classes, or the mean squared error."""
    if tree.model.target.task == "regression":
        loss = (tree.expr() - pl.col(target)) ** 2
    else:
        hits = [pl.col(target) == label for label in tree.classes]
        misses = [(tree.proba_expr(label) - hit) ** 2 for label, hit in zip(tree.classes, hits, strict=True)]
        loss = pl.sum_horizontal(*misses, ~pl.any_horizontal(hits))
    return np.average(data.select(loss).to_series(), weights=data[weight] if weight else None)


def assert_reports_its_own_loss(train, given, target, **options):
    tree = pltree.fit(train, target, features=FEATURES, validation=given.lazy(), max_depth=4, **options)
    validation, weight = tree.model.training.validation, options.get("weight")
    assert tree.model.root.rows == train.height
    assert tree.n_leaves > 1
    assert validation.loss == pytest.approx(true_loss(tree, given, target, weight))
    assert validation.baseline == pytest.approx(true_loss(tree.prune(max_leaves=1), given, target, weight))


@pytest.mark.parametrize("target", ["flag", "kind", "amount"])
@pytest.mark.parametrize("options", [{}, {"weight": "w", "max_leaves": 3}], ids=str)
def test_the_loss_on_given_rows_is_that_of_the_tree_returned(target, options):
    assert_reports_its_own_loss(TRAIN, GIVEN, target, **options)


def test_class_weights_do_not_move_the_loss():
    assert_reports_its_own_loss(TRAIN, GIVEN, "kind", class_weight={"a": 5})


@pytest.mark.parametrize("lacking", ["a", "c"])
def test_the_loss_counts_classes_that_training_lacked(lacking):
    assert_reports_its_own_loss(TRAIN.remove(kind=lacking), GIVEN, "kind")


def test_given_labels_are_not_cut_down_to_the_training_dtype():
    given = GIVEN.with_columns(pl.col("amount") * 3)
    assert_reports_its_own_loss(
        TRAIN.with_columns((pl.col("amount") * 3).cast(pl.Int8)), given, "amount", task="regression"
    )
    given = GIVEN.with_columns(pl.col("flag") * 1.0 + (pl.col("count") < 4) * 0.5)
    assert_reports_its_own_loss(TRAIN.cast({"flag": pl.Int64}), given, "flag")


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_given_weights_may_be_on_another_scale(scale):
    assert_reports_its_own_loss(TRAIN, GIVEN.with_columns(pl.col("w") * scale), "flag", weight="w")


def test_the_scale_of_the_given_weights_does_not_change_the_size():
    sizes = {
        pltree.fit(
            TRAIN, "flag", features=FEATURES, weight="w", validation=GIVEN.with_columns(pl.col("w") * scale)
        ).n_leaves
        for scale in (1e-6, 1, 1e6)
    }
    assert len(sizes) == 1


def test_a_far_outlier_among_the_given_rows_is_no_error():
    given = GIVEN.with_columns(pl.col("amount").shift(fill_value=1e30))
    assert pltree.fit(TRAIN, "amount", features="x", validation=given).model.training.validation.loss > 1e50


@pytest.mark.parametrize("target", ["flag", "amount"])
def test_given_rows_that_disagree_leave_no_tree(target):
    given = GIVEN.with_columns(pl.col(target).reverse())
    assert pltree.fit(TRAIN, target, features=FEATURES, validation=given).n_leaves <= 2


@pytest.mark.parametrize("target", ["flag", "kind", "amount"])
@pytest.mark.parametrize("options", [{}, {"weight": "w", "max_leaves": 3}], ids=str)
def test_the_loss_on_folds_is_near_that_on_new_rows(target, options):
    tree, new = pltree.fit(mixed_table(2000), target, features=FEATURES, **options), mixed_table(20_000, seed=1)
    validation, weight = tree.model.training.validation, options.get("weight")
    assert validation.loss == pytest.approx(true_loss(tree, new, target, weight), rel=0.15)
    assert validation.baseline == pytest.approx(true_loss(tree.prune(max_leaves=1), new, target, weight), rel=0.08)


@pytest.mark.parametrize("target, weight", [("flag", None), ("kind", "w"), ("amount", "w")])
def test_the_loss_on_folds_is_exactly_that_of_the_validation_trees(target, weight):
    # Evenly spaced, since a held-out row that falls in a cut's gap is routed by its rank and not by its value.
    data = TRAIN.with_columns(pl.col("x").fill_nan(None).rank("dense"))
    with recorded("fit.finished") as calls:
        tree = pltree.fit(data, target, features=FEATURES, weight=weight, max_leaves=5)
    marks = random_folds(TRAIN.height, False, 0).marks(TRAIN, pl.int_range(TRAIN.height, eager=True))
    folds = [
        (pltree.Tree(model), data.filter(held)) for model, held in zip(calls[0][0].fold_models(), marks, strict=True)
    ]
    losses = [true_loss(fold_tree, rows, target, weight) for fold_tree, rows in folds]
    sizes = [rows[weight].sum() if weight else rows.height for _, rows in folds]
    assert tree.model.training.validation.loss == pytest.approx(np.average(losses, weights=sizes))


def test_each_row_is_held_out_once_and_sorted_rows_are_dealt_evenly():
    marks = random_folds(300, False, 0).marks(pl.DataFrame({"y": range(300)}), pl.int_range(300, eager=True))
    assert marks.sum_horizontal().to_list() == [1] * 300
    assert marks.head(30).sum().row(0) == (10, 10, 10)


@pytest.mark.parametrize("count", [1, 3, 60])
def test_a_count_is_split_as_its_rows_would_be(count):
    marks = count_folds(False, 0).marks(pl.DataFrame({"weight": [float(count)] * 5000}), pl.int_range(5000, eager=True))
    assert marks.mean().row(0) == pytest.approx([count / 3] * 3, rel=0.06)
    assert marks.var().row(0) == pytest.approx([count * 2 / 9] * 3, rel=0.15)


def test_estimates_are_shrunk_by_the_documented_formula():
    model = pltree.fit(mixed_table(1000), "amount", features=FEATURES).model
    shrinkage = model.training.validation.shrinkage
    assert shrinkage > 0
    for node in model.nodes[1:]:
        parent = model.node[model.parent[node.id]]
        uncertainty = (1 / node.rows + 1 / (parent.rows - node.rows)) / 4
        step = (node.counted[0] - parent.counted[0]) / (1 + shrinkage * uncertainty)
        assert node.estimate[0] == pytest.approx(parent.estimate[0] + step)


def test_shrunk_shares_are_probabilities():
    for node in pltree.fit(mixed_table(1000), "kind", features=FEATURES).model.nodes:
        assert min(node.estimate) >= 0
        assert sum(node.estimate) == pytest.approx(1)


def test_cart_with_cv_is_on_its_own_pruning_path():
    full = pltree.fit(TRAIN, "kind", features=FEATURES, algorithm="cart")
    chosen = pltree.fit(TRAIN, "kind", features=FEATURES, algorithm="cart", prune="cv")
    alpha = full.pruning_path().filter(pl.col("leaves") == chosen.n_leaves)["ccp_alpha"].item()
    assert predictions(full.prune(ccp_alpha=alpha), TRAIN).equals(predictions(chosen, TRAIN))


@pytest.mark.parametrize("scale", [2.0**-100, 2.0**100])
def test_the_scale_of_the_target_does_not_change_the_size(scale):
    data = noise_table(300).with_columns(y=pl.col("a") + pl.col("d")).drop("d")
    plain, scaled = (pltree.fit(data.with_columns(pl.col("y") * factor), "y").nodes() for factor in (1, scale))
    assert scaled["threshold"].equals(plain["threshold"])
