"""Roles, stopping rules, limits and refusals."""

import inspect
import math
import sys
from functools import partial
from unittest import mock

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from tables import FEATURES, mixed_table, predictions

import pltree

DATA = mixed_table(300)


def cart(target="kind", data=DATA, **options):
    return pltree.fit(data, target, **{"algorithm": "cart", "features": FEATURES} | options)


@pytest.mark.parametrize(
    "target, options, features",
    [
        ("amount", {"features": cs.float(), "weight": "w"}, ["x"]),
        ("flag", {"features": ["day", cs.starts_with("s")], "exclude": "size"}, ["shop", "day"]),
        (pl.col("amount") > pl.col("x"), {"features": cs.numeric()}, ["count", "w"]),
        (pl.sum_horizontal(cs.by_name("amount", "x")), {"features": cs.numeric()}, ["count", "w"]),
    ],
)
def test_features_are_chosen(target, options, features):
    assert cart(target, max_depth=0, **options).features == features


def test_integer_codes_can_be_nominal():
    data = pl.DataFrame({"code": [1, 2, 3, 4], "y": list("abab")})
    assert cart("y", data, features=None, nominal="code").n_leaves == 2


def test_an_enum_with_unused_levels_can_be_nominal():
    data = pl.DataFrame({"x": pl.Series(list("bcd"), dtype=pl.Enum(list("abcd"))), "y": list("pqp")})
    tree = cart("y", data, features=None, nominal="x")
    assert (tree.n_leaves, predictions(tree, data).to_list()) == (2, list("pqp"))


def test_numpy_scalars_are_options_too(tmp_path):
    plain = {"algorithm": "auto", "seed": 3, "min_gain": 0.015625, "multiway": True, "min_samples_leaf": 0.125}
    cart(np.str_("kind"), **{name: np.array([value])[0] for name, value in plain.items()}).save(tmp_path / "tree.json")
    assert pltree.load(tmp_path / "tree.json") == cart(**plain)


def test_classes_are_in_enum_order_else_sorted():
    assert cart("size", features="x", max_depth=0).classes == ["small", "medium", "large"]
    assert cart(pl.col("size").cast(pl.String).cast(pl.Categorical), features="x", max_depth=0).classes == [
        "large",
        "medium",
        "small",
    ]


def test_stopping_rules_hold():
    assert cart(max_depth=3).depth == 3
    assert cart(min_samples_leaf=0.1).nodes()["rows"].min() >= 30
    assert cart(min_samples_split=50).nodes().drop_nulls("feature")["rows"].min() >= 50
    assert cart(min_gain=0.05).nodes()["gain"].min() >= 0.05


@pytest.mark.parametrize("leaves", [1, 2, 7, 20])
def test_max_leaves_stops_early_without_changing_the_tree(leaves):
    assert predictions(cart("amount", max_leaves=leaves), DATA).equals(
        predictions(cart("amount").prune(max_leaves=leaves), DATA)
    )


def test_a_multiway_split_too_wide_for_max_leaves_gives_way_to_others():
    assert 1 < cart(algorithm="id3", features=["shop", "size"], max_leaves=5).n_leaves <= 5


def test_values_too_rare_for_a_branch_join_the_heaviest():
    data = pl.DataFrame({"x": [None, "z", *"aaabbcc"], "y": list("pppppqqrr")})
    tree = cart("y", data, features=None, algorithm="id3", min_samples_leaf=2)
    assert tree.nodes()["rows"].to_list() == [9, 5, 2, 2]
    assert predictions(tree, data).equals(data["y"])


def test_the_call_stack_does_not_limit_the_depth():
    data = pl.DataFrame({"x": range(100), "y": [n % 2 == 0 for n in range(100)]})
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack()) + 90)
    try:
        assert cart("y", data, features=None).depth == 99
    finally:
        sys.setrecursionlimit(before)


def test_a_hundred_thousand_categories_are_learned():
    data = pl.select(n=pl.int_range(100_000)).select(x=pl.format("v{}", "n"), y=pl.col("n") % 3 == 0)
    assert predictions(cart("y", data, features=None), data).equals(data["y"])


@pytest.mark.parametrize(
    "target, options, message",
    [
        ("amount", {"criterion": "gini"}, "for classification"),
        ("amount", {"algorithm": "c45"}, "for classification"),
        ("amount", {"class_weight": "balanced"}, "for classification"),
        ("kind", {"criterion": "squared_error"}, "for regression"),
        ("kind", {"task": "regression"}, "needs numbers"),
        ("kind", {"criterion": "twoing", "multiway": True}, "two branches"),
        ("amount", {"criterion": "gamma"}, "none below 0"),
        (pl.col("w").floor(), {"criterion": "gamma"}, "tweedie"),
        ("w", {"criterion": "tweedie", "power": 2}, "between 1 and 2"),
        ("w", {"power": 1.5}, "tweedie"),
        ("kind", {"weight": "w", "weight_type": "survey"}, "sampling"),
        ("kind", {"algorithm": "c5"}, "c45"),
        ("kind", {"max_depth": -1}, "max_depth"),
        ("kind", {"max_leaves": 0}, "max_leaves"),
        ("kind", {"max_bins": "all"}, "exact"),
        ("kind", {"min_samples_leaf": 1.5}, "share"),
        ("kind", {"min_gain": math.nan}, "min_gain"),
        ("kind", {"prune": "cv", "ccp_alpha": 0.1}, "one of them"),
        ("kind", {"order_by": "day"}, 'prune="cv"'),
        ("kind", {"prune": "cv", "order_by": "day", "group_by": "shop"}, "one of them"),
        ("kind", {"prune": "cv", "validation": DATA.drop("shop")}, "shop"),
        ("kind", {"class_weight": {"z": 2}}, "no class"),
        ("kind", {"features": ["kind", "x"]}, "Take that out"),
        ("kind", {"exclude": "shpo"}, "shpo.*'shop'"),
        ("kind", {"exclude": cs.all()}, "No feature"),
        ("kind", {"weight": "x"}, "negative, missing or infinite"),
        ("kind", {"memory_limit": "lots"}, "500MB"),
        ("w", {"weight": "w"}, "is the target"),
        ("flag", {"prune": "cv", "validation": DATA.cast({"flag": pl.String})}, "as in training"),
        (pl.col("amount").shift(fill_value=3.4e38), {}, "to null"),
        (
            "amount",
            {"prune": "cv", "validation": DATA.with_columns(pl.col("amount").shift(fill_value=1e30))},
            "to null",
        ),
        (pl.col("amount") / 0, {}, "infinite"),
        (pl.col("w", "amount"), {}, "one column"),
    ],
)
def test_bad_options_are_refused_with_the_fix(target, options, message):
    with pytest.raises(pltree.PltreeError, match=message):
        cart(target, **options)


def test_too_many_classes_are_refused():
    with pytest.raises(pltree.PltreeError, match="1,000 classes"):
        cart("amount", mixed_table(1500), task="classification")


@pytest.mark.parametrize("use", ["fit", "rank_splits", "refit"])
def test_an_error_inside_the_learner_is_not_blamed_on_the_data(use):
    data, options = DATA.select("x", "count", "flag"), {"target": "flag", "algorithm": "cart"}
    calls = {
        "fit": partial(pltree.fit, data, max_depth=2, **options),
        "rank_splits": partial(pltree.rank_splits, data, **options),
        "refit": partial(pltree.fit(data, max_depth=2, **options).refit, data),
    }
    with mock.patch.object(pl.LazyFrame, "collect", autospec=True, side_effect=pl.LazyFrame.collect) as collect:
        calls[use]()
        queries, run = collect.call_count, collect.side_effect

        def fail_halfway(*args, **kwargs):
            if collect.call_count > 1.5 * queries:
                raise pl.exceptions.ComputeError("a slip")
            return run(*args, **kwargs)

        collect.side_effect = fail_halfway
        with pytest.raises(Exception, match="a slip") as raised:
            calls[use]()
    assert "Cannot read" not in str(raised.value)


def test_an_error_in_the_users_query_is():
    with pytest.raises(pltree.PltreeError, match="Cannot read the data"):
        cart(data=DATA.lazy().with_columns(pl.col("shop").cast(pl.Int8)))


def test_progress_is_silent_in_a_log_unless_asked_for(capsys):
    cart(max_depth=2)
    assert capsys.readouterr() == ("", "")
    cart(max_depth=2, progress=True)
    assert "%|" in capsys.readouterr().err


def test_in_a_notebook_it_is_one_display_that_is_cleared(capsys):
    module = mock.Mock()
    with mock.patch.dict(sys.modules, {"ipykernel": mock.Mock(), "IPython.display": module}):
        cart(max_depth=2, progress=True)
    (shown,) = module.display.call_args_list
    assert "%|" in shown.args[0]["text/plain"]
    assert module.display.return_value.update.call_args.args == ({},)
    assert capsys.readouterr() == ("", "")
