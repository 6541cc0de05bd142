"""What the default does about ids, noise, time and groups."""

import numpy as np
import polars as pl
import pytest
from tables import FEATURES, mixed_table, predictions

import pltree


def brier(tree, data, target):
    return data.select(2 * ((tree.proba_expr(True) - pl.col(target)) ** 2).mean()).item()


def test_unfit_columns_are_ignored_with_a_reason():
    data = mixed_table(400).select(
        "x",
        "flag",
        same=pl.lit(1),
        nothing=pl.lit(None),
        id=pl.format("c{}", pl.int_range(pl.len())),
        price=pl.col("w").round(2).mul(pl.col("count")).cast(pl.String),
        row_id=pl.int_range(pl.len()),
        rank=pl.int_range(pl.len()),
        zip=(pl.col("count") + 10_000).cast(pl.String),
    )
    assert dict(pltree.fit(data, "flag").model.training.ignored) == {
        "same": "constant",
        "nothing": "always missing",
        "id": "id-like",
        "row_id": "id-like",
        "rank": "id-like",
        "price": "numbers stored as text",
    }


def test_rare_values_do_not_beat_a_real_signal_and_new_ones_go_with_them():
    rng = np.random.default_rng(0)
    common = rng.random(3000) < 0.6
    code = np.where(common, rng.integers(0, 5, 3000), rng.integers(100, 2000, 3000))
    data = pl.DataFrame({"code": code.astype(str), "y": rng.random(3000) < np.where(common, 0.1, 0.7)})
    tree = pltree.fit(data, "y")
    assert tree.n_leaves <= 3
    assert pl.DataFrame({"code": ["new"]}).select(tree.proba_expr(True)).item() == pytest.approx(0.7, abs=0.05)


@pytest.mark.parametrize("target", [pl.col("w") > 0.8, pl.col("w")])
def test_noise_gives_next_to_no_tree(target):
    assert pltree.fit(mixed_table(2000), target, features=FEATURES).n_leaves <= 3


@pytest.mark.parametrize("seed", range(3))
def test_features_that_only_matter_together_are_found(seed):
    x = np.random.default_rng(seed).normal(size=(2000, 5))
    data = pl.DataFrame(x).with_columns(y=pl.Series(x[:, 1] * x[:, 3] > 0))
    assert (predictions(pltree.fit(data, "y"), data) == data["y"]).mean() > 0.97


def test_the_default_beats_the_unpruned_tree_and_knows_its_own_loss():
    train, test = mixed_table(2000), mixed_table(20_000, seed=1)
    tree = pltree.fit(train, "flag", features=FEATURES)
    assert brier(tree, test, "flag") < 0.7 * brier(
        pltree.fit(train, "flag", features=FEATURES, algorithm="cart"), test, "flag"
    )
    assert tree.model.training.validation.loss == pytest.approx(brier(tree, test, "flag"), rel=0.12)


def test_estimates_are_shrunk_by_the_documented_formula():
    model = pltree.fit(mixed_table(1000), "amount", features=FEATURES).model
    shrinkage = model.training.validation.shrinkage
    assert shrinkage > 0
    for node in model.nodes[1:]:
        parent = model.node[model.parent[node.id]]
        uncertainty = (1 / node.rows + 1 / (parent.rows - node.rows)) / 4
        step = (node.counted[0] - parent.counted[0]) / (1 + shrinkage * uncertainty)
        assert node.estimate[0] == pytest.approx(parent.estimate[0] + step)


def test_whole_groups_are_held_out():
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(100), 20)
    data = pl.DataFrame({"patient": patient, "height": rng.random(100)[patient], "y": (rng.random(100) < 0.5)[patient]})
    assert pltree.fit(data, "y", exclude="patient").n_leaves > 20
    assert pltree.fit(data, "y", group_by="patient").n_leaves <= 3


def test_the_latest_rows_are_held_out():
    rng = np.random.default_rng(0)
    day = rng.permutation(np.repeat(np.arange(100), 40))
    data = pl.DataFrame({"day": day, "weather": rng.random(100)[day], "y": rng.random(4000) < rng.random(100)[day]})
    by_time = pltree.fit(data, "y", order_by="day")
    assert by_time.features == ["weather"]
    assert by_time.n_leaves <= 3 < pltree.fit(data, "y", exclude="day").n_leaves


def test_a_feature_that_misleads_on_later_rows_is_dropped_and_the_rest_kept():
    rng = np.random.default_rng(0)
    day, (weather, x) = np.repeat(np.arange(40), 200), rng.random((2, 8000))
    rate = 0.6 * ((weather > 0.5) == (day < 30)) + 0.2 * (x > 0.5)
    data = pl.DataFrame({"day": day, "weather": weather, "x": x, "y": rng.random(8000) < rate})
    for memory_limit in (None, "500kB"):
        tree = pltree.fit(data, "y", order_by="day", memory_limit=memory_limit)
        assert tree.used_features == ["x"]
        assert dict(tree.model.training.ignored) == {"weather": "misleads on held-out rows"}


def test_a_wide_column_of_noise_does_not_win_a_multiway_tree():
    data = mixed_table(3000).with_columns(noise=(pl.col("w") * 300).cast(pl.Int64).cast(pl.String))
    assert pltree.fit(data, "kind", features=["noise", "x"], multiway=True).used_features == ["x"]


def test_a_far_outlier_among_the_given_rows_is_no_error():
    given = mixed_table(100, seed=1).with_columns(pl.col("amount").shift(fill_value=1e30))
    assert pltree.fit(mixed_table(200), "amount", features="x", validation=given).model.root.rows == 200


@pytest.mark.parametrize("target, weight", [("flag", None), ("amount", "w")])
def test_given_rows_choose_the_size_and_are_not_trained_on(target, weight):
    train, given = mixed_table(1000), mixed_table(3000, seed=1)
    tree = pltree.fit(train, target, features=FEATURES, weight=weight, validation=given.lazy())
    error = ((tree.expr() - pl.col("amount")) ** 2 * pl.col("w")).sum() / pl.col("w").sum()
    loss = brier(tree, given, target) if target == "flag" else given.select(error).item()
    assert tree.model.root.rows == 1000
    assert tree.model.training.validation.loss == pytest.approx(loss)
    assert (
        pltree.fit(train, target, features=FEATURES, validation=given.with_columns(pl.col(target).reverse())).n_leaves
        <= 2
    )


def test_cart_with_cv_is_on_its_own_pruning_path():
    data = mixed_table(800)
    full = pltree.fit(data, "kind", features=FEATURES, algorithm="cart")
    chosen = pltree.fit(data, "kind", features=FEATURES, algorithm="cart", prune="cv")
    alpha = full.pruning_path().filter(pl.col("leaves") == chosen.n_leaves)["ccp_alpha"].item()
    assert predictions(full.prune(ccp_alpha=alpha), data).equals(predictions(chosen, data))


@pytest.mark.parametrize("rows", [1, 2, 3, 7])
@pytest.mark.parametrize("target", ["kind", "amount"])
def test_tiny_tables_give_a_tree(rows, target):
    assert pltree.fit(mixed_table(rows), target, features=FEATURES).model.root.rows == rows


def test_lookahead_cuts_two_features_that_only_matter_together_in_the_middle():
    x = np.random.default_rng(0).normal(size=(2000, 5))
    data = pl.DataFrame(x).with_columns(y=pl.Series(x[:, 1] * x[:, 3] > 0))
    tree = pltree.fit(data, "y", algorithm="cart", max_depth=2, lookahead=True)
    assert (predictions(tree, data) == data["y"]).mean() > 0.95


def test_lookahead_mends_a_greedy_choice():
    rng = np.random.default_rng(0)
    u, v = rng.random((2, 1000)) < 0.5
    data = pl.DataFrame({"hint": (u ^ v) ^ (rng.random(1000) < 0.3), "u": u, "v": v, "y": u ^ v})
    assert pltree.fit(data, "y", max_depth=2).nodes()["feature"][0] == "hint"
    assert pltree.fit(data, "y", max_depth=2, lookahead=True).used_features == ["u", "v"]
