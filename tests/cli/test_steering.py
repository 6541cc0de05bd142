import io
from pathlib import Path

import polars as pl
import pytest

import pltree

SMALL = "--algorithm cart --max-depth 2 -o new.json"


def small(data, target, **options):
    return pltree.fit(data, target, algorithm="cart", max_depth=2, **options)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--positive female --monotone body_mass_g=-1", {"positive": "female", "monotone": {"body_mass_g": -1}}),
        (
            "--round-to body_mass_g=500 --round-to bill_depth_mm=0.5",
            {"round_to": {"body_mass_g": 500, "bill_depth_mm": 0.5}},
        ),
        ("--cuts body_mass_g=3500,4500", {"cuts": {"body_mass_g": [3500, 4500]}}),
        ("--start island", {"start": "island"}),
        ("--start island=Dream,Biscoe", {"start": ("island", ["Dream", "Biscoe"])}),
        ("--start year=2008", {"start": ("year", 2008)}),
    ],
)
def test_steering_flags_reach_the_library(run, penguins, flags, options):
    run(f"fit p.csv -t sex {flags} {SMALL}")
    assert pltree.load("new.json") == small(penguins, "sex", **options) != small(penguins, "sex")


def test_growth_goes_on_from_a_saved_tree(run, penguins):
    first = pltree.fit(penguins, "sex", features="island", algorithm="cart", max_depth=1)
    first.save("first.json")
    run(f"fit p.parquet -t sex --start first.json {SMALL}")
    assert pltree.load("new.json") == small(penguins, "sex", start=first)


def test_counts_with_exposure(run):
    rows = pl.DataFrame({"age": [20, 20, 60, 60], "years": [1.0, 0.5, 2, 2], "claims": [2, 1, 1, 0]})
    rows.write_csv("claims.csv")
    run(f"fit claims.csv -t claims --exposure years {SMALL}")
    assert pltree.load("new.json").predict(rows)["prediction"].to_list() == pytest.approx([2, 2, 0.25, 0.25])


def test_quantiles_are_kept_and_predicted(run, penguins):
    run(f"fit p.parquet -t bill_depth_mm --quantiles 0.1,0.9 {SMALL}")
    tree = small(penguins, "bill_depth_mm", quantiles=[0.1, 0.9])
    scored = pl.read_csv(io.StringIO(run("predict new.json p.csv --quantiles").stdout))
    assert scored["quantile_0.9"].equals(penguins.select(tree.quantile_expr(0.9)).to_series())


@pytest.mark.parametrize(
    ("text", "start"),
    [("a=b", "a=b"), ("a=b=1", ("a=b", 1)), ('a=x,"y, z"', ("a", ["x", "y, z"])), ("flag=True", ("flag", True))],
)
def test_names_and_values_may_hold_the_marks_that_separate_them(run, text, start):
    rows = pl.DataFrame({"a": ["x", "y, z", "w", "w"], "a=b": range(4), "flag": [True, False] * 2, "y": list("ppqq")})
    rows.write_parquet("odd.parquet")
    run(f"fit odd.parquet -t y --start '{text}' {SMALL}")
    assert pltree.load("new.json") == small(rows, "y", start=start)


def test_edits_give_the_librarys_trees(run, tree, penguins):
    left, right = tree.model.root.children
    run(f"edit model.json --collapse {left} -o new.json")
    assert pltree.load("new.json") == tree.collapse(left)
    run(f"edit model.json p.csv --split {right} year=2008 --collapse {left} -o new.json")
    assert pltree.load("new.json") == tree.collapse(left).split(right, "year", penguins, at=2008)
    penguins.head(200).write_csv("half.csv")
    printed = run("edit model.json half.csv --refit -o new.json").stdout
    assert (pltree.load("new.json"), printed) == (refitted := tree.refit(penguins.head(200)), f"{refitted}\n")


def test_an_edit_reads_codes_and_an_sql_target_as_training_did(run):
    Path("old.csv").write_text("x,shop,n\n1,7,0\n1,A,0\n2,7,5\n2,8,5\n")
    Path("new.csv").write_text("x,shop,n\n1,7,0\n1,8,5\n2,7,5\n")
    run("fit old.csv -t 'n > 1' --nominal shop --algorithm cart -o old.json")
    run("edit old.json new.csv --split 1 shop=7 -o new.json")
    assert pltree.load("new.json").evaluate("new.csv").accuracy == 1


@pytest.mark.parametrize(
    ("line", "mentions"),
    [
        ("fit p.csv -t sex --monotone year", "as in duration=1"),
        ("fit p.csv -t sex --monotone year=up", "1 for rising"),
        ("fit p.csv -t sex --cuts year=2008 --cuts year=2009", "--cuts once for each"),
        ("fit p.csv -t sex --start model.json -o model.json", "also an input"),
        ("predict model.json p.csv --quantiles", "keeps no quantiles"),
        ("edit model.json", "--collapse"),
        ("edit model.json --refit", "Give the files"),
        ("edit model.json p.csv --collapse 1", "--refit"),
        ("edit model.json --collapse 99", "pltree show --nodes"),
        ("edit model.json --collapse 1 -o p.csv", "named like data"),
    ],
)
def test_a_mistake_names_its_fix(run, line, mentions):
    assert mentions in run(line, exit_code=1).stderr
