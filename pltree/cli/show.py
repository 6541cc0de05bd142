"""`pltree show`."""

from pathlib import Path
from typing import Any

import click

from pltree.cli.inputs import ccp_alpha_option, max_leaves_option, model_argument, open_tree, positive_option
from pltree.cli.output import as_json, emit, emit_json, emit_table
from pltree.errors import PltreeError
from pltree.fitted import Tree
from pltree.tree.classes import with_positive


@click.command(short_help="Print a saved tree, its rules or its tables.")
@model_argument
@click.option("--all", "view", flag_value="all", help="The whole tree, however long.")
@click.option("--rules", "view", flag_value="rules", help="A rule for each leaf.")
@click.option("--importances", "view", flag_value="importances", help="Each feature's share of the gain.")
@click.option("--nodes", "view", flag_value="nodes", help="A row for each node.")
@click.option("--pruning-path", "view", flag_value="pruning_path", help="Each alpha at which the tree shrinks.")
@click.option("--max-depth", type=int, help="Print this many levels of the tree.")
@positive_option
@max_leaves_option
@ccp_alpha_option
@as_json
def show(
    model: Path, view: str | None, max_depth: int | None, positive: str | None, as_json: bool, **pruning: Any
) -> None:
    """Print the tree in MODEL, cut to a readable length.

    \b
    Examples:
      pltree show model.json
      pltree show model.json --rules --max-leaves 10
      pltree show model.json --importances --json
    """
    if positive is not None and view not in (None, "all", "rules"):
        raise PltreeError("--positive goes with --rules or the printed tree.")
    if max_depth is not None and (as_json or view not in (None, "all")):
        raise PltreeError("--max-depth cuts only the printed tree. For a shorter table, use --max-leaves.")
    tree = Tree(with_positive(open_tree(model, **pruning).model, positive))
    if view == "rules":
        emit_table(tree.rules(), as_json)
    elif view not in (None, "all"):
        emit_table(getattr(tree, str(view))(), as_json)
    elif as_json:
        emit_json(describe(tree))
    else:
        emit(overview(tree) if view is None and max_depth is None else tree.to_text(max_depth=max_depth))


def overview(tree: Tree) -> str:
    return str(tree).replace("to_text() and rules() have", "pltree show --all and --rules have")


def describe(tree: Tree) -> dict[str, Any]:
    """What `--json` says about a tree."""
    model = tree.model
    return {
        "target": model.target.name,
        "task": model.target.task,
        "classes": tree.classes,
        "rows": model.root.rows,
        "n_leaves": tree.n_leaves,
        "depth": tree.depth,
        "features": tree.features,
        "used_features": tree.used_features,
        "training": model.training,
        "importances": tree.importances().to_dicts(),
        "rules": tree.rules().to_dicts(),
    }
