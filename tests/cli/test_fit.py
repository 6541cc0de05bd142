import inspect
import json
import re
from pathlib import Path

import polars as pl
import pytest

import pltree
from pltree import train_test_split
from pltree.cli import main


def test_every_option_of_the_library_has_a_flag():
    flags = {option.name for option in main.commands["fit"].params}
    assert set(inspect.signature(pltree.fit).parameters) - {"data"} <= flags


@pytest.mark.parametrize("file", ["p.parquet", "p.csv"])
def test_fit_prints_and_saves_the_librarys_tree(run, tree, file):
    result = run(f"fit {file} --target sex --algorithm cart --max-depth 3 -o new.json")
    assert pltree.load("new.json") == tree
    assert result.stdout == f"{tree}\n"


def test_flags_reach_the_library(run, penguins):
    run(
        "fit p.parquet -t sex --exclude island,species --exclude body_mass_g --nominal year --class-weight male=3 "
        "--min-samples-leaf 0.1 --min-samples-split 50 --max-bins 8 --prune none --criterion gini -o new.json"
    )
    assert pltree.load("new.json") == pltree.fit(
        penguins,
        "sex",
        exclude=["island", "species", "body_mass_g"],
        nominal="year",
        class_weight={"male": 3},
        min_samples_leaf=0.1,
        min_samples_split=50,
        max_bins=8,
        prune="none",
        criterion="gini",
    )


@pytest.mark.parametrize(
    ("flags", "split"), [("", {}), ("--stratify", {"stratify": "species"}), ("--order-by year", {"order_by": "year"})]
)
def test_held_out_rows_are_reported_on_and_not_trained_on(run, penguins, flags, split):
    line = f"fit p.parquet -t species --algorithm cart --test-size 0.3 {flags} --json -o new.json"
    report = json.loads(run(line).stdout)
    train, test = train_test_split(penguins, test_size=0.3, **split)
    assert report["rows"] == train.height
    assert report["test"]["confusion"] == pltree.load("new.json").evaluate(test).to_dict()["confusion"]
    assert ("year" in report["features"]) == ("order_by" not in split)


def test_the_target_may_be_sql(run, penguins):
    run("fit p.csv -t 'body_mass_g > 4000' --max-depth 2 -o new.json")
    tree = pltree.load("new.json")
    assert "body_mass_g" not in tree.features
    expected = tree.evaluate(penguins, target=pl.col("body_mass_g") > 4000).to_dict()["confusion"]
    for given in ["-t 'body_mass_g > 4000'", ""]:  # the model remembers it
        assert json.loads(run(f"evaluate new.json p.csv {given} --json").stdout)["confusion"] == expected
    assert tree.evaluate(penguins).to_dict()["confusion"] == expected
    with pytest.raises(pltree.PltreeError, match="'body_mass_g > 4000'"):
        tree.evaluate(penguins.drop("body_mass_g"))


def test_sql_that_could_open_a_file_is_no_target(run):
    assert "no SQL expression" in run("fit p.csv -t \"year in (select year from read_csv('p.csv'))\"", 1).stderr


def test_a_refused_csv_trains_with_the_flags_that_the_message_gives(run):
    Path("odd.csv").write_text("x;y\n1,5;No\n?;No\nn a;No\n7,5;Yes\n")
    message = run("fit odd.csv -t y", exit_code=1).stderr
    flags = re.search(r"Read the file with (.*) \(", message)[1].replace(" and ", " ")
    assert flags == "--decimal-comma --null-values '?' --null-values 'n a'"
    run(f"fit odd.csv -t y --algorithm cart {flags} -o new.json")
    assert pltree.load("new.json").nodes()["threshold"][0] == 4.5
    run("fit odd.csv -t y --nominal x")


def test_a_long_tree_says_how_to_see_the_rest(run):
    assert "pltree show --all" in run("fit p.parquet -t sex --algorithm cart").stdout
