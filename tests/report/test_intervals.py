"""What was observed comes with an interval, and stands apart from the estimate."""

import polars as pl
import pytest
from scipy import stats
from sketches import claims, number, phone_plans, prices, sketch, steered

from pltree.tree.model import ThresholdSplit

TREE = phone_plans()


def wilson(hits, rows):
    return pytest.approx(tuple(stats.binomtest(hits, rows).proportion_ci(method="wilson")))


def test_rules_have_the_observed_count_and_wilsons_interval():
    for rule in TREE.rules().iter_rows(named=True):
        assert rule["events"] / rule["rows"] == pytest.approx(rule["rate"])
        assert (rule["rate_low"], rule["rate_high"]) == wilson(rule["events"], rule["rows"])


def test_a_shrunk_estimate_is_never_shown_as_observed():
    tree = sketch((ThresholdSplit("x", (0.5,), 0), [6, 0], [30, 70]), number("x"))
    tree = steered(tree, nodes={1: {"estimate": (0.58, 0.42)}})
    assert tree.rules().select("events", "rows", "rate", "probability", "rate_low").row(0) == (0, 6, 0.0, 0.42, 0.0)
    head, _, leaf, _ = str(tree).split("\n\n")[1].splitlines()
    assert head.split() == ["predicts", "observed", "yes", "rate", "95%", "interval", "estimate"]
    assert leaf.split()[5:] == ["no", "0", "of", "6", "0.0%", "0.0", "to", "39.0%", "42.0%", "leaf", "1"]
    assert r'"42.0% yes\nobserved 0 of 6\ninterval 0.0 to 39.0%\nleaf 1' in tree.to_dot()


def test_weights_are_evidence_only_if_they_are_counts():
    heavy = {node.id: {"weight": 100.0 * node.rows} for node in TREE.model.nodes}

    def interval(**training):
        return steered(TREE, nodes=heavy, weight="w", **training).rules().select("rate_low", "rate_high").row(0)

    assert interval() == wilson(30, 40)
    assert interval(design_effect=2.0) == wilson(15, 20)
    assert interval(weights_are_counts=True) == wilson(3000, 4000)


@pytest.mark.parametrize("are_counts, hits, rows", [(True, 75, 100), (False, 3, 4)])
def test_the_same_holds_on_new_rows(are_counts, hits, rows):
    tree = steered(TREE, weight="w", weights_are_counts=are_counts)
    batch = pl.DataFrame({"tenure": 1, "plan": "basic", "churn": ["yes", "yes", "yes", "no"], "w": 25})
    assert tree.leaf_report(batch).select("rate_low", "rate_high").row(0) == wilson(hits, rows)


def test_the_interval_of_a_training_mean_is_students():
    expected = stats.t.interval(0.95, 49, 10, (16 / 49) ** 0.5)
    assert prices().rules().select("mean_low", "mean_high").row(0) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("rows", [1, 40])
def test_a_leaf_without_events_does_not_get_an_empty_interval(rows):
    tree = steered(prices(), nodes={1: {"counted": (0.0,), "impurity": 0.0, "rows": rows}})
    for report in (tree.rules(), tree.leaf_report(pl.DataFrame({"x": [0.0] * rows, "price": 0.0}))):
        assert report.select("mean", "mean_low").row(0) == (0, 0)
        assert report["mean_high"][0] == pytest.approx(1.96 * (500 / rows) ** 0.5, rel=1e-4)


@pytest.mark.parametrize("events", [0.01, 0.5, 1, 2, 7.3, 100, 9_999, 10_001, 1e9])
def test_a_poisson_interval_is_exact_for_any_number_of_events(events):
    tree = steered(claims(), nodes={1: {"weight": 1.0, "counted": (events,)}})
    expected = stats.gamma.ppf([0.025, 0.975], [events, events + 1])
    assert tree.rules().select("rate_low", "rate_high").row(0) == pytest.approx(expected, rel=1e-7, abs=0)
