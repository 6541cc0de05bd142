"""The size that validation chooses, the shrunk estimates, and the held-out loss that the model reports."""

import numpy as np
import polars as pl
import pytest
from tables import FEATURES, mixed_table, noise_table, predictions

import pltree

TRAIN, GIVEN = mixed_table(500), mixed_table(800, seed=1)
some_targets = pytest.mark.parametrize(
    "target, options", [("flag", {}), ("kind", {"weight": "w", "max_leaves": 3}), ("amount", {"weight": "w"})], ids=str
)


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
    tree = pltree.fit(train, target, features=FEATURES, validation=given.lazy(), max_depth=3, **options)
    validation, weight = tree.model.training.validation, options.get("weight")
    assert tree.model.root.rows == train.height
    assert tree.n_leaves > 1
    assert validation.loss == pytest.approx(true_loss(tree, given, target, weight))
    assert validation.baseline == pytest.approx(true_loss(tree.prune(max_leaves=1), given, target, weight))


@some_targets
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
        for scale in (1e-6, 1e6)
    }
    assert len(sizes) == 1


@pytest.mark.parametrize("target", ["flag", "amount"])
def test_given_rows_that_disagree_leave_no_tree(target):
    given = GIVEN.with_columns(pl.col(target).reverse())
    assert pltree.fit(TRAIN, target, features=FEATURES, validation=given).n_leaves <= 2


@some_targets
def test_the_loss_on_folds_is_near_that_on_new_rows(target, options):
    tree, new = (
        pltree.fit(mixed_table(2000), target, features=FEATURES, max_depth=4, **options),
        mixed_table(20_000, seed=1),
    )
    validation, weight = tree.model.training.validation, options.get("weight")
    assert validation.loss == pytest.approx(true_loss(tree, new, target, weight), rel=0.15)
    assert validation.baseline == pytest.approx(true_loss(tree.prune(max_leaves=1), new, target, weight), rel=0.08)


@pytest.mark.parametrize("options", [{}, {"max_leaves": 6}, {"validation": GIVEN}], ids=list)
def test_estimates_are_shrunk_by_the_documented_formula(options):
    model = pltree.fit(TRAIN, "amount", features=FEATURES, max_depth=3, **options).model
    shrinkage = model.training.validation.shrinkage
    assert shrinkage > 0
    for node in model.nodes[1:]:
        parent = model.node[model.parent[node.id]]
        uncertainty = (1 / node.rows + 1 / (parent.rows - node.rows)) / 4
        step = (node.counted[0] - parent.counted[0]) / (1 + shrinkage * uncertainty)
        assert node.estimate[0] == pytest.approx(parent.estimate[0] + step)


def test_shrunk_shares_are_probabilities():
    for node in pltree.fit(TRAIN, "kind", features=FEATURES, max_depth=5).model.nodes:
        assert min(node.estimate) >= 0
        assert sum(node.estimate) == pytest.approx(1)


def test_cart_with_cv_is_on_its_own_pruning_path():
    full = pltree.fit(TRAIN, "kind", features=FEATURES, algorithm="cart", max_depth=6)
    chosen = pltree.fit(TRAIN, "kind", features=FEATURES, algorithm="cart", max_depth=6, prune="cv")
    alpha = full.pruning_path().filter(pl.col("leaves") == chosen.n_leaves)["ccp_alpha"].item()
    assert predictions(full.prune(ccp_alpha=alpha), TRAIN).equals(predictions(chosen, TRAIN))


@pytest.mark.parametrize("scale", [2.0**-100, 2.0**100])
def test_the_scale_of_the_target_does_not_change_the_size(scale):
    data = noise_table(300).with_columns(y=pl.col("a") + pl.col("d")).drop("d")
    plain, scaled = (pltree.fit(data.with_columns(pl.col("y") * factor), "y").nodes() for factor in (1, scale))
    assert scaled["threshold"].equals(plain["threshold"])


def test_whole_groups_are_held_out():
    patient = np.repeat(np.arange(100), 20)
    data = noise_table(100, columns=1)[patient].with_columns(patient=patient, visit=noise_table(2000, 1)["a"])
    assert pltree.fit(data, "y", exclude="patient", max_depth=8).n_leaves > 10
    assert pltree.fit(data, "y", group_by="patient").n_leaves <= 3


def test_the_latest_rows_are_held_out():
    rng = np.random.default_rng(0)
    day = rng.permutation(np.repeat(np.arange(100), 40))
    data = pl.DataFrame({"day": day, "weather": rng.random(100)[day], "y": rng.random(4000) < rng.random(100)[day]})
    by_time = pltree.fit(data, "y", order_by="day")
    assert by_time.features == ["weather"]
    assert by_time.n_leaves <= 3 < pltree.fit(data, "y", exclude="day", max_depth=5).n_leaves


def test_the_default_beats_the_unpruned_tree():
    default, unpruned = (pltree.fit(TRAIN, "flag", features=FEATURES, algorithm=name) for name in ("auto", "cart"))
    assert true_loss(default, GIVEN, "flag") < 0.8 * true_loss(unpruned, GIVEN, "flag")


@pytest.mark.parametrize("rows", [1, 2, 3, 7])
@pytest.mark.parametrize("target", ["kind", "amount"])
def test_tiny_tables_give_a_tree(rows, target):
    assert pltree.fit(mixed_table(rows), target, features=FEATURES).model.root.rows == rows


def test_looking_ahead_does_not_lose_a_gain_that_lies_deeper_than_it_sees():
    rng = np.random.default_rng(0)
    x = rng.random((4_000, 8)) < 0.62
    data = pl.DataFrame(x).with_columns(y=(x[:, :4].sum(axis=1) % 2 == 1) ^ (rng.random(4_000) < 0.15))
    ahead, greedy = (pltree.fit(data, "y", max_leaves=8, lookahead=option) for option in (None, False))
    assert ahead.evaluate(data).brier <= greedy.evaluate(data).brier < 0.45
