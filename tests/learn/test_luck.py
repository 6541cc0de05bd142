"""The default's guards against luck, in the search and in the choice of a size."""

import polars as pl
import pytest
from tables import ROW, STUMP, A, B, noise_table, predictions, small_columns, with_chance

import pltree


def chance(tree, **row):
    return pl.DataFrame([row]).select(tree.proba_expr(True)).item()


def coded(*groups):
    """Each group is a value of `code`, its rows, and how many of them are true."""
    rows = [(code, at < true) for code, count, true in groups for at in range(count)]
    return pl.DataFrame(rows, ["code", "y"], orient="row")


# Categories


def test_rare_values_move_as_one_and_new_values_go_with_them():
    data = coded(("common", 600, 60), *((f"rare {n}", 1, n % 10 < 7) for n in range(200)))
    tree = pltree.fit(data, "y", **STUMP)
    assert [chance(tree, code=code) for code in ("rare 0", "rare 9", "new")] == pytest.approx([0.7] * 3)


def test_one_row_does_not_decide_where_new_values_go():
    low, high = ([(f"{true} of 50, {n}", 50, true) for n in range(count)] for true, count in ((5, 8), (40, 3)))
    tree = pltree.fit(coded(*low, *high, ("once", 1, 1)), "y", **STUMP)
    assert chance(tree, code="new") == pytest.approx(0.1)


def test_a_value_with_few_rows_is_ranked_near_its_nodes_rate():
    data = coded(("low", 1000, 200), ("middle", 100, 50), ("high", 100, 100), ("lucky", 1, 1))
    tree = pltree.fit(data, "y", **STUMP)
    assert chance(tree, code="lucky") == chance(tree, code="low")


# Luck in the search


@pytest.mark.parametrize("multiway", [False, True])
def test_a_column_of_many_values_does_not_win_by_its_many_candidates(multiway):
    data = with_chance(
        noise_table(1000).select(flag=A > 0, shop=(ROW % 80).cast(pl.String)), 0.4 + 0.2 * pl.col("flag")
    )
    assert pltree.fit(data, "y", multiway=multiway, **STUMP).used_features == ["flag"]


def test_a_weak_flag_beats_the_luckiest_of_many_thresholds():
    data = noise_table(400, columns=10).with_columns(
        flag=ROW < 200, y=ROW % 200 < pl.when(ROW < 200).then(112).otherwise(88)
    )
    assert pltree.fit(data, "y", **STUMP).used_features == ["flag"]


def test_postcodes_with_about_one_event_each_do_not_hide_a_weak_signal():
    data = with_chance(noise_table(10_000, columns=1), 0.025 + 0.025 * (A > 0))
    assert pltree.fit(data.with_columns(postcode=(ROW % 500).cast(pl.String)), "y").used_features == ["a"]


def test_a_split_that_gains_nothing_may_open_the_way_to_others():
    data = pl.select(a=pl.int_range(400) % 2, b=pl.int_range(400) // 2 % 2).with_columns(y=A == B)
    assert pltree.fit(data, "y").n_leaves == 4


def test_a_root_with_no_clear_split_looks_ahead():
    data = noise_table(600, columns=8).with_columns(y=A * B > 0)
    tree = pltree.fit(data, "y", max_depth=3)
    assert (predictions(tree, data) == data["y"]).mean() > 0.97


def test_large_nodes_go_on_after_weak_splits_and_find_a_sharp_box():
    box = (A.abs() < 0.35) & (B.abs() < 0.35) & (pl.col("c") > 0)
    data = with_chance(noise_table(4000, seed=17, columns=8), 0.3 + 0.6 * box, seed=17)
    assert set(pltree.fit(data, "y").used_features) >= {"a", "b"}


# The size


def test_a_rare_event_is_ranked_although_it_needs_much_shrinkage():
    data = with_chance(noise_table(30_000, seed=2), 0.003 * (0.8 * A + 0.5 * B).exp(), seed=2)
    assert pltree.fit(data, "y").evaluate(data).roc_auc > 0.65


def test_a_pocket_of_rare_events_does_not_hide_the_rest():
    data = with_chance(noise_table(10_000), pl.when(B > 2.6).then(0.5).otherwise(0.002 + 0.008 * (A > 0)))
    assert pltree.fit(data, "y").used_features == ["a", "b"]


def test_leaves_that_save_next_to_nothing_are_left_out():
    data = small_columns(20_000, 2, 2).with_columns(y=A * 3 + B * 0.18 + noise_table(20_000)["a"])
    assert pltree.fit(data, "y").used_features == ["a"]


def test_with_few_leaves_the_tree_is_grown_again_looking_ahead():
    data = small_columns(1000, 2, 2).with_columns(y=A == B)
    data = data.with_columns(hint=pl.col("y") ^ (noise_table(1000)["a"] > 0.5))
    tree = pltree.fit(data, "y", max_leaves=4)
    assert predictions(tree, data).equals(data["y"])


def test_it_looks_two_levels_ahead():
    data = with_chance(
        small_columns(4000, 3, 2), 0.05 + 0.8 * ((A + B + pl.col("c")) % 2) + 0.03 * (A + B + pl.col("c"))
    )
    data = data.with_columns(hint=pl.col("y") ^ (noise_table(4000)["a"] > 0.2))
    assert set(pltree.fit(data, "y", max_leaves=8).used_features) >= {"a", "b", "c"}


def test_no_single_amount_gets_a_leaf():
    data = noise_table(300).with_columns(y=(A * 1.5).exp())
    assert min(leaf.rows for leaf in pltree.fit(data, "y").model.leaves) >= 3


def test_lookahead_cuts_two_features_that_only_matter_together_in_the_middle():
    data = noise_table(2000, columns=5).with_columns(y=B * pl.col("d") > 0)
    tree = pltree.fit(data, "y", algorithm="cart", max_depth=2, lookahead=True)
    assert (predictions(tree, data) == data["y"]).mean() > 0.95


def test_lookahead_mends_a_greedy_choice():
    data = small_columns(1000, 2, 2).with_columns(y=A == B, hint=(A == B) ^ (noise_table(1000)["a"] > 0.5))
    assert pltree.fit(data, "y", max_depth=2).nodes()["feature"][0] == "hint"
    assert pltree.fit(data, "y", max_depth=2, lookahead=True).used_features == ["a", "b"]


@pytest.mark.parametrize("seed", range(3))
def test_a_certain_split_stays_although_its_rows_are_too_few_to_validate_it(seed):
    data = noise_table(2000).select("a", y=(A.rank(descending=True) <= 4) * 9.0 + B / 3)
    assert pltree.fit(data, "y", seed=seed, max_depth=2).n_leaves == 2


def test_but_one_far_row_makes_no_split_certain():
    trees = [pltree.fit(noise_table(300, seed).with_columns(y=(A == A.max()) * 1e4), "y") for seed in range(3)]
    assert [tree.n_leaves for tree in trees] == [1] * 3
