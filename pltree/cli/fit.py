"""`pltree fit` and `edit`, and the flags that steer a tree, such as `--round-to amount=500`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from csv import reader
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import click
import polars as pl

import pltree
from pltree.cli import common
from pltree.cli.common import describe, emit_result, note
from pltree.errors import PltreeError, import_extra
from pltree.fitted import Tree, load
from pltree.learn.options import Pruning
from pltree.source import is_files, reading, scan
from pltree.source.paths import named_format
from pltree.tree.model import Algorithm, Criterion, Task, WeightType
from pltree.validation import cross_validate, for_fit_alone, train_test_split

Dtypes = Mapping[str, pl.DataType]
EXAMPLES = {"monotone": "duration=1 or age=-1", "round_to": "amount=500", "cuts": "duration=12,24,36"}


def rows_or_share(text: str) -> float:
    return int(text) if text.isdecimal() else float(text)


def bins(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def class_weights(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> Any:
    return "balanced" if given == ("balanced",) else _by_class(given, "'balanced', or CLASS=WEIGHT")


def class_costs(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> Any:
    return _by_class(given, "CLASS=COST")


def _by_class(given: tuple[str, ...], form: str) -> dict[str, float] | None:
    try:
        return {label: float(number) for label, number in (text.rsplit("=", 1) for text in given)} or None
    except ValueError:
        raise click.BadParameter(f"give {form} once for each class, as in yes=5.") from None


@click.command(short_help="Train a tree and print it.")
@common.files_argument
@click.option("-t", "--target", required=True, help="What to predict: a column, or SQL such as 'delay > 15'.")
@click.option("-o", "--output", type=common.FILE, help="Save the model to this JSON file.")
@click.option("--features", multiple=True, metavar="COLUMNS", help="Use only these: a,b or repeated.  [default: all]")
@click.option("--exclude", multiple=True, metavar="COLUMNS", help="Leave these out.")
@click.option("--nominal", multiple=True, metavar="COLUMNS", help="Treat these as categories, such as integer codes.")
@click.option("--task", type=click.Choice(get_args(Task)), help="Needed for an integer target.")
@click.option("--weight", metavar="COLUMN", help="Row weights.")
@click.option(
    "--weight-type",
    type=click.Choice(get_args(WeightType)),
    help="What a weight means.  [default: frequency or sampling, by the rows]",
)
@click.option("--class-weight", multiple=True, callback=class_weights, help="'balanced', or CLASS=WEIGHT repeated.")
@click.option(
    "--exposure", metavar="COLUMN", help="Such as years insured. The tree predicts the target for one unit of it."
)
@click.option("--treatment", help="Who was treated, at random: a column or SQL. The tree predicts the effect.")
@common.positive_option
@click.option(
    "--monotone", multiple=True, metavar="FEATURE=1|-1", help="The estimate never falls (1) or rises (-1) with it."
)
@click.option(
    "--round-to", multiple=True, metavar="FEATURE=STEP", help="Its thresholds are multiples, as of 500 or 1mo."
)
@click.option("--cuts", multiple=True, metavar="FEATURE=A,B", help="The only thresholds that it may have.")
@click.option("--start", metavar="FEATURE[=AT]|MODEL", help="Dictate the first split, or grow on from a .json model.")
@click.option("--quantiles", multiple=True, metavar="LEVELS", help="Keep these in each leaf, such as 0.05,0.95.")
@click.option("--test-size", type=float, metavar="SHARE", help="Hold out this share of rows, and report on them.")
@click.option("--stratify", is_flag=True, help="Give each class the same share of the held-out rows.")
@click.option("--folds", type=int, metavar="K", help="Also cross-validate: K more fits, each tested on other rows.")
@click.option("--order-by", metavar="COLUMN", help="Validate and test on the latest rows by this column.")
@click.option("--group-by", metavar="COLUMN", help="Validate and test on whole groups.")
@click.option("--validation", multiple=True, metavar="FILES", help="Choose the tree's size on these rows.")
@click.option("--algorithm", type=click.Choice(get_args(Algorithm)), help="Presets the options below.  [default: auto]")
@click.option("--criterion", type=click.Choice(get_args(Criterion)), help="How a split is scored.")
@click.option("--power", type=float, help="Of the tweedie criterion, between 1 and 2.  [default: 1.5]")
@click.option("--multiway/--no-multiway", default=None, help="One branch for each category.")
@click.option("--discretize", type=int, metavar="K", help="Cut each continuous feature into K intervals.")
@click.option("--max-depth", type=int, help="The root has depth 0.")
@click.option("--max-leaves", type=int, help="Keep the splits that lower the loss most.")
@click.option("--min-samples-split", type=rows_or_share, metavar="N", help="Rows to split a node; 0.01 is a share.")
@click.option("--min-samples-leaf", type=rows_or_share, metavar="N", help="Rows in each leaf; 0.01 is a share.")
@click.option("--min-gain", type=float, help="The least gain for a split.")
@click.option("--max-bins", type=bins, metavar="N|exact", help="Candidate thresholds for each feature.")
@click.option("--prune", type=click.Choice(get_args(Pruning)), help="How the tree's size is chosen.")
@click.option("--ccp-alpha", type=float, help="Prune with this cost-complexity alpha.")
@click.option("--lookahead/--no-lookahead", default=None, help="Judge a split by the best splits below it too.")
@click.option("--seed", type=int, help="For folds and held-out rows.  [default: fixed]")
@click.option("--memory-limit", metavar="SIZE", help="Such as 500MB. Past it, encoded rows go to disk.")
@click.option("--temp-dir", type=click.Path(file_okay=False), help="Where they go.")
@click.option("--client", metavar="ADDRESS", help="Train on the Dask cluster with this scheduler.")
@click.option("--progress/--no-progress", default=None, help="A bar on stderr.  [default: in a terminal]")
@common.as_json
@common.csv_options
def fit(
    files: tuple[str, ...],
    target: str,
    output: Path | None,
    test_size: float | None,
    stratify: bool,
    folds: int | None,
    as_json: bool,
    csv: common.CsvOptions,
    **given: Any,
) -> None:
    """Train a tree on FILES, and print it. FILES are Parquet, Arrow or CSV files, globs or folders.

    \b
    Examples:
      pltree fit data/penguins.parquet --target species
      pltree fit data/penguins.parquet --target sex --test-size 0.25 -o model.json
      pltree fit data/flights.parquet --target 'arr_delay > 15' --features hour,carrier,origin --max-leaves 10
      pltree fit data/penguins.parquet --target sex --start species --round-to body_mass_g=250
    """
    options = {name: value for name, value in given.items() if value not in (None, ())}
    if stratify and test_size is None:
        raise PltreeError("--stratify is about the held-out rows. Give --test-size too.")
    _check_destination(output, [*files, *given["validation"]])

    nominal, spelled = [*given["nominal"], *common.split_names(given["nominal"], [])], common.spelling(files, csv)
    with reading(files):
        rows = scan(files, nominal=nominal, target=target, csv=spelled)
        schema = rows.collect_schema()
    truth = common.column_or_sql(target, rows, "the target")
    options["treatment"] = common.column_or_sql(given["treatment"], rows, "the treatment")
    for name in options.keys() & {"features", "exclude", "nominal"}:
        options[name] = common.split_names(options[name], schema.names())
    options |= _steering(options, schema)
    if isinstance(options.get("start"), Tree):
        _check_destination(output, [given["start"]])
    # As paths, Parquet files can be read by Dask's workers, and a damaged one can be named.
    train, test = files if is_files(files) else rows, None
    if test_size is not None:
        split = {name: options[name] for name in options.keys() & {"order_by", "group_by", "seed"}}
        train, test = train_test_split(train, test_size=test_size, stratify=truth if stratify else None, **split)

    with ExitStack() as stack:
        if "client" in options:
            options["client"] = stack.enter_context(import_extra("distributed", "dask").Client(options["client"]))
        validated = None if folds is None else cross_validate(train, truth, folds, **options)
        tree = pltree.fit(train, truth, **(options if test is None and folds is None else for_fit_alone(options)))
    tree = _with_sql(tree, None if isinstance(truth, str) else target, given["treatment"])
    _save(tree, output)

    evaluation = None if test is None else tree.evaluate(test, weight=options.get("weight"))
    if as_json:
        results = {"cross_validation": validated, "test": evaluation}
        emit_result(describe(tree) | {name: result for name, result in results.items() if result}, as_json)
    else:
        parts = [tree, validated, evaluation and f"On the held-out rows\n{evaluation}"]
        emit_result("\n\n".join(str(part) for part in parts if part), as_json)


@click.command(short_help="Change a saved tree: its nodes, its counts or its decision.")
@common.model_argument
@click.argument("files", nargs=-1)
@click.option("-o", "--output", type=common.FILE, help="Save the edited model to this JSON file.")
@click.option("--collapse", type=int, multiple=True, metavar="NODE", help="Make this node a leaf. Needs no FILES.")
@click.option(
    "--split",
    type=(int, str),
    multiple=True,
    metavar="NODE FEATURE[=AT]",
    help="Split this node at a threshold, with the values a,b going left, or else at the feature's best.",
)
@click.option("--refit", is_flag=True, help="Keep the rules, and take counts and estimates from FILES.")
@common.threshold_option
@click.option("--costs", multiple=True, callback=class_costs, metavar="CLASS=COST", help="Of getting each class wrong.")
@common.positive_option
@common.truth_option
@common.as_json
@common.csv_options
def edit(
    model: Path,
    files: tuple[str, ...],
    output: Path | None,
    collapse: tuple[int, ...],
    split: tuple[tuple[int, str], ...],
    refit: bool,
    threshold: float | None,
    costs: dict[str, float] | None,
    positive: str | None,
    target: str | None,
    as_json: bool,
    csv: common.CsvOptions,
) -> None:
    """Edit the tree in MODEL, and print the result. `pltree show --nodes` lists the nodes.

    Collapses come first, and then splits, each in the order given. A split counts the whole tree anew on FILES.
    --threshold or --costs saves a decision in the model, which every other command then follows.

    \b
    Examples:
      pltree edit model.json --collapse 4 -o edited.json
      pltree edit model.json loans.parquet --split 3 amount=5000 -o edited.json
      pltree edit model.json this_year.parquet --refit -o refitted.json
      pltree edit model.json --positive bad --threshold 0.25 -o policy.json
    """
    needs_rows, decides = bool(split or refit), (threshold, costs, positive) != (None, None, None)
    if not (collapse or needs_rows or decides):
        raise PltreeError("Say what to change, with --collapse, --split, --refit, --threshold or --costs.")
    if needs_rows and not files:
        raise PltreeError("--split and --refit count rows. Give the files after the model.")
    if not needs_rows and (files or target or csv):
        raise PltreeError(
            f"{'--collapse' if collapse else 'A decision'} reads no rows. Leave the files out, or add --refit."
        )
    _check_destination(output, [model, *files])

    tree = load(model)
    if decides:
        tree = tree.decide(threshold=threshold, costs=costs, positive=positive)
    for node in collapse:
        tree = tree.collapse(node)
    if needs_rows:
        dtypes = {feature.name: feature.dtype for feature in tree.model.features}
        splits = [(node, *_feature_and_place(text, dtypes)) for node, text in split]
        new = {name: dtypes[name] for _, name, _ in splits if name in dtypes}
        rows, truth = common.open_labelled(tree, files, csv, target, also=new)
        with reading(files):
            for node, feature, at in splits:
                tree = tree.split(node, feature, rows, at, target=truth)
            if not splits:
                tree = tree.refit(rows, target=truth)
    _save(tree, output)
    if output is None:
        note("Nothing was saved. To keep this tree, give --output.")
    emit_result(tree, as_json)


def _check_destination(output: Path | None, read: Sequence[str | Path]) -> None:
    if output and named_format(output):
        raise PltreeError(f"The model is JSON, but {str(output)!r} is named like data. Use a name such as model.json.")
    common.check_destination(output, read)


def _save(tree: Tree, output: Path | None) -> None:
    if output:
        tree.save(output)
        note(f"Saved the model to {output}.")


def _with_sql(tree: Tree, target_sql: str | None, treatment: str | None) -> Tree:
    """A model file cannot hold a Polars expression, but it can hold the SQL that one was made from."""
    target = replace(tree.model.target, sql=target_sql)
    if treatment and target.experiment and target.experiment.is_expression:
        target = replace(target, experiment=replace(target.experiment, treatment=treatment, sql=treatment))
    return replace(tree, model=replace(tree.model, target=target))


def _steering(given: Mapping[str, Any], dtypes: Dtypes) -> dict[str, Any]:
    """Those of the `given` options that steer, parsed. The library checks what they mean."""
    parsers: dict[str, Callable[[str], Any]] = {"monotone": _number, "round_to": str, "cuts": _listed}
    options: dict[str, Any] = {
        option: {name: parse(text) for name, text in _by_feature(option, given[option], dtypes).items()}
        for option, parse in parsers.items()
        if option in given
    }
    if "quantiles" in given:
        options["quantiles"] = [_number(level) for text in given["quantiles"] for level in _listed(text)]
    if "start" in given:
        name, at = _feature_and_place(given["start"], dtypes)
        is_model = name not in dtypes and given["start"].lower().endswith(".json")
        options["start"] = load(given["start"]) if is_model else (name, at)
    return options


def _feature_and_place(text: str, dtypes: Dtypes) -> tuple[str, Any]:
    """From `amount`, `amount=5000` or `plan=gold,silver`. The place is None where the learner is to choose."""
    name, place = _named(text, dtypes)
    if place is None:
        return name, None
    values: list[Any] = _listed(place)
    if dtypes.get(name) == pl.Boolean:
        values = [{"true": True, "false": False}.get(value.lower(), value) for value in values]
    return name, values[0] if len(values) == 1 else values


def _by_feature(option: str, texts: Sequence[str], dtypes: Dtypes) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts:
        name, value = _named(text, dtypes)
        if not value or "=" in value or name in found:
            raise PltreeError(f"Give {option}= once for each feature, as in {EXAMPLES[option]}. It got {text!r}.")
        found[name] = value
    return found


def _named(text: str, dtypes: Dtypes) -> tuple[str, str | None]:
    """Split at `=`, though a column's name may have one too."""
    names = [name for name in dtypes if text == name or text.startswith(f"{name}=")]
    name = max(names, key=len, default=text.partition("=")[0])
    return name, None if text == name else text[len(name) + 1 :]


def _listed(text: str) -> list[str]:
    """A value that holds a comma goes in double quotes."""
    return next(reader([text], skipinitialspace=True))


def _number(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text  # which the library refuses, with the values that it takes
