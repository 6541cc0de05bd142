"""The arguments that several commands share: data files, CSV options, a model and a target."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import polars as pl

from pltree.cli.output import note
from pltree.errors import PltreeError, listing, require_columns
from pltree.export.scoring import Unseen, read_batch, unseen_values
from pltree.fitted import Tree, load
from pltree.report.tally import Weight
from pltree.source import Dtypes
from pltree.source.labels import label_dtypes, sql_expression
from pltree.source.paths import find_files, format_of, named_format
from pltree.tree import model as saved

Command = Callable[..., Any]
CsvOptions = dict[str, Any]

FILE = click.Path(dir_okay=False, path_type=Path)
files_argument = click.argument("files", nargs=-1, required=True)
model_argument = click.argument("model", type=FILE)
positive_option = click.option(
    "--positive", metavar="CLASS", help="The class of interest.  [default: the second of two]"
)
threshold_option = click.option(
    "--threshold", type=float, help="Predict --positive wherever it is at least this likely."
)
truth_option = click.option("-t", "--target", help="The labels: a column or an SQL expression.  [default: the tree's]")
treatment_option = click.option("--treatment", help="Who was treated: a column or SQL.  [default: the tree's]")
max_leaves_option = click.option("--max-leaves", type=int, help="First prune to at most this many leaves.")
ccp_alpha_option = click.option("--ccp-alpha", type=float, help="First prune with this cost-complexity alpha.")

CSV_OPTIONS: dict[str, dict[str, Any]] = {
    "null_values": {"multiple": True, "metavar": "TEXT", "help": "CSV: a mark for a missing value. Repeat for more."},
    "decimal_comma": {"default": None, "help": "CSV: 1,5 means one and a half."},
    "thousands": {"metavar": "CHAR", "help": "CSV: the mark between groups of three digits."},
    "date_format": {"multiple": True, "metavar": "FORMAT", "help": "CSV: a format such as %d/%m/%Y. Repeat for more."},
    "encoding": {"metavar": "NAME", "help": "CSV: such as cp1252, cp949 or utf-16.  [default: utf-8]"},
    "separator": {"metavar": "CHAR", "help": "CSV: the field separator.  [default: detected]"},
    "skip_rows": {
        "type": click.IntRange(0),
        "metavar": "N",
        "help": "CSV: lines above the header.  [default: detected]",
    },
    "has_header": {"default": None, "help": "CSV: whether the first row names the columns.  [default: it does]"},
}
SWITCHES = {"decimal_comma": "--decimal-comma/--no-decimal-comma", "has_header": "--header/--no-header"}


def csv_options(command: Command) -> Command:
    """Add the CSV flags to a command, which receives those that were given as `csv`."""

    @functools.wraps(command)
    def gathered(**options: Any) -> Any:
        given = {name: options.pop(name) for name in CSV_OPTIONS}
        return command(
            csv={name: _undone(value) for name, value in given.items() if value not in (None, ())}, **options
        )

    for name, settings in reversed(CSV_OPTIONS.items()):
        click.option(SWITCHES.get(name, f"--{name.replace('_', '-')}"), name, **settings)(gathered)
    return gathered


def _undone(value: Any) -> Any:
    """An empty value, as in --thousands '', asks for the default in place of what the model has recorded."""
    return tuple(filter(None, value)) if isinstance(value, tuple) else None if value == "" else value


def weight_options(command: Command) -> Command:
    click.option("--unweighted", is_flag=True, help="Count rows equally, even if training was weighted.")(command)
    click.option("--weight", metavar="COLUMN", help="Row weights.  [default: those of training, if present]")(command)
    return command


def chosen_weight(weight: str | None, unweighted: bool) -> Weight:
    if unweighted and weight is not None:
        raise PltreeError("--weight and --unweighted contradict each other. Leave one out.")
    return False if unweighted else weight


def spelling(files: Sequence[str], csv: CsvOptions, recorded: saved.CsvOptions | None = None) -> saved.CsvOptions:
    """The CSV options that were `recorded`, but for those that the user gave."""
    if csv and (kind := format_of(find_files(files))) != "CSV":
        raise PltreeError(f"{next(iter(csv))}= is for CSV, but this is {kind}. Leave it out.")
    return replace(recorded or saved.CsvOptions(), **csv)


def require_model_name(path: Path | None) -> None:
    if path and named_format(path):
        raise PltreeError(f"The model is JSON, but {str(path)!r} is named like data. Use a name such as model.json.")


def open_tree(model: Path, max_leaves: int | None = None, ccp_alpha: float | None = None) -> Tree:
    tree = load(model)
    return tree if max_leaves is None and ccp_alpha is None else tree.prune(max_leaves=max_leaves, ccp_alpha=ccp_alpha)


def open_batch(
    tree: Tree, files: Sequence[str], csv: CsvOptions, dtypes: Dtypes | None = None, *, verbatim: bool = False
) -> pl.LazyFrame:
    """Rows to score, read as those of training were."""
    options = spelling(files, csv, tree.model.training.csv)
    return read_batch(tree.model, files, dtypes, verbatim=verbatim, csv=options)[0]


def open_labelled(
    tree: Tree, files: Sequence[str], csv: CsvOptions, target: str | None, also: Dtypes | None = None
) -> tuple[pl.LazyFrame, str | pl.Expr | None]:
    """Rows to judge a tree on, and where their labels are. `also` has the dtypes of further columns."""
    # Whether the target is a column's name or SQL shows only once the files are open, so both are provided for.
    dtypes = {**label_dtypes(tree.model, target and sql_expression(target)), **label_dtypes(tree.model, target)}
    rows = open_batch(tree, files, csv, {**(also or {}), **dtypes})
    return rows, None if target is None else parse_target(target, rows.collect_schema().names())


def note_unseen(tree: Tree, rows: pl.LazyFrame) -> list[Unseen]:
    """Say on stderr which categories training never saw."""
    unseen = unseen_values(tree.model, rows)
    for found in unseen:
        note(
            f"Note: {found.rows:,} of the {found.values:,} values of {found.feature!r} were not seen in training, "
            f"such as {listing(found.examples)}."
        )
    return unseen


def parse_target(text: str, columns: Sequence[str], role: str = "the target") -> str | pl.Expr:
    """A column's name, or else an SQL expression of columns, such as `arr_delay > 15`."""
    if text not in columns and (expression := sql_expression(text)) is not None:
        sources = expression.meta.root_names()
        if sources and set(sources) <= set(columns):
            return expression
    require_columns([text], columns, f"given as {role}, and no SQL expression of columns either")
    return text


def parse_treatment(text: str | None, rows: pl.LazyFrame) -> str | pl.Expr | None:
    return None if text is None else parse_target(text, rows.collect_schema().names(), "the treatment")


def split_names(given: Sequence[str], columns: Sequence[str]) -> list[str]:
    """`--exclude a,b` names two columns, unless one is called just that."""
    return [name for text in given for name in ([text] if text in columns else map(str.strip, text.split(",")))]
