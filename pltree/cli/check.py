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
@click.option("--tolerance", type=float, default=1.0, show_default=True, help="Scales how far the batch may differ.")
@as_json
@inputs.csv_options
def check(
    model: Path,
    files: tuple[str, ...],
    ignore: tuple[str, ...],
    tolerance: float,
    as_json: bool,
    csv: inputs.CsvOptions,
) -> None:
    """Check that FILES are fit for the tree in MODEL to score, and exit with 3 if not. It needs no labels.

    \b
    Examples:
      pltree check model.json tonight.parquet && pltree predict model.json tonight.parquet -o scored.parquet
      pltree check model.json 'batch/*.csv' --ignore month --json
    """
    tree = inputs.open_tree(model)
    names, spelling = inputs.split_names(ignore, tree.features), inputs.spelling(files, csv, tree.model.training.csv)
    verdict = check_batch(tree.model, files, ignore=names, tolerance=tolerance, csv=spelling)
    if as_json:
        emit_json(verdict.to_dict())
    else:  # a file that could not be read as it is spelled gets advice on options
        emit(str(verdict) if verdict.rows else in_flags(str(verdict), check))
    if not verdict.ok:
        raise click.exceptions.Exit(FAILED)
