"""A few very heavy rows do not erase the default's tree, and still count in full."""

import numpy as np
import polars as pl
import pytest
from guards import ROW, A, B, needs, with_chance
from tables import noise_table

import pltree

NO_CAP = {"encode.weights._cap": lambda table: table.census.largest_weight}
STEPS = 1.0 * (A > 0) + 2.0 * (B > 0)
NOISE = pl.Series(np.random.default_rng(1).normal(size=2000))


def with_heavy_rows(data, at=(7,)):
    return data.with_columns(w=pl.when(ROW.is_in(at)).then(data.height / 2).otherwise(0.5 + ROW % 11 / 10))


def amounts():
    return with_heavy_rows(noise_table(2000).with_columns(y=STEPS + NOISE))


@needs(NO_CAP)
@pytest.mark.parametrize("at", [(7,), (7, 8, 1500)])
@pytest.mark.parametrize("y", [STEPS + NOISE > 1.5, STEPS + NOISE, (STEPS + NOISE).round().clip(0, 2).cast(str)])
def test_heavy_rows_do_not_erase_the_tree_and_are_named(y, at):
    data = with_heavy_rows(noise_table(2000).with_columns(y=y), at)
    tree = pltree.fit(data, "y", weight="w")
    assert {"a", "b"} <= set(tree.used_features)
    assert "'w' reaches 1000" in str(tree)


@needs({"finish.last_steps.with_true_weights": lambda model, _: model})
def test_they_count_in_full_in_their_own_leaves():
    data = amounts().with_columns(y=pl.when(ROW == 7).then(5.0).otherwise("y"))
    tree = pltree.fit(data, "y", weight="w")
    mean = (pl.col("y") * pl.col("w")).sum() / pl.col("w").sum()
    for leaf, weight, true in data.group_by(tree.leaf_expr()).agg(pl.col("w").sum(), mean).rows():
        node = tree.model.node[leaf]
        assert (node.weight, node.counted[0]) == pytest.approx((weight, true))
        assert node.estimate[0] == pytest.approx(true, abs=0.1)
    assert tree.model.training.design_effect == pytest.approx(2000 * (data["w"] ** 2).sum() / data["w"].sum() ** 2)


@needs({"finish.last_steps.with_excess_loss": lambda model, *_: model})
def test_the_reported_loss_has_what_that_costs_the_other_rows():
    data = amounts().with_columns(y=pl.when(ROW == 7).then(5.0).otherwise("y"))
    tree = pltree.fit(data, "y", weight="w")
    assert tree.model.training.validation.loss == pytest.approx(tree.evaluate(data[8:]).rmse ** 2, rel=0.05)
    assert tree.model.training.validation.baseline == pytest.approx(data["y"].var(), rel=0.05)


def test_probabilities_stay_probabilities_and_the_tree_is_saved_whole(tmp_path):
    data = with_heavy_rows(with_chance(noise_table(2000), 0.9 * (A > 0)))
    tree = pltree.fit(data.with_columns(y=pl.col("y") | (ROW == 7)), "y", weight="w")
    for node in tree.model.nodes:
        assert (min(node.estimate) >= 0, sum(node.estimate)) == (True, pytest.approx(1))
    tree.save(tmp_path / "tree.json")
    assert pltree.load(tmp_path / "tree.json").model == tree.model


@needs({"steer.refit.with_capped_weights": lambda *_: None})
def test_nor_do_they_flatten_a_refit():
    data = with_heavy_rows(with_chance(noise_table(2000), 0.2 + 0.6 * (A > 0)))
    tree = pltree.fit(data, "y", max_leaves=2)
    weighted = pltree.fit(data.with_columns(w=1 + ROW % 2 / 10), "y", weight="w", max_leaves=2).refit(data)
    (light,) = {leaf.id for leaf in tree.model.leaves} - {data.select(tree.leaf_expr()).item(7, 0)}
    assert weighted.model.node[light].estimate == pytest.approx(tree.model.node[light].estimate, abs=0.02)
    assert "'w' reaches 1000" in str(weighted)


@needs({"finish.last_steps.with_capped_weights": lambda *_: None})
def test_nor_does_one_among_the_given_rows_choose_the_size():
    data = amounts().with_columns(w=1 + ROW % 2 / 10)
    odd = with_heavy_rows(data[1000:]).with_columns(y=pl.when(ROW == 7).then(3 - STEPS).otherwise("y"))
    odd = odd.with_columns(w=pl.col("w") + 2000 * (ROW == 7))
    assert pltree.fit(data[:1000], "y", weight="w", validation=odd).n_leaves == 4


@needs({"encode.weights.HEAVY_ROWS": 100})
def test_a_thinly_sampled_stratum_keeps_its_weights():
    data = amounts().with_columns(w=1.5 + 500 * (ROW < 60))
    assert "outweigh" not in str(pltree.fit(data, "y", weight="w"))


@needs({"encode.weights.HEAVY_SHARE": 0.9})
def test_so_does_a_rare_class_that_was_weighted_up():
    data = noise_table(2000).with_columns(y=ROW < 8, w=1.5 + 250 * (ROW < 8))
    data = data.with_columns(w=pl.when(ROW == 0).then(1.5).otherwise("w"))
    assert "outweigh" not in str(pltree.fit(data, "y", weight="w"))


@needs({"encode.weights.LEAST_GAIN": 1})
def test_weights_that_do_little_harm_are_left_alone():
    assert not pltree.fit(amounts().with_columns(w=1.5 + 10 * (ROW == 7)), "y", weight="w").model.training.notes


@needs({"finish.notes.UNEVEN": 1000})
def test_the_summary_says_what_uneven_weights_cost():
    data = amounts().with_columns(w=1.5 + 5000 * (ROW < 60))
    assert "the 2,000 rows tell as much as 61 equal ones" in str(pltree.fit(data, "y", weight="w"))


def test_the_cap_does_not_depend_on_where_the_rows_live():
    data = with_heavy_rows(with_chance(noise_table(20_000), 0.2 + 0.6 * (A > 0)), at=(7, 9000, 19_000))
    assert pltree.fit(data, "y", weight="w", memory_limit="1MB").model == pltree.fit(data, "y", weight="w").model
