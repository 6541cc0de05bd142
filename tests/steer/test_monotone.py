"""`monotone` holds over the whole tree, whatever else was asked for or done to it."""

import numpy as np
import polars as pl
import pytest
from steering import assert_true_counts, fit, loans, worst_step

import pltree
from pltree import PltreeError
from pltree.learn.encode import features

DIRECTIONS = {"amount": 1, "age": -1, "grade": 1}
TARGETS = {
    "first class": ("status", {"positive": "bad"}, "bad"),
    "second class": ("bad", {}, True),
    "regression": ("loss", {}, None),
    "poisson": ("claims", {"exposure": "years"}, None),
}
METHODS = {
    "shrunk": {"max_depth": 6},
    "regrown": {"max_leaves": 9, "weight": "w", "max_depth": 4},
    "unpruned": {"algorithm": "cart", "weight": "w", "max_depth": 9},
    "lookahead": {"algorithm": "cart", "lookahead": True, "max_depth": 4, "max_bins": 16},
    "steered": {"start": ("purpose", ["car"]), "round_to": {"amount": 250}, "max_depth": 5},
}
every_target = pytest.mark.parametrize("target, options, label", TARGETS.values(), ids=TARGETS)


def assert_monotone(tree, data, label):
    assert max(worst_step(tree, data, name, sign, label) for name, sign in DIRECTIONS.items()) <= 0


@every_target
def test_a_free_tree_is_not_monotone_on_these_rows(target, options, label):
    data = loans(1_500)
    tree = fit(data, target, algorithm="cart", max_depth=6, **options)
    assert min(worst_step(tree, data, name, sign, label) for name, sign in DIRECTIONS.items()) > 0.01


@every_target
@pytest.mark.parametrize("seed, method", list(enumerate(METHODS.values())), ids=METHODS)
def test_it_holds_when_grown_pruned_and_refitted(target, options, label, seed, method):
    data = loans(1_500, seed)
    tree = fit(data, target, monotone=DIRECTIONS, **options, **method)
    assert set(tree.used_features) & set(DIRECTIONS)
    reversed_rows = loans(300, 99).with_columns(98 - pl.col("age"))
    for each in (tree, tree.prune(max_leaves=5), tree.refit(loans(80, 7)), tree.refit(reversed_rows)):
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
    tree = fit(data, "status", positive="bad", monotone=DIRECTIONS, max_depth=6, **method)
    assert set(tree.used_features) >= {"grade", "age"}
    assert_monotone(tree, data, "bad")


def test_an_outlier_on_the_low_side_does_not_break_it():
    data = loans(1_500).sort("amount", nulls_last=True)
    data = data.with_columns(data["loss"].scatter(3, 1e5)).sample(fraction=1, shuffle=True, seed=0)
    tree = fit(data, "loss", monotone=DIRECTIONS, max_depth=5)
    assert_monotone(tree, data, None)
    assert_true_counts(tree, data)


@every_target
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
    assert tree.model.nodes != fit(data, target, monotone=DIRECTIONS, max_depth=3, **options).model.nodes


def searched_by_hand(x, y, weight, criterion, depth, low=-np.inf, high=np.inf):
    """The (feature, threshold) of each split, depth first, by trying every cut. Only feature 0 must rise."""

    def score(total, mass):
        return total * np.log(np.maximum(total, 1e-99) / mass) if criterion == "poisson" else total**2 / mass

    if not depth or y.min() == y.max():
        return []
    whole, best = score(y @ weight, weight.sum()), None
    least_gain = (score(y * weight, weight).sum() - whole) / len(y) / 100 if np.isfinite([low, high]).any() else 0
    for feature, values in enumerate(x.T):
        order = np.argsort(values)
        sums, masses = np.cumsum((y * weight)[order])[:-1], np.cumsum(weight[order])[:-1]
        sides = (sums, masses), (y @ weight - sums, weight.sum() - masses)
        means, gains = np.array([total / mass for total, mass in sides]), sum(score(*side) for side in sides) - whole
        allowed = ((low <= means) & (means <= high)).all(axis=0) & ((means[0] <= means[1]) | (feature != 0))
        allowed[:19] = allowed[-19:] = False
        if (gains := np.where(allowed, gains, -np.inf)).max() >= (best[0] if best else least_gain):
            at = gains.argmax()
            best = gains[at], feature, values[order][at : at + 2].mean(), means[:, at].mean()
    if best is None:
        return []
    _, feature, cut, middle = best
    bounds = [(low, high)] * 2 if feature else [(low, middle), (middle, high)]
    sides = zip((x[:, feature] <= cut, x[:, feature] > cut), bounds, strict=True)
    below = (searched_by_hand(x[side], y[side], weight[side], criterion, depth - 1, *own) for side, own in sides)
    return [(f"x{feature}", pytest.approx(cut)), *(split for splits in below for split in splits)]


@pytest.mark.parametrize("criterion", ["gini", "squared_error", "poisson"])
@pytest.mark.parametrize("seed", range(3))
def test_the_best_allowed_cuts_are_found_inside_bins(criterion, seed, monkeypatch):
    monkeypatch.setattr(features, "_most_values", lambda *_: 0)
    rng = np.random.default_rng(seed)
    x, weight = rng.random((8_000, 3)), rng.uniform(0.5, 2, 8_000)
    mean = 0.4 + 0.25 * x[:, 0] + 0.1 * np.sin(14 * x[:, 0]) + 0.2 * np.sin(7 * x[:, 1]) * x[:, 2]
    y = {"gini": rng.random(len(x)) < mean, "squared_error": rng.normal(mean), "poisson": rng.poisson(mean)}[criterion]
    data = pl.DataFrame(x, ["x0", "x1", "x2"]).with_columns(y=y, w=weight)
    options = {"algorithm": "cart", "criterion": criterion, "weight": "w", "max_depth": 4, "min_samples_leaf": 20}
    tree = pltree.fit(data, "y", monotone={"x0": 1}, **options)
    found = tree.nodes().drop_nulls("feature").select("feature", "threshold").rows()
    assert found == searched_by_hand(x, y.astype(float), weight, criterion, 4)


@every_target
def test_opening_bins_changes_no_split_with_missing_values_or_entropy(target, options, label, monkeypatch):
    data = loans(6_000).with_columns(pl.col("age") + pl.col("w") / 4)
    method = {"algorithm": "cart", "max_depth": 6, "criterion": None if label is None else "entropy"}
    by_value = fit(data, target, monotone=DIRECTIONS, **options, **method)
    monkeypatch.setattr(features, "_most_values", lambda *_: 0)
    by_bin = fit(data, target, monotone=DIRECTIONS, **options, **method)
    assert [node.split for node in by_bin.model.nodes] == [node.split for node in by_value.model.nodes]


def test_a_split_that_runs_backwards_cannot_be_dictated():
    with pytest.raises(PltreeError, match="against the monotone direction"):
        fit(loans(1_000), "bad", monotone={"amount": -1}, start=("amount", 5_000))
    with pytest.raises(PltreeError, match="cut it once"):
        fit(loans(200), "bad", monotone={"grade": 1}, start=("grade", ["A", "C"]))


def test_a_page_about_the_other_class_turns_the_direction_round():
    tree = fit(loans(300), "status", positive="bad", monotone={"amount": 1}, max_depth=1)
    assert "is bad never falls" in tree.to_html()
    assert "is good never rises" in tree.to_html(positive="good")
