"""`pltree show` and `export`: a saved tree in other forms."""

from pathlib import Path
from typing import Any

import click

from pltree.atomic import write_text
from pltree.cli import inputs
from pltree.cli.output import as_json, check_destination, emit, emit_json, emit_table, note
from pltree.errors import PltreeError, listing
from pltree.fitted import Tree
from pltree.tree.classes import with_positive

ENDINGS = {".sql": "sql", ".py": "python", ".dot": "dot", ".gv": "dot", ".html": "html", ".htm": "html"}
ENDINGS |= {".png": "picture", ".svg": "picture", ".pdf": "picture", ".json": "model"}
# The options that mean something for each kind of export. Any other is refused, not ignored.
OPTIONS = {
    "sql": {"dialect", "value", "positive", "threshold", "quantile", "top", "max_bytes"},
    "python": {"positive", "threshold"},
    "dot": {"max_depth", "positive", "title", "details"},
    "html": {"test", "target", "treatment", "weight", "positive", "title", "details"},
    "tree picture": {"plot", "max_depth", "positive", "title", "details", "direction"},
    "importances picture": {"plot", "title"},
    "pruning picture": {"plot", "test", "target", "weight", "title"},
    "model": set(),
}


@click.command(short_help="Print a saved tree, its rules or its tables.")
@inputs.model_argument
@click.option("--all", "view", flag_value="all", help="The whole tree, however long.")
@click.option("--rules", "view", flag_value="rules", help="A rule for each leaf.")
@click.option("--importances", "view", flag_value="importances", help="Each feature's share of the gain.")
@click.option("--nodes", "view", flag_value="nodes", help="A row for each node.")
@click.option("--pruning-path", "view", flag_value="pruning_path", help="Each alpha at which the tree shrinks.")
@click.option("--max-depth", type=int, help="Print this many levels of the tree.")
@inputs.positive_option
@inputs.max_leaves_option
@inputs.ccp_alpha_option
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
    tree = Tree(with_positive(inputs.open_tree(model, **pruning).model, positive))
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
        "decision": model.target.decision,
        "treatment": model.target.experiment and model.target.experiment.treatment,
        "rows": model.root.rows,
        "n_leaves": tree.n_leaves,
        "depth": tree.depth,
        "features": tree.features,
        "used_features": tree.used_features,
        "training": model.training,
        "importances": tree.importances().to_dicts(),
        "rules": tree.rules().to_dicts(),
    }


@click.command(short_help="Write a saved tree as SQL, Python, a picture or a page.")
@inputs.model_argument
@click.option("-o", "--output", type=inputs.FILE, help="Ends in .sql, .py, .dot, .html, .png, .svg, .pdf or .json.")
@click.option(
    "--format", "kind", type=click.Choice(["sql", "python", "dot", "html"]), help="For stdout, or another ending."
)
@click.option("--dialect", help="SQL: such as postgres or sqlite.  [default: duckdb]")
@click.option(
    "--value",
    type=click.Choice(["prediction", "probability", "quantile", "leaf", "rule", "reasons"]),
    help="SQL: what it computes.",
)
@click.option("--quantile", type=float, metavar="LEVEL", help="SQL: this quantile of the leaf, such as 0.95.")
@click.option("--top", type=int, metavar="N", help="SQL: at most so many reasons.  [default: 3]")
@click.option("--max-bytes", type=int, help="SQL: the longest statement that the server takes.")
@inputs.positive_option
@inputs.threshold_option
@click.option("--plot", type=click.Choice(["tree", "importances", "pruning"]), help="Pictures: what to draw.")
@click.option("--max-depth", type=int, help="Pictures and DOT: draw this many levels.")
@click.option("--title", help="Pictures, DOT and HTML: the heading.")
@click.option("--details", is_flag=True, default=None, help="Show each node's interval, impurity and gain.")
@click.option("--direction", type=click.Choice(["auto", "down", "right"]), help="Pictures: how the tree is laid out.")
@click.option("--test", multiple=True, metavar="FILES", help="HTML and the pruning plot: rows to evaluate on.")
@inputs.truth_option
@inputs.treatment_option
@inputs.weight_options
@inputs.max_leaves_option
@inputs.ccp_alpha_option
@inputs.csv_options
def export(
    model: Path,
    output: Path | None,
    kind: str | None,
    max_leaves: int | None,
    ccp_alpha: float | None,
    unweighted: bool,
    csv: inputs.CsvOptions,
    **given: Any,
) -> None:
    """Write the tree in MODEL in the format that the name of --output implies, or print it in --format.

    \b
    Examples:
      pltree export model.json --format sql --dialect postgres
      pltree export model.json --format sql --value rule
      pltree export model.json -o scoring.py
      pltree export model.json -o tree.png --max-depth 3
      pltree export model.json -o report.html --test test.parquet
      pltree export model.json --max-leaves 10 -o small.json
    """
    given["weight"] = inputs.chosen_weight(given["weight"], unweighted)
    options = {name: value for name, value in given.items() if value not in (None, ())}
    kind = _kind(output, kind, options.get("plot", "tree"))
    if idle := sorted(options.keys() - OPTIONS[kind]):
        raise PltreeError(f"{idle[0]}= does nothing in this export ({kind}). Leave it out.")
    check_destination(output, [model, *given["test"]])
    tree = inputs.open_tree(model, max_leaves, ccp_alpha)
    if "test" in options:
        options["test"], options["target"] = inputs.open_labelled(tree, given["test"], csv, given["target"])
        if "treatment" in options:
            options["treatment"] = inputs.parse_treatment(options["treatment"], options["test"])
    options.pop("plot", None)

    if output is None:
        emit(_text(tree, kind, options), end="")
        return
    writers: dict[str, Any] = {
        "tree picture": tree.plot,
        "importances picture": tree.plot_importances,
        "pruning picture": tree.plot_pruning,
        "model": tree.save,
    }
    if kind in writers:
        writers[kind](output, **options)
    else:
        write_text(output, _text(tree, kind, options))
    note(f"Wrote {output}.")


def _kind(output: Path | None, chosen: str | None, plot: str) -> str:
    implied = ENDINGS.get(output.suffix.lower()) if output else None
    if chosen and implied not in (None, chosen):
        raise PltreeError(f"--format {chosen} does not fit the name {str(output)!r}. Change one of them.")
    kind = chosen or implied
    if kind is None:
        raise PltreeError(f"Give --format, or an --output that ends in one of {listing(ENDINGS)}.")
    return f"{plot} picture" if kind == "picture" else kind


def _text(tree: Tree, kind: str, options: dict[str, Any]) -> str:
    if "value" in options:
        options["output"] = options.pop("value")
    text: str = getattr(tree, f"to_{kind}")(**options)
    return text.removesuffix("\n") + "\n"
