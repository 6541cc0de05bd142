"""What the default does about ids, noise, time and groups."""

import numpy as np
import polars as pl
import pytest
from paths import PATHS, patched, recorded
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


@pytest.mark.parametrize("target", [pl.col("w") > 0.8, pl.col("w")])
def test_noise_gives_next_to_no_tree(target):
    assert pltree.fit(mixed_table(2000), target, features=FEATURES).n_leaves <= 3


def test_the_default_beats_the_unpruned_tree():
    train, test = mixed_table(2000), mixed_table(20_000, seed=1)
    tree = pltree.fit(train, "flag", features=FEATURES)
    assert brier(tree, test, "flag") < 0.7 * brier(
        pltree.fit(train, "flag", features=FEATURES, algorithm="cart"), test, "flag"
    )


def test_whole_groups_are_held_out():
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(100), 20)
    data = pl.DataFrame({"patient": patient, "height": rng.random(100)[patient], "y": (rng.random(100) < 0.5)[patient]})
    data = data.with_columns(visit=rng.random(2000))
    assert pltree.fit(data, "y", exclude="patient", max_depth=8).n_leaves > 10
    assert pltree.fit(data, "y", group_by="patient").n_leaves <= 3


def test_the_latest_rows_are_held_out():
    rng = np.random.default_rng(0)
    day = rng.permutation(np.repeat(np.arange(100), 40))
    data = pl.DataFrame({"day": day, "weather": rng.random(100)[day], "y": rng.random(4000) < rng.random(100)[day]})
    by_time = pltree.fit(data, "y", order_by="day")
    assert by_time.features == ["weather"]
    assert by_time.n_leaves <= 3 < pltree.fit(data, "y", exclude="day").n_leaves


@pytest.mark.parametrize("rows", [1, 2, 3, 7])
@pytest.mark.parametrize("target", ["kind", "amount"])
def test_tiny_tables_give_a_tree(rows, target):
    assert pltree.fit(mixed_table(rows), target, features=FEATURES).model.root.rows == rows


def test_lookahead_cuts_two_features_that_only_matter_together_in_the_middle():
    x = np.random.default_rng(0).normal(size=(2000, 5))
    data = pl.DataFrame(x).with_columns(y=pl.Series(x[:, 1] * x[:, 3] > 0))
    tree = pltree.fit(data, "y", algorithm="cart", max_depth=2, lookahead=True)
    assert (predictions(tree, data) == data["y"]).mean() > 0.95


@pytest.mark.parametrize("target", ["flag", "kind", "amount"])
@pytest.mark.parametrize(
    "options", [{"max_leaves": 8}, {"algorithm": "cart", "max_depth": 3, "lookahead": True}], ids=str
)
@pytest.mark.parametrize("path", ["group-by", "histograms", "opened in long columns"])
def test_trials_side_by_side_give_the_tree_of_one_trial_at_a_time(target, options, path):
    data = mixed_table(400)
    with patched(PATHS[path]), recorded("search.lookahead._copied") as calls:
        tree = pltree.fit(data, target, features=FEATURES, **options)
        with patched({"search.lookahead.SIDE_BY_SIDE_ROWS": 0}):
            assert calls and pltree.fit(data, target, features=FEATURES, **options) == tree


def test_lookahead_in_cart_does_not_depend_on_which_features_have_bins():
    data, options = mixed_table(400), {"algorithm": "cart", "lookahead": True, "max_depth": 3, "features": FEATURES}
    with patched(PATHS["opened"]):
        binned = pltree.fit(data, "amount", **options)
    assert [node.split for node in binned.model.nodes] == [
        node.split for node in pltree.fit(data, "amount", **options).model.nodes
    ]


def test_lookahead_mends_a_greedy_choice():
    rng = np.random.default_rng(0)
    u, v = rng.random((2, 1000)) < 0.5
    data = pl.DataFrame({"hint": (u ^ v) ^ (rng.random(1000) < 0.3), "u": u, "v": v, "y": u ^ v})
    assert pltree.fit(data, "y", max_depth=2).nodes()["feature"][0] == "hint"
    assert pltree.fit(data, "y", max_depth=2, lookahead=True).used_features == ["u", "v"]
