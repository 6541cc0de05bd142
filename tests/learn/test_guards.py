"""The default's guards. Each test runs twice: it must pass as it is, and fail with its guard switched off."""

import math
from functools import wraps

import numpy as np
import polars as pl
import pytest
from paths import OPENED, patched, recorded
from tables import noise_table, predictions

import pltree
from pltree.learn.encode.repeats import Repeats

A, B, ROW = pl.col("a"), pl.col("b"), pl.int_range(pl.len())


def needs(*guards):
    """Each of the `guards` is the change that switches it off."""

    def decorate(test):
        @wraps(test)
        def both_ways(*args, **kwargs):
            test(*args, **kwargs)
            for off in guards:
                with patched(off), pytest.raises(AssertionError):
                    test(*args, **kwargs)

        return both_ways

    return decorate


def chance(tree, **row):
    return pl.DataFrame([row]).select(tree.proba_expr(True)).item()


def brier(tree, data, target="y"):
    return data.select(2 * ((tree.proba_expr(True) - pl.col(target)) ** 2).mean()).item()


def coded(*groups):
    """Each group is a value of `code`, its rows, and how many of them are true."""
    rows = [(code, at < true) for code, count, true in groups for at in range(count)]
    return pl.DataFrame(rows, ["code", "y"], orient="row")


def with_chance(data, rate, seed=0):
    return data.with_columns(y=pl.Series(np.random.default_rng(seed + 1000).random(data.height)) < rate)


def copied(data, times):
    return data[np.repeat(np.arange(data.height), times)]


def small_columns(rows, columns, values):
    return pl.DataFrame(
        np.random.default_rng(0).integers(0, values, (rows, columns)), list("abcdefgh")[:columns], orient="row"
    )


# Categories

STUMP = {"prune": "none", "max_depth": 1}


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


@needs({"prune.validation.FIRST_SHRINKAGE": 0.0})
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


# Copies and counts

NO_REPEATS = {"prepare.find_repeats": lambda *_: Repeats()}


@needs(NO_REPEATS)
@pytest.mark.parametrize("y", [pl.col("d") > 0, pl.col("d"), (pl.col("d").rank() // 50).cast(pl.String)], ids=str)
def test_copies_of_a_row_are_held_out_together(y):
    rows = noise_table(200).select("a", "b", text=pl.when(pl.col("c") > 0).then(pl.lit("t")), y=y)
    data = copied(rows, np.arange(200) % 3 + 3).sample(fraction=1, shuffle=True, seed=0)
    validation = pltree.fit(data, "y", max_depth=6).model.training.validation
    assert validation.loss > 0.95 * validation.baseline


@needs(NO_REPEATS)
def test_neighbouring_copies_that_the_sample_misses_are_held_out_together():
    with patched({"encode.survey.SAMPLE_ROWS": 300}):
        validation = pltree.fit(copied(noise_table(300), 4), "y", max_depth=8).model.training.validation
    assert validation.loss > 0.95 * validation.baseline


@needs(NO_REPEATS)
def test_a_table_of_small_columns_three_times_over_is_not_learned_by_heart():
    assert pltree.fit(pl.concat([with_chance(small_columns(300, 4, 4), 0.5)] * 3), "y", max_depth=6).n_leaves <= 2


def noise_in_small_columns(rows):
    return with_chance(small_columns(rows, 4, 4), 0.5)


@needs({"encode.repeats._are_too_even": lambda *_: False})
def test_uneven_copies_of_small_columns_show_in_their_counts():
    data = copied(noise_in_small_columns(400), np.arange(400) % 3 + 2).sample(fraction=1, shuffle=True, seed=0)
    assert pltree.fit(data, "y", max_depth=6).n_leaves <= 2


@needs({"encode.repeats._share_side_by_side": lambda _: 0.0})
def test_uneven_copies_of_small_columns_show_by_lying_side_by_side():
    data = copied(noise_in_small_columns(400), np.random.default_rng(0).geometric(0.4, 400))
    assert pltree.fit(data, "y", max_depth=6).n_leaves <= 2


@needs({"encode.repeats._SORTED": math.inf})
@pytest.mark.parametrize("columns, values, by", [(4, 4, "abc"), (4, 4, "abcdy"), (1, 80, "ay"), (2, 9, "aby")])
def test_sorted_rows_are_no_copies(columns, values, by):
    data = with_chance(small_columns(1000, columns, values), 0.5).sort(*by)
    assert pltree.fit(data, "y", max_depth=0).model.training.design_effect == 1


@needs({"encode.repeats._MOST_COPIES": 100})
def test_a_balanced_design_is_no_sign_of_copies():
    data = pl.select(shop=pl.int_range(1000) % 60).select(pl.col("shop").cast(pl.String), y=pl.col("shop") % 7 < 3)
    assert predictions(pltree.fit(data, "y"), data).equals(data["y"])


@needs({"encode.repeats._scatter": lambda _: 0})
@pytest.mark.parametrize("kept", [1, 0.95])
def test_a_panel_is_no_sign_of_copies(kept):
    data = with_chance(pl.select(shop=pl.int_range(8000) % 2000), 0.1).sample(fraction=kept, shuffle=True, seed=0)
    assert pltree.fit(data, "y", max_depth=0).model.training.design_effect == 1


@needs({"encode.repeats._SMALL_COUNT": math.inf})
def test_survey_weights_on_distinct_rows_of_small_columns_are_no_counts():
    data = noise_in_small_columns(300).unique(maintain_order=True).with_columns(w=200 + ROW * 7919 % 5000)
    assert pltree.fit(data, "y", weight="w", max_depth=4).n_leaves == 1


@needs({"encode.repeats._SMALL_COUNT": 0})
def test_a_sparse_table_of_counts_is_known_by_its_small_counts():
    counts = noise_in_small_columns(300).group_by(pl.all()).len()
    assert pltree.fit(counts, "y", weight="len", max_depth=0).model.training.weights_are_counts


@needs({"encode.repeats._BEYOND_CHANCE": 1e-9})
def test_rows_that_match_by_chance_are_no_copies():
    tree = pltree.fit(with_chance(small_columns(1000, 6, 2), 0.2 + 0.3 * A + 0.3 * B), "y")
    assert (tree.used_features, tree.model.training.design_effect) == (["a", "b"], 1)


@needs({"encode.repeats._FEW_KINDS": 0})
def test_a_code_with_its_name_is_no_sign_of_copies():
    data = small_columns(600, 1, 6).with_columns(name=pl.format("shop {}", A), region=A * 10, y=A % 2 == 0)
    assert predictions(pltree.fit(data, "y"), data).equals(data["y"])


@needs({"encode.repeats._MIXED_SHARE": math.inf})
def test_nor_are_many_codes_whose_targets_differ_now_and_then():
    data = with_chance(small_columns(6000, 1, 60).with_columns(name=pl.format("shop {}", A)), 0.03 + 0.94 * (A % 2))
    assert pltree.fit(data, "y").used_features == ["name"]


@needs(NO_REPEATS)
@pytest.mark.parametrize("y", [A + B + pl.col("noise") > 1, (A + B + pl.col("noise")).round()], ids=str)
def test_a_table_of_counts_gives_the_tree_of_its_rows(y):
    rows = small_columns(2000, 2, 2).with_columns(noise=noise_table(2000)["a"]).select("a", "b", y=y)
    counted = pltree.fit(rows.group_by(pl.all()).len().sort(pl.all()), "y", weight="len")
    assert counted.nodes()["weight"].to_list() == pytest.approx(pltree.fit(rows, "y").nodes()["weight"].to_list())


@needs({"prepare.find_repeats": lambda *_: Repeats(weights_are_counts=True)})
def test_large_survey_weights_are_no_evidence():
    data = noise_table(300).with_columns(w=20_000 + ROW * 7919 % 50_000)
    assert pltree.fit(data, "y", weight="w", max_depth=4).n_leaves == 1


# Outliers

NO_FENCES = {"encode.outliers.all_fences": lambda *_: (None, None)}


def steps_and(noise):
    data = noise_table(len(noise)).with_columns(y=5.0 * (A > 0) + 3.0 * (B > 0))
    return data.with_columns(pl.col("y") + noise), data["y"]


@needs(NO_FENCES)
@pytest.mark.parametrize("outlier", [1e5, -1e7])
def test_one_outlier_does_not_erase_the_tree_and_is_named(outlier):
    data, truth = steps_and(np.where(np.arange(500) == 7, outlier, np.random.default_rng(1).normal(size=500)))
    tree = pltree.fit(data, "y")
    assert (predictions(tree, data) - truth).abs().median() < 0.5
    assert tree.nodes()["counted"][0] == pytest.approx(data["y"].mean())
    assert "Row 7 " in str(tree)


@needs(NO_FENCES)
def test_heavy_tailed_noise_does_not_erase_the_tree():
    data, _ = steps_and(np.random.default_rng(1).standard_cauchy(3000))
    assert pltree.fit(data, "y", max_depth=3).nodes()["feature"][0] == "a"


@needs(NO_FENCES)
def test_one_huge_count_does_not_erase_a_poisson_tree():
    data = noise_table(2000).with_columns(rate=0.1 + 0.5 * (A > 0), years=0.5 + (B > 0))
    events = np.random.default_rng(1).poisson(data["rate"] * data["years"])
    data = data.drop("rate").with_columns(y=np.where(np.arange(2000) == 7, 5000, events))
    tree = pltree.fit(data, "y", exposure="years")
    assert tree.used_features == ["a"] and tree.n_leaves == 2 and "outliers" in str(tree)
    assert tree.nodes()["counted"][0] == pytest.approx(data["y"].sum() / data["years"].sum())


def test_one_event_in_a_short_exposure_is_no_outlier():
    data = noise_table(2000).with_columns(y=(A > 1).cast(pl.Int8), years=pl.when(A > 3).then(1e-3).otherwise(1.0))
    assert "outliers" not in str(pltree.fit(data, "y", exposure="years"))


@needs(NO_FENCES)
def test_an_outlier_is_found_where_nearly_all_targets_are_zero():
    data = noise_table(2000).with_columns(y=pl.when(ROW == 7).then(1e6).otherwise(10.0 * (A.rank() <= 6)))
    tree = pltree.fit(data, "y")
    assert "Row 7 " in str(tree) and tree.n_leaves > 1


@needs(NO_FENCES)
def test_an_outlier_among_equal_targets_gets_no_leaf():
    trees = [pltree.fit(noise_table(300, seed).with_columns(y=(A == A.max()) * 1e4), "y") for seed in range(3)]
    assert [(tree.n_leaves, "an outlier" in str(tree)) for tree in trees] == [(1, True)] * 3


NO_RETRY = {"encode.outliers.tight_fences": lambda *_: None}
NO_SHARING = {"finish.excess._divides_clearly": lambda *_: True}


def with_marks(rows, marks, seed=1):
    random = np.random.default_rng(seed)
    data, truth = steps_and(random.normal(size=rows))
    return data.with_columns(data["y"].clone().scatter(random.choice(rows, marks, replace=False), 99_999)), truth


def error(tree, data, truth):
    """Apart from a shift of all estimates."""
    return (predictions(tree, data) - truth).std()


@needs(NO_RETRY, NO_SHARING)
@pytest.mark.parametrize("held_out", [{}, {"order_by": "d"}, {"validation": with_marks(600, 12, 2)[0]}], ids=list)
def test_a_mark_in_many_targets_does_not_erase_the_tree_and_is_named(held_out):
    data, truth = with_marks(600, 24)
    tree = pltree.fit(data, "y", **held_out)
    assert error(tree, data, truth) < 1
    assert predictions(tree, data).mean() == pytest.approx(data["y"].mean(), abs=0.1)
    assert "24 rows have the target 99999" in str(tree)


@needs({"encode.outliers._sorted_amounts": lambda table, _: table.survey.sample["target"].sort()})
def test_a_mark_is_found_in_a_table_of_counts():
    rows, truth = with_marks(2000, 40)
    counts = rows.group_by(A.sign(), B.sign(), pl.col("y").round()).len().sort(pl.all())
    assert error(pltree.fit(counts, "y", weight="len"), rows, truth) < 1


@needs({"steer.refit.is_drowned": lambda *_: False})
def test_a_mark_in_many_targets_does_not_scramble_a_refit():
    data, truth = with_marks(600, 24)
    assert error(pltree.fit(with_marks(600, 0)[0], "y").refit(data), data, truth) < 1


@needs({"finish.excess.LONGEST_TAIL": math.inf})
def test_marks_are_not_taken_for_the_tail_of_amounts():
    data, truth = with_marks(600, 24, seed=21)
    assert error(pltree.fit(data.with_columns(pl.col("y") + 20), "y"), data, truth) < 1


@needs(NO_RETRY, {"finish.excess._is_tail_of_amounts": lambda *_: True})
def test_lognormal_noise_does_not_erase_the_tree():
    data, truth = steps_and(np.random.default_rng(1).lognormal(0, 2, 1000))
    assert error(pltree.fit(data, "y"), data, truth) < 1.5


@needs(NO_SHARING)
def test_outliers_in_most_leaves_are_shared_out():
    data, truth = with_marks(2000, 8)
    assert error(pltree.fit(data, "y"), data, truth) < 1


@needs({"finish.excess._is_tail_of_amounts": lambda *_: False})
@pytest.mark.parametrize("rows, sign", [(3000, 1), (20_000, 1), (20_000, -1)])
def test_the_tail_of_claims_stays_with_those_who_claim(rows, sign):
    data = with_chance(noise_table(rows).select(risky=A > 0, size=(5 + 2 * B).exp()), 0.03 + 0.1 * pl.col("risky"))
    data = data.select("risky", y=sign * pl.col("size") * pl.col("y"))
    with patched({"finish.excess._divides_clearly": lambda *_: False}):
        safe, risky = predictions(pltree.fit(data, "y"), pl.DataFrame({"risky": [False, True]}))
    assert risky / safe == pytest.approx(13 / 3, rel=0.25)


@needs({"finish.excess._divides_clearly": lambda *_: False})
def test_a_segment_keeps_its_excess():
    data, _ = with_marks(2000, 20)
    data = data.with_columns(y=pl.when(pl.col("c") > 2).then(40_000).otherwise("y"))
    with patched({"finish.heavy_tails.SOUND_NATS": math.inf, "finish.heavy_tails.MARGIN_NATS": math.inf}):
        tree = pltree.fit(data, "y")
    assert "drown" in str(tree) and predictions(tree, data.filter(pl.col("c") > 2)).mean() > 35_000


@needs({"finish.heavy_tails.MARGIN_NATS": math.inf})
def test_a_second_try_that_flattens_a_segment_loses():
    data, _ = steps_and(np.random.default_rng(1).normal(size=1000))
    data = data.with_columns(pl.col("y") + (pl.col("c") > 1.5) * (1000 + 500 * pl.col("d").sign()))
    with patched({"finish.heavy_tails.is_drowned": lambda *_: True}):
        assert "d" in pltree.fit(data, "y").used_features


@needs({"finish.heavy_tails.SOUND_NATS": math.inf})
def test_a_skewed_target_with_a_sound_tree_is_fitted_once():
    data = noise_table(3000).with_columns(y=(A + 1.2 * B).exp()).drop("b")
    with recorded("finish.heavy_tails.sized_tree") as calls:
        pltree.fit(data, "y")
    assert not calls


@needs({"finish.last_steps.GivenRows.within": lambda given, _: given.recount})
def test_an_outlier_among_the_given_rows_does_not_choose_the_size():
    (data, truth), (given, _) = with_marks(500, 0), with_marks(500, 0, seed=2)
    given = given.with_columns(y=pl.when(ROW == (A + B).arg_min()).then(1e7).otherwise("y"))
    assert error(pltree.fit(data, "y", validation=given), data, truth) < 1


def test_a_step_that_dwarfs_the_noise_is_not_shrunk():
    data = noise_table(2000).with_columns(g=B > 0).drop("b")
    truth = data.select(1e6 * pl.col("g") + 100 * (A > 0)).to_series()
    data = data.with_columns(y=truth + np.random.default_rng(1).normal(size=2000))
    assert (predictions(pltree.fit(data, "y"), data) - truth).abs().median() < 1


@needs({"prune.validation.RARE_ROOT_NATS": 0})
def test_one_event_is_not_learned_by_heart():
    assert sum(pltree.fit(noise_table(1000, seed=s).with_columns(y=ROW == 0), "y").n_leaves > 1 for s in range(12)) <= 1


# Columns that would win for the wrong reason


def sorted_by_target():
    return with_chance(noise_table(300, columns=1), 0.2 + 0.6 * (A > 0)).sort("y")


@needs({"encode.unfit._is_counter": lambda *_: False})
@pytest.mark.parametrize(
    "counter",
    [ROW, (ROW * 2 + 1000).cast(pl.Float64), ROW.reverse().cast(pl.Decimal(9, 0)), ROW.cast(pl.Int128)],
    ids=str,
)
def test_a_counter_does_not_win_on_a_sorted_table(counter):
    assert pltree.fit(sorted_by_target().with_columns(reading=counter), "y").used_features == ["a"]


GAPS = pl.Series(np.random.default_rng(0).integers(1, 30, 300).cumsum())


@needs({"encode.unfit._is_counter": lambda *_: False})
@pytest.mark.parametrize("y", [pl.col("y"), pl.col("y") * 1.0, pl.col("y") * 50 + ROW / 100], ids=str)
@pytest.mark.parametrize(
    "counter",
    [ROW * 10, pl.lit(GAPS), -ROW - ROW // 100 * 10**6, pl.when(ROW != 5).then(ROW)],
    ids=["step", "gaps", "blocks", "null"],
)
def test_nor_does_a_counter_with_holes(counter, y):
    tree = pltree.fit(sorted_by_target().with_columns(reading=counter, y=y), "y", **STUMP)
    assert tree.used_features == ["a"]


@needs({"encode.unfit._is_sorted_by_target": lambda _: True})
@pytest.mark.parametrize(
    "rows, rate", [(300, 0.1 + 0.8 * (ROW > 150)), (10_000, 0.02 * (ROW > 8000))], ids=["common", "rare"]
)
def test_a_regular_time_stays_if_the_target_only_drifts_with_it(rows, rate):
    data = with_chance(noise_table(rows).with_columns(seconds=ROW * 3600), rate)
    assert pltree.fit(data, "y", **STUMP).used_features == ["seconds"]


@needs({"encode.unfit.SURE_TIES": 0})
def test_a_measurement_stays_although_the_table_is_sorted_by_it():
    prices = np.sort(np.random.default_rng(0).choice(100_000, 300, replace=False))
    data = noise_table(300).with_columns(price_index=prices, y=prices > 40_000)
    assert pltree.fit(data, "y", **STUMP).used_features == ["price_index"]


@needs({"encode.unfit.COUNTER_DENSITY": 1e-9})
def test_a_measurement_that_never_repeats_is_no_counter():
    data = noise_table(200).with_columns(price_id=np.random.default_rng(0).choice(50_000, 200, replace=False))
    assert pltree.fit(data, "y", **STUMP).model.training.ignored == ()


def test_a_counter_that_is_asked_for_is_used():
    assert pltree.fit(sorted_by_target().with_columns(n=ROW), "y", features=["a", "n"]).used_features == ["n"]


@needs({"encode.unfit.IN_ORDER": 2}, {"encode.unfit.IN_ORDER": 0})
def test_a_time_that_only_follows_the_row_order_is_named():
    data = sorted_by_target().with_columns(loaded=(ROW * 10**6).cast(pl.Datetime))
    assert "'loaded' follows the row order" in str(pltree.fit(data, "y"))
    assert not pltree.fit(data.sample(fraction=1, shuffle=True, seed=0), "y").model.training.notes


@needs({"encode.unfit._unfit_text": lambda _: (None, False)})
@pytest.mark.parametrize("text", [ROW % 150 + 1000, ROW * 7 + 1000, (ROW % 150) / 8], ids=str)
def test_numbers_stored_as_text_are_named(text):
    assert "stored as text" in str(pltree.fit(noise_table(600).with_columns(income=text.cast(pl.String)), "y", **STUMP))


@needs({"encode.unfit._FORMATTED": "^$"})
@pytest.mark.parametrize("spelling", ["{},345", "{}.345,50", "${}", "{},5 %", "({},000.00)"])
def test_formatted_numbers_stored_as_text_are_named(spelling):
    data = noise_table(600).with_columns(income=pl.format(spelling, ROW + 1), phone=pl.format("555-{}", ROW))
    ignored = pltree.fit(data, "y", **STUMP).model.training.ignored
    assert dict(ignored) == {"income": "numbers stored as text", "phone": "id-like"}
