"""A decision, the value that helps to choose it, and the reasons that go with it."""

import hashlib
import json
import math
import pickle

import duckdb
import polars as pl
import pytest

import pltree
from pltree import PltreeError

# Arrears add 40 points of risk, and renting 20.
CELLS = [(False, False, 1), (False, True, 3), (True, False, 5), (True, True, 7)]
LOANS = pl.DataFrame(
    [
        (arrears, renting, 100 + at, "bad" if at < bad else "good")
        for arrears, renting, bad in CELLS
        for at in range(10)
    ],
    ["arrears", "renting", "amount", "outcome"],
    orient="row",
)
RISKY = pl.col("arrears") | pl.col("renting")


@pytest.fixture(scope="module")
def tree():
    return pltree.fit(LOANS, "outcome", exclude="amount", algorithm="cart", positive="bad")


def values(expression, rows=LOANS):
    return rows.select(expression).to_series().to_list()


@pytest.mark.parametrize("rule", [{"threshold": 0.3}, {"costs": {"bad": 7, "good": 3}}])
def test_every_output_follows_a_saved_decision(tree, rule, tmp_path):
    tree.decide(**rule).save(tmp_path / "policy.json")
    policy, wanted = pltree.load(tmp_path / "policy.json"), values(RISKY.replace_strict({True: "bad", False: "good"}))
    module = {}
    exec(policy.to_python(), module)
    assert values(policy.expr()) == values(module["prediction"]()) == wanted != values(tree.expr())
    assert duckdb.sql(f"SELECT {policy.to_sql()} FROM LOANS").pl().to_series().to_list() == wanted
    for table in (policy.rules(), policy.gains(LOANS)):
        assert sorted(table["prediction"]) == ["bad", "bad", "bad", "good"]
    assert policy.evaluate(LOANS).confusion.rows() == [("bad", 15, 1), ("good", 15, 9)]
    assert policy.to_dot().count("predicts bad") == policy.to_dot(positive="good").count("predicts bad") == 3
    assert tree.compare(policy, LOANS).changed_share == pytest.approx(0.25)
    assert pickle.loads(pickle.dumps(policy)) == policy != tree


def test_the_page_has_the_decision_its_effect_and_its_fingerprint(tree, tmp_path):
    policy = tree.decide(threshold=0.25)
    policy.save(tmp_path / "policy.json")
    page = policy.to_html(test=LOANS.head(20))
    assert "predicts bad where its estimate is at least 25%, and otherwise good" in page
    assert "10 of the 20 test rows (50.0%) are predicted bad; 30.0% of them were bad, against 10.0% of the rest" in page
    assert "30 of the 40 training rows" in policy.to_html()
    fingerprint = hashlib.sha256((tmp_path / "policy.json").read_bytes()).hexdigest()[:16]
    assert fingerprint in page and fingerprint not in tree.decide(threshold=0.26).to_html()


def test_a_decision_survives_pruning_and_edits(tree):
    policy = tree.decide(threshold=0.15)  # below the 20% of those with no arrears
    for edited in (policy.prune(max_leaves=2), policy.collapse(0), policy.split(0, "renting", LOANS)):
        assert set(values(edited.expr())) == set(values(edited.refit(LOANS).expr())) == {"bad"}


def test_a_later_rule_replaces_the_decision(tree):
    policy = tree.decide(costs={"bad": 9, "good": 1})
    assert values(policy.expr(threshold=0.6)) == values(tree.expr(threshold=0.6))
    assert policy.decide(threshold=0.6) == tree.decide(threshold=0.6)


def test_costs_choose_among_many_classes_in_place_of_class_weights(penguins):
    costs = {"Adelie": 1.0, "Chinstrap": 2.0, "Gentoo": 0.25}
    tree = pltree.fit(penguins, "species", features="island", algorithm="id3", class_weight={"Gentoo": 50})
    policy = tree.decide(costs=costs)
    chances = values(tree.proba_expr(), penguins)
    assert values(policy.expr(), penguins) == [max(costs, key=lambda c: costs[c] * row[c]) for row in chances]
    lost = (policy.expr() != pl.col("species")) * pl.col("species").replace_strict(costs, return_dtype=pl.Float64)
    assert policy.evaluate(penguins).cost == pytest.approx(penguins.select(lost.mean()).item())


@pytest.mark.parametrize(
    "rule, mentions",
    [
        ({}, "either threshold= or costs="),
        ({"threshold": 0.2, "costs": {"bad": 1, "good": 1}}, "one of them"),
        *(({"threshold": bad}, "from 0 to 1") for bad in (25, -0.1, math.nan, "0.2", True)),
        *(({"costs": {"bad": bad, "good": 1}}, "above 0") for bad in (0, -1, math.inf, math.nan, "3")),
        ({"costs": {"bad": 3}}, "one for each of 'bad', 'good'"),
        ({"costs": {"Bad": 3, "good": 1}}, "Choose from"),
        ({"costs": [3, 1]}, "no dict"),
    ],
)
def test_a_bad_decision_is_refused(tree, rule, mentions):
    with pytest.raises(PltreeError, match=mentions):
        tree.decide(**rule)


def test_a_regression_takes_no_decision():
    with pytest.raises(PltreeError, match="regression"):
        pltree.fit(LOANS, "amount", task="regression", algorithm="cart").decide(threshold=0.5)


@pytest.mark.parametrize(
    "decision", [{}, {"threshold": 0.2}, {"positive": "bad", "threshold": 2}, {"costs": [1]}, {"costs": [1, -1]}]
)
def test_a_damaged_decision_is_not_loaded(tree, decision, tmp_path):
    tree.save(path := tmp_path / "tree.json")
    document = json.loads(path.read_text())
    document["target"]["decision"] = decision
    path.write_text(json.dumps(document))
    with pytest.raises(PltreeError, match="decision"):
        pltree.load(path)


def test_gains_add_up_the_weighted_value_of_labelled_rows(tree):
    profit = pl.when(pl.col("outcome") == "bad").then(-3).otherwise(1)
    rows = pl.concat([LOANS, LOANS.with_columns(outcome=None)]).with_columns(w=2, value=profit)
    found = tree.gains(rows, value=profit)
    assert found.select("value", "cumulative_value").rows() == [(-18, -18), (-10, -28), (-2, -30), (6, -24)]
    assert tree.gains(rows, value="value", weight="w")["value"].to_list() == [-36, -20, -4, 12]
    assert tree.gains(LOANS.head(10), value=profit)["value"].to_list() == [0, 0, 0, 6]


@pytest.mark.parametrize(
    "value, mentions",
    [("profit", "No column"), ("outcome", "numbers"), (3, "name or expression"), (pl.when(RISKY).then(1), "fill_null")],
)
def test_a_bad_value_is_refused(tree, value, mentions):
    with pytest.raises(PltreeError, match=mentions):
        tree.gains(LOANS, value=value)


@pytest.mark.parametrize("form", ["auto", "table", "fastest"])
def test_reasons_are_the_conditions_that_raised_the_estimate(tree, form):
    rows, arrears, renting = LOANS.gather_every(10), "arrears = true", "renting = true"
    assert values(tree.reasons_expr(form=form), rows) == [[], [renting], [arrears], [arrears, renting]]
    assert values(tree.reasons_expr(1, form=form), rows) == [[], [renting], [arrears], [arrears]]
    assert values(tree.reasons_expr(positive="good", form=form), rows)[1] == ["arrears = false"]
    assert values(tree.collapse(0).reasons_expr(form=form), rows) == [[]] * 4


def test_reasons_in_sql_are_one_text(tree):
    for top in (1, 3):
        found = duckdb.sql(f"SELECT {tree.to_sql(output='reasons', top=top)} FROM LOANS").pl().to_series()
        assert found.to_list() == values(tree.reasons_expr(top).list.join("; "))
    with pytest.raises(PltreeError, match="at least 1"):
        tree.to_sql(output="reasons", top=0)


def test_a_feature_is_one_reason_which_is_true_of_the_row():
    rows = pl.DataFrame({"x": [1, 1, 2, 2, 2, 3], "y": [0.0, 0, 9, 9, 9, 6]})
    tree = pltree.fit(rows, "y", algorithm="cart")
    found = values(tree.reasons_expr(), pl.DataFrame({"x": [2, 3, None]}))
    assert found == [["x = 2"], ["x > 2"], ["1.5 < x <= 2.5 or missing"]]


def test_the_dearest_class_is_the_one_that_reasons_are_about():
    policy = pltree.fit(LOANS, "outcome", exclude="amount", algorithm="cart").decide(costs={"bad": 3, "good": 1})
    assert LOANS.select(policy.reasons_expr()).equals(LOANS.select(policy.reasons_expr(positive="bad")))
    assert "THEN NULL" in policy.to_sql("oracle", output="reasons")
    assert policy.evaluate(LOANS).metrics.filter(metric="accuracy")["baseline"].item() == pytest.approx(0.6)
