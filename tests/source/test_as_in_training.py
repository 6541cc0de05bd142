"""A batch is read as the rows of training were."""

import datetime as dt

import pandas as pd
import polars as pl
import pytest

import pltree

GERMAN = {"decimal_comma": True, "thousands": ".", "null_values": "-200"}
AMOUNTS = "Amounts\nx;y\n" + "900;low\n1.200;low\n7.100;high\n8.300,5;high\n-200;high\n" * 10
PLANS = pl.DataFrame({"plan": ["Gold", "Silver", "Bronze", "1"] * 50, "y": ["yes", "no", "no", "yes"] * 50})


def fit(data, target="y", **options):
    return pltree.fit(data, target, algorithm="cart", **options)


def predictions(tree, data):
    return tree.predict(data)["prediction"].to_list()


@pytest.mark.parametrize(
    "opened",
    [
        lambda path: pltree.scan_csv(path, **GERMAN),
        lambda path: pltree.read_csv(path, **GERMAN),
        lambda path: pltree.scan_csv(path, **GERMAN).filter(pl.col("y") != "none").select("y", "x"),
        lambda path: pltree.train_test_split(pltree.scan_csv(path, **GERMAN))[0],
        lambda path: pltree.train_test_split(pltree.scan_csv(path, **GERMAN).sort("x"))[0],
        lambda path: pltree.train_test_split(pltree.read_csv(path, **GERMAN))[0],
        lambda path: pltree.train_test_split(pltree.scan_csv(path, **GERMAN).with_row_index(), group_by="index")[
            0
        ].drop("index"),
    ],
)
def test_a_model_records_its_csv_options(csv, tmp_path, opened):
    fit(opened(csv(AMOUNTS))).save(tmp_path / "model.json")
    tree = pltree.load(tmp_path / "model.json")
    assert tree.model.training.title_lines == 1
    assert predictions(tree, csv("x;id\n1.200;1\n7.100;2\n-200;3\n")) == ["low", "high", "high"]


def test_files_that_were_spelled_differently_record_nothing(csv):
    parts = [pltree.scan_csv(csv(AMOUNTS), **GERMAN), pltree.scan_csv(csv("x,y\n1.5,low\n", "b.csv"))]
    assert fit(pl.concat(parts)).model.training.csv is None


@pytest.mark.parametrize("lookup_first", [False, True])
@pytest.mark.parametrize("kind", ["frame", "parquet", "csv"])
def test_a_joined_lookup_does_not_say_how_a_batch_is_spelled(csv, tmp_path, kind, lookup_first):
    lookup = pltree.scan_csv(csv("id;area\n1;1,5\n2;2,5\n", "lookup.csv"), decimal_comma=True)
    labels = pl.DataFrame({"id": [1, 2], "y": ["small", "large"]})
    labels.write_parquet(tmp_path / "t.parquet")
    scans = {
        "frame": labels.lazy(),
        "parquet": pl.scan_parquet(tmp_path / "t.parquet"),
        "csv": pl.scan_csv(csv(labels.write_csv())),
    }
    rows = lookup.join(scans[kind], on="id") if lookup_first else scans[kind].join(lookup, on="id")
    assert predictions(fit(rows, features="area"), csv("area\n1.5\n2.5\n", "batch.csv")) == ["small", "large"]


def test_a_date_format_that_training_worked_out_settles_a_small_batch(csv):
    tree = fit(csv("day,y\n25/01/2024,early\n25/02/2024,early\n25/10/2024,late\n"))
    assert tree.predict(csv("day\n01/11/2024\n")).row(0) == (dt.date(2024, 11, 1), "late")


def test_a_refusal_says_which_options_were_in_force(csv):
    tree = fit(pltree.scan_csv(csv(AMOUNTS), **GERMAN))
    with pytest.raises(pltree.PltreeError, match=r"It was read with .*decimal_comma=True"):
        tree.predict(csv("x\n1.5\n"))


def test_without_a_header_a_batch_must_have_every_column(csv):
    tree = fit(pltree.scan_csv(csv("a,1,5\nb,2,5\n"), has_header=False), "column_1")
    assert predictions(tree, csv("a,1,5\n")) == ["a"]
    with pytest.raises(pltree.PltreeError, match="column_3"):
        tree.predict(csv("1,5\n"))


def test_validation_files_are_read_as_a_batch_is(csv):
    train = pltree.scan_csv(csv(AMOUNTS), **GERMAN)
    held = csv("x;y\n" + "1.200;LOW\n7.100;High\n" * 10, "held.csv")
    assert pltree.fit(train, "y", validation=held).model.training.validation.loss < 0.05


def test_in_a_csv_a_near_miss_is_its_category(csv):
    path = csv("plan,y\ngold,YES\n GOLD ,yes\n1.0,yes\nsilver,No\nbronze,no\n")
    assert fit(PLANS).predict(path)["plan"].to_list() == ["Gold", "Gold", "1", "Silver", "Bronze"]
    assert fit(PLANS).evaluate(path).accuracy == 1


def test_a_value_that_is_near_two_categories_is_neither(csv):
    tree = fit(pl.DataFrame({"x": ["ab", "Ab", " ab", "c"], "y": ["p", "q", "r", "s"]}))
    assert tree.predict(csv("x,n\nab,1\nAb,1\n ab,1\nAB,1\n"))["x"].to_list() == ["ab", "Ab", " ab", "AB"]


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_a_frame_is_refused_past_one_near_miss_in_a_hundred(dtype, tmp_path):
    def batch(near_misses):
        plans = ["gold "] * near_misses + ["Platinum"] * 50 + ["Gold"] * (150 - near_misses)
        return pl.DataFrame({"plan": pl.Series(plans, dtype=dtype), "y": "yes"})

    tree = fit(PLANS)
    assert tree.predict(batch(2)).height == 200
    batch(3).write_parquet(tmp_path / "t.parquet")
    for use in (tree.predict, tree.predict_proba, tree.evaluate):
        for data in (batch(3), tmp_path / "t.parquet"):
            with pytest.raises(pltree.PltreeError, match=r"'plan' has 'gold ' where training had 'Gold'.*replace"):
                use(data)
    assert tree.predict(batch(3).lazy()).collect().height == 200


def test_labels_in_another_case_are_refused():
    with pytest.raises(pltree.PltreeError, match="'NO' where training had 'no'"):
        fit(PLANS).evaluate(PLANS.with_columns(pl.col("y").str.to_uppercase()))


@pytest.mark.parametrize("known", [["a", "b"], [1.5, 2.5], [dt.date(2024, 1, 1), dt.date(2025, 1, 1)], [True, False]])
@pytest.mark.parametrize(
    "batch", [pd.DataFrame({"x": [float("nan")]}), pl.DataFrame({"x": [None]}, {"x": pl.String}), {"x": None}]
)
def test_a_column_that_is_all_missing_fits_any_dtype(known, batch):
    tree = fit(pl.DataFrame({"x": [*known, None], "y": ["known", "known", "missing"]}))
    assert predictions(tree, batch) == ["missing"]


def test_predict_leaves_other_columns_as_typed(csv):
    tree = fit(pltree.scan_csv(csv(AMOUNTS), **GERMAN))
    scored = tree.predict(csv("phone;version;code;note;x\n+4412;1.10;-200; a ;900\n"))
    assert scored.row(0) == ("+4412", "1.10", "-200", " a ", 900, "low")


def test_predict_takes_a_dict():
    assert predictions(fit(PLANS), {"plan": "Gold"}) == ["yes"]
    assert predictions(fit(PLANS), {"plan": ["Silver", "Gold"]}) == ["no", "yes"]


def test_in_a_csv_a_name_may_be_in_another_case_unless_that_is_ambiguous(csv):
    assert predictions(fit(PLANS), csv("PLAN,n\nGold,1\n")) == ["yes"]
    assert predictions(fit(PLANS), csv("PLAN,plan\nGold,Silver\n")) == ["no"]
    with pytest.raises(pltree.PltreeError, match="No column 'plan'"):
        fit(PLANS).predict(csv("PLAN,Plan\nGold,Silver\n"))


@pytest.mark.parametrize("small_rows", [0, 5_000])
def test_points_that_may_mark_thousands_are_refused_where_no_option_was_recorded(tmp_path, small_rows):
    rows = pl.DataFrame({"amount": range(1_000, 90_000, 19)}).with_columns(y=pl.col("amount") > 30_000)
    tree, path = pltree.fit(rows, "y", max_depth=1), tmp_path / "batch.csv"
    lines = ["5"] * small_rows + [f"{amount:,}".replace(",", ".") for amount in rows["amount"]]
    path.write_text("\n".join(["amount", *lines]))
    with pytest.raises(pltree.PltreeError, match=r"'1\.000' may mark thousands"):
        tree.predict(path).lazy().collect()
    as_thousands = tree.predict(pltree.read_csv(path, decimal_comma=True, thousands="."))
    assert as_thousands["prediction"].sum() == rows["y"].sum()

    path.write_text("\n".join(["amount", *lines, "40000.5"]))  # one plain fraction settles it
    assert tree.predict(path).lazy().collect()["prediction"].sum() == 1
