"""The default is not drowned by outliers or heavy tails, and still estimates means."""

import math

import numpy as np
import polars as pl
import pytest
from guards import ROW, A, B, needs, with_chance
from paths import patched, recorded
from tables import noise_table, predictions

import pltree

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


def test_a_light_row_is_not_named_for_an_error_that_it_does_not_make():
    data, _ = steps_and(np.where(np.arange(500) == 7, 1000, np.random.default_rng(1).normal(size=500)))
    assert "Row 7 " not in str(
        pltree.fit(data.with_columns(w=pl.when(ROW == 7).then(1e-3).otherwise(1)), "y", weight="w")
    )


@needs({"finish.last_steps.with_excess_loss": lambda model, *_: model})
def test_the_reported_loss_counts_far_targets_in_full():
    data, _ = steps_and(np.where(np.arange(3000) % 300 == 7, 1000, np.random.default_rng(1).normal(size=3000)))
    tree = pltree.fit(data, "y")
    validation = tree.model.training.validation
    assert validation.baseline == pytest.approx(data["y"].var(), rel=0.01)
    assert ((predictions(tree, data) - data["y"]) ** 2).mean() < validation.loss < 1.01 * validation.baseline
    assert "Outliers make most of the held-out loss" in str(tree)


@needs({"finish.last_steps.with_excess_loss": lambda model, *_: model})
def test_and_gives_credit_for_those_that_the_tree_predicts():
    data = noise_table(5000).with_columns(y=B + 1e4 * (A.rank() <= 20))
    validation = pltree.fit(data, "y").model.training.validation
    assert validation.loss < 10 and validation.baseline == pytest.approx(data["y"].var(), rel=0.01)


@needs({"finish.last_steps.fold_rows": lambda table, *_, held: table})
@pytest.mark.parametrize("at", [11, 1990])
def test_with_order_by_only_those_among_the_latest_rows_count(at):
    data, _ = steps_and(np.where(np.arange(2000) == at, 1e4, np.random.default_rng(1).normal(size=2000)))
    tree = pltree.fit(data.with_columns(time=ROW), "y", order_by="time")
    loss = ((predictions(tree, data[1500:]) - data["y"][1500:]) ** 2).mean()
    assert tree.model.training.validation.loss == pytest.approx(loss, rel=0.02)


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


@needs({"finish.excess._is_tail_of_amounts": lambda *_: True})
def test_rare_marks_among_skewed_amounts_are_shared_evenly():
    random, means = np.random.default_rng(0), np.array([10, 100, 300])
    segment = np.arange(30_000) % 3
    y = np.where(random.random(30_000) < 0.002, 99_999, random.exponential(means[segment]))
    tree = pltree.fit(pl.DataFrame({"segment": segment, "y": y}), "y")
    assert predictions(tree, pl.DataFrame({"segment": range(3)})).diff()[1:].to_list() == pytest.approx(
        [90, 200], rel=0.1
    )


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
