"""Counts with exposure, and the Gamma and Tweedie criteria."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import mean_tweedie_deviance
from sklearn.tree import DecisionTreeRegressor
from steering import assert_true_counts, fit, loans, values

import pltree
from pltree import PltreeError

DATA = loans(2_000)


@pytest.mark.parametrize("rows, weight", [(600, None), (30_000, "w")])
def test_cart_grows_the_tree_of_scikit_learn(rows, weight):
    data = loans(rows).drop_nulls("amount").with_columns(pl.col("amount") + pl.int_range(pl.len()) % 4 / 4)
    options, x = {"max_depth": 3, "min_samples_leaf": 60}, data.select("amount", "age")
    tree = fit(data, "claims", features=x.columns, exposure="years", weight=weight, algorithm="cart", **options)
    theirs = DecisionTreeRegressor(criterion="poisson", **options)
    theirs.fit(x.to_numpy(), data["claims"] / data["years"], data["years"] * (data["w"] if weight else 1))
    assert values(data, tree.expr()) == pytest.approx(theirs.predict(x.to_numpy()))
    assert tree.model.root.impurity == pytest.approx(theirs.tree_.impurity[0])
    assert_true_counts(tree, data)


@pytest.mark.parametrize("seed", range(2))
def test_rare_claims_in_short_policies_make_no_wild_or_zero_rate(seed):
    rng, rows = np.random.default_rng(seed), 8_000
    age, years = rng.integers(18, 80, rows), rng.exponential(1, rows) ** 2 + 0.002
    claims = rng.poisson(years * np.select([age < 28, age < 65], [0.06, 0.015], 0.0))
    claims[np.argsort(years)[:3]] = 1
    data = pl.DataFrame({"age": age, "noise": rng.random(rows), "zone": rng.integers(0, 40, rows).astype(str)})
    data = data.with_columns(years=years, claims=claims)
    tree = pltree.fit(data, "claims", exposure="years")
    for each in (tree, tree.split(0, "age", data, 70), tree.refit(data.head(1_500))):
        rates = values(data, each.expr())
        assert 0 < rates.min() < rates.max() < 0.15


def test_the_unit_of_exposure_only_scales_the_rates():
    in_years = fit(DATA, "claims", exposure="years", max_depth=3)
    in_days = fit(DATA.with_columns(pl.col("years") * 365), "claims", exposure="years", max_depth=3)
    assert in_years.n_leaves > 2
    assert values(DATA, in_days.expr()) * 365 == pytest.approx(values(DATA, in_years.expr()))


@pytest.mark.parametrize("criterion, power", [("poisson", 1), ("tweedie", 1.3), ("gamma", 2)])
def test_the_loss_on_given_rows_is_their_deviance(criterion, power):
    data, rows = (own.with_columns(pl.col("claims") + (power == 2) * pl.col("years")) for own in (DATA, loans(700, 1)))
    options = {"criterion": criterion, "power": power if criterion == "tweedie" else None}
    tree = fit(data, "claims", exposure="years", validation=rows, max_depth=3, **options)
    rates = rows["claims"] / rows["years"]
    expected = mean_tweedie_deviance(rates, values(rows, tree.expr()), sample_weight=rows["years"], power=power)
    assert tree.n_leaves > 1
    assert tree.model.training.validation.loss == pytest.approx(expected)
    assert tree.evaluate(rows).deviance == pytest.approx(expected)


def test_without_exposure_each_row_is_one_unit():
    tree = fit(DATA, "claims", criterion="poisson", max_depth=2)
    unit = fit(DATA.with_columns(years=1), "claims", exposure="years", max_depth=2)
    assert values(DATA, tree.expr()) == pytest.approx(values(DATA, unit.expr()))


def test_rows_with_no_exposure_and_no_events_are_left_out_and_counted():
    padded = pl.concat([DATA, DATA.head(7).with_columns(years=0.0, claims=pl.lit(0, pl.Int64))])
    tree = fit(padded, "claims", exposure="years", max_depth=2)
    assert tree.model.nodes == fit(DATA, "claims", exposure="years", max_depth=2).model.nodes
    assert "7 left out for no exposure" in str(tree)
    assert "2 left out for no exposure" in str(tree.refit(padded.head(-5)))


@pytest.mark.parametrize(
    "change, message",
    [
        ({"years": pl.col("years").floor()}, "events in 'claims' but no exposure"),
        ({"years": pl.col("years") - 1}, "negative, missing or infinite"),
        ({"claims": pl.col("claims") - 1}, "below 0"),
        ({"claims": 0}, "some above|no events"),
    ],
)
def test_rows_that_are_no_counts_are_refused(change, message):
    tree = fit(DATA, "claims", exposure="years", max_depth=1)
    for use in (tree.refit, lambda rows: fit(rows, "claims", exposure="years")):
        with pytest.raises(PltreeError, match=message):
            use(DATA.with_columns(**change))
