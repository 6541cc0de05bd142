"""`collapse`, `split` and `refit` keep counts true, and change nothing else."""

from dataclasses import replace

import polars as pl
import pytest
from steering import assert_true_counts, fit, loans, reloaded, values
from tables import A, noise_table, with_chance

import pltree
from pltree import PltreeError

KIND = pl.when(pl.col("loss") < -1).then(pl.lit("low")).when(pl.col("loss") < 0.5).then(pl.lit("mid"))
DATA = loans(1_200).with_columns(kind=KIND.otherwise(pl.lit("high")))
OTHER = DATA.sample(500, with_replacement=True, seed=0)
KINDS = {
    "two classes": ("status", {"positive": "bad", "class_weight": "balanced", "weight": "w"}),
    "three classes": ("kind", {"algorithm": "c45"}),
    "regression": ("loss", {"weight": "w"}),
    "poisson": ("claims", {"exposure": "years", "weight": "w"}),
}


@pytest.fixture(scope="module", params=KINDS)
def tree(request):
    target, options = KINDS[request.param]
    return fit(DATA, target, max_depth=2, **options)


@pytest.fixture(scope="module")
def plain():
    return fit(DATA, "bad", algorithm="cart", max_depth=2, round_to={"amount": 500})


def estimates(tree):
    return {node.id: node.estimate for node in tree.model.nodes}


def test_collapse_takes_away_only_what_is_below(tree):
    node = next(node for node in tree.model.nodes[1:] if node.split)
    smaller = tree.collapse(node.id)
    assert smaller.n_leaves == tree.n_leaves - len(tree.model.leaf_spans[node.id]) + 1
    assert all(own == tree.model.node[own.id] for own in smaller.model.nodes if own.id != node.id)
    assert f"node {node.id} made a leaf" in str(smaller)
    assert_true_counts(smaller, DATA)


@pytest.mark.parametrize("name, at", [("purpose", ["car", "school"]), ("amount", "its median"), ("grade", None)])
def test_split_changes_one_node(tree, name, at, tmp_path):
    node = tree.model.root.children[-1]
    if at == "its median":
        at = DATA.filter(tree.node_filter(node))[name].median()
    edited = reloaded(tree, tmp_path).split(node, name, DATA, at)
    assert edited.model.node[node].split.feature == name
    assert min(edited.model.node[node].children) > max(tree.model.node)
    assert all(estimates(tree).get(own, estimate) == estimate for own, estimate in estimates(edited).items())
    assert f"the split on {name} at node {node}" in str(edited)
    assert edited.prune(ccp_alpha=1e9).model.node[node].split
    assert reloaded(edited, tmp_path) == edited
    assert_true_counts(edited, DATA)


@pytest.mark.parametrize("target, options", KINDS.values(), ids=KINDS)
def test_the_best_split_is_the_one_that_training_found(target, options):
    tree = fit(DATA, target, max_depth=2, **options | {"algorithm": "cart"})
    node = tree.model.nodes[1]
    again = tree.collapse(node.id).split(node.id, node.split.feature, DATA).model.node[node.id]
    assert (again.split, again.gain) == (node.split, pytest.approx(node.gain))


def test_refit_keeps_the_rules_and_counts_anew(tree):
    refitted = tree.refit(OTHER)
    assert [(n.id, n.split) for n in refitted.model.nodes] == [(n.id, n.split) for n in tree.model.nodes]
    assert refitted.model.training.validation is None
    assert_true_counts(refitted, OTHER)
    assert estimates(tree.refit(DATA)) == estimates(tree)


def test_refit_believes_clear_new_rows_but_not_a_few():
    weak, clear = (with_chance(noise_table(3_000, columns=1), 0.5 + step * A.sign()) for step in (0.1, 0.4))
    tree = pltree.fit(weak, "y", start=("a", 0), max_depth=1)
    doubting = pltree.Tree(replace(tree.model, training=replace(tree.model.training, shrinkage=2_000.0)))
    many, few = ([leaf.estimate[1] for leaf in doubting.refit(rows).model.leaves] for rows in (clear, clear[:12]))
    assert many == pytest.approx([0.1, 0.9], abs=0.03)
    assert few[1] - few[0] < 0.2


def test_an_edit_never_reuses_a_node_id(plain, tmp_path):
    last = plain.model.root.children[-1]
    edited = plain.split(last, "purpose", DATA)
    for old, new in [(plain, plain.prune(max_leaves=2)), (edited, edited), (edited, edited.collapse(last))]:
        assert not set(old.model.node) & set(
            reloaded(new, tmp_path).split(last, "grade", DATA).model.node[last].children
        )


def test_a_node_without_rows_predicts_as_its_parent(tree, tmp_path):
    few = DATA.filter(tree.node_filter(tree.model.leaves[-1].id))
    refitted = reloaded(tree.refit(few), tmp_path)
    empty = [node for node in refitted.model.nodes if not node.rows]
    assert {node.estimate for node in empty} == {refitted.model.root.estimate}
    assert refitted.rules().height == tree.n_leaves
    assert refitted.evaluate(DATA).rows == DATA.height
    assert "nan" not in (refitted.to_text() + refitted.to_html(test=DATA) + refitted.to_sql()).lower().split()
    assert_true_counts(refitted, few)


def test_an_outlier_moves_only_its_own_leaf():
    tree = fit(DATA, "loss", max_depth=3)
    spoiled = OTHER.with_columns(OTHER["loss"].clone().scatter(0, 1e9))
    elsewhere = OTHER.filter(tree.leaf_expr() != tree.leaf_expr().first())
    assert values(elsewhere, tree.refit(spoiled).expr()) == pytest.approx(
        values(elsewhere, tree.refit(OTHER).expr()), abs=0.1
    )


@pytest.mark.parametrize("form", ["csv", "pandas", "other dtypes"])
def test_rows_may_come_in_any_form(plain, form, tmp_path):
    OTHER.write_csv(tmp_path / "rows.csv")
    recast = OTHER.cast({"age": pl.Float32, "amount": pl.Int32, "grade": pl.String, "purpose": pl.Categorical})
    data = {"csv": tmp_path / "rows.csv", "pandas": OTHER.to_pandas(), "other dtypes": recast}[form]
    assert plain.refit(data).model.nodes == plain.refit(OTHER).model.nodes
    for name, at in (("age", None), ("grade", None), ("grade", "C"), ("purpose", ["car"])):
        assert (
            reloaded(plain.split(0, name, data, at), tmp_path).model.nodes
            == plain.split(0, name, OTHER, at).model.nodes
        )


def test_an_expression_must_be_given_again_after_loading(tmp_path):
    costly = pl.col("loss") > 0.5
    tree = fit(DATA, costly, max_depth=2)
    assert_true_counts(tree.split(0, "age", OTHER).refit(DATA), DATA, costly)
    with pytest.raises(PltreeError, match="target="):
        reloaded(tree, tmp_path).refit(OTHER)
    assert reloaded(tree, tmp_path).refit(OTHER, target=costly) == tree.refit(OTHER)


def test_a_tree_can_be_built_by_hand_from_one_leaf():
    tree = fit(DATA, "status", max_depth=0).refit(OTHER).split(0, "age", DATA, 40).split(2, "purpose", DATA, ["car"])
    assert tree.rules()["rule"][1] == "age > 40 and purpose = car"
    assert_true_counts(tree, DATA)


def test_a_tree_of_one_leaf_leaves_out_rows_without_a_target():
    data = pl.DataFrame({"x": [1, 2, 3], "y": [1.0, None, 4.0]})
    model = pltree.fit(data, "y", max_depth=0, validation=data).refit(data).model
    assert (model.root.counted, model.training.rows_without_target) == ((2.5,), 1)


def test_a_used_column_may_be_all_missing(plain):
    blank = OTHER.with_columns(**{plain.used_features[0]: None})
    assert_true_counts(plain.refit(blank), blank)


def test_refit_describes_the_new_rows_to_the_gate(plain):
    tree, older = plain.split(0, "age", DATA, 70), DATA.with_columns(pl.col("age") * 3)
    assert (tree.check(older).ok, tree.refit(older).check(older).ok) == (False, True)


@pytest.mark.parametrize(
    "edit, message",
    [
        (lambda tree: tree.collapse(99), "no node 99. Its nodes are 0, 1"),
        (lambda tree: tree.collapse("1"), "no node '1'"),
        (lambda tree: tree.collapse(2), "leaf already"),
        (lambda tree: tree.split(99, "age", DATA), "no node 99"),
        (lambda tree: tree.split(1, "ages", DATA), "no feature. The features are 'amount'"),
        (lambda tree: tree.split(1, "purpose", DATA.drop("purpose")), "No column 'purpose'"),
        (lambda tree: tree.split(1, "age", DATA, 500), "one way"),
        (lambda tree: tree.split(1, "age", DATA, "old"), "finite number"),
        (lambda tree: tree.split(1, "age", DATA, [30, 40]), "one threshold"),
        (lambda tree: tree.split(1, "purpose", DATA, ["cars"]), "no value 'cars'. Choose from 'car'"),
        (lambda tree: tree.split(0, "amount", DATA, 1_234), "whole step of 500"),
        (lambda tree: tree.split(1, "age", DATA.filter("bad")), "same target"),
        (lambda tree: tree.split(1, "age", DATA.filter(~tree.node_filter(1))), "go elsewhere"),
        (lambda tree: tree.split(1, "age", DATA.with_columns(age=30)), "no split on 'age'"),
        (lambda tree: tree.refit(DATA.clear()), "no rows"),
        (lambda tree: tree.refit(DATA.drop("bad")), "target"),
    ],
)
def test_a_senseless_edit_names_the_fix(plain, edit, message):
    with pytest.raises(PltreeError, match=message):
        edit(plain)


def test_refit_refuses_a_new_class():
    tree = fit(DATA.filter(pl.col("kind") != "mid"), "kind", max_depth=1)
    with pytest.raises(PltreeError, match="lacks: 'mid'"):
        tree.refit(DATA)
