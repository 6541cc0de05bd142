import json

import polars as pl


def test_check_exits_with_3_on_a_failure(run, penguins):
    assert "passed" in run("check model.json p.csv").stdout
    penguins.with_columns(pl.col("body_mass_g") / 1000).write_parquet("kilos.parquet")
    assert "body_mass_g" in run("check model.json kilos.parquet", 3).stdout
    assert json.loads(run("check model.json kilos.parquet --json", 3).stdout)["problems"][0]["check"] == "range"
    run("check model.json kilos.parquet --ignore body_mass_g,year")


def test_check_names_and_takes_seasonal(run, penguins):
    run("fit p.parquet --target sex --features body_mass_g --algorithm cart --max-depth 1 -o mass.json")
    pl.concat([penguins.filter(pl.col("body_mass_g") > 5000)] * 5).write_parquet("heavy.parquet")
    assert "pass --seasonal 'body_mass_g'" in run("check mass.json heavy.parquet", 3).stdout
    assert "were not checked" in run("check mass.json heavy.parquet --seasonal body_mass_g").stdout


def test_a_batch_that_cannot_be_scored_fails_and_a_mistake_is_an_error(run, penguins):
    penguins.drop("body_mass_g").write_csv("short.csv")
    penguins.write_csv("marks.csv", null_value="?")
    run("check model.json short.csv", 3)
    assert "--null-values" in run("check model.json marks.csv", 3).stdout
    run("check model.json marks.csv --null-values ?")
    run("check model.json nothing.csv", 1)


def test_compare(run, tree, penguins):
    small = tree.prune(max_leaves=3)
    small.save("small.json")
    found = small.compare(tree, penguins)
    assert run("compare small.json model.json p.csv").stdout == f"{found}\n"
    assert json.loads(run("compare small.json model.json p.csv --moves --json").stdout) == found.moves.to_dicts()
    assert "weighted by year" in run("compare small.json model.json p.csv --weight year").stdout


def test_evaluate_follows_the_weights_of_training_unless_told_not_to(run):
    run("fit p.parquet --target sex --weight year --algorithm cart --max-depth 1 -o weighted.json")
    assert "weighted by year" in run("evaluate weighted.json p.csv").stdout
    assert "weighted" not in run("evaluate weighted.json p.csv --unweighted").stdout
    assert "observed female" in run("show model.json --positive female").stdout
