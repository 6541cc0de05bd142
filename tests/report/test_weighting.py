"""Reports follow the weights of training, and say so."""

import polars as pl
import pytest

import pltree
from pltree import PltreeError

ROWS = pl.DataFrame({"x": [1, 1, 1, 2, 2, 2], "y": [0.0, 1, 5, 7, 8, 20], "w": [0.5, 1, 6.5, 3, 1, 0.25]})


@pytest.fixture(scope="module")
def tree():
    return pltree.fit(ROWS, "y", task="regression", weight="w", algorithm="cart")


def test_a_weighted_tree_has_not_drifted_on_its_own_rows(tree):
    unlabelled = pl.DataFrame({"x": 1, "y": None, "w": None}, ROWS.schema)
    report = tree.leaf_report(pl.concat([ROWS, unlabelled]))
    for name in ("share", "mean", "lift"):
        assert report[name].to_list() == pytest.approx(report[f"training_{name}"].to_list())


def test_each_report_names_the_weights(tree):
    for report in (tree.leaf_report(ROWS), tree.gains(ROWS), tree.compare(tree, ROWS).moves):
        assert set(report["weighted_by"]) == {"w"}
    for text in (str(tree.evaluate(ROWS)), str(tree.compare(tree, ROWS)), tree.to_html(test=ROWS)):
        assert "6 rows, weighted by w" in text
    assert tree.evaluate(ROWS).rmse == tree.evaluate(ROWS.rename({"w": "v"}), weight="v").rmse


def test_rows_count_equally_on_request_or_without_the_column(tree):
    for report in (tree.leaf_report(ROWS, weight=False), tree.leaf_report(ROWS.drop("w"))):
        assert report.select("mean", "share", "training_share", "weighted_by").row(0) == (
            pytest.approx(2),
            0.5,
            0.5,
            None,
        )
    assert "not weighted (there is no column w)" in str(tree.evaluate(ROWS.drop("w")))


def test_bad_weights_name_the_way_round(tree):
    with pytest.raises(PltreeError, match=r"'w' has negative.*weight=False"):
        tree.evaluate(ROWS.with_columns(w=-1))
    with pytest.raises(PltreeError, match="column name, or False"):
        tree.evaluate(ROWS, weight=True)
