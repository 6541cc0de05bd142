"""`pltree predict`."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import polars as pl

from pltree.atomic import replacing
from pltree.cli import inputs
from pltree.cli.output import check_destination, emit, note
from pltree.cli.signals import interruptibly, stopping_cleanly
from pltree.columns import column
from pltree.errors import PltreeError, listing, require_columns
from pltree.export.scoring import check_schema, feature_dtypes
from pltree.source import reading
from pltree.source.paths import FORMATS


@click.command(short_help="Score files with a saved tree.")
@inputs.model_argument
@inputs.files_argument
@click.option(
    "-o", "--output", type=inputs.FILE, help="A .parquet, .arrow, .csv or .tsv file.  [default: CSV on stdout]"
)
@click.option("--proba", is_flag=True, help="Add probability_CLASS for each class, or for --positive alone.")
@click.option("--leaf", is_flag=True, help="Add the leaf's id.")
@click.option("--rule", is_flag=True, help="Add the leaf's rule, in words.")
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
    if positive is not None and threshold is None and not proba:
        raise PltreeError("--positive goes with --threshold or --proba.")
    tree = inputs.open_tree(model)
    # From CSV to CSV, the columns that the tree does not need are copied as typed: +44 or 1.10 is not rewritten.
    typed = output is not None and FORMATS.get(output.suffix.lower()) != "CSV"
    rows = inputs.open_data(files, csv, dtypes=feature_dtypes(tree.model), infer_schema=typed, index=True)
    schema = rows.collect_schema()
    check_schema(tree.model, schema)
    kept = inputs.split_names(keep, schema.names()) or schema.names()
    require_columns(kept, schema.names(), "given in --keep")

    scores = [tree.expr(positive=None if threshold is None else positive, threshold=threshold).alias(name)]
    if proba and positive is not None:
        scores.append(tree.proba_expr(positive).alias(f"probability_{positive}"))
    elif proba:
        scores.append(tree.proba_expr().name.prefix_fields("probability_").struct.unnest())
    if leaf:
        scores.append(tree.leaf_expr())
    if rule:
        scores.append(tree.rule_expr())
    names = [*kept, *(added for score in scores for added in rows.select(score).collect_schema())]
    if clashes := [clash for clash, count in Counter(names).items() if count > 1]:
        raise PltreeError(f"The output would have {listing(clashes)} twice. Use --name, or --keep other columns.")
    scored = rows.select(*map(column, kept), *scores)

    with stopping_cleanly():
        if output is None:
            with reading(files):
                _print(_flat(scored))
            return
        sink = _sink(scored, output)
        with replacing(output) as draft, reading(files):
            interruptibly(lambda: sink(draft))
    note(f"Wrote {output}.")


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
            return partial(_flat(scored).sink_csv, separator="\t" if ending == ".tsv" else ",")
    raise PltreeError(f"Cannot tell the format of {str(output)!r}. End it in .parquet, .arrow, .csv or .tsv.")


def _flat(scored: pl.LazyFrame) -> pl.LazyFrame:
    schema = scored.collect_schema()
    if unfit := [name for name, dtype in schema.items() if dtype.is_nested() or dtype in (pl.Binary, pl.Duration)]:
        raise PltreeError(f"CSV cannot hold {listing(unfit)}. Write a .parquet file, or --keep other columns.")
    return scored
