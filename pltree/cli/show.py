"""`pltree show` and `export`: a saved tree in other forms."""

from pathlib import Path
from typing import Any

import click

from pltree.atomic import write_text
from pltree.cli import common
from pltree.cli.common import emit, emit_result, note
from pltree.errors import PltreeError, listing
from pltree.fitted import Tree, load
from pltree.tree.classes import with_positive

ENDINGS = {".sql": "sql", ".py": "python", ".dot": "dot", ".gv": "dot", ".html": "html", ".htm": "html"}
ENDINGS |= {".png": "picture", ".svg": "picture", ".pdf": "picture", ".json": "model"}
# Each kind of export's method, and the options that mean something for it. Any other is refused, not ignored.
EXPORTS = {
    "sql": ("to_sql", {"dialect", "value", "positive", "threshold", "quantile", "top", "max_bytes"}),
    "python": ("to_python", {"positive", "threshold"}),
    "dot": ("to_dot", {"max_depth", "positive", "title", "details"}),
    "html": ("to_html", {"test", "target", "treatment", "weight", "positive", "title", "details"}),
    "tree picture": ("plot", {"plot", "max_depth", "positive", "title", "details", "direction"}),
    "importances picture": ("plot_importances", {"plot", "title"}),
    "pruning picture": ("plot_pruning", {"plot", "test", "target", "weight", "title"}),
    "model": ("save", set()),
}

max_leaves_option = click.option("--max-leaves", type=int, help="First prune to at most this many leaves.")
ccp_alpha_option = click.option("--ccp-alpha", type=float, help="First prune with this cost-complexity alpha.")


@click.command(short_help="Print a saved tree, its rules or its tables.")
@common.model_argument
@click.option("--all", "view", flag_value="all", help="The whole tree, however long.")
@click.option("--rules", "view", flag_value="rules", help="A rule for each leaf.")
@click.option("--importances", "view", flag_value="importances", help="Each feature's share of the gain.")
@click.option("--nodes", "view", flag_value="nodes", help="A row for each node.")
@click.option("--pruning-path", "view", flag_value="pruning_path", help="Each alpha at which the tree shrinks.")
@click.option("--max-depth", type=int, help="Print this many levels of the tree.")
@common.positive_option
@max_leaves_option
@ccp_alpha_option
@common.as_json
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
    tree = Tree(with_positive(_pruned(model, **pruning).model, positive))
    if view not in (None, "all"):
        emit_result(getattr(tree, str(view))(), as_json)
    elif as_json or (view is None and max_depth is None):
        emit_result(tree, as_json)
    else:
        emit(tree.to_text(max_depth=max_depth))


@click.command(short_help="Write a saved tree as SQL, Python, a picture or a page.")
@common.model_argument
@click.option("-o", "--output", type=common.FILE, help="Ends in .sql, .py, .dot, .html, .png, .svg, .pdf or .json.")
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
@common.positive_option
@common.threshold_option
@click.option("--plot", type=click.Choice(["tree", "importances", "pruning"]), help="Pictures: what to draw.")
@click.option("--max-depth", type=int, help="Pictures and DOT: draw this many levels.")
@click.option("--title", help="Pictures, DOT and HTML: the heading.")
@click.option("--details", is_flag=True, default=None, help="Show each node's interval, impurity and gain.")
@click.option("--direction", type=click.Choice(["auto", "down", "right"]), help="Pictures: how the tree is laid out.")
@click.option("--test", multiple=True, metavar="FILES", help="HTML and the pruning plot: rows to evaluate on.")
@common.truth_option
@common.treatment_option
@common.weight_options
@max_leaves_option
@ccp_alpha_option
@common.csv_options
def export(
    model: Path,
    output: Path | None,
    kind: str | None,
    max_leaves: int | None,
    ccp_alpha: float | None,
    csv: common.CsvOptions,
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
    options = {name: value for name, value in given.items() if value not in (None, ())}
    kind = _kind(output, kind, options.get("plot", "tree"))
    method, meaningful = EXPORTS[kind]
    if idle := sorted(options.keys() - meaningful):
        raise PltreeError(f"{idle[0]}= does nothing in this export ({kind}). Leave it out.")
    common.check_destination(output, [model, *given["test"]])
    tree = _pruned(model, max_leaves, ccp_alpha)
    if "test" in options:
        options["test"], options["target"] = common.open_labelled(tree, given["test"], csv, given["target"])
        if "treatment" in options:
            options["treatment"] = common.column_or_sql(options["treatment"], options["test"], "the treatment")
    if "value" in options:
        options["output"] = options.pop("value")
    options.pop("plot", None)

    if method.startswith("to_"):
        text = getattr(tree, method)(**options).removesuffix("\n") + "\n"
        if output is None:
            emit(text, end="")
            return
        write_text(output, text)
    else:
        getattr(tree, method)(output, **options)
    note(f"Wrote {output}.")


def _pruned(model: Path, max_leaves: int | None, ccp_alpha: float | None) -> Tree:
    tree = load(model)
    return tree if max_leaves is None and ccp_alpha is None else tree.prune(max_leaves=max_leaves, ccp_alpha=ccp_alpha)


def _kind(output: Path | None, chosen: str | None, plot: str) -> str:
    implied = ENDINGS.get(output.suffix.lower()) if output else None
    if chosen and implied not in (None, chosen):
        raise PltreeError(f"--format {chosen} does not fit the name {str(output)!r}. Change one of them.")
    kind = chosen or implied
    if kind is None:
        raise PltreeError(f"Give --format, or an --output that ends in one of {listing(ENDINGS)}.")
    return f"{plot} picture" if kind == "picture" else kind
