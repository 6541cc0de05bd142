"""`pltree predict`, `evaluate`, `compare` and `explain-change`: a saved tree on new rows."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
import polars as pl

from pltree.atomic import replacing
from pltree.cli import inputs
from pltree.cli.output import as_json, check_destination, emit, emit_json, emit_table, note
from pltree.columns import column, is_text
from pltree.errors import PltreeError, listing, require_columns
from pltree.export.scoring import check_schema, feature_dtypes, require_exact_spelling
from pltree.report.rules import BETWEEN_REASONS, TOP_REASONS
from pltree.report.tally import weight_dtypes
from pltree.source import reading
from pltree.source.paths import FORMATS
from pltree.source.schema import require_readable, unreadable_columns

# What a spreadsheet would run. A number or a run of signs, such as -1 or +/-, it shows as it is.
FORMULA = r"^\s*[-+=@]|^[\t\r]"
HARMLESS = r"^([-+]([\d.,]+([eE][-+]?\d+)?%?)|[-+=@/\s]+)$"


@click.command(short_help="Score files with a saved tree.")
@inputs.model_argument
@inputs.files_argument
@click.option(
    "-o", "--output", type=inputs.FILE, help="A .parquet, .arrow, .csv or .tsv file.  [default: CSV on stdout]"
)
@click.option("--proba", is_flag=True, help="Add probability_CLASS for each class, or for --positive alone.")
@click.option("--leaf", is_flag=True, help="Add the leaf's id.")
@click.option("--rule", is_flag=True, help="Add the leaf's rule, in words.")
@click.option("--reasons", is_flag=True, help="Add the conditions that raised the estimate most.")
@click.option("--top", type=click.IntRange(1), default=TOP_REASONS, show_default=True, help="At most so many reasons.")
@click.option("--quantiles", is_flag=True, help="Add quantile_LEVEL for each level that the tree keeps.")
@click.option("--name", default="prediction", show_default=True, help="The prediction's column.")
@click.option("--keep", multiple=True, metavar="COLUMNS", help="Copy only these input columns.  [default: all]")
@inputs.positive_option
@inputs.threshold_option
@inputs.csv_options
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
    csv: inputs.CsvOptions,
) -> None:
    """Add the prediction of the tree in MODEL to each row of FILES. Rows stream through, and keep their order.

    \b
    Examples:
      pltree predict model.json today.parquet -o scored.parquet
      pltree predict model.json today.csv --keep id --proba --rule
      pltree predict model.json today/ --positive yes --threshold 0.2 -o calls.csv
    """
    check_destination(output, [model, *files])
    if positive is not None and threshold is None and not (proba or reasons):
        raise PltreeError("--positive goes with --threshold, --proba or --reasons.")
    is_csv = output is None or FORMATS.get(output.suffix.lower()) == "CSV"
    tree = inputs.open_tree(model)
    rows = inputs.open_batch(tree, files, csv, verbatim=True)
    schema = rows.collect_schema()
    check_schema(tree.model, schema)
    kept = _kept(inputs.split_names(keep, schema.names()), schema)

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
        require_exact_spelling(inputs.note_unseen(tree, rows))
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
@inputs.model_argument
@inputs.files_argument
@inputs.truth_option
@inputs.treatment_option
@inputs.weight_options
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
@inputs.positive_option
@as_json
@inputs.csv_options
def evaluate(
    model: Path,
    files: tuple[str, ...],
    target: str | None,
    treatment: str | None,
    weight: str | None,
    unweighted: bool,
    view: str | None,
    value: str | None,
    by: str | None,
    positive: str | None,
    as_json: bool,
    csv: inputs.CsvOptions,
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
    if view == "features" and (target, weight, positive, treatment) != (None, None, None, None):
        raise PltreeError(
            "--feature-report counts rows and needs no labels. "
            "Leave out --target, --weight, --positive and --treatment."
        )
    weighted = inputs.chosen_weight(weight, unweighted)
    tree = inputs.open_tree(model)
    rows, truth = inputs.open_labelled(tree, files, csv, target)
    options: dict[str, Any] = {"positive": positive, "target": truth, "weight": weighted}
    options["treatment"] = inputs.parse_treatment(treatment, rows)
    with reading(files):
        if view == "features":
            emit_table(tree.feature_report(rows, by=by), as_json)
            return
        if view == "gains":
            summed = None if value is None else inputs.parse_target(value, rows.collect_schema().names(), "--value")
            emit_table(tree.gains(rows, value=summed, **options), as_json)
        elif view == "leaves":
            emit_table(tree.leaf_report(rows, by=by, **options), as_json)
        elif as_json:
            emit_json(tree.evaluate(rows, **options).to_dict())
        else:
            emit(str(tree.evaluate(rows, **options)))
        inputs.note_unseen(tree, rows)


@click.command(short_help="Say what changes if one saved tree replaces another.")
@click.argument("old", type=inputs.FILE)
@click.argument("new", type=inputs.FILE)
@inputs.files_argument
@click.option("--moves", is_flag=True, help="A row for each pair of leaves that share rows, the weightiest first.")
@inputs.positive_option
@inputs.weight_options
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
    tree, other, weighted = inputs.open_tree(old), inputs.open_tree(new), inputs.chosen_weight(weight, unweighted)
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


@click.command("explain-change", short_help="Say why a rate or a mean moved between two periods.")
@inputs.model_argument
@click.argument("before")
@click.argument("after")
@click.option("--leaves", is_flag=True, help="A row for each leaf, the largest part of the change first.")
@inputs.truth_option
@inputs.positive_option
@inputs.weight_options
@as_json
@inputs.csv_options
def explain_change(
    model: Path,
    before: str,
    after: str,
    leaves: bool,
    target: str | None,
    positive: str | None,
    weight: str | None,
    unweighted: bool,
    as_json: bool,
    csv: inputs.CsvOptions,
) -> None:
    """Divide the change from BEFORE to AFTER, each a file, glob or folder, among the rules of the tree in MODEL.

    \b
    Examples:
      pltree explain-change model.json may.parquet june.parquet
      pltree explain-change model.json '2025/*.csv' '2026/*.csv' --leaves --json
    """
    tree, weighted = inputs.open_tree(model), inputs.chosen_weight(weight, unweighted)
    (earlier, truth), (later, _) = (inputs.open_labelled(tree, [files], csv, target) for files in (before, after))
    with reading([before, after]):
        found = tree.explain_change(earlier, later, positive=positive, target=truth, weight=weighted)
    if leaves:
        emit_table(found.leaves, as_json)
    elif as_json:
        emit_json(found.to_dict())
    else:
        emit(str(found).replace("in .leaves", "with --leaves"))
