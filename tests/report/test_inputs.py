"""Scores and reports of files and pandas frames equal those of the same rows in Polars."""

import polars as pl
import pytest

import pltree

# Read alone, the first two rows' codes and grades would pass for numbers.
ROWS = pl.DataFrame({"code": ["1", "2", "x"], "delay": [5, 30, 40], "grade": ["1.10", "1.1", "none"]})
TODAY = ROWS.head(2)
LATE = (pl.col("delay") > 15).alias("late")


def fit(target):
    return pltree.fit(ROWS, target, features="code", algorithm="cart")


@pytest.fixture
def csv(tmp_path):
    def write(rows):
        rows.write_csv(tmp_path / "rows.csv")
        return str(tmp_path / "rows.csv")

    return write


def test_a_csv_is_read_with_the_dtypes_of_training(csv):
    tree = fit("grade")
    assert tree.predict(csv(TODAY))["prediction"].equals(TODAY["grade"])
    assert tree.evaluate(csv(TODAY)).accuracy == 1
    assert tree.feature_report(csv(TODAY)).equals(tree.feature_report(TODAY))
    assert tree.explain(csv(TODAY[0])).equals(tree.explain(TODAY[0]))


def test_values_that_had_spaces_around_them_in_training_match_in_a_csv(csv):
    padded = pl.DataFrame({"code": [" 1", "2 ", "x"], "grade": [" a", "b", " c "]})
    tree = pltree.fit(padded, "grade", features="code", algorithm="cart")
    assert tree.predict(csv(padded))["prediction"].equals(padded["grade"])
    assert tree.evaluate(csv(padded)).accuracy == 1


def test_a_csv_may_hold_an_expressions_inputs_or_its_result(csv):
    tree = fit(LATE)
    assert tree.evaluate(csv(TODAY)).accuracy == 1
    assert tree.evaluate(csv(TODAY.select("code", LATE))).accuracy == 1


def test_a_spoiled_column_is_refused_only_where_it_is_needed(csv):
    tree, spoiled = fit(LATE), csv(TODAY.with_columns(delay=pl.Series(["5", "?"])))
    assert tree.predict(spoiled)["delay"].to_list() == ["5", "?"]
    with pytest.raises(pltree.PltreeError, match=r"(?s)'delay' should hold numbers.*null_values"):
        tree.evaluate(spoiled)


def test_a_pandas_row_is_explained_and_an_index_can_group_a_report():
    tree, frame = fit("grade"), ROWS.to_pandas()
    assert tree.explain(frame.iloc[1]).equals(tree.explain(ROWS[1]))
    assert tree.leaf_report(frame.set_index("delay"), by="delay").equals(tree.leaf_report(ROWS, by="delay"))


def test_a_loaded_tree_asks_for_its_expression_in_plain_words(tmp_path):
    fit(LATE).save(tmp_path / "tree.json")
    with pytest.raises(pltree.PltreeError, match="the expression 'delay > 15', "):
        pltree.load(tmp_path / "tree.json").evaluate(TODAY)
