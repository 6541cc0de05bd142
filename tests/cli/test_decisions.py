import json

import polars as pl
import pytest

import pltree


@pytest.mark.parametrize(
    "flags, rule",
    [
        ("--positive female --threshold 0.1", {"positive": "female", "threshold": 0.1}),
        ("--costs female=9 --costs male=1", {"costs": {"female": 9, "male": 1}}),
    ],
)
def test_edit_saves_a_decision_that_predict_follows(run, tree, penguins, flags, rule):
    assert "Decision:" in run(f"edit model.json {flags} -o policy.json").stdout
    assert pltree.load("policy.json") == tree.decide(**rule)
    assert json.loads(run("show policy.json --json").stdout)["decision"]
    run("predict policy.json p.parquet -o scored.parquet")
    assert pl.read_parquet("scored.parquet").equals(tree.decide(**rule).predict(penguins))


def test_a_bad_decision_names_the_flags(run):
    assert "either --threshold or --costs" in run("edit model.json --positive male", 1).stderr
    assert "CLASS=COST" in run("edit model.json --costs 3", 2).stderr


def test_reasons_are_a_list_or_in_csv_one_text(run, tree, penguins):
    run("predict model.json --reasons p.parquet -o scored.parquet")
    assert pl.read_parquet("scored.parquet").select("reasons").equals(penguins.select(tree.reasons_expr()))
    printed = run("predict model.json p.csv --reasons --top 2 --positive female").stdout
    wanted = penguins.select(tree.reasons_expr(2, positive="female").list.join("; "))
    assert pl.read_csv(printed.encode()).select("reasons").equals(wanted)
    assert run("export model.json --format sql --value reasons --top 1").stdout.strip() == tree.to_sql(
        output="reasons", top=1
    )


def test_gains_add_up_an_sql_value(run, penguins):
    found = json.loads(run("evaluate model.json p.csv --gains --value 'body_mass_g * 2' --json").stdout)
    assert found[-1]["cumulative_value"] == 2 * penguins.drop_nulls("sex")["body_mass_g"].sum()


def test_fit_cross_validates(run, penguins):
    found = json.loads(
        run("fit p.parquet -t sex --algorithm cart --max-depth 1 --folds 3 --group-by year --json").stdout
    )
    wanted = pltree.cross_validate(penguins, "sex", 3, algorithm="cart", max_depth=1, group_by="year")
    assert found["cross_validation"]["folds"] == [pytest.approx(fold) for fold in wanted.folds.to_dicts()]
    assert "year" not in found["features"]
    assert "Cross-validated on 2 random folds" in run("fit p.csv -t sex --max-depth 1 --folds 2").stdout


def test_fit_takes_a_power_and_a_weight_type(run):
    flags = "--criterion tweedie --power 1.2 --weight year --weight-type precision --max-depth 1"
    printed = run(f"fit p.parquet -t body_mass_g {flags}").stdout
    assert "tweedie of power 1.2" in printed and "(precision weights)" in printed
