"""Quantiles cover new rows as they promise."""

import numpy as np
import polars as pl
import pytest
from steering import fit, loans, values

import pltree

LEVELS = [0.05, 0.5, 0.95]
DATA, NEW = loans(2_000), loans(10_000, 1)


def shares_below(tree, rows, target="loss"):
    return [(rows[target].to_numpy() <= values(rows, tree.quantile_expr(level))).mean() for level in LEVELS]


def assert_covers(tree, rows=NEW, slack=0.03):
    low, middle, high = shares_below(tree, rows)
    assert (low, high, high - low) == pytest.approx((0.05, 0.95, 0.9), abs=slack)
    assert middle == pytest.approx(0.5, abs=2 * slack)


@pytest.fixture(
    scope="module",
    params=[{"max_depth": 5}, {"algorithm": "cart", "min_samples_leaf": 3, "max_depth": 9}],
    ids=["default", "overgrown"],
)
def tree(request):
    return fit(DATA, "loss", quantiles=LEVELS, **request.param)


def test_they_cover_and_follow_the_noise(tree):
    assert_covers(tree)
    widths = NEW.select(tree.quantile_expr(0.95) - tree.quantile_expr(0.05), large=pl.col("amount") > 5_000)
    assert widths.filter("large").to_series().mean() > 1.15 * widths.filter(large=False).to_series().mean()


def test_they_cover_after_every_edit(tree):
    assert_covers(tree.prune(max_leaves=12))
    assert_covers(tree.collapse(1).collapse(tree.model.root.children[1]))
    assert_covers(tree.split(0, "amount", DATA).split(0, "purpose", DATA, ["car"]))
    assert tree.refit(DATA).rules()["quantile_0.05"].equals(tree.rules()["quantile_0.05"])
    assert_covers(tree.refit(DATA.head(1_900)), slack=0.04)
    assert_covers(tree.refit(loans(2_000, 2)), slack=0.05)


@pytest.mark.parametrize("scale", [0.1, 10])
def test_a_refit_follows_a_new_scale(scale):
    scaled = pl.col("loss") * scale + 100
    tree = fit(DATA, "loss", quantiles=LEVELS, max_depth=3).refit(loans(4_000, 2).with_columns(scaled))
    assert_covers(tree, NEW.with_columns(scaled))


@pytest.mark.parametrize(
    "method",
    [
        {"validation": loans(1_500, 3)},
        {"validation": loans(1_500, 3), "algorithm": "cart"},
        {"monotone": {"amount": 1}, "start": "purpose", "round_to": {"age": 5}, "max_leaves": 4},
    ],
)
def test_they_cover_with_other_options(method):
    assert_covers(fit(DATA, "loss", quantiles=LEVELS, max_depth=5, **method))


def test_order_by_calibrates_on_the_latest_rows():
    noisier = (pl.col("loss") * pl.when(pl.col("years") > 1.5).then(2).otherwise(1)).alias("loss")
    data, later = loans(6_000).with_columns(noisier), NEW.filter(pl.col("years") > 1.5).with_columns(noisier)
    in_order, at_random = (fit(data, "loss", quantiles=LEVELS, order_by=by, max_depth=3) for by in ("years", None))
    assert shares_below(in_order, later)[0] < 0.06 < 0.12 < shares_below(at_random, later)[0]


def test_they_cover_on_small_tables():
    shares = [shares_below(fit(loans(120, seed), "loss", quantiles=LEVELS, max_depth=3), NEW) for seed in range(2, 10)]
    assert np.mean(shares, axis=0) == pytest.approx(LEVELS, abs=0.03)


@pytest.mark.parametrize("weights", [(1, 9), (0.1, 0.9)])
def test_weights_say_which_rows_new_ones_are_like(weights):
    shifted = loans(2_000, 2).with_columns(pl.col("loss") + 4)
    data = pl.concat([DATA.with_columns(w=weights[0]), shifted.with_columns(w=weights[1])])
    mixed = NEW.with_columns(pl.col("loss") + 4 * (pl.int_range(pl.len()) % 10 > 0))
    assert_covers(fit(data, "loss", weight="w", quantiles=LEVELS, max_depth=4), mixed)


def test_an_amount_that_is_mostly_zero_has_zero_for_its_low_quantiles():
    cost = (pl.col("claims") * pl.col("w") * 100).alias("cost")
    tree = fit(DATA.with_columns(cost), "cost", quantiles=LEVELS, max_depth=3)
    assert set(tree.rules()["quantile_0.05"]) == {0}
    assert shares_below(tree, NEW.with_columns(cost), "cost")[2] == pytest.approx(0.95, abs=0.02)


def test_an_outlier_widens_no_other_leaf():
    spoiled = DATA.with_columns(DATA["loss"].clone().scatter(0, 1e9))
    tree = fit(spoiled, "loss", quantiles=LEVELS, max_depth=3)
    assert_covers(tree, slack=0.04)


@pytest.mark.parametrize("targets", [[3.0], [3.0] * 50, [1.0, 2.0], [1.0, 2.0, 9.0]])
def test_a_tiny_or_constant_target_gives_its_own_values(targets):
    tree = pltree.fit(pl.DataFrame({"x": range(len(targets)), "y": targets}), "y", quantiles=LEVELS)
    assert {quantile for node in tree.model.nodes for quantile in node.quantiles} <= set(targets)


@pytest.mark.parametrize("rows, levels, has_note", [(30, LEVELS, True), (30, [0.4, 0.6], False), (400, LEVELS, False)])
def test_far_quantiles_from_few_rows_get_a_note(rows, levels, has_note):
    assert ("too few" in str(fit(DATA.head(rows), "loss", quantiles=levels, max_depth=1))) == has_note
