"""`pltree predict`, `evaluate`, `check`, `compare` and `explain-change`: a saved tree on new rows."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
import polars as pl

from pltree.atomic import replacing
from pltree.cli import common
from pltree.cli.common import emit, emit_result, in_flags, note
from pltree.columns import column, is_text
from pltree.errors import PltreeError, listing, require_columns
from pltree.export.scoring import check_schema, feature_dtypes, require_exact_spelling
from pltree.fitted import load
from pltree.report.gate import check as check_batch
from pltree.report.rules import BETWEEN_REASONS, TOP_REASONS
from pltree.report.tally import Weight, weight_dtypes
from pltree.source import reading
from pltree.source.columnar import require_readable, unreadable_columns
from pltree.source.paths import FORMATS

FAILED = 3  # the exit code of `check`: 1 is an error, and 2 a mistake in the command line
# What a spreadsheet would run. A number or a run of signs, such as -1 or +/-, it shows as it is.
FORMULA = r"^\s*[-+=@]|^[\t\r]"
HARMLESS = r"^([-+]([\d.,]+([eE][-+]?\d+)?%?)|[-+=@/\s]+)$"


@click.command(short_help="Score files with a saved tree.")
@common.model_argument
@common.files_argument
@click.option(
    "-o", "--output", type=common.FILE, help="A .parquet, .arrow, .csv or .tsv file.  [default: CSV on stdout]"
)
@click.option("--proba", is_flag=True, help="Add probability_CLASS for each class, or for --positive alone.")
@click.option("--leaf", is_flag=True, help="Add the leaf's id.")
@click.option("--rule", is_flag=True, help="Add the leaf's rule, in words.")
@click.option("--reasons", is_flag=True, help="Add the conditions that raised the estimate most.")
@click.option("--top", type=click.IntRange(1), default=TOP_REASONS, show_default=True, help="At most so many reasons.")
@click.option("--quantiles", is_flag=True, help="Add quantile_LEVEL for each level that the tree keeps.")
@click.option("--name", default="prediction", show_default=True, help="The prediction's column.")
@click.option("--keep", multiple=True, metavar="COLUMNS", help="Copy only these input columns.  [default: all]")
@common.positive_option
@common.threshold_option
@common.csv_options
def predict(
    model: Path,
    files: tuple[str, ...],
    output: Path | None,
    proba: bool,
    leaf: bool,
    rule: bool,
    reasons: bool,
    top: int,
    quantiles: bool,
    name: str,
    keep: tuple[str, ...],
    positive: str | None,
    threshold: float | None,
    csv: common.CsvOptions,
) -> None:
    """Add the prediction of the tree in MODEL to each row of FILES. Rows stream through, and keep their order.

    \b
    Examples:
      pltree predict model.json today.parquet -o scored.parquet
      pltree predict model.json today.csv --keep id --proba --rule
      pltree predict model.json today/ --positive yes --threshold 0.2 -o calls.csv
    """
    common.check_destination(output, [model, *files])
    if positive is not None and threshold is None and not (proba or reasons):
        raise PltreeError("--positive goes with --threshold, --proba or --reasons.")
    is_csv = output is None or FORMATS.get(output.suffix.lower()) == "CSV"
    tree = load(model)
    rows = common.open_batch(tree, files, csv, verbatim=True)
    schema = rows.collect_schema()
    check_schema(tree.model, schema)
    kept = _kept(common.split_names(keep, schema.names()), schema)

    scores = [
        tree.expr(positive=None if threshold is None else positive, threshold=threshold, form="fastest").alias(name)
    ]
    if proba and positive is not None:
        scores.append(tree.proba_expr(positive, form="fastest").alias(f"probability_{positive}"))
    elif proba:
        scores.append(tree.proba_expr(form="fastest").name.prefix_fields("probability_").struct.unnest())
    if leaf:
        scores.append(tree.leaf_expr(form="fastest"))
    if rule:
        scores.append(tree.rule_expr(form="fastest"))
    if reasons:
        listed = tree.reasons_expr(top, positive=positive, form="fastest")
        scores.append(listed.list.join(BETWEEN_REASONS) if is_csv else listed)
    if quantiles:
        if not tree.model.target.quantiles:
            raise PltreeError("This tree keeps no quantiles. Fit it with some, as in --quantiles 0.05,0.95.")
        scores += [tree.quantile_expr(level, form="fastest") for level in tree.model.target.quantiles]
    names = [*kept, *(added for score in scores for added in rows.select(score).collect_schema())]
    if clashes := [clash for clash, count in Counter(names).items() if count > 1]:
        raise PltreeError(f"The output would have {listing(clashes)} twice. Use --name, or --keep other columns.")
    scored = rows.select(*map(column, kept), *scores)
    if is_csv:
        scored = _for_csv(scored, added=names[len(kept) :])

    with reading(files):
        require_exact_spelling(common.note_unseen(tree, rows))
        if output is None:
            _print(scored)
            return
    sink = _sink(scored, output)
    with replacing(output) as draft, reading(files):
        sink(draft)
    note(f"Wrote {output}.")


def _kept(named: list[str], schema: pl.Schema) -> list[str]:
    require_columns(named, schema.names(), "given in --keep")
    require_readable(named, schema)
    if named:
        return named
    if unreadable := unreadable_columns(schema):
        note(f"Note: the output leaves out {listing(unreadable)}, which Polars cannot read.")
    return [name for name in schema if name not in unreadable]


def _print(scored: pl.LazyFrame) -> None:
    header = scored.clear().collect().write_csv()
    for batch in scored.collect_batches():
        emit(header + batch.write_csv(include_header=False), end="")
        header = ""  # held back until now, so that a refusal prints no part of a result
    emit(header, end="")


def _sink(scored: pl.LazyFrame, output: Path) -> Callable[[Path], object]:
    ending = output.suffix.lower()
    match FORMATS.get(ending):
        case "Parquet":
            return scored.sink_parquet
        case "Arrow":
            return scored.sink_ipc
        case "CSV":
            return partial(scored.sink_csv, separator="\t" if ending == ".tsv" else ",")
    raise PltreeError(f"Cannot tell the format of {str(output)!r}. End it in .parquet, .arrow, .csv or .tsv.")


def _for_csv(scored: pl.LazyFrame, added: list[str]) -> pl.LazyFrame:
    schema = scored.collect_schema()
    if unfit := [name for name, dtype in schema.items() if dtype.is_nested() or dtype in (pl.Binary, pl.Duration)]:
        raise PltreeError(f"CSV cannot hold {listing(unfit)}. Write a .parquet file, or --keep other columns.")
    return scored.with_columns(_escaped(column(name).cast(pl.String)) for name in added if is_text(schema[name]))


def _escaped(text: pl.Expr) -> pl.Expr:
    """With the apostrophe that tells a spreadsheet that a cell is text."""
    is_formula = text.str.contains(FORMULA) & ~text.str.contains(HARMLESS)
    return pl.when(~is_formula).then(text).otherwise("'" + text)


@click.command(short_help="Measure a saved tree on new rows.")
@common.model_argument
@common.files_argument
@common.truth_option
@common.treatment_option
@common.weight_options
@click.option("--gains", "view", flag_value="gains", help="Leaves from most to least likely, with cumulative lift.")
@click.option("--leaf-report", "view", flag_value="leaves", help="Each leaf's share and rate, against training.")
@click.option(
    "--feature-report",
    "view",
    flag_value="features",
    help="Missing, never-seen and out-of-range values. Needs no labels.",
)
@click.option("--value", help="With --gains: a column or an SQL expression to add up by leaf, such as the profit.")
@click.option("--by", metavar="COLUMN", help="Give either report for each value of this column.")
@common.positive_option
@common.as_json
@common.csv_options
def evaluate(
    model: Path,
    files: tuple[str, ...],
    target: str | None,
    treatment: str | None,
    weight: Weight,
    view: str | None,
    value: str | None,
    by: str | None,
    positive: str | None,
    as_json: bool,
    csv: common.CsvOptions,
) -> None:
    """Print the metrics of the tree in MODEL on FILES, beside a no-model baseline.

    \b
    Examples:
      pltree evaluate model.json test.parquet
      pltree evaluate model.json test.parquet --gains --positive yes
      pltree evaluate model.json 'months/*.parquet' --leaf-report --by month
    """
    if by is not None and view not in ("leaves", "features"):
        raise PltreeError("--by goes with --leaf-report or --feature-report.")
    if value is not None and view != "gains":
        raise PltreeError("--value goes with --gains.")
    if view == "features" and (target, weight or None, positive, treatment) != (None, None, None, None):
        raise PltreeError(
            "--feature-report counts rows and needs no labels. "
            "Leave out --target, --weight, --positive and --treatment."
        )
    tree = load(model)
    rows, truth = common.open_labelled(tree, files, csv, target)
    options: dict[str, Any] = {"positive": positive, "target": truth, "weight": weight}
    options["treatment"] = common.column_or_sql(treatment, rows, "the treatment")
    with reading(files):
        if view == "features":
            emit_result(tree.feature_report(rows, by=by), as_json)
            return
        if view == "gains":
            emit_result(tree.gains(rows, value=common.column_or_sql(value, rows, "--value"), **options), as_json)
        elif view == "leaves":
            emit_result(tree.leaf_report(rows, by=by, **options), as_json)
        else:
            emit_result(tree.evaluate(rows, **options), as_json)
        common.note_unseen(tree, rows)


@click.command(short_help="Stop a batch that is unlike the rows of training.")
@common.model_argument
@common.files_argument
@click.option("--ignore", multiple=True, metavar="COLUMNS", help="Features that may have any values, such as a month.")
@click.option("--seasonal", multiple=True, metavar="COLUMNS", help="Features that may move within training's range.")
@click.option("--tolerance", type=float, default=1.0, show_default=True, help="Scales how far the batch may differ.")
@common.as_json
@common.csv_options
def check(
    model: Path,
    files: tuple[str, ...],
    ignore: tuple[str, ...],
    seasonal: tuple[str, ...],
    tolerance: float,
    as_json: bool,
    csv: common.CsvOptions,
) -> None:
    """Check that FILES are fit for the tree in MODEL to score, and exit with 3 if not. It needs no labels.

    \b
    Examples:
      pltree check model.json tonight.parquet && pltree predict model.json tonight.parquet -o scored.parquet
      pltree check model.json 'batch/*.csv' --ignore month --seasonal price --json
    """
    tree = load(model)
    ignored, moving = (common.split_names(names, tree.features) for names in (ignore, seasonal))
    spelling = common.spelling(files, csv, tree.model.training.csv)
    verdict = check_batch(tree.model, files, ignore=ignored, seasonal=moving, tolerance=tolerance, csv=spelling)
    if as_json or verdict.rows:
        emit_result(verdict, as_json)
    else:  # a file that could not be read as it is spelled gets advice on options
        emit(in_flags(str(verdict), check))
    if not verdict.ok:
        raise click.exceptions.Exit(FAILED)


@click.command(short_help="Say what changes if one saved tree replaces another.")
@click.argument("old", type=common.FILE)
@click.argument("new", type=common.FILE)
@common.files_argument
@click.option("--moves", is_flag=True, help="A row for each pair of leaves that share rows, the weightiest first.")
@common.positive_option
@common.weight_options
@common.as_json
@common.csv_options
def compare(
    old: Path,
    new: Path,
    files: tuple[str, ...],
    moves: bool,
    positive: str | None,
    weight: Weight,
    as_json: bool,
    csv: common.CsvOptions,
) -> None:
    """Print how the estimates for FILES change from the tree in OLD to that in NEW. It needs no labels.

    \b
    Examples:
      pltree compare live.json retrained.json july.parquet
      pltree compare live.json retrained.json july.parquet --moves --json
    """
    tree, other = load(old), load(new)
    rows = common.open_batch(tree, files, csv, {**weight_dtypes(tree.model, weight), **feature_dtypes(other.model)})
    with reading(files):
        found = tree.compare(other, rows, positive=positive, weight=weight)
        common.note_unseen(other, rows)
    emit_result(found.moves if moves else found, as_json)


@click.command("explain-change", short_help="Say why a rate or a mean moved between two periods.")
@common.model_argument
@click.argument("before")
@click.argument("after")
@click.option("--leaves", is_flag=True, help="A row for each leaf, the largest part of the change first.")
@common.truth_option
@common.positive_option
@common.weight_options
@common.as_json
@common.csv_options
def explain_change(
    model: Path,
    before: str,
    after: str,
    leaves: bool,
    target: str | None,
    positive: str | None,
    weight: Weight,
    as_json: bool,
    csv: common.CsvOptions,
) -> None:
    """Divide the change from BEFORE to AFTER, each a file, glob or folder, among the rules of the tree in MODEL.

    \b
    Examples:
      pltree explain-change model.json may.parquet june.parquet
      pltree explain-change model.json '2025/*.csv' '2026/*.csv' --leaves --json
    """
    tree = load(model)
    (earlier, truth), (later, _) = (common.open_labelled(tree, [files], csv, target) for files in (before, after))
    with reading([before, after]):
        found = tree.explain_change(earlier, later, positive=positive, target=truth, weight=weight)
    emit_result(found.leaves if leaves else found, as_json)
