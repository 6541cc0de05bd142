"""`pltree check`."""

from pathlib import Path

import click

from pltree.cli import inputs
from pltree.cli.flags import in_flags
from pltree.cli.output import as_json, emit, emit_json
from pltree.report.gate.check import check as check_batch

FAILED = 3  # 1 is an error, and 2 a mistake in the command line


@click.command(short_help="Stop a batch that is unlike the rows of training.")
@inputs.model_argument
@inputs.files_argument
@click.option("--ignore", multiple=True, metavar="COLUMNS", help="Features that may have any values, such as a month.")
@click.option("--seasonal", multiple=True, metavar="COLUMNS", help="Features that may move within training's range.")
@click.option("--tolerance", type=float, default=1.0, show_default=True, help="Scales how far the batch may differ.")
@as_json
@inputs.csv_options
def check(
    model: Path,
    files: tuple[str, ...],
    ignore: tuple[str, ...],
    seasonal: tuple[str, ...],
    tolerance: float,
    as_json: bool,
    csv: inputs.CsvOptions,
) -> None:
    """Check that FILES are fit for the tree in MODEL to score, and exit with 3 if not. It needs no labels.

    \b
    Examples:
      pltree check model.json tonight.parquet && pltree predict model.json tonight.parquet -o scored.parquet
      pltree check model.json 'batch/*.csv' --ignore month --seasonal price --json
    """
    tree = inputs.open_tree(model)
    ignored, moving = (inputs.split_names(names, tree.features) for names in (ignore, seasonal))
    spelling = inputs.spelling(files, csv, tree.model.training.csv)
    verdict = check_batch(tree.model, files, ignore=ignored, seasonal=moving, tolerance=tolerance, csv=spelling)
    if as_json:
        emit_json(verdict.to_dict())
    elif verdict.rows:
        emit(str(verdict).replace("pass seasonal=", "pass --seasonal "))
    else:  # a file that could not be read as it is spelled gets advice on options
        emit(in_flags(str(verdict), check))
    if not verdict.ok:
        raise click.exceptions.Exit(FAILED)
