"""What the command line makes of a batch, and what it writes for a spreadsheet."""

import csv
import io
from pathlib import Path

import duckdb
import polars as pl
import pytest

import pltree


def save(columns):
    pltree.fit(pl.DataFrame(columns), "y", algorithm="cart").save("new.json")


def cells(result, name):
    return [row[name] for row in csv.DictReader(io.StringIO(result.stdout))]


def test_csv_flags_are_remembered_until_others_are_given(run):
    Path("de.csv").write_text("x;y\n900;low\n1.200;low\n7.100;high\n")
    run("fit de.csv -t y --algorithm cart --decimal-comma --thousands . -o new.json")
    assert cells(run("predict new.json de.csv"), "x") == ["900", "1200", "7100"]
    assert cells(run("predict new.json de.csv --no-decimal-comma --thousands ,"), "x") == ["900.0", "1.2", "7.1"]
    undone = run("predict new.json de.csv --no-decimal-comma --thousands ''", exit_code=1)
    assert "may mark thousands" in undone.stderr
    pl.DataFrame({"x": [7100]}).write_parquet("today.parquet")
    assert cells(run("predict new.json today.parquet"), "prediction") == ["high"]


def test_a_file_without_a_header(run):
    Path("bare.csv").write_text("1.5,low\n2.5,low\n7.5,high\n")
    assert "give --no-header" in run("fit bare.csv -t column_2", exit_code=1).stderr
    run("fit bare.csv -t column_2 --algorithm cart --no-header -o new.json")
    assert cells(run("predict new.json bare.csv"), "prediction") == ["low", "low", "high"]


@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_unseen_categories_are_reported_and_near_misses_refused(run, command):
    save({"plan": ["Gold", "Silver"], "y": ["yes", "no"]})
    pl.DataFrame({"plan": ["Gold", "Tin", "Tin"], "y": "yes"}).write_parquet("today.parquet")
    note = run(f"{command} new.json today.parquet").stderr
    assert note == "Note: 2 of the 3 values of 'plan' were not seen in training, such as 'Tin'.\n"
    pl.DataFrame({"plan": ["gold"], "y": "yes"}).write_parquet("today.parquet")
    refused = run(f"{command} new.json today.parquet", exit_code=1)
    assert ("where training had 'Gold'" in refused.stderr, refused.stdout) == (True, "")


def test_other_columns_stay_as_typed_in_parquet_too(run):
    save({"x": [1, 2], "y": ["a", "b"]})
    Path("today.csv").write_text("phone,version,x\n+4412,1.10,1\n")
    run("predict new.json today.csv -o out.parquet")
    assert pl.read_parquet("out.parquet").row(0) == ("+4412", "1.10", 1, "a")


def test_a_column_that_polars_cannot_read_is_left_out_aloud(run):
    save({"x": [1, 2], "y": ["a", "b"]})
    duckdb.sql("SELECT 1 AS x, to_days(1) AS gap").write_parquet("today.parquet")
    result = run("predict new.json today.parquet")
    assert (result.stdout, "'gap'" in result.stderr) == ("x,prediction\n1,a\n", True)
    assert "'gap' (interval)" in run("predict new.json today.parquet --keep gap", exit_code=1).stderr


def test_no_label_or_rule_runs_in_a_spreadsheet(run):
    plain, formulas = ["-1", "+", "+/-", "-2.5%", "a=b"], ["=1+1", "+cmd|x", "-1+2", "@SUM(A1)", " =A1"]
    save({"=x": range(-10, 0), "y": plain + formulas})
    pl.DataFrame({"=x": range(-10, 0)}).write_parquet("today.parquet")
    result = run("predict new.json today.parquet --rule")
    assert cells(result, "prediction") == plain + [f"'{label}" for label in formulas]
    assert cells(result, "rule") == [f"'{rule}" for rule in pltree.load("new.json").rules().sort("leaf")["rule"]]
    run("predict new.json today.parquet -o out.parquet")
    assert pl.read_parquet("out.parquet")["prediction"].to_list() == plain + formulas
