"""Models that earlier releases saved must open, and predict as they did. Add files here, but never change one."""

import math
from decimal import Decimal
from pathlib import Path

import polars as pl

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
