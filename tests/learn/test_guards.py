"""The default's guards against luck, in the search and in the choice of a size."""

import math

import numpy as np
import polars as pl
import pytest
from guards import ROW, STUMP, A, B, chance, coded, needs, small_columns, with_chance
from paths import OPENED, patched, recorded
from tables import noise_table, predictions

import pltree

# Categories


@needs({"search.pooling.RARE_ROWS": 0})
def test_rare_values_move_as_one_and_new_values_go_with_them():
    data = coded(("common", 600, 60), *((f"rare {n}", 1, n % 10 < 7) for n in range(200)))
    tree = pltree.fit(data, "y", **STUMP)
    assert [chance(tree, code=code) for code in ("rare 0", "rare 9", "new")] == pytest.approx([0.7] * 3)


@needs({"search.splits.LEAST_POOL_ROWS": 0})
def test_one_row_does_not_decide_where_new_values_go():
    low, high = ([(f"{true} of 50, {n}", 50, true) for n in range(count)] for true, count in ((5, 8), (40, 3)))
    tree = pltree.fit(coded(*low, *high, ("once", 1, 1)), "y", **STUMP)
    assert chance(tree, code="new") == pytest.approx(0.1)


@needs({"search.categories.PRIOR_ROWS": 0})
def test_a_value_with_few_rows_is_ranked_near_its_nodes_rate():
    data = coded(("low", 1000, 200), ("middle", 100, 50), ("high", 100, 100), ("lucky", 1, 1))
    tree = pltree.fit(data, "y", **STUMP)
    assert chance(tree, code="lucky") == chance(tree, code="low")


# Luck in the search

NO_CHARGES = {"search.level.charges": lambda bins, _: pl.zeros(bins.height, pl.Float64, eager=True).alias("charge")}


@needs(NO_CHARGES)
@pytest.mark.parametrize("multiway", [False, True])
def test_a_column_of_many_values_does_not_win_by_its_many_candidates(multiway):
    data = with_chance(
        noise_table(1000).select(flag=A > 0, shop=(ROW % 80).cast(pl.String)), 0.4 + 0.2 * pl.col("flag")
    )
    assert pltree.fit(data, "y", multiway=multiway, **STUMP).used_features == ["flag"]


@needs(NO_CHARGES)
def test_a_weak_flag_beats_the_luckiest_of_many_thresholds():
    data = noise_table(400, columns=10).with_columns(
        flag=ROW < 200, y=ROW % 200 < pl.when(ROW < 200).then(112).otherwise(88)
    )
    assert pltree.fit(data, "y", **STUMP).used_features == ["flag"]


@needs({"search.charges.VALUE_CHARGE": math.log(2) / 2})
def test_postcodes_with_about_one_event_each_do_not_hide_a_weak_signal():
    data = with_chance(noise_table(10_000, columns=1), 0.025 + 0.025 * (A > 0))
    assert pltree.fit(data.with_columns(postcode=(ROW % 500).cast(pl.String)), "y").used_features == ["a"]


@needs({"search.charges.BASE_CHARGE": 0})
def test_a_flag_is_charged_although_it_has_one_candidate():
    group, flag = pl.int_range(800) // 200, pl.int_range(800) % 200 < 100
    data = pl.select(group=group, flag=flag, y=pl.int_range(800) % 100 < 10 + 25 * group + flag)
    with recorded("search.level.describe") as calls:
        pltree.fit(data, "y", features="flag", **STUMP)
    assert [winner.gain > 0 > winner.merit for winners, *_ in calls for winner in winners] == [True]


def test_a_cut_inside_a_nodes_only_bin_is_charged_too():
    narrow = ROW < 30
    data = noise_table(600).select(narrow=narrow, a=pl.when(narrow).then(A / 1e6).otherwise(A), y=pl.col("y") | ~narrow)
    with patched(OPENED), recorded("search.level.describe") as calls:
        pltree.fit(data, "y", prune="none", max_depth=2)
    assert [winner.merit < winner.gain for winners, *_ in calls for winner in winners] == [True, True]


def crossed(rows, columns):
    return noise_table(rows, columns=columns).with_columns(y=A * B > 0)


@needs({"stopping.UNPAID_SPLITS": 0})
def test_a_split_that_gains_nothing_may_open_the_way_to_others():
    data = pl.select(a=pl.int_range(400) % 2, b=pl.int_range(400) // 2 % 2).with_columns(y=A == B)
    assert pltree.fit(data, "y").n_leaves == 4


@needs({"stopping.UNPAID_SHARE": 0, "stopping.UNPAID_SPLITS": 99}, {"stopping.UNPAID_SHARE": 0})
def test_small_nodes_make_no_split_that_does_not_pay():
    data = small_columns(800, 8, 2).with_columns(y=(A + B + pl.col("c")) * 9.0 + noise_table(800)["a"])
    with recorded("finish.sizing.Pruner") as calls:
        pltree.fit(data, "y")
    forest = calls[0][0]
    small = forest.totals["rows"] < forest.totals["rows"][forest.trees] / 4
    assert all(split.merit >= 0 for node, split in forest.splits.items() if small[node])


@needs({"search.lookahead.CLEAR_NATS": -math.inf})
def test_a_root_with_no_clear_split_looks_ahead():
    data = crossed(600, 8)
    tree = pltree.fit(data, "y", max_depth=3)
    assert (predictions(tree, data) == data["y"]).mean() > 0.97


def leaves_and_grown_nodes(data):
    with recorded("grow.Search.of") as levels:
        tree = pltree.fit(data, "y")
    return tree.n_leaves, sum(len(frontier.lineage) for frontier, *_ in levels)


@needs({"grow.EarlyStopping.with_level": lambda early, *_: early})
def test_growth_ends_once_weak_splits_have_harmed_the_held_out_rows():
    flags = pl.DataFrame(np.random.default_rng(0).integers(0, 2, (2000, 30)))
    leaves, grown = leaves_and_grown_nodes(with_chance(flags, 0.2 + 0.6 * pl.first()))
    assert leaves == 2 and grown < 400


@needs({"stopping.PATIENT_SHARE": 1})
def test_large_nodes_go_on_after_weak_splits_and_find_a_sharp_box():
    box = (A.abs() < 0.35) & (B.abs() < 0.35) & (pl.col("c") > 0)
    data = with_chance(noise_table(4000, seed=17, columns=8), 0.3 + 0.6 * box, seed=17)
    assert set(pltree.fit(data, "y").used_features) >= {"a", "b"}


@needs({"stopping.NEGLIGIBLE_ROWS": 0})
def test_sure_splits_are_not_grown_where_the_amounts_hardly_vary():
    y = pl.when(A > 0).then(pl.col("d") * 100 + 300).otherwise(B + pl.col("c"))
    leaves, grown = leaves_and_grown_nodes(noise_table(4000).with_columns(y=y).drop("d"))
    assert leaves == 2 and grown < 90


# The size


@needs({"prune.validation._best_curve": lambda curve_at, *_: curve_at(0.0)})
def test_a_rare_event_is_ranked_although_it_needs_much_shrinkage():
    data = with_chance(noise_table(30_000, seed=2), 0.003 * (0.8 * A + 0.5 * B).exp(), seed=2)
    assert pltree.fit(data, "y").evaluate(data).roc_auc > 0.65


@needs({"prune.pruner.RARE_SHARE": 0})
def test_a_pocket_of_rare_events_does_not_hide_the_rest():
    data = with_chance(noise_table(10_000), pl.when(B > 2.6).then(0.5).otherwise(0.002 + 0.008 * (A > 0)))
    assert pltree.fit(data, "y").used_features == ["a", "b"]


@needs({"prune.validation.RARE_LEAF_NATS": 1})
def test_the_leaves_of_a_rare_event_cost_less():
    data = with_chance(noise_table(3000, seed=6), 0.01 * (0.8 * A + 0.5 * B).exp(), seed=6)
    assert pltree.fit(data, "y", lookahead=False).evaluate(data).roc_auc > 0.65


@needs({"prune.validation.CERTAIN_NATS": math.inf})
def test_a_certain_split_stays_although_none_of_its_few_rows_is_held_out():
    data = noise_table(2000).select("a", y=(A.rank(descending=True) <= 4) * 9.0 + B / 10)
    with patched({"prepare.LARGE_ROWS": 100}):
        assert all(pltree.fit(data, "y", seed=seed).n_leaves == 2 for seed in range(5))


@needs({"prune.validation.LEAF_NATS": 0})
def test_leaves_must_pay_for_themselves_on_the_held_out_rows():
    assert pltree.fit(noise_table(100, seed=1), "y", lookahead=False).n_leaves == 1


@needs({"prune.validation._smoothed": lambda nets: nets})
def test_a_saving_at_a_single_price_is_put_down_to_luck():
    assert pltree.fit(noise_table(100, seed=15), "y", lookahead=False).n_leaves == 1


def test_small_tables_of_noise_give_no_tree():
    assert sum(pltree.fit(noise_table(80, seed), "y", lookahead=False).n_leaves > 1 for seed in range(8)) <= 1


@needs({"prune.validation.TOLERANCE": 0}, {"prune.validation.CERTAIN_SHARE": 0})
def test_leaves_that_save_next_to_nothing_are_left_out():
    data = small_columns(20_000, 2, 2).with_columns(y=A * 3 + B * 0.18 + noise_table(20_000)["a"])
    assert pltree.fit(data, "y").used_features == ["a"]


@needs({"finish.sizing.is_affordable": lambda _: False})
def test_with_few_leaves_the_tree_is_grown_again_looking_ahead():
    data = small_columns(1000, 2, 2).with_columns(y=A == B)
    data = data.with_columns(hint=pl.col("y") ^ (noise_table(1000)["a"] > 0.5))
    tree = pltree.fit(data, "y", max_leaves=4)
    assert predictions(tree, data).equals(data["y"])


@needs({"prune.regrowth.LEVELS": 1})
def test_it_looks_two_levels_ahead():
    data = with_chance(
        small_columns(4000, 3, 2), 0.05 + 0.8 * ((A + B + pl.col("c")) % 2) + 0.03 * (A + B + pl.col("c"))
    )
    data = data.with_columns(hint=pl.col("y") ^ (noise_table(4000)["a"] > 0.2))
    assert set(pltree.fit(data, "y", max_leaves=8).used_features) >= {"a", "b", "c"}


@needs({"options.REGRESSION_LEAF_ROWS": 1})
def test_no_single_amount_gets_a_leaf():
    data = noise_table(300).with_columns(y=(A * 1.5).exp())
    assert min(leaf.rows for leaf in pltree.fit(data, "y").model.leaves) >= 3


@needs({"finish.sizing.misleading_features": lambda *_: []})
def test_a_feature_that_misleads_on_later_rows_is_dropped_and_the_rest_kept():
    data = noise_table(3000, columns=2).with_columns(day=ROW // 75)
    tree = pltree.fit(with_chance(data, 0.6 * ((A > 0) == (pl.col("day") < 30)) + 0.2 * (B > 0)), "y", order_by="day")
    assert tree.used_features == ["b"]
    assert dict(tree.model.training.ignored) == {"a": "misleads on held-out rows"}
