"""Models that earlier releases saved must open, and predict as they did. Add files here, but never change one."""

import math
from dataclasses import MISSING, fields
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest

import pltree
from pltree.tree.file import VERSION

SAVED = Path(__file__).parent / "saved"

# The rows that 1-odd-values.json was grown on until pure. Each row differs from the first in one column.
PAIRS = {
    "big": pl.Series([2**60 + 1, 2**60 + 2]),
    "low": pl.Series([0.0, -math.inf]),
    "price": pl.Series([Decimal("0.10"), Decimal("0.11")]),
    "at": pl.Series([100, 900]).cast(pl.Datetime("ns", "UTC")),
    "day": pl.Series([19_781, None]).cast(pl.Date),
    "size": pl.Series(["small", "large"], dtype=pl.Enum(["small", "medium", "large"])),
    'it\'s "x"': pl.Series(["서울", "two\nlines"]),
    "flag": pl.Series([False, True]),
}
ROWS = range(len(PAIRS) + 1)
ODD = pl.DataFrame(
    {name: pair[[int(row == at) for row in ROWS]] for at, (name, pair) in enumerate(PAIRS.items(), 1)}
).with_columns(y=pl.Series([row / 4 for row in ROWS]))


def test_every_format_version_has_a_saved_model():
    assert {path.name.partition("-")[0] for path in SAVED.iterdir()} == {str(n) for n in range(1, VERSION + 1)}


def test_version_1_classifier(penguins):
    tree = pltree.load(SAVED / "1-penguins.json")
    reached = penguins.select(tree.leaf_expr()).to_series().value_counts()
    assert dict(reached.rows()) == {leaf.id: leaf.rows for leaf in tree.model.leaves}
    predicted = tree.predict(penguins)["prediction"].value_counts()
    assert dict(predicted.rows()) == {"Adelie": 152, "Chinstrap": 68, "Gentoo": 124}


def test_version_1_regression_on_odd_values():
    tree = pltree.load(SAVED / "1-odd-values.json")
    assert tree.used_features == list(PAIRS)
    assert tree.predict(ODD)["prediction"].to_list() == ODD["y"].to_list()


def test_the_saved_models_use_every_field():
    models = [pltree.load(path).model for path in SAVED.glob("*.json")]
    for records in (
        [model.target for model in models],
        [model.target.decision for model in models if model.target.decision],
        [model.training for model in models],
        [feature for model in models for feature in model.features],
        [node for model in models for node in model.nodes],
    ):
        optional = [field for field in fields(records[0]) if field.default is not MISSING and field.name != "given"]
        assert [f.name for f in optional if all(getattr(record, f.name) == f.default for record in records)] == []


def test_version_2_policy(penguins):
    tree = pltree.load(SAVED / "2-policy.json")
    assert penguins.select(tree.proba_expr(False).sum()).item() == pytest.approx(171.888852)
    assert tree.rules()["rule"][0] == "species = Gentoo and body_mass_g <= 5000"
    assert tree.refit(penguins).rules()["rows"].equals(tree.rules()["rows"])  # by the target's saved SQL
    with pytest.raises(pltree.PltreeError, match="step of 250"):
        tree.split(1, "body_mass_g", penguins, 5_100)


def test_version_2_rates_and_intervals(penguins):
    rates, intervals = (pltree.load(SAVED / f"2-{name}.json") for name in ("rates", "intervals"))
    scores = penguins.select(rates.expr(), intervals.quantile_expr(0.1), intervals.quantile_expr(0.9))
    assert scores.sum().row(0) == pytest.approx((874.251544, 1_253_400, 1_613_600))


def test_version_2_intervals_are_as_they_were():
    rules = pltree.load(SAVED / "2-rates.json").rules()
    assert rules.select(pl.sum("rate_low", "rate_high")).row(0) == pytest.approx((6.642029, 9.895355))


def test_version_3_decisions(penguins):
    policy, costs = (pltree.load(SAVED / f"3-{name}.json") for name in ("policy", "costs"))
    assert set(policy.predict(penguins)["prediction"]) == {"female"}  # from an estimate of 10%
    assert costs.predict(penguins).filter(prediction="Chinstrap").height == 124
    assert policy.split(0, "year", penguins.with_columns(w=1), 2008).nodes()["node"].to_list() == [0, 7, 8]


def test_version_3_tweedie():
    rules = pltree.load(SAVED / "3-tweedie.json").rules()
    assert rules.select(pl.sum("prediction", "rate_low", "rate_high")).row(0) == pytest.approx(
        (5864.5647, 5618.3756, 6131.7852)
    )


def test_version_3_effects(penguins):
    tree, coin = pltree.load(SAVED / "3-effects.json"), pl.int_range(pl.len()) % 2
    assert tree.rules().select(pl.sum("effect_low", "effect_high")).row(0) == pytest.approx((-0.1883623, 0.1515743))
    rows = penguins.with_columns(coin=coin, y=coin.replace_strict({0: "no", 1: "yes"}))
    assert tree.evaluate(rows).effect == pytest.approx(1)  # by the treatment's saved SQL
    assert tree.predict(rows).filter(prediction=1).height == 152
