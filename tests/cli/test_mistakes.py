from pathlib import Path

import polars as pl
import pytest


def folder():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    ("line", "mentions"),
    [
        ("fit absent.parquet -t sex", "No file matches"),
        ("fit p.parquet -t gender", "'sex'"),
        ("fit p.parquet -t 'weight > 1'", "'body_mass_g'"),
        ("fit p.parquet -t year", "--task regression"),
        ("fit p.parquet -t sex --max-bins many", "--max-bins"),
        ("fit p.parquet -t sex --test-size 20", "--test-size"),
        ("fit p.parquet -t sex --decimal-comma", "--decimal-comma is for CSV"),
        ("fit p.parquet -t sex -o p.parquet", "model.json"),
        ("fit p.parquet -t sex -o nowhere/model.json", "no folder"),
        ("show p.parquet", "p.parquet"),
        ("show model.json --nodes --positive male", "--rules"),
        ("show model.json --rules --max-depth 1", "--max-leaves"),
        ("evaluate model.json p.csv --feature-report --weight year", "--weight"),
        ("predict model.json p.parquet -o ./p.parquet", "also an input"),
        ("predict model.json '*.csv' -o p.csv", "also an input"),
        ("predict model.json p.csv -o model.json", "also an input"),
        ("predict model.json p.csv -o out.xlsx", ".parquet"),
        ("predict model.json p.csv --name sex", "--name"),
        ("predict model.json p.csv --positive hen --threshold 0.5", "'female'"),
        ("evaluate model.json p.csv --by year", "--leaf-report"),
        ("export model.json -o model.json", "also an input"),
        ("export model.json", "--format"),
        ("export model.json -o t.py --dialect sqlite", "--dialect"),
    ],
)
def test_a_mistake_gets_a_message_and_changes_no_file(run, line, mentions):
    before = folder()
    result = run(line, exit_code=1)
    assert mentions in result.stderr
    assert (result.stdout, folder()) == ("", before)


def test_a_spoiled_input_of_the_target_is_named(run, penguins):
    penguins.with_columns(score=pl.col("body_mass_g")).write_csv("marks.csv", null_value="?")
    run("fit marks.csv -t 'score > 4000' --features species --null-values ? -o heavy.json")
    message = run("evaluate heavy.json marks.csv --null-values ''", exit_code=1).stderr
    assert "'score' should hold numbers" in message
    assert "--null-values" in message


def test_a_failure_part_way_leaves_the_old_output(run):
    content = Path("p.parquet").read_bytes()
    Path("bad.parquet").write_bytes(content[:4] + bytes(500) + content[504:])
    Path("out.csv").write_text("yesterday")
    before = folder()
    assert "bad.parquet" in run("predict model.json p.parquet bad.parquet -o out.csv", exit_code=1).stderr
    assert folder() == before


def test_advice_names_flags_and_leaves_the_names_of_columns_alone(run):
    pl.DataFrame({"max_depth": range(40), "seed=1": 1, "y": range(40)}).write_parquet("odd.parquet")
    assert "--task regression" in run("fit odd.parquet -t y", exit_code=1).stderr
    assert "'max_depth', 'seed=1'" in run("fit odd.parquet -t absent", exit_code=1).stderr
