"""Reports on trees with a class of interest, exposure, quantiles, constraints and edits."""

import re
from datetime import date

import polars as pl
import pytest
from scipy import stats
from sketches import CLAIMS, claims, number, phone_plans, prices, pruning_curve, sketch, steered
from sklearn import metrics

from pltree import PltreeError
from pltree.tree.model import Target, ThresholdSplit, Validation

CUSTOMERS = pl.DataFrame({"tenure": [1, 2, 30, 40], "plan": "basic", "churn": ["yes", "no", "no", "no"]})
POISSON = claims()


def test_the_named_class_is_the_default_everywhere():
    plain, named = phone_plans(), steered(phone_plans(), target={"positive": "no"})
    assert named.rules().equals(plain.rules(positive="no"))
    for report in ("gains", "leaf_report"):
        assert getattr(named, report)(CUSTOMERS).equals(getattr(plain, report)(CUSTOMERS, positive="no"))
    assert named.evaluate(CUSTOMERS).baseline["average_precision"] == 0.75
    assert plain.evaluate(CUSTOMERS, positive="no").to_dict() == named.evaluate(CUSTOMERS).to_dict()
    assert "151 of 200" in str(named)
    assert named.to_dot() == plain.to_dot(positive="no") != plain.to_dot()


def test_among_many_classes_the_named_one_stands_against_the_rest():
    target = Target("y", "classification", pl.Int8(), (1, 2, 3), positive=2)
    tree = sketch((ThresholdSplit("x", (0.5,), 0), [6, 3, 1], [0, 2, 8]), number("x"), target=target)
    rows = pl.DataFrame({"x": [0.0, 0, 0, 1, 1], "y": [1, 2, 2, 2, 3]})
    assert tree.rules()["rate"].to_list() == [0.3, 0.2]
    assert tree.evaluate(rows).roc_auc == pytest.approx(metrics.roc_auc_score(rows["y"] == 2, -rows["x"]))


def exact(events, exposure):
    return stats.chi2.ppf(0.025, 2 * events) / 2 / exposure if events else 0, stats.chi2.ppf(
        0.975, 2 * events + 2
    ) / 2 / exposure


@pytest.mark.parametrize("report", [POISSON.rules(), POISSON.leaf_report(CLAIMS), POISSON.gains(CLAIMS)])
def test_poisson_reports_have_events_exposure_and_exact_intervals(report):
    found = report.select("events", "exposure", "rate", "rate_low", "rate_high").rows()
    assert found == [pytest.approx((3, 2, 1.5, *exact(3, 2))), pytest.approx((1, 8, 0.125, *exact(1, 8)))]


def test_no_events_still_leave_room_for_some():
    assert POISSON.leaf_report(CLAIMS[5:]).select("rate_low", "rate_high").row(1) == pytest.approx(exact(0, 5))


def test_survey_weights_do_not_narrow_a_poisson_interval():
    heavy = {node.id: {"weight": 500 * node.weight} for node in POISSON.model.nodes}
    tree = steered(POISSON, nodes=heavy, weight="w", mean_weight=500.0)
    for report in (tree.rules(), tree.leaf_report(CLAIMS.with_columns(w=500))):
        assert report.select("rate_low", "rate_high").row(0) == pytest.approx(exact(3, 2))


def test_poisson_shares_are_of_exposure():
    assert POISSON.leaf_report(CLAIMS).select("share", "training_share").row(0) == pytest.approx((0.2, 0.2))
    assert POISSON.gains(CLAIMS).select("cumulative_share", "share_of_events").row(0) == pytest.approx((0.2, 0.75))
    assert POISSON.leaf_report(CLAIMS.select("age")).select("share", "training_share").row(0) == (3 / 7, 3 / 7)


@pytest.mark.parametrize("weight", [None, "age"])
def test_deviance_equals_scikit_learns(weight):
    rows = CLAIMS[1:]
    result, exposure = POISSON.evaluate(rows, weight=weight), rows["years"] * (rows[weight] if weight else 1)
    rates, guess = rows["claims"] / rows["years"], rows.select(POISSON.expr()).to_series()
    assert result.deviance == pytest.approx(metrics.mean_poisson_deviance(rates, guess, sample_weight=exposure))
    assert result.baseline["deviance"] == pytest.approx(
        metrics.mean_poisson_deviance(rates, [0.4] * 6, sample_weight=exposure)
    )
    assert result.deviance_explained == pytest.approx(
        metrics.d2_tweedie_score(rates, guess, power=1, sample_weight=exposure)
    )
    assert result.actual_over_expected == pytest.approx(rates.dot(exposure) / guess.dot(exposure))


def test_the_pruning_curve_of_a_poisson_tree_is_its_deviance():
    result = POISSON.evaluate(CLAIMS)
    expected = [(1, *[result.baseline["deviance"]] * 2), (2, *[result.deviance] * 2)]
    assert pruning_curve(POISSON, CLAIMS) == [pytest.approx(row) for row in expected]


def test_rows_without_exposure_or_events_are_left_out_and_counted():
    result = POISSON.evaluate(pl.concat([CLAIMS, CLAIMS[:2].with_columns(years=0.0, claims=pl.lit(0, pl.Int64))]))
    assert (result.rows, result.rows_without_exposure) == (7, 2)
    assert result.deviance == pytest.approx(POISSON.evaluate(CLAIMS).deviance)
    assert str(result).startswith("Evaluated on 7 rows, with their exposure in 'years'; 2 left out for no exposure")


@pytest.mark.parametrize(
    "rows, message",
    [
        (CLAIMS.with_columns(pl.col("years") * (pl.col("age") != 20)), "'years' is 0 have events"),
        (CLAIMS.with_columns(-pl.col("years")), "exposure column 'years' has negative"),
        (CLAIMS.with_columns(years=pl.lit(None, pl.Float64)), "exposure column 'years' has negative, missing"),
        (CLAIMS.cast({"years": pl.String}), "Cast it to a number"),
        (CLAIMS.drop("years"), "No column 'years'"),
        (CLAIMS.with_columns(-pl.col("claims")), "negative count"),
    ],
)
def test_impossible_events_and_exposures_are_refused(rows, message):
    with pytest.raises(PltreeError, match=message):
        POISSON.evaluate(rows)


def test_a_poisson_tree_speaks_of_events_and_exposure():
    for text in (str(POISSON), POISSON.to_html(test=CLAIMS)):
        assert "4 events in 10 of exposure (years)" in text and "events in exposure" in text and "3 in 2" in text
    assert "rate of claims per unit of years" in POISSON.to_dot()


def test_a_poisson_page_leads_with_deviance():
    result, facts = POISSON.evaluate(CLAIMS), re.search("<dl>(.*?)</dd>", POISSON.to_html(test=CLAIMS))[1]
    assert f"Poisson deviance {result.deviance:.4f}, against {result.baseline['deviance']:.3f} with no model" in facts
    assert result.metrics["metric"][0] == "deviance"


def test_the_mean_error_shows_a_tree_that_predicts_too_little():
    result = prices().evaluate(pl.DataFrame({"x": [0.0, 1.0], "price": [9, 57], "w": [1, 3]}), weight="w")
    assert (result.mean_error, result.baseline["mean_error"]) == (5, 15)
    assert "mean error" in str(result)


def test_quantiles_are_in_the_rules_and_on_the_page():
    assert prices().rules().select("quantile_0.05", "quantile_0.5", "quantile_0.95").row(1) == (25, 50, 75)
    for text in (str(prices()), prices().to_html()):
        assert "5% to 95% quantile" in text and "25.00 to 75.00" in text
    assert re.search(">25.00</td><td[^>]*>50.00</td><td[^>]*>75.00<", prices().to_html())


def test_evaluate_says_what_the_quantiles_cover():
    rows = pl.DataFrame({"x": [0.0] * 4 + [1.0] * 4, "price": [1, 2, 11, 19, 25, 50, 71, 75]})
    result = prices().evaluate(rows)
    assert (result.coverage, result.baseline["coverage"]) == (6 / 8, 4 / 8)
    assert result.quantiles.rows() == [(0.05, 3 / 8), (0.5, 4 / 8), (0.95, 7 / 8)]
    assert "coverage of the 90% range" in str(result)


@pytest.mark.parametrize(
    "tree, rows",
    [(phone_plans(), CUSTOMERS), (POISSON, CLAIMS), (prices(), pl.DataFrame({"x": [0.0, 1.0], "price": 1}))],
)
def test_a_node_that_a_refit_left_empty_has_an_estimate_and_nothing_observed(tree, rows):
    first = tree.model.root.children[0]
    emptied = [first, *tree.model.node[first].children]
    tree = steered(tree, {node: {"rows": 0, "weight": 0.0, "impurity": 0.0} for node in emptied})
    name = "mean" if "price" in rows else "rate"
    assert tree.rules().select("rows", name, f"{name}_low", f"{name}_high", "lift").row(0) == (
        0,
        None,
        None,
        None,
        None,
    )
    assert tree.leaf_report(rows).select("training_share", f"training_{name}").row(0) == (0, None)
    assert not tree.check(pl.concat([rows[:1]] * 500)).ok
    assert "no rows observed" in tree.to_dot(details=True)
    drawn = [text.get_text() for side in ("down", "right") for text in tree.plot(direction=side).axes[0].texts]
    page = tree.to_html(test=rows)
    for text in (str(tree), tree._repr_html_(), str(tree.compare(tree, rows)), page, *drawn):
        assert not re.search(r"\b(nan|inf)\b", text)


def test_the_summary_says_what_a_person_decided_and_what_to_check():
    tree = steered(
        phone_plans(),
        nodes={0: {"origin": "dictated"}, 1: {"origin": "edited"}, 5: {"origin": "edited"}},
        features={"tenure": {"monotone": -1, "round_to": "0.5"}},
        validation=Validation("3 random folds", 0.25, 1.0, baseline=0.37),
        notes=("One row makes up half of the loss.",),
        title_lines=2,
        rows_without_exposure=4,
    )
    facts, lines, _ = str(tree).split("\n\n")
    assert facts.splitlines()[1:] == [
        "Rows:          200 used, 4 left out for no exposure, 2 title lines above the header skipped",
        "Method:        auto, gini",
        "Size:          validated on 3 random folds (Brier score 0.2500, against 0.3700 with no model)",
        "Monotone:      the estimated share of rows where churn is yes never rises with higher tenure",
        "Cuts:          tenure at multiples of 0.5",
        "Dictated:      the split on tenure at node 0",
        "Edited:        the split on plan at node 1, node 5 made a leaf",
        "Top features:  tenure 74%, plan 26%",
        "Note:          One row makes up half of the loss.",
    ]
    assert tree.nodes()["origin"].to_list() == ["dictated", "edited", None, None, None, "edited"]
    assert lines.splitlines()[1].endswith("node 0, dictated") and lines.endswith("leaf 5, edited")
    for direction in ("down", "right"):
        words = [text.get_text() for text in tree.plot(direction=direction).axes[0].texts]
        assert {"node 0, dictated", "node 1, edited"} <= set(words)


@pytest.mark.parametrize(
    "dtype, cut, text",
    [
        (pl.Int64, 500, "500"),
        (pl.Int64, 2.5, "2.5"),
        (pl.Float64, 0.3, "0.3"),
        (pl.Float64, 500.0, "500"),
        (pl.Float32, 1234567.875, "1234567.9"),
        (pl.Date, (date(2024, 3, 1) - date(1970, 1, 1)).days, "2024-03-01"),
    ],
)
def test_a_chosen_cut_reads_as_it_was_given(dtype, cut, text):
    tree = sketch((ThresholdSplit("x", (cut,), 0), [1, 1], [1, 1]), number("x", dtype))
    tree = steered(tree, features={"x": {"cuts": (cut,)}})
    assert tree.rules()["rule"].to_list() == [f"x <= {text}", f"x > {text}"]
    assert f"x at {text}\n" in str(tree)
