import io
import json
import runpy
from pathlib import Path

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import pltree


def test_show(run, tree):
    assert run("show model.json --max-depth 1").stdout == tree.to_text(max_depth=1) + "\n"
    assert all(rule in run("show model.json --rules").stdout for rule in tree.rules()["rule"])
    assert json.loads(run("show model.json --importances --json").stdout) == tree.importances().to_dicts()
    assert json.loads(run("show model.json --max-leaves 2 --json").stdout)["n_leaves"] == 2


def test_tables_print_shares_as_percentages(run, tree):
    head, first = (line.split() for line in run("show model.json --rules").stdout.splitlines()[:2])
    printed, rule = dict(zip(head, first, strict=False)), tree.rules().row(0, named=True)
    assert (printed["coverage"], printed["rate"]) == (f"{rule['coverage']:.1%}", f"{rule['rate']:.1%}")
    assert float(printed["lift"]) == pytest.approx(rule["lift"], rel=1e-3)


@pytest.mark.parametrize("report", ["gains", "leaf_report", "feature_report"])
def test_evaluate_gives_the_librarys_reports(run, tree, penguins, report):
    printed = run(f"evaluate model.json p.csv --{report.replace('_', '-')} --json").stdout
    assert json.loads(printed) == getattr(tree, report)(penguins).to_dicts()


def test_evaluate_prints_the_metrics(run, tree, penguins):
    assert run("evaluate model.json p.parquet").stdout == f"{tree.evaluate(penguins)}\n"


@pytest.mark.parametrize("output", ["out.parquet", "out.arrow", "out.csv", "out.tsv"])
def test_predict_keeps_rows_and_their_order(run, tree, penguins, output):
    assert run(f"predict model.json p.csv p.csv -o {output}").stdout == ""
    expected = tree.predict(pl.concat([penguins] * 2))
    assert_frame_equal(pltree.source.scan(output).collect().cast(expected.schema), expected)


def test_predict_adds_what_is_asked_for(run, tree, penguins):
    line = (
        "predict model.json p.parquet --keep island --name call --proba --leaf --rule --positive male --threshold 0.1"
    )
    expected = penguins.select(
        "island",
        call=tree.expr(positive="male", threshold=0.1),
        probability_male=tree.proba_expr("male"),
        leaf=tree.leaf_expr(),
        rule=tree.rule_expr(),
    )
    assert_frame_equal(pl.read_csv(io.StringIO(run(line).stdout)), expected, check_dtypes=False)
    assert run("predict model.json p.csv --proba").stdout.split("\n")[0].endswith("probability_female,probability_male")


def test_predict_reads_codes_as_the_model_did_and_keeps_a_pandas_index(run):
    pltree.fit(pl.DataFrame({"zip": ["00501", "10001"], "y": ["a", "b"]}), "y", algorithm="cart").save("zip.json")
    Path("new.csv").write_text("zip,phone\n10001,+4420\n")
    assert run("predict zip.json new.csv").stdout == "zip,phone,prediction\n10001,+4420,b\n"
    pl.DataFrame({"id": [7], "zip": ["00501"]}).to_pandas().set_index("zip", drop=False).rename_axis("key").to_parquet(
        "new.parquet"
    )
    assert run("predict zip.json new.parquet --keep key").stdout == "key,prediction\n00501,a\n"


def test_exported_code_agrees_with_the_tree(run, tree, penguins):
    expected = tree.predict(penguins)["prediction"].to_list()
    sql = run("export model.json --format sql").stdout
    assert [label for (label,) in duckdb.sql(f"select {sql} from 'p.parquet'").fetchall()] == expected
    run("export model.json -o scoring.py")
    assert penguins.select(runpy.run_path("scoring.py")["prediction"]()).to_series().to_list() == expected


@pytest.mark.parametrize(
    ("flags", "start"),
    [
        ("-o out.png", b"\x89PNG"),
        ("-o out.pdf --plot importances", b"%PDF"),
        ("-o out.svg --plot pruning --test p.csv", b"<?xml"),
        ("-o out.html --test p.csv", b"<!doctype html"),
        ("-o out.dot --max-depth 1", b"digraph"),
        ("-o out.json --max-leaves 2", b"{"),
    ],
)
def test_the_name_chooses_the_format(run, flags, start):
    run(f"export model.json {flags}")
    assert Path(flags.split()[1]).read_bytes().lower().startswith(start.lower())
