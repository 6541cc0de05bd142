"""What the commands share: arguments, such as files, CSV options and a target, and how results are printed.

Results go to stdout, and everything else to stderr.
"""

import ast
import functools
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import msgspec
import polars as pl

from pltree.atomic import FilePath
from pltree.errors import PltreeError, listing, require_columns
from pltree.export.scoring import Unseen, read_batch, unseen_values
from pltree.fitted import Tree
from pltree.formats import figure, percent, printable, table
from pltree.source import Dtypes
from pltree.source.csv import WHERE_OPTIONS_GO
from pltree.source.labels import label_dtypes, sql_expression
from pltree.source.paths import find_files, format_of
from pltree.tree import model as saved

Command = Callable[..., Any]
CsvOptions = dict[str, Any]

FILE = click.Path(dir_okay=False, path_type=Path)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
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

# The reports' columns that hold a share of a whole.
SHARES = re.compile(
    r"coverage|importance|probability|precision|recall|share_of_(total|events)|rate_low|rate_high"
    r"|(training_)?(rate|share|missing_share)|(cumulative|unseen|outside)_share|share_(before|after)"
)
RATES = re.compile(r"(training_)?rate(_low|_high)?")  # no shares, beside an `exposure` or a change's `mix`

# The library's advice names its own methods and keywords. Here it names commands and flags.
REWORDED = {
    WHERE_OPTIONS_GO: "",
    "tree.nodes()": "pltree show --nodes",
    "to_text() and rules() have": "pltree show --all and --rules have",
    "in .leaves": "with --leaves",
    "pass seasonal=": "pass --seasonal ",
}
QUOTED = r"""'(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*\""""
VALUE = rf"\[(?:{QUOTED}|[^\]'\"])*\]|{QUOTED}|True|False|-?\d+(?:\.\d+)?(?:e-?\d+)?"
# Quoted text comes first, so that a user's column called 'max_depth' is passed over.
MENTION = re.compile(rf"(?<!\w)(?:{QUOTED})|(?<![\w.-])(?P<keyword>[a-z_]+)(?:(?P<equals>=)(?P<value>{VALUE})?)?")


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
    """Add --weight and --unweighted to a command, which receives them as the library's `weight`."""

    @click.option("--weight", metavar="COLUMN", help="Row weights.  [default: those of training, if present]")
    @click.option("--unweighted", is_flag=True, help="Count rows equally, even if training was weighted.")
    @functools.wraps(command)
    def gathered(weight: str | None, unweighted: bool, **options: Any) -> Any:
        if unweighted and weight is not None:
            raise PltreeError("--weight and --unweighted contradict each other. Leave one out.")
        return command(weight=False if unweighted else weight, **options)

    return gathered


def spelling(files: Sequence[str], csv: CsvOptions, recorded: saved.CsvOptions | None = None) -> saved.CsvOptions:
    """The CSV options that were `recorded`, but for those that the user gave."""
    if csv and (kind := format_of(find_files(files))) != "CSV":
        raise PltreeError(f"{next(iter(csv))}= is for CSV, but this is {kind}. Leave it out.")
    return replace(recorded or saved.CsvOptions(), **csv)


def check_destination(path: Path | None, inputs: Iterable[FilePath]) -> None:
    """Refuse, before any long work, an output that cannot be written or that is one of the inputs."""
    if path is None:
        return
    path = path.expanduser()
    if not path.parent.is_dir():
        raise PltreeError(f"Cannot write {str(path)!r}: there is no folder {str(path.parent)!r}.")
    if path.exists() and any(path.samefile(file.path) for given in inputs for file in find_files(given)):
        raise PltreeError(f"{str(path)!r} is also an input, and would be overwritten. Choose another --output.")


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
    return rows, column_or_sql(target, rows, "the target")


def note_unseen(tree: Tree, rows: pl.LazyFrame) -> list[Unseen]:
    """Say on stderr which categories training never saw."""
    unseen = unseen_values(tree.model, rows)
    for found in unseen:
        note(
            f"Note: {found.rows:,} of the {found.values:,} values of {found.feature!r} were not seen in training, "
            f"such as {listing(found.examples)}."
        )
    return unseen


def column_or_sql(text: str | None, rows: pl.LazyFrame, role: str) -> Any:
    """A column's name, or else an SQL expression of columns, such as `arr_delay > 15`. None stays None."""
    columns = rows.collect_schema().names()
    if text is None or text in columns:
        return text
    expression = sql_expression(text)
    sources = [] if expression is None else expression.meta.root_names()
    if not (sources and set(sources) <= set(columns)):
        require_columns([text], columns, f"given as {role}, and no SQL expression of columns either")
    return expression


def split_names(given: Sequence[str], columns: Sequence[str]) -> list[str]:
    """`--exclude a,b` names two columns, unless one is called just that."""
    return [name for text in given for name in ([text] if text in columns else map(str.strip, text.split(",")))]


def harmless(text: str) -> str:
    """With control characters spelled out, so that data cannot steer a terminal."""
    return "\n".join(map(printable, text.split("\n")))


def emit(text: str, end: str = "\n") -> None:
    # Not click.echo, which strips escape codes from piped text and would so change a category in exported SQL.
    sys.stdout.buffer.write(((harmless(text) if sys.stdout.isatty() else text) + end).encode())
    sys.stdout.buffer.flush()


def emit_result(result: Any, as_json: bool) -> None:
    """A table, a tree or one of the library's reports."""
    if as_json:
        emit(msgspec.json.format(msgspec.json.encode(_plain(result))).decode())
    else:
        emit(_table(result) if isinstance(result, pl.DataFrame) else _reworded(str(result)))


def note(text: str) -> None:
    click.echo(harmless(text), err=True)


def in_flags(message: str, command: click.Command) -> str:
    """`Pass exclude=['a', 'b']` becomes `Pass --exclude a --exclude b`."""
    options = {option.name: option for option in command.params if isinstance(option, click.Option)}

    def reword(mention: re.Match[str]) -> str:
        option = options.get(mention["keyword"])
        if option is None or not (mention["equals"] or "_" in mention["keyword"]):
            return mention[0]
        flag = next(name for name in option.opts if name.startswith("--"))
        return flag if mention["value"] is None else _with_value(option, flag, mention["value"])

    return MENTION.sub(reword, _reworded(message))


def _reworded(text: str) -> str:
    for python, shell in REWORDED.items():
        text = text.replace(python, shell)
    return text


def _with_value(option: click.Option, flag: str, literal: str) -> str:
    try:
        value = ast.literal_eval(literal)
    except (ValueError, SyntaxError):
        return f"{flag} {literal}"
    if option.is_flag:
        return flag if value else next(iter(option.secondary_opts), f"no {flag}")
    values = value if isinstance(value, list) else [value]
    return " ".join(f"{flag} {'...' if item is ... else shlex.quote(str(item))}" for item in values)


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
        "importances": tree.importances(),
        "rules": tree.rules(),
    }


def _plain(result: Any) -> Any:
    if isinstance(result, Tree):
        return _plain(describe(result))
    if isinstance(result, dict):
        return {name: _plain(part) for name, part in result.items()}
    if isinstance(result, pl.DataFrame):
        return result.to_dicts()
    return result.to_dict() if hasattr(result, "to_dict") else result


def _table(frame: pl.DataFrame) -> str:
    """Every row in full, with the wide columns of rules last."""
    columns = sorted(frame, key=lambda series: series.name in ("rule", "other_rule"))
    cells = [[printable(series.name), *_cells(series, "exposure" in frame or "mix" in frame)] for series in columns]
    return table(list(zip(*cells, strict=True)), "".join("<>"[series.dtype.is_numeric()] for series in columns))


def _cells(series: pl.Series, plain_rates: bool) -> list[str]:
    is_share = SHARES.fullmatch(series.name) and not (plain_rates and RATES.fullmatch(series.name))
    if series.dtype == pl.Float64 and is_share:
        return ["-" if share is None else percent(share) for share in series]
    return [_cell(value) for value in series]


def _cell(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{printable(name)}: {_cell(field)}" for name, field in value.items())
    if isinstance(value, float):
        return figure(value)
    return "-" if value is None else str(value).lower() if isinstance(value, bool) else printable(str(value))
