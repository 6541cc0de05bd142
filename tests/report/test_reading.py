from dataclasses import replace

import polars as pl
import pytest
from random_models import fan, staircase
from sketches import CHURN, number, phone_plans, sketch

from pltree import PltreeError, Tree
from pltree.tree.model import Target, ThresholdSplit, Validation

TREE = phone_plans()
THREE_CLASSES = sketch(
    (ThresholdSplit("x", (0.5,), 0), [6, 2, 2], [0, 2, 8]),
    number("x"),
    target=Target("y", "classification", pl.Int8(), (1, 2, 3)),
)


def test_print_shows_the_summary_and_the_tree():
    training = replace(
        TREE.model.training,
        rows_without_target=3,
        ignored=(("id", "id-like"), ("key", "id-like"), ("year", "constant")),
        validation=Validation("5 random folds", 0.25, 1.0),
    )
    assert str(Tree(replace(TREE.model, training=training))).splitlines() == [
        "Classification tree for churn: 4 leaves, depth 2",
        "Rows:          200 used, 3 left out for a missing target",
        "Method:        auto, gini",
        "Size:          validated on 5 random folds (Brier score 0.2500)",
        "Ignored:       id, key (id-like)",
        "Ignored:       year (constant)",
        "Top features:  tenure 74%, plan 26%",
        "",
        "                       predicts  observed yes   rate   95% interval",
        "all rows               no           49 of 200  24.5%  19.1 to 30.9%  node 0",
        "├─ tenure <= 15        yes           39 of 70  55.7%  44.1 to 66.8%  node 1",
        "│  ├─ plan = basic †   yes           30 of 40  75.0%  59.8 to 85.8%  leaf 2",
        "│  ├─ plan = plus      no             5 of 20  25.0%  11.2 to 46.9%  leaf 3",
        "│  └─ plan is missing  no             4 of 10  40.0%  16.8 to 68.7%  leaf 4",
        "└─ tenure > 15 *       no           10 of 130   7.7%   4.2 to 13.6%  leaf 5",
        "",
        "* also takes missing values",
        "† also takes new categories, and any that no branch names",
    ]


def test_a_textbook_tree_has_no_intervals_unless_asked():
    tree = Tree(replace(TREE.model, training=replace(TREE.model.training, algorithm="id3")))
    for show in (tree.to_text, tree.to_dot, tree.to_html):
        assert "59.8 to 85.8%" not in show() and "59.8 to 85.8%" in show(details=True)
    assert r'"no\nno: 120, yes: 10\nleaf 5"' in tree.to_dot()
    assert r'"7.7% yes\n' in tree.to_dot(positive="yes")


def test_text_that_is_cut_says_so():
    assert "node 1, 3 leaves below" in TREE.to_text(max_depth=1)
    assert "Cut at depth 1 of 2" in TREE.to_text(max_depth=1)
    with pytest.raises(PltreeError, match="max_depth"):
        TREE.to_text(max_depth=-1)


def test_a_very_deep_tree_is_read_without_recursion():
    tree, rows = staircase(1500)
    assert len(str(tree).splitlines()) < 60
    assert tree.to_text().count("leaf ") == 1501
    assert max(map(len, tree.to_text().splitlines())) < 170
    assert tree.rules()["rule"].str.len_chars().max() < 50
    assert list(tree.to_dict()) == ["up"]
    assert tree.explain(rows.filter(up=1500)).height == 1501


def test_a_very_wide_tree_shows_its_largest_branches():
    tree = fan(pl.Int64(), range(3000))
    assert "24 largest of the root's 3,002 branches" in str(tree)
    assert len(str(tree).splitlines()) < 40
    assert tree.rules()["rule"].n_unique() == 3002


def test_a_single_leaf():
    tree, rows = sketch([1, 3], number("x")), pl.DataFrame({"churn": ["no", "yes"]})
    assert tree.to_dict() == "yes"
    assert tree.rules().row(0)[:9] == (0, "all rows", 4, 1.0, "yes", 0.75, 0.75, 1.0, 3)
    assert rows.select(tree.rule_expr())["rule"].to_list() == ["all rows"] * 2
    assert tree.explain({})["estimate"].to_list() == [0.75]
    assert tree.importances().rows() == [("x", 0.0)]
    assert tree.evaluate(rows).accuracy == 0.5
    assert tree.leaf_report(rows)["rate"].to_list() == tree.gains(rows)["precision"].to_list() == [0.5]
    assert tree.feature_report(rows).is_empty()


def test_to_dict_has_values_for_multiway_branches_and_conditions_for_others():
    by_plan = {"plan": {"basic": "yes", "plus": "no", None: "no"}}
    assert TREE.to_dict() == {"tenure": {"tenure <= 15": by_plan, "tenure > 15": "no"}}


def test_nodes():
    nodes = TREE.nodes()
    assert nodes.select("node", "parent", "depth", "condition", "feature", "threshold", "rows").head(3).rows() == [
        (0, None, 0, None, "tenure", 15.5, 200),
        (1, 0, 1, "tenure <= 15", "plan", None, 70),
        (2, 1, 2, "plan = basic or unseen", None, None, 40),
    ]
    assert nodes["counted"][2] == {"no": 0.25, "yes": 0.75}


def test_rules_follow_the_second_of_two_classes_or_the_one_asked_for():
    rule = "tenure <= 15 and (plan = basic or unseen)"
    assert TREE.rules().row(0)[:8] == (2, rule, 40, 0.2, "yes", 0.75, 0.75, 0.75 / 0.245)
    assert TREE.rules(positive="no")["rate"][0] == 0.25


def test_with_more_classes_each_rule_follows_its_own_prediction():
    assert THREE_CLASSES.rules().select("prediction", "rate", "lift").rows() == [(1, 0.6, 2.0), (3, 0.8, 1.6)]
    assert THREE_CLASSES.rules(positive=2)["rate"].to_list() == [0.2, 0.2]
    assert THREE_CLASSES.explain({"x": 1.0})["estimate"].to_list() == [0.5, 0.8]


def test_class_weights_move_predictions_but_no_rate():
    weighted = Tree(replace(TREE.model, target=replace(CHURN, class_weights=(1.0, 4.0)))).rules()
    assert weighted["prediction"].to_list() == ["yes", "yes", "yes", "no"]
    assert weighted.drop("prediction").equals(TREE.rules().drop("prediction"))


@pytest.mark.parametrize("wrap", [dict, pl.DataFrame, pl.LazyFrame])
def test_explain_goes_from_the_base_rate_to_the_leaf(wrap):
    steps = TREE.explain(wrap({"tenure": 3, "plan": "plus"}))
    assert steps.select("node", "condition", "value").rows() == [
        (0, "all rows", None),
        (1, "tenure <= 15", "3"),
        (3, "plan = plus", "plus"),
    ]
    assert steps["estimate"].to_list() == pytest.approx([0.245, 39 / 70, 0.25])
    assert steps["change"].sum() == pytest.approx(0.25 - 0.245)


def test_explain_says_why_an_unusual_value_went_its_way():
    assert TREE.explain({"tenure": None, "plan": None})["condition"][-1] == "tenure > 15.5 or missing"
    assert TREE.explain({"tenure": 3, "plan": "gold"})["condition"][-1] == "plan = basic or unseen"


@pytest.mark.parametrize(
    "row, message", [({"tenure": 3}, "plan"), (pl.DataFrame({"tenure": [1, 2], "plan": ["a", "b"]}), "one row")]
)
def test_explain_needs_one_whole_row(row, message):
    with pytest.raises(PltreeError, match=message):
        TREE.explain(row)
