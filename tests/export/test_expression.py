import dataclasses
import gc
import weakref

import polars as pl
import pytest
from random_models import LEAF, build, enlarged, fan, random_case, staircase, stump, walk

import pltree
from pltree import PltreeError, Tree
from pltree.tree.model import MAX_DEPTH, CategorySplit, Feature, Target, ThresholdSplit

FORMS = ["auto", "nested", "table", "fastest"]


def leaves(tree, rows, form="auto"):
    return rows.select(tree.leaf_expr(form=form))["leaf"].to_list()


def with_estimates(*estimates, class_weights=()):
    """A tree that sends x = 0, 1, ... to leaves with these estimates."""
    model = stump(pl.Int64(), *(at + 0.5 for at in range(len(estimates) - 2))).model
    target = Target("y", "classification", pl.String(), tuple("abc"[: len(estimates[0])]), class_weights)
    nodes = (dataclasses.replace(n, estimate=e) for n, e in zip(model.nodes, [estimates[0], *estimates], strict=True))
    rows = pl.DataFrame({"x": [*range(len(estimates) - 1), None]})
    return Tree(dataclasses.replace(model, target=target, nodes=tuple(nodes))), rows


@pytest.fixture(scope="module")
def large(flights):
    """Large enough that "auto" nests the top and walks the rest."""
    rows = flights.select("dep_time", "distance", "carrier", "dest", "tailnum", "time_hour", y=pl.col("flight") % 2)
    return pltree.fit(rows.head(8000).drop("tailnum", "dest"), "y", algorithm="cart", max_depth=25), rows.head(9000)


def test_an_ordinary_tree_prints_and_plans_as_a_when_then_on_its_columns(penguins):
    tree = pltree.fit(penguins, "species", features=["island", "bill_length_mm"], algorithm="cart", max_leaves=5)
    for expr in (tree.expr(), tree.leaf_expr(), tree.proba_expr("Gentoo")):
        plan = penguins.lazy().select(expr).explain()
        assert str(expr).count(".when(") == plan.count("when(") == tree.n_leaves - 1
        assert len(str(expr)) < 250 * tree.n_leaves
        assert 'col("bill_length_mm")' in plan and "struct" not in plan and "cs." not in plan
    assert all(f'("{label}")' in str(tree.expr()) for label in tree.classes)


@pytest.mark.parametrize(
    "dtype, cut, shown", [(pl.Int64(), 500, "(500)"), (pl.Float32(), 0.3, "(0.3)"), (pl.Date(), 1, "(1970-01-02)")]
)
def test_a_round_cut_prints_as_it_was_asked(dtype, cut, shown):
    assert f'(col("x")) <= {shown}' in str(stump(dtype, cut).leaf_expr())


def test_integer_codes_print_as_a_list():
    split = CategorySplit("zip", ((10001, 94105), ()), missing=1, other=1)
    tree = build([Feature("zip", "nominal", pl.Int32())], (split, LEAF, LEAF))
    assert "is_in([[10001, 94105]])" in str(tree.expr())


def test_a_wrong_dtype_is_named_among_columns_that_fit():
    shape = (ThresholdSplit("a", (0.5,), 0), LEAF, (ThresholdSplit("b", (0.5,), 0), LEAF, LEAF))
    tree = build([Feature(name, "continuous", pl.Int64()) for name in "ab"], shape)
    with pytest.raises(pl.exceptions.PolarsError, match="'b' must hold numbers"):
        pl.LazyFrame({"a": [1], "b": [True]}).select(tree.expr()).explain()


def test_the_walk_keeps_the_order_of_rows_across_batches_and_schemas(large):
    tree, rows = large[0].prune(max_leaves=300), large[1]
    for frame in (rows, rows.cast({pl.selectors.numeric(): pl.Float32})):
        assert leaves(tree, pl.concat([frame] * 25, rechunk=True), "fastest") == walk(tree, frame) * 25
    assert "python_udf" in tree.predict(rows.lazy()).explain()


def test_the_forms_agree_on_a_large_tree(large):
    tree, rows = large
    expected = walk(tree, rows)
    for form in FORMS:
        assert leaves(tree, rows, form) == expected


def test_auto_walks_a_table_only_for_a_large_tree(large):
    assert "arr.get" in str(large[0].expr())
    assert "arr.get" not in str(large[0].prune(max_leaves=200).expr())


@pytest.mark.parametrize("form", FORMS)
def test_scoring_streams_and_reads_only_the_columns_used(large, form, tmp_path):
    tree, rows = large[0].prune(max_leaves=250), large[1]
    rows.write_parquet(tmp_path / "rows.parquet", row_group_size=1000)
    job = pl.scan_parquet(tmp_path / "rows.parquet").with_columns(tree.expr(form=form), tree.proba_expr(form=form))

    job.sink_parquet(tmp_path / "scored.parquet")
    assert pl.read_parquet(tmp_path / "scored.parquet").equals(tree.predict_proba(tree.predict(rows)))
    plan = job.show_graph(engine="streaming", plan_stage="physical", raw_output=True)
    assert not any(step in plan for step in ("in-memory-map", "columnar-function", "reduce"))
    assert ("python" in plan) == (form == "fastest")
    assert f"PROJECT {len(tree.used_features)}/{rows.width} COLUMNS" in job.select("prediction").explain()


def test_grouping_by_a_used_feature_names_the_fix():
    tree, rows = random_case(3, names=["a", "b", "c", "d"])
    with pytest.raises(pl.exceptions.PolarsError, match="score before grouping"):
        rows.group_by(tree.used_features[0]).agg(tree.leaf_expr().alias("leaves"))


@pytest.mark.parametrize("form", FORMS)
def test_an_expression_works_wherever_a_column_does(form):
    tree, rows = enlarged(*random_case(3, names=["a", "b", "c", "d"]))
    rows = rows.with_columns(expected=pl.Series(walk(tree, rows)), group=pl.row_index() % 3)
    leaf, expected = tree.leaf_expr(form=form), pl.col("expected")
    for query in (
        lambda x: rows.lazy().group_by(key=x).len().sort("key"),
        lambda x: rows.lazy().group_by("group").agg(total=x.sum(), each=x).sort("group"),
        lambda x: rows.lazy().select(most=x.max().over("group")),
        lambda x: rows.lazy().filter(x > 20).sort(x, maintain_order=True).select("group"),
        lambda x: rows.lazy().clear().select(none=x),
    ):
        assert query(leaf).collect().equals(query(expected).collect())


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("height", [0, 1, 3])
def test_one_leaf_gives_the_frame_s_length(form, height):
    tree, rows = build([], LEAF), pl.DataFrame({"x": range(height)})
    for expr in (tree.expr(form=form), tree.proba_expr(form=form), tree.leaf_expr(form=form), tree.node_filter(0)):
        assert rows.select(expr).height == rows.lazy().select(expr).collect().height == height


@pytest.mark.parametrize("depth, form", [(MAX_DEPTH, "auto"), (MAX_DEPTH, "fastest"), (1000, "nested"), (100, "table")])
def test_a_deep_tree_scores(depth, form):
    tree, rows = staircase(depth)
    assert leaves(tree, rows, form) == walk(tree, rows)


@pytest.mark.parametrize("form, width", [("auto", 100_000), ("fastest", 100_000), ("table", 6000), ("nested", 6000)])
def test_a_wide_split_scores(form, width):
    rows = pl.DataFrame({"x": ["v0", f"v{width - 1}", "new", None]})
    assert leaves(fan(pl.String(), [f"v{n}" for n in range(width)]), rows, form) == [1, width, width + 1, width + 2]


def test_a_split_on_a_few_of_many_categories_needs_no_slot_for_each():
    few = CategorySplit("x", ((0, 1, 7, 999), (2, 500), (3,)), missing=1, other=2)
    halves = CategorySplit("x", (tuple(range(1000)), (1000,)), missing=0, other=0)
    tree = build([Feature("x", "nominal", pl.Int64())], (halves, (few, LEAF, LEAF, LEAF), LEAF))
    rows = pl.DataFrame({"x": [*range(1002), None]})
    assert leaves(tree, rows, "table") == walk(tree, rows)


def test_a_form_that_cannot_take_the_tree_is_refused():
    with pytest.raises(PltreeError, match=r"table.*auto"):
        staircase(MAX_DEPTH)[0].expr(form="table")
    with pytest.raises(PltreeError, match=r"nested.*auto"):
        stump(pl.Int64(), *range(30_000)).expr(form="nested")
    with pytest.raises(PltreeError, match="'table'"):
        stump(pl.Int64(), 1.5).expr(form="flat")


def test_scoring_does_not_keep_a_model_alive():
    tree, rows = enlarged(stump(pl.Int64(), 1.5), pl.DataFrame({"x": [1]}))
    tree.expr(), tree.predict(rows), tree.explain(rows)
    model = weakref.ref(tree.model)
    del tree
    gc.collect()
    assert model() is None


def test_a_node_s_filter_keeps_the_rows_that_pass_through_it():
    shape = (ThresholdSplit("x", (0.5,), 0), LEAF, (ThresholdSplit("x", (1.5,), 0), LEAF, LEAF))
    tree, rows = build([Feature("x", "continuous", pl.Int64())], shape), pl.DataFrame({"x": [0, 1, 2, None]})
    kept = [rows.filter(tree.node_filter(node))["x"].to_list() for node in range(5)]
    assert kept == [[0, 1, 2, None], [0, None], [1, 2], [1], [2]]
    with pytest.raises(PltreeError, match="no node 5"):
        tree.node_filter(5)


@pytest.mark.parametrize(
    "options, expected",
    [
        ({}, "aab"),
        ({"threshold": 0.3}, "abb"),
        ({"threshold": 0}, "bbb"),
        ({"positive": "b", "threshold": 0.9}, "aaa"),
        ({"positive": "a", "threshold": 0.8}, "abb"),
    ],
)
def test_a_threshold_decides_between_two_classes(options, expected):
    tree, rows = with_estimates((0.9, 0.1), (0.7, 0.3), (0.2, 0.8))
    assert "".join(rows.select(tree.expr(**options))["prediction"]) == expected


@pytest.mark.parametrize("class_weights, expected", [((), "abb"), ((1.0, 1.0, 9.0), "acc")])
def test_below_the_threshold_the_best_other_class_wins(class_weights, expected):
    tree, rows = with_estimates((0.7, 0.2, 0.1), (0.5, 0.3, 0.2), (0.2, 0.4, 0.4), class_weights=class_weights)
    assert "".join(rows.select(tree.expr(positive="a", threshold=0.6))["prediction"]) == expected


@pytest.mark.parametrize(
    "options, mentions",
    [
        ({"threshold": 0.5}, "positive="),
        ({"positive": "yes"}, "threshold"),
        ({"positive": "maybe", "threshold": 0.5}, "'maybe'.*'yes'"),
        ({"positive": "yes", "threshold": 30}, "0 to 1"),
        ({"positive": "yes", "threshold": float("nan")}, "0 to 1"),
        ({"positive": "yes", "threshold": "0.5"}, "0 to 1"),
    ],
)
def test_a_bad_cut_is_refused(options, mentions):
    with pytest.raises(PltreeError, match=mentions):
        build([], LEAF).expr(**options)


@pytest.mark.parametrize(
    "dtype, classes, names",
    [(pl.Boolean(), (False, True), ["false", "true"]), (pl.String(), ("*", "^a$", ""), ["*", "^a$", ""])],
)
def test_probabilities_are_named_and_found_by_class(dtype, classes, names):
    tree, rows = build([], LEAF, Target("y", "classification", dtype, classes)), pl.DataFrame({"x": [1]})
    assert rows.select(tree.proba_expr()).item() == dict(zip(names, tree.model.root.estimate, strict=True))
    for label, name, chance in zip(classes, names, tree.model.root.estimate, strict=True):
        assert rows.select(tree.proba_expr(label)).item() == rows.select(tree.proba_expr(name)).item() == chance


def test_regression_predicts_floats_and_has_no_probabilities():
    tree = build([], LEAF, Target("y", "regression", pl.Int8()))
    assert pl.DataFrame({"x": [1]}).select(tree.expr()).item() == tree.model.root.estimate[0]
    for ask in (tree.proba_expr, lambda: tree.expr(threshold=0.5)):
        with pytest.raises(PltreeError, match="regression"):
            ask()
