"""`pltree compare`."""

from pathlib import Path

import click

from pltree.cli import inputs
from pltree.cli.evaluate import chosen_weight, weight_options
from pltree.cli.output import as_json, emit, emit_json, emit_table
from pltree.export.scoring import feature_dtypes
from pltree.report.weighting import weight_dtypes
from pltree.source import reading


@click.command(short_help="Say what changes if one saved tree replaces another.")
@click.argument("old", type=inputs.FILE)
@click.argument("new", type=inputs.FILE)
@inputs.files_argument
@click.option("--moves", is_flag=True, help="A row for each pair of leaves that share rows, the weightiest first.")
@inputs.positive_option
@weight_options
@as_json
@inputs.csv_options
def compare(
    old: Path,
    new: Path,
    files: tuple[str, ...],
    moves: bool,
    positive: str | None,
    weight: str | None,
    unweighted: bool,
    as_json: bool,
    csv: inputs.CsvOptions,
) -> None:
    """Print how the estimates for FILES change from the tree in OLD to that in NEW. It needs no labels.

    \b
    Examples:
      pltree compare live.json retrained.json july.parquet
      pltree compare live.json retrained.json july.parquet --moves --json
    """
    tree, other, weighted = inputs.open_tree(old), inputs.open_tree(new), chosen_weight(weight, unweighted)
    rows = inputs.open_batch(tree, files, csv, {**weight_dtypes(tree.model, weighted), **feature_dtypes(other.model)})
    with reading(files):
        found = tree.compare(other, rows, positive=positive, weight=weighted)
        inputs.note_unseen(other, rows)
    if moves:
        emit_table(found.moves, as_json)
    elif as_json:
        emit_json(found.to_dict())
    else:
        emit(str(found))
