"""`monotone` holds, all else equal, whatever else was asked for or done to the tree."""

import numpy as np
import polars as pl
import pytest
from steering import assert_true_counts, fit, loans, values

import pltree
from pltree import PltreeError

DIRECTIONS = {"amount": 1, "age": -1, "grade": 1}
TARGETS = {
    "first class": ("status", {"positive": "bad"}, "bad"),
    "second class": ("bad", {}, True),
    "regression": ("loss", {}, None),
    "poisson": ("claims", {"exposure": "years"}, None),
}
METHODS = {
    "shrunk": {"max_depth": 5},
    "regrown": {"max_leaves": 9, "weight": "w", "max_depth": 4},
    "unpruned": {"algorithm": "cart", "weight": "w", "max_depth": 7},
    "lookahead": {"algorithm": "cart", "lookahead": True, "max_depth": 4, "max_bins": 16},
    "steered": {"start": ("purpose", ["car"]), "round_to": {"amount": 250}, "max_depth": 5},
}


def worst_steps(tree, data, label):
    """The largest move against each direction, as that feature runs through its values and the others stay."""
    points = data.select(pl.col(name).head(150).shuffle(seed) for seed, name in enumerate(tree.features))
    estimate = tree.proba_expr(label) if tree.classes else tree.expr()
    for name, sign in DIRECTIONS.items():
        steps = data[name].drop_nulls().unique().sort()
        steps = steps.gather_every(len(steps) // 150 + 1)
        grid = points.drop(name).join(steps.to_frame(), how="cross", maintain_order="left_right")
        yield -(sign * np.diff(values(grid, estimate).reshape(-1, len(steps)))).min()


def assert_monotone(tree, data, label):
    assert max(worst_steps(tree, data, label)) <= 0


def test_a_free_tree_is_not_monotone_on_these_rows():
    data = loans(1_500)
    assert min(worst_steps(fit(data, "bad", algorithm="cart", max_depth=6), data, True)) > 0.01


@pytest.mark.parametrize("case, method", list(zip([*TARGETS] * 3, [*METHODS] * 2, strict=False)))
def test_it_holds_when_grown_pruned_and_refitted(case, method):
    data, (target, options, label) = loans(1_500, len(case)), TARGETS[case]
    tree = fit(data, target, monotone=DIRECTIONS, **options, **METHODS[method])
    assert set(tree.used_features) & set(DIRECTIONS)
    reversed_rows = loans(300, 99).with_columns(98 - pl.col("age"))
    smaller = tree.prune(max_leaves=5), tree.collapse(next(node.id for node in tree.model.nodes[1:] if node.split))
    for each in (tree, *smaller, tree.refit(loans(80, 7)), tree.refit(reversed_rows)):
        assert_monotone(each, data, label)


@pytest.mark.parametrize(
    "method",
    [
        {"class_weight": {"bad": 6, "good": 1}},
        {"class_weight": "balanced", "algorithm": "cart", "criterion": "twoing"},
        {"algorithm": "c45"},
        {"algorithm": "id3", "discretize": 6},
    ],
)
def test_it_holds_with_class_weights_and_in_every_preset(method):
    data = loans(1_500)
    tree = fit(data, "status", positive="bad", monotone=DIRECTIONS, max_depth=4, **method)
    assert set(tree.used_features) >= {"grade", "age"}
    assert_monotone(tree, data, "bad")


def test_an_outlier_on_the_low_side_does_not_break_it():
    data = loans(1_500).sort("amount", nulls_last=True)
    data = data.with_columns(data["loss"].scatter(3, 1e5)).sample(fraction=1, shuffle=True, seed=0)
    tree = fit(data, "loss", monotone=DIRECTIONS, max_depth=5)
    assert_monotone(tree, data, None)


@pytest.mark.parametrize("target, options, label", [TARGETS["first class"], TARGETS["poisson"]])
def test_a_random_edit_is_refused_or_keeps_it(target, options, label):
    data, rng, refused = loans(1_000), np.random.default_rng(0), 0
    tree = fit(data, target, monotone=DIRECTIONS, max_depth=3, **options)
    edits = [("purpose", None), ("purpose", ["car"]), ("amount", None), ("age", 66), ("grade", "B"), ("amount", 1500)]
    for name, at in edits * 2:
        try:
            tree = tree.split(int(rng.choice(list(tree.model.node)[1:])), name, data, at)
        except PltreeError as error:
            refused += "monotone" in str(error)
        else:
            assert_monotone(tree, data, label)
    assert refused
    assert any(node.origin for node in tree.model.nodes)


def test_a_split_that_runs_backwards_cannot_be_dictated():
    with pytest.raises(PltreeError, match="against the monotone direction"):
        fit(loans(1_000), "bad", monotone={"amount": -1}, start=("amount", 5_000))
    with pytest.raises(PltreeError, match="cut it once"):
        fit(loans(200), "bad", monotone={"grade": 1}, start=("grade", ["A", "C"]))


def test_a_page_about_the_other_class_turns_the_direction_round():
    tree = fit(loans(300), "status", positive="bad", monotone={"amount": 1}, max_depth=1)
    assert "is bad never falls" in tree.to_html()
    assert "is good never rises" in tree.to_html(positive="good")


def cells(means, rows):
    """Of `x` and `group`, which are 0 or 1."""
    table = [(cell // 2, str(cell % 2), float(means[cell])) for cell in np.repeat(range(4), rows)]
    return pl.DataFrame(table, ["x", "group", "y"], orient="row")


def test_only_neighbours_that_break_the_order_are_pooled_to_their_weighted_mean():
    data = cells([0, 8, 20, 4], [10, 30, 10, 10])
    tree = pltree.fit(data, "y", algorithm="cart", monotone={"x": 1}, start=("x", 0.5))
    assert values(data.unique(maintain_order=True), tree.expr()) == pytest.approx([0, 7, 20, 7])
    assert_true_counts(tree, data)


def test_leaves_that_differ_in_another_feature_are_left_alone():
    data = cells([0, 50, 20, 60], [10] * 4)
    tree = pltree.fit(data, "y", algorithm="cart", monotone={"x": 1}, start=("x", 0.5))
    assert values(data, tree.expr()) == pytest.approx(data["y"].to_numpy())
