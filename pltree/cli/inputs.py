"""The arguments that several commands share: data files, CSV options, a model and a target."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
import polars as pl

from pltree.errors import PltreeError, require_columns
from pltree.export.scoring import feature_dtypes
from pltree.fitted import Tree, load
from pltree.report.truth import label_dtypes
from pltree.source import scan, scan_csv
from pltree.source.paths import find_files, format_of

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
max_leaves_option = click.option("--max-leaves", type=int, help="First prune to at most this many leaves.")
ccp_alpha_option = click.option("--ccp-alpha", type=float, help="First prune with this cost-complexity alpha.")

CSV_OPTIONS: dict[str, dict[str, Any]] = {
    "null_values": {"multiple": True, "metavar": "TEXT", "help": "CSV: a mark for a missing value. Repeat for more."},
    "decimal_comma": {"is_flag": True, "help": "CSV: 1,5 means one and a half."},
    "thousands": {"metavar": "CHAR", "help": "CSV: the mark between groups of three digits."},
    "date_format": {"multiple": True, "metavar": "FORMAT", "help": "CSV: a format such as %d/%m/%Y. Repeat for more."},
    "encoding": {"metavar": "NAME", "help": "CSV: such as cp1252, cp949 or utf-16.  [default: utf-8]"},
    "separator": {"metavar": "CHAR", "help": "CSV: the field separator.  [default: detected]"},
    "skip_rows": {
        "type": click.IntRange(0),
        "metavar": "N",
        "help": "CSV: lines above the header.  [default: detected]",
    },
}


def csv_options(command: Command) -> Command:
    """Add the CSV flags to a command, which receives those that were given as `csv`."""

    @functools.wraps(command)
    def gathered(**options: Any) -> Any:
        given = {name: options.pop(name) for name in CSV_OPTIONS}
        return command(csv={n: v for n, v in given.items() if v not in (None, ()) and v is not False}, **options)

    for name, settings in reversed(CSV_OPTIONS.items()):
        click.option(f"--{name.replace('_', '-')}", **settings)(gathered)
    return gathered


def open_data(files: Sequence[str], csv: CsvOptions, *, index: bool = False, **typing: Any) -> pl.LazyFrame:
    """`typing` holds the options of `scan_csv` that the command chooses, and `csv` those that the user chose."""
    kind = format_of(find_files(files))
    if kind == "CSV":
        return scan_csv(files, index=index, **csv, **typing)
    if csv:
        raise PltreeError(f"{next(iter(csv))}= is for CSV, but this is {kind}. Leave it out.")
    return scan(files, index=index)


def open_tree(model: Path, max_leaves: int | None = None, ccp_alpha: float | None = None) -> Tree:
    tree = load(model)
    return tree if max_leaves is None and ccp_alpha is None else tree.prune(max_leaves=max_leaves, ccp_alpha=ccp_alpha)


def open_labelled(
    tree: Tree, files: Sequence[str], csv: CsvOptions, target: str | None
) -> tuple[pl.LazyFrame, str | pl.Expr | None]:
    """Rows to judge a tree on, and where their labels are."""
    # Whether the target is a column's name or SQL shows only once the files are open, so both are provided for.
    model = tree.model
    dtypes = {**label_dtypes(model, target and _sql(target)), **label_dtypes(model, target), **feature_dtypes(model)}
    rows = open_data(files, csv, dtypes=dtypes, index=True)
    return rows, None if target is None else parse_target(target, rows.collect_schema().names())


def parse_target(text: str, columns: Sequence[str]) -> str | pl.Expr:
    """A column's name, or else an SQL expression of columns, such as `arr_delay > 15`."""
    if text not in columns and (expression := _sql(text)) is not None:
        sources = expression.meta.root_names()
        if sources and set(sources) <= set(columns):
            return expression
    require_columns([text], columns, "given as the target, and no SQL expression of columns either")
    return text


def _sql(text: str) -> pl.Expr | None:
    try:
        return pl.sql_expr(text)
    except pl.exceptions.PolarsError:
        return None


def split_names(given: Sequence[str], columns: Sequence[str]) -> list[str]:
    """`--exclude a,b` names two columns, unless one is called just that."""
    return [name for text in given for name in ([text] if text in columns else map(str.strip, text.split(",")))]
