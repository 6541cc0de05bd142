"""`pltree evaluate`."""

from pathlib import Path
from typing import Any

import click

from pltree.cli import inputs
from pltree.cli.output import as_json, emit, emit_json, emit_table
from pltree.errors import PltreeError
from pltree.report.weighting import Weight
from pltree.source import reading


def weight_options(command: inputs.Command) -> inputs.Command:
    click.option("--unweighted", is_flag=True, help="Count rows equally, even if training was weighted.")(command)
    return click.option("--weight", metavar="COLUMN", help="Row weights.  [default: those of training, if present]")(
        command
    )


def chosen_weight(weight: str | None, unweighted: bool) -> Weight:
    if unweighted and weight is not None:
        raise PltreeError("--weight and --unweighted contradict each other. Leave one out.")
    return False if unweighted else weight


@click.command(short_help="Measure a saved tree on new rows.")
@inputs.model_argument
@inputs.files_argument
@inputs.truth_option
@weight_options
@click.option("--gains", "view", flag_value="gains", help="Leaves from most to least likely, with cumulative lift.")
@click.option("--leaf-report", "view", flag_value="leaves", help="Each leaf's share and rate, against training.")
@click.option(
    "--feature-report",
    "view",
    flag_value="features",
    help="Missing, never-seen and out-of-range values. Needs no labels.",
)
@click.option("--by", metavar="COLUMN", help="Give either report for each value of this column.")
@inputs.positive_option
@as_json
@inputs.csv_options
def evaluate(
    model: Path,
    files: tuple[str, ...],
    target: str | None,
    weight: str | None,
    unweighted: bool,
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
    if view == "features" and (target, weight, positive) != (None, None, None):
        raise PltreeError(
            "--feature-report counts rows and needs no labels. Leave out --target, --weight and --positive."
        )
    weighted = chosen_weight(weight, unweighted)
    tree = inputs.open_tree(model)
    rows, truth = inputs.open_labelled(tree, files, csv, target)
    options: dict[str, Any] = {"positive": positive, "target": truth, "weight": weighted}
    with reading(files):
        if view == "features":
            emit_table(tree.feature_report(rows, by=by), as_json)
            return
        if view == "gains":
            emit_table(tree.gains(rows, **options), as_json)
        elif view == "leaves":
            emit_table(tree.leaf_report(rows, by=by, **options), as_json)
        elif as_json:
            emit_json(tree.evaluate(rows, **options).to_dict())
        else:
            emit(str(tree.evaluate(rows, **options)))
        inputs.note_unseen(tree, rows)
