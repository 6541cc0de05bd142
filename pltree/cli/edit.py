"""`pltree edit`."""

from pathlib import Path

import click

from pltree.cli import inputs
from pltree.cli.output import as_json, check_destination, emit, emit_json, note
from pltree.cli.show import describe, overview
from pltree.cli.steering import feature_and_place
from pltree.errors import PltreeError
from pltree.source import reading


@click.command(short_help="Collapse or split nodes of a saved tree, or count it anew.")
@inputs.model_argument
@click.argument("files", nargs=-1)
@click.option("-o", "--output", type=inputs.FILE, help="Save the edited model to this JSON file.")
@click.option("--collapse", type=int, multiple=True, metavar="NODE", help="Make this node a leaf. Needs no FILES.")
@click.option(
    "--split",
    type=(int, str),
    multiple=True,
    metavar="NODE FEATURE[=AT]",
    help="Split this node at a threshold, with the values a,b going left, or else at the feature's best.",
)
@click.option("--refit", is_flag=True, help="Keep the rules, and take counts and estimates from FILES.")
@inputs.truth_option
@as_json
@inputs.csv_options
def edit(
    model: Path,
    files: tuple[str, ...],
    output: Path | None,
    collapse: tuple[int, ...],
    split: tuple[tuple[int, str], ...],
    refit: bool,
    target: str | None,
    as_json: bool,
    csv: inputs.CsvOptions,
) -> None:
    """Edit the tree in MODEL, and print the result. `pltree show --nodes` lists the nodes.

    Collapses come first, and then splits, each in the order given. A split counts the whole tree anew on FILES.

    \b
    Examples:
      pltree edit model.json --collapse 4 -o edited.json
      pltree edit model.json loans.parquet --split 3 amount=5000 -o edited.json
      pltree edit model.json this_year.parquet --refit -o refitted.json
    """
    needs_rows = bool(split or refit)
    if not (collapse or needs_rows):
        raise PltreeError("Say what to change, with --collapse, --split or --refit.")
    if needs_rows and not files:
        raise PltreeError("--split and --refit count rows. Give the files after the model.")
    if not needs_rows and (files or target or csv):
        raise PltreeError("--collapse reads no rows. Leave the files out, or add --refit.")
    inputs.require_model_name(output)
    check_destination(output, [model, *files])

    tree = inputs.open_tree(model)
    for node in collapse:
        tree = tree.collapse(node)
    if needs_rows:
        dtypes = {feature.name: feature.dtype for feature in tree.model.features}
        splits = [(node, *feature_and_place(text, dtypes)) for node, text in split]
        new = {name: dtypes[name] for _, name, _ in splits if name in dtypes}
        rows, truth = inputs.open_labelled(tree, files, csv, target, also=new)
        with reading(files):
            for node, feature, at in splits:
                tree = tree.split(node, feature, rows, at, target=truth)
            if not splits:
                tree = tree.refit(rows, target=truth)
    if output:
        tree.save(output)
        note(f"Saved the model to {output}.")
    else:
        note("Nothing was saved. To keep this tree, give --output.")
    if as_json:
        emit_json(describe(tree))
    else:
        emit(overview(tree))
