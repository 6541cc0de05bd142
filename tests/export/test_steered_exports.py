"""What was asked for in training reaches every export: the class of interest, round cuts, quantiles, exposure."""

from dataclasses import replace

import polars as pl
import pytest
from click.testing import CliRunner
from random_models import LEAF, TARGET, build, generated, stump, walk

from pltree import PltreeError, Tree
from pltree.cli import main
from pltree.tree.model import Feature, Target, ThresholdSplit, Training

ROWS = pl.DataFrame({"x": [1, 2, 3, None]})
LEVELS = (0.05, 0.95)


def two_cuts(target):
    return build([Feature("x", "continuous", pl.Int64())], (ThresholdSplit("x", (1, 2), 3), *[LEAF] * 4), target)


@pytest.fixture
def ranged():
    """The leaves 1 to 4 have the quantiles -id and id + 0.1."""
    model = two_cuts(Target("y", "regression", pl.Float64(), quantiles=LEVELS)).model
    nodes = tuple(replace(node, quantiles=(-float(node.id), node.id + 0.1)) for node in model.nodes)
    return Tree(replace(model, nodes=nodes, training=Training("cart", "squared_error")))


def values(expr):
    return ROWS.select(expr).to_series().to_list()


def test_the_named_class_is_the_default_of_every_export(on_sql):
    tree = two_cuts(replace(TARGET, positive="no"))
    chances = [leaf.estimate[0] for leaf in tree.model.leaves]
    threshold = sorted(chances)[1]
    decided = values(tree.expr(threshold=threshold))
    assert [label == "no" for label in decided] == [chance >= threshold for chance in chances]
    assert (
        values(generated(tree, threshold=threshold).prediction()) == on_sql(tree, ROWS, threshold=threshold) == decided
    )
    assert on_sql(tree, ROWS, output="probability") == chances
    assert list(values(tree.proba_expr())[0]) == list(TARGET.classes)


def test_quantiles_agree_in_every_export(ranged, on_sql):
    for level, expected in zip(LEVELS, ([-1, -2, -3, -4], [1.1, 2.1, 3.1, 4.1]), strict=True):
        column = pl.Series(f"quantile_{level}", expected, pl.Float64).to_frame()
        assert ROWS.select(ranged.quantile_expr(level)).equals(column)
        assert ROWS.select(generated(ranged).quantile(level)).equals(column)
        assert (
            on_sql(ranged, ROWS, quantile=level) == on_sql(ranged, ROWS, output="quantile", quantile=level) == expected
        )


def test_a_level_is_found_despite_rounding_and_another_is_refused(ranged):
    assert ranged.quantile_expr(1 - 0.95).meta.output_name() == "quantile_0.05"
    for ask in (lambda: ranged.quantile_expr(0.5), lambda: ranged.to_sql(output="quantile")):
        with pytest.raises(PltreeError, match=r"0\.05, 0\.95"):
            ask()
    with pytest.raises(ValueError, match=r"0\.05, 0\.95"):
        generated(ranged).quantile(0.5)
    with pytest.raises(PltreeError, match="quantiles="):
        two_cuts(TARGET).quantile_expr(0.5)


@pytest.mark.parametrize(
    "flags, options", [(["--quantile", "0.95"], {"quantile": 0.95}), (["--value", "rule"], {"output": "rule"})]
)
def test_the_command_line_exports_quantiles_and_rules(ranged, tmp_path, flags, options):
    ranged.save(tmp_path / "m.json")
    result = CliRunner().invoke(main, ["export", str(tmp_path / "m.json"), "--format", "sql", *flags])
    assert result.output == ranged.to_sql(**options) + "\n"


@pytest.mark.parametrize("name", ["tree.dot", "tree.html", "tree.svg"])
def test_the_command_line_passes_on_the_options_of_pictures(tmp_path, name):
    two_cuts(TARGET).save(tmp_path / "m.json")
    flags = ["-o", str(tmp_path / name), "--title", "Policy", "--details", "--positive", "yes"]
    CliRunner().invoke(main, ["export", str(tmp_path / "m.json"), *flags], catch_exceptions=False)
    text = (tmp_path / name).read_text("utf-8")
    assert "Policy" in text and "gini" in text.lower()


def test_a_poisson_tree_gives_the_rate_for_one_unit_of_exposure_and_says_so(on_sql):
    model = two_cuts(Target("claims", "regression", pl.Int64())).model
    nodes = tuple(replace(node, estimate=(node.id / 7,)) for node in model.nodes)
    tree = Tree(replace(model, nodes=nodes, training=Training("cart", "poisson", exposure="years")))
    assert (
        values(tree.expr())
        == values(generated(tree).prediction())
        == on_sql(tree, ROWS)
        == [n / 7 for n in range(1, 5)]
    )
    assert "one unit of exposure" in tree.to_sql(on_sql.dialect) and "one unit of exposure" in tree.to_python()


@pytest.mark.parametrize(
    "dtype, cut, shown",
    [(pl.Int64(), 500, "500"), (pl.Int64(), 12.5, "12.5"), (pl.Float64(), 500.0, "500"), (pl.Float32(), 0.3, "0.3")],
)
def test_a_cut_that_was_asked_for_is_shown_as_asked(dtype, cut, shown):
    model = stump(dtype, cut).model
    tree = Tree(replace(model, features=(replace(model.features[0], cuts=(cut,)),)))
    assert f"x <= {shown})" in tree.to_python()
    assert f'"x" <= {shown} THEN' in tree.to_sql("postgres", output="leaf")
    rows = pl.Series("x", [0.29999998, 0.3, 12.5, 12.6, 500, 500.00003], pl.Float32).to_frame()
    for leaf in (tree.leaf_expr(), generated(tree).leaf()):
        assert rows.select(leaf)["leaf"].to_list() == walk(tree, rows)
