"""Poisson, Tweedie and Gamma trees in reports: their deviance, and intervals that cover the true rate."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import mean_tweedie_deviance

import pltree
from pltree import PltreeError

POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}


def policies(criterion, seed, cells=4, size=200):
    """Each cell has its own `true` rate. Counts are overdispersed, and amounts are sums of claims."""
    rng = np.random.default_rng(seed)
    cell = np.repeat(np.arange(cells), size)
    years, rate = rng.uniform(0.2, 1, len(cell)), 1.0 + cell % 4
    if criterion == "poisson":
        y = rng.poisson(years * rate * rng.gamma(0.5, 2, len(cell)))
    elif criterion == "gamma":
        y = rng.gamma(2 * years, rate / 2)
    else:
        y = rng.gamma(rng.poisson(years * rate / 20), 20)
    return pl.DataFrame({"cell": cell, "years": years, "y": y, "true": rate})


def fitted(rows, criterion, **options):
    options = {"algorithm": "cart", "features": "cell", "exposure": "years"} | options
    return pltree.fit(rows, "y", criterion=criterion, **options)


def bounds(report):
    return report.sort("leaf").select("rate_low", "rate_high").to_numpy()


@pytest.mark.parametrize("criterion, power", [*POWERS.items(), ("tweedie", 1.9)])
def test_deviance_equals_scikit_learns(criterion, power):
    train, test = policies(criterion, 0), policies(criterion, 1).with_columns(w=1 + pl.int_range(pl.len()) % 3)
    tree = fitted(train, criterion, algorithm="auto", power=power if criterion == "tweedie" else None)

    def deviance(rows, estimate, weight):
        return mean_tweedie_deviance(rows["y"] / rows["years"], estimate, sample_weight=weight, power=power)

    result, size = tree.evaluate(test, weight="w"), test["years"] * test["w"]
    estimate, total = tree.predict(test)["prediction"], test["y"].dot(test["w"])
    flat = deviance(test, [total / size.sum()] * test.height, size)
    assert result.deviance == pytest.approx(deviance(test, estimate, size))
    assert result.deviance_explained == pytest.approx(1 - result.deviance / flat)
    assert result.actual_over_expected == pytest.approx(total / size.dot(estimate))
    training_curve = tree.plot_pruning().axes[0].lines[0].get_ydata()
    assert training_curve[-1] == pytest.approx(deviance(train, tree.predict(train)["prediction"], train["years"]))
    for text in (str(result), str(tree), tree.to_html(test=test, details=True)):
        assert f"{criterion.capitalize()} deviance" in text


@pytest.mark.parametrize("criterion", POWERS)
def test_intervals_cover_the_true_rate(criterion):
    train, test = (policies(criterion, seed, cells=400, size=100) for seed in (0, 1))
    tree = fitted(train, criterion, nominal="cell", multiway=True)
    truth = train.group_by(tree.leaf_expr()).agg(pl.first("true"))
    for report in (tree.rules(), tree.leaf_report(test), tree.gains(test)):
        covered = report.join(truth, "leaf").select(pl.col("true").is_between("rate_low", "rate_high").mean()).item()
        assert 0.91 < covered < 0.99


@pytest.mark.parametrize("criterion", POWERS)
@pytest.mark.parametrize("weight_type", [None, "frequency", "sampling", "precision"])
def test_the_rows_of_training_give_the_intervals_of_training(criterion, weight_type):
    rows = policies(criterion, 0).with_columns(w=1 + 4 * (pl.int_range(pl.len()) % 3))
    tree = fitted(rows, criterion, weight=weight_type and "w", weight_type=weight_type)
    assert bounds(tree.leaf_report(rows)) == pytest.approx(bounds(tree.rules()), rel=0.1)
    assert weight_type is None or f"weighted by w ({weight_type} weights)" in str(tree)


@pytest.mark.parametrize("criterion", POWERS)
def test_no_unit_matters(criterion):
    def intervals(unit):
        train, test = (policies(criterion, seed).with_columns(pl.col("years") * unit, w=unit) for seed in (0, 1))
        tree, test = fitted(train, criterion), test.gather_every(20)
        reports = tree.rules(), tree.leaf_report(test), tree.leaf_report(test, weight="w")
        return np.array([bounds(report) for report in reports]) * unit

    assert intervals(8760) == pytest.approx(intervals(1), rel=1e-5)


def test_a_leaf_with_no_claims_may_still_have_some():
    rows = policies("tweedie", 0).with_columns(pl.col("y") * (pl.col("cell") > 0))
    tree = fitted(rows, "tweedie")
    for report in (tree.rules(), tree.leaf_report(rows)):
        low, high = bounds(report)[0]
        assert low == 0 and 0.3 < high < 3  # three or four claims of about 20, in 120 years


def test_a_gamma_tree_refuses_a_label_of_zero():
    tree = fitted(policies("gamma", 0), "gamma")
    with pytest.raises(PltreeError, match="Gamma tree is for amounts above 0"):
        tree.evaluate(policies("tweedie", 0))


def test_precision_weights_carry_no_design_effect():
    rng = np.random.default_rng(0)
    people = rng.lognormal(5, 2, 500)
    rows = pl.DataFrame({"x": rng.random(500), "people": people, "y": rng.normal(size=500) / people**0.5})
    tree = pltree.fit(rows, "y", weight="people", weight_type="precision", max_depth=0)
    for report in (tree.rules(), tree.leaf_report(rows)):
        assert (report["mean_high"] - report["mean"]).item() == pytest.approx(1.96 / people.sum() ** 0.5, rel=0.1)
