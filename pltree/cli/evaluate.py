"""`pltree evaluate`."""

from pathlib import Path

import click

from pltree.cli import inputs
from pltree.cli.output import as_json, emit, emit_json, emit_table
from pltree.errors import PltreeError
from pltree.source import reading


@click.command(short_help="Check a saved tree on new rows.")
@inputs.model_argument
@inputs.files_argument
@inputs.truth_option
@click.option("--weight", metavar="COLUMN", help="Row weights.")
@click.option("--gains", "view", flag_value="gains", help="Leaves from most to least likely, with cumulative lift.")
@click.option("--leaf-report", "view", flag_value="leaves", help="Each leaf's share and rate, against training.")
@click.option("--feature-report", "view", flag_value="features", help="Missing and never-seen values. Needs no labels.")
@click.option("--by", metavar="COLUMN", help="Give either report for each value of this column.")
@inputs.positive_option
@as_json
@inputs.csv_options
def evaluate(
    model: Path,
    files: tuple[str, ...],
    target: str | None,
    weight: str | None,
    view: str | None,
    by: str | None,
    positive: str | None,
    as_json: bool,
    csv: inputs.CsvOptions,
) -> None:
    """Print the metrics of the tree in MODEL on FILES, beside a no-model baseline.

    \b
    Examples:
      pltree evaluate model.json test.parquet
      pltree evaluate model.json test.parquet --gains --positive yes
      pltree evaluate model.json 'months/*.parquet' --leaf-report --by month
    """
    if by is not None and view not in ("leaves", "features"):
        raise PltreeError("--by goes with --leaf-report or --feature-report.")
    if positive is not None and view not in ("gains", "leaves"):
        raise PltreeError("--positive goes with --gains or --leaf-report.")
    if view == "features" and (target, weight) != (None, None):
        raise PltreeError("--feature-report counts rows and needs no labels. Leave out --target and --weight.")
    tree = inputs.open_tree(model)
    rows, truth = inputs.open_labelled(tree, files, csv, target)
    with reading(files):
        if view == "gains":
            emit_table(tree.gains(rows, positive=positive, target=truth, weight=weight), as_json)
        elif view == "leaves":
            emit_table(tree.leaf_report(rows, by=by, positive=positive, target=truth, weight=weight), as_json)
        elif view == "features":
            emit_table(tree.feature_report(rows, by=by), as_json)
        elif as_json:
            emit_json(tree.evaluate(rows, target=truth, weight=weight).to_dict())
        else:
            emit(str(tree.evaluate(rows, target=truth, weight=weight)))
