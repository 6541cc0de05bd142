"""`split_table` and `rank_splits` show what the builder does."""

import numpy as np
import polars as pl
import pytest
from oracle import POWERS, Oracle
from polars.testing import assert_frame_equal
from tables import FEATURES, awkward_table, mixed_table

import pltree

DATA = mixed_table(120).with_columns(events=(pl.col("amount").abs() * 2).floor())
CASES = [
    ("flag", {"criterion": "gini"}),
    ("flag", {"criterion": "twoing", "class_weight": "balanced"}),
    ("kind", {"criterion": "entropy", "weight": "w"}),
    ("kind", {"criterion": "twoing"}),
    ("kind", {"criterion": "gain_ratio", "class_weight": {"a": 3}}),
    ("kind", {"max_bins": 5}),
    ("amount", {"weight": "w"}),
    ("events", {"exposure": "w"}),
    ("events", {"criterion": "tweedie", "power": 1.7}),
]


def test_the_split_table_is_a_lazy_query_over_the_users_files(tmp_path):
    path, data = tmp_path / "rows.parquet", DATA.select("count", "flag")
    data.write_parquet(path)
    table = pltree.split_table(pl.scan_parquet(path), "flag", "count")
    assert all(step in table.explain() for step in ("Parquet SCAN", "AGGREGATE", "cum_sum"))
    assert_frame_equal(
        table.collect(engine="streaming"), table.collect(engine="in-memory"), rel_tol=1e-12, abs_tol=1e-15
    )
    assert table.collect().equals(pltree.split_table(data, "flag", "count").collect())


@pytest.mark.parametrize("target, options", CASES, ids=str)
@pytest.mark.parametrize("feature", ["x", "day"])
def test_the_best_row_of_the_table_is_the_builders_split(target, options, feature):
    table = pltree.split_table(DATA, target, feature, **options).collect()
    best = table.row(table["gain"].arg_max(), named=True)
    tree = pltree.fit(DATA, target, features=[feature], algorithm="cart", max_depth=1, **options)
    root, left, right = tree.model.nodes
    assert best["gain"] == pytest.approx(root.gain)
    assert (best["left_rows"], best["right_rows"]) == (left.rows, right.rows)
    assert pl.Series([best["threshold"]]).to_physical().item() == root.split.cuts[0]


@pytest.mark.parametrize(
    "criterion, outcome", [("gini", 2), ("entropy", 4), ("twoing", 4), *((name, name) for name in POWERS)]
)
def test_every_row_of_the_table_has_the_oracles_gain(criterion, outcome):
    data = awkward_table(60, outcome).select("wild", "y", w=pl.col("smooth").abs() + 0.1)
    *pairs, _, missing_or_not = Oracle(data, "y", criterion, weight="w").splits("wild", np.arange(60)).gain
    table = pltree.split_table(data, "y", "wild", criterion=criterion, weight="w").collect()
    assert table["gain"].to_list() == pytest.approx([*map(max, pairs[::2], pairs[1::2]), missing_or_not], abs=1e-12)


@pytest.mark.parametrize("feature", ["x", "count", "day", "size"])
def test_the_scan_agrees_with_the_aggregation_on_both_sides(feature):
    data = mixed_table(40).fill_nan(None)
    for row in pltree.split_table(data, "kind", feature).collect().drop_nulls("threshold").iter_rows(named=True):
        left = (pl.col(feature) <= row["threshold"]).fill_null(row.get("missing") == "left")
        sides = data.group_by(left).agg(loss=pltree.gini("kind") * pl.len())
        assert row["impurity"] == pytest.approx(sides["loss"].sum() / 40)
        assert row["left:a"] == data.filter(left, pl.col("kind") == "a").height


@pytest.mark.parametrize(
    "target, options",
    [
        *CASES[1::2],
        ("kind", {"algorithm": "id3", "discretize": 3}),
        ("kind", {"algorithm": "auto"}),
        ("amount", {"min_samples_leaf": 30}),
    ],
    ids=str,
)
def test_each_place_in_the_ranking_is_what_fit_picks_from_the_rest(target, options):
    options = {"algorithm": "cart"} | options
    ranked = pltree.rank_splits(DATA, target, features=FEATURES, **options)
    assert sorted(ranked["feature"]) == sorted(FEATURES)
    for place, (feature, gain) in enumerate(ranked.select("feature", "gain").rows()):
        rest = ranked["feature"][place:].to_list()
        root = pltree.fit(DATA, target, features=rest, max_depth=1, prune="none", **options).model.root
        assert (feature, gain) == (root.split.feature, pytest.approx(root.gain))


@pytest.mark.parametrize("algorithm", ["auto", "cart"])
def test_the_ranking_leaves_out_what_fit_ignores(algorithm):
    row = pl.int_range(pl.len())
    data = DATA.select("x", "flag", same=1, nothing=None, row=row, name=pl.format("n{}", row))
    ignored = dict(pltree.fit(data, "flag", algorithm=algorithm, max_depth=1).model.training.ignored)
    assert len(ignored) == (4 if algorithm == "auto" else 2)
    assert set(pltree.rank_splits(data, "flag", algorithm=algorithm)["feature"]) == {*data.columns} - {"flag", *ignored}


@pytest.mark.parametrize("target", ["kind", "amount"])
def test_a_filtered_frame_shows_any_nodes_working(target):
    data = mixed_table(300)
    tree = pltree.fit(data, target, features=FEATURES, algorithm="cart", max_depth=2)
    for node in tree.nodes().drop_nulls("feature").iter_rows(named=True):
        best = pltree.rank_splits(data.filter(tree.node_filter(node["node"])), target, features=FEATURES).row(
            0, named=True
        )
        assert (best["feature"], best["threshold"]) == (node["feature"], node["threshold"])
        assert best["gain"] == pytest.approx(node["gain"])


@pytest.mark.parametrize("x, y", [([1, 1], ["a", "b"]), ([1, 2], ["a", "a"])])
def test_nothing_is_ranked_where_fit_makes_no_split(x, y):
    assert pltree.rank_splits(pl.DataFrame({"x": x, "y": y}), "y").is_empty()


def test_the_last_row_has_only_the_missing_values_on_its_right():
    table = pltree.split_table(pl.DataFrame({"x": [1, 2, None], "y": list("aab")}), "y", "x").collect()
    assert table.select("threshold", "missing", "right:b", "left:a", "impurity").row(-1) == (None, "right", 1, 2, 0)


@pytest.mark.parametrize("target, options", [case for case in CASES if "twoing" not in str(case)], ids=str)
def test_the_gain_of_a_nominal_feature_is_that_of_its_multiway_split(target, options):
    table = pltree.split_table(DATA, target, "shop", **options).collect()
    root, *leaves = pltree.fit(DATA, target, features="shop", algorithm="cart", multiway=True, **options).model.nodes
    assert table["gain"].to_list() == pytest.approx([root.gain] * len(leaves))
    if options.get("criterion") != "gain_ratio":
        assert table["weighted_impurity"].to_list() == pytest.approx([root.impurity - root.gain] * len(leaves))
