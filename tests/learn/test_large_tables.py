"""Large tables take shortcuts: coarse bins that are opened, sibling subtraction and `hist`. None changes a split."""

import math
from functools import cache
from unittest import mock

import numpy as np
import polars as pl
import pytest
from oracle import POWERS, Oracle
from tables import RISING, ROW, STEP, awkward_table, noise_table, predictions

import pltree

ROWS = 26_000  # with four numbers in each, enough for coarse bins
MANY_ROWS = 101_000  # and for subtraction and `hist`
SPREAD = np.random.default_rng(0).random(ROWS)
CASES = [
    *((name, classes) for name in ("gini", "entropy", "twoing", "gain_ratio", "c45") for classes in (2, 5)),
    *((name, name) for name in POWERS),
]


def assert_best(data, criterion, slack=0.0, memory_limit=None, **options):
    preset = {"algorithm": "c45", "criterion": "gain_ratio", "prune": "none"} if criterion == "c45" else {}
    options = {"algorithm": "cart", "criterion": criterion, "max_depth": 2} | preset | options
    tree = pltree.fit(data, "y", memory_limit=memory_limit, **options)
    Oracle(data, "y", **options).check(tree.model, slack=slack)
    return tree


def padded(data):
    """With enough other numbers for coarse bins. They are constant, so that they win nothing."""
    return data.with_columns(pl.lit(0).alias(f"zero {at}") for at in range(100_000 // data.height + 1))


@pytest.mark.parametrize("criterion, outcome", CASES)
def test_every_criterion_finds_the_best_cuts(criterion, outcome):
    assert_best(awkward_table(ROWS, outcome), criterion)


@pytest.mark.parametrize("seed, case", list(enumerate(CASES, 1)), ids=str)
def test_and_with_weights_and_limits(seed, case):
    criterion, outcome = case
    data, options = awkward_table(ROWS, outcome, seed).with_columns(w=SPREAD + 0.05), {"weight": "w"}
    if POWERS.get(criterion):
        data, options["exposure"] = data.with_columns(years=SPREAD[::-1] + 0.05), "years"
    options |= {"power": 1.2} if criterion == "tweedie" else {}
    options |= {} if criterion in POWERS else {"class_weight": {"c1": 6.5}}
    options |= {} if criterion == "c45" else {"min_samples_leaf": 4_321, "min_gain": 1e-4}
    assert_best(data, criterion, **options)


@pytest.mark.parametrize("seed, case", list(enumerate(CASES, 1)), ids=str)
def test_and_in_noise_where_any_bin_may_hold_the_winner(seed, case):
    """Few rows make for wide bins, and for small nodes that have only a few of them."""
    criterion, outcome = case
    data = awkward_table(3_100, outcome, seed).select("smooth", "wild", "y")
    data = data.with_columns(pl.when(ROW % 8 > 0).then(pl.col("y").reverse()).otherwise("y"))
    weights = np.where(SPREAD < 0.05, 1e-9, SPREAD * 1e3)[: data.height]
    options = {"max_depth": 3} | ({"weight": "w", "slack": 1e-9} if seed % 3 == 0 else {})
    assert_best(padded(data.with_columns(w=weights) if "weight" in options else data), criterion, **options)


@pytest.mark.parametrize("criterion, outcome", [case for case in CASES if case[1] != 5 and case[0] != "c45"])
def test_and_under_monotone(criterion, outcome):
    assert_best(padded(awkward_table(4_000, outcome)), criterion, monotone={"smooth": -1, "wild": 1, "rare": -1})


@pytest.mark.parametrize("criterion, outcome", [case for case in CASES if case[0] not in ("c45", "gain_ratio")])
def test_a_bin_whose_edges_gain_nothing_is_opened_for_the_cut_inside(criterion, outcome):
    classes = outcome if isinstance(outcome, int) else 2
    labels = np.arange(4_000) % classes
    labels[1_400:1_560].sort()
    decoy = np.arange(4_000) <= 10 * classes  # a weak split to beat
    y = labels.astype(str) if isinstance(outcome, int) else labels + (criterion == "gamma") * 1.0
    data = padded(pl.DataFrame({"decoy": decoy, "x": np.arange(4_000) / 2, "y": y}))
    assert 700 < assert_best(data, criterion, max_depth=1).model.root.split.cuts[0] < 780


def test_the_gain_ratio_opens_the_outermost_bins_however_the_weights_round():
    """A side of no rows has a split information of 0, which rounding may put on either side of that."""
    rng = np.random.default_rng(0)
    data = pl.DataFrame({f"x{at}": np.append(np.arange(-12, 0), rng.random(3_100)) * (-1) ** at for at in range(60)})
    data = data.with_columns(y=pl.Series(["rare"] * 12 + list("ab") * 1_550), w=rng.random(data.height))
    ranked = pltree.rank_splits(data, "y", criterion="gain_ratio", weight="w")
    assert ranked["threshold"].abs().to_list() == pytest.approx([0.5] * 60, abs=0.01)


@pytest.mark.parametrize("criterion", ["gain_ratio", "gini"])
def test_small_nodes_with_very_uneven_weights_split_as_they_do_without_bins(criterion):
    """Most of their bins hold one row, and are opened only for lying beside the winner."""
    weights = np.random.default_rng(1).lognormal(0, 4, 3_100)
    data = noise_table(3_100, 1, columns=2).with_columns(shop=(ROW % 300).cast(pl.String), w=weights)
    shops = pltree.fit(data.select("shop", y=ROW % 300 * 1.0), "y", algorithm="cart", multiway=True)
    options = {"algorithm": "cart", "criterion": criterion, "weight": "w", "start": shops, "max_depth": 2}
    plain, binned = (pltree.fit(rows, "y", **options).model.nodes for rows in (data, padded(data)))
    assert [node.split for node in binned] == [node.split for node in plain]


@pytest.mark.parametrize("criterion, outcome", [("gini", 2), ("entropy", 4), ("poisson", "poisson")])
def test_bins_that_hold_many_rows_in_all_are_narrowed_down_in_two_steps(criterion, outcome):
    data = awkward_table(MANY_ROWS, outcome).drop("tied")
    assert_best(data.with_columns(pl.col("y").shuffle(0)), criterion, max_depth=1)


def test_and_so_they_are_beside_a_weak_category_that_rules_some_of_them_out():
    rng = np.random.default_rng(0)
    data = pl.DataFrame({f"x{at}": rng.random(MANY_ROWS) for at in range(4)}).with_columns(shop=ROW % 2 == 0)
    y = pl.Series(rng.random(MANY_ROWS)) < 0.5 + 0.012 * pl.col("shop")
    assert_best(data.with_columns(y=y.cast(pl.String)), "gini", max_depth=1)


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_many_classes_on_disk(criterion):
    assert_best(padded(awkward_table(4_000, 40).drop("tied")), criterion, memory_limit=1_000)


@pytest.mark.parametrize("low, high", [("a", "b"), (0.1, 0.7)])
def test_ties_go_to_the_earlier_column_the_lower_threshold_and_missing_values_on_the_left(low, high):
    z, y = [*range(4_000), None, None], [low] * 1_013 + [high] * 1_974 + [low] * 1_013 + [low, high]
    data = pl.DataFrame({"z": z, "y": y}).with_columns(pl.col("z") / 2, a=-pl.col("z").cast(pl.Float32))
    assert_best(padded(data), "gini" if low == "a" else "squared_error")


@pytest.mark.parametrize("x", RISING.values(), ids=RISING)
def test_a_cut_inside_a_bin_is_exact_for_every_dtype(x):
    data = pl.select(step=pl.int_range(0, 120_000, 29))
    data = data.select(
        other=STEP * 7919 % 4099 / 3, x=pl.when(STEP % 13 > 0).then(x), y=STEP.is_between(31_234, 90_000)
    )
    assert "x" in assert_best(padded(data), "gini").used_features


@pytest.mark.parametrize(
    "low, high", [(-math.inf, -1e300), (-5e-324, 0.0), (0.0, 5e-324), (1.0, math.nextafter(1, 2)), (1e308, math.inf)]
)
def test_neighbouring_floats_are_told_apart(low, high):
    data = pl.DataFrame({"x": [low, high, -0.0, *np.linspace(-3, 3, 4_000)]}).with_columns(y=pl.col("x") > low)
    tree = pltree.fit(padded(data), "y", algorithm="cart")
    assert tree.n_leaves == 2
    assert predictions(tree, data).equals(data["y"])


@pytest.mark.parametrize("low, high", [(50_010, 50_040), (199_950, 199_980), (5, 30)])
def test_a_narrow_band_within_one_bin_is_found(low, high):
    noise = np.random.default_rng(0).normal(size=200_000)
    data = pl.DataFrame({"noise": noise, "x": range(200_000)}).with_columns(y=pl.col("x").is_between(low, high))
    assert predictions(pltree.fit(data, "y", algorithm="cart", max_depth=2), data).equals(data["y"])


@pytest.mark.parametrize("algorithm, criterion", [("cart", "gini"), ("c45", "gain_ratio")])
def test_the_ranking_gives_every_feature_its_exact_split(algorithm, criterion):
    data = awkward_table(ROWS, 3)
    best = Oracle(data, "y", criterion, algorithm).options(np.arange(ROWS))
    ranked = dict(pltree.rank_splits(data, "y", algorithm=algorithm).select("feature", "gain").rows())
    assert ranked == pytest.approx({name: splits.gain.max() for name, splits in best.items()})


@cache
def with_text(outcome):
    return awkward_table(MANY_ROWS, outcome).with_columns(text=pl.col("smooth").round().clip(-2, 2).cast(pl.String))


@pytest.mark.parametrize(
    "criterion, classes, memory_limit", [("gini", 2, None), ("entropy", 4, "20MB"), ("c45", 2, None)]
)
def test_hist_counts_as_the_group_by_does(criterion, classes, memory_limit):
    with mock.patch.object(pl.Expr, "hist", autospec=True, side_effect=pl.Expr.hist) as hist:
        assert_best(with_text(classes), criterion, memory_limit=memory_limit)
    assert hist.called


@pytest.mark.parametrize("criterion, outcome", [("twoing", 3), ("squared_error",) * 2, ("tweedie",) * 2])
def test_a_node_has_its_parents_counts_less_its_siblings(criterion, outcome):
    assert_best(with_text(outcome).with_columns(w=ROW % 7 + 0.5), criterion, weight="w")


HIST = pl.Expr.hist
OTHER_HISTS = {
    "a bar up": lambda values, **options: HIST(values, **options).shift(1, fill_value=0),
    "a bar down": lambda values, **options: HIST(values, **options).shift(-1, fill_value=0),
    "wider": lambda values, **options: HIST(values.append(values.max() + 9), **options),
}


@pytest.mark.parametrize("other, classes", [("a bar up", 2), ("a bar down", 3), ("wider", 2)])
def test_a_hist_with_other_edges_gives_an_error_or_the_right_tree(other, classes):
    """Polars calls `hist` unstable."""
    data, options = with_text(classes), {"algorithm": "cart", "max_depth": 1}
    with mock.patch.object(pl.Expr, "hist", OTHER_HISTS[other]):
        try:
            tree = pltree.fit(data, "y", **options)
        except Exception as error:
            assert "hist" in str(error)
        else:
            Oracle(data, "y", "gini", **options).check(tree.model)
