"""Read a batch as training read its rows, check its schema and the spelling of its categories, and add a score."""

from dataclasses import dataclass
from typing import Any

import polars as pl
import polars.selectors as cs

from pltree.columns import column, has_values, is_text
from pltree.errors import PltreeError, listing, require_columns
from pltree.export.exact import accepted
from pltree.source import Data, Dtypes, origin_of, reading, scan, with_levels
from pltree.source.columnar import unreadable_columns
from pltree.source.csv.values import respelled
from pltree.tree.model import CsvOptions, Feature, Model

MOST_NEAR_MISSES = 0.01  # as a share of a column's values
EXAMPLES = 5
FEW_ROWS = 100  # which take less time to look up than a query takes to plan


def with_score(model: Model, data: Data, score: pl.Expr, name: str) -> Any:
    """A LazyFrame stays lazy. Anything else comes back as a DataFrame."""
    rows, schema = read_batch(model, data, verbatim=True)
    check_schema(model, schema)
    if name in schema:
        raise PltreeError(f"The frame already has a column {name!r}. Give the new one another, with name=.")
    if isinstance(data, pl.LazyFrame):
        return rows.with_columns(score.alias(name))
    with reading(data):
        unreadable = unreadable_columns(schema)
        frame = (rows.drop(cs.by_name(unreadable)) if unreadable else rows).collect()
        require_exact_spelling(unseen_values(model, frame))
        return frame.lazy().with_columns(score.alias(name)).collect(engine="streaming")


def scorable(
    model: Model, data: Data, dtypes: Dtypes | None = None, *, refuse_near_misses: bool = False
) -> tuple[pl.LazyFrame, pl.Schema]:
    """`read_batch`, checked. To `refuse_near_misses` takes a pass over the columns of text that the tree uses."""
    rows, schema = read_batch(model, data, dtypes)
    check_schema(model, schema)
    if refuse_near_misses:
        with reading(data):
            require_exact_spelling(unseen_values(model, rows))
    return rows, schema


def read_batch(
    model: Model, data: Data, dtypes: Dtypes | None = None, *, verbatim: bool = False, csv: CsvOptions | None = None
) -> tuple[pl.LazyFrame, pl.Schema]:
    """The rows and their schema.

    A CSV is read with the options of training, unless `csv` is given. `dtypes` says how to read its columns other
    than the features, and with `verbatim` all the rest stay as they were typed.
    """
    wanted, csv = {**(dtypes or {}), **feature_dtypes(model)}, csv or model.training.csv
    with reading(data):
        rows = scan(data, dtypes=wanted, verbatim=verbatim, csv=csv, index=True)
        schema = rows.collect_schema()
        # A writer must make up a dtype for a column that is all missing, as pandas does with Float64.
        if blank := [f for f in _of_another_dtype(model, schema) if _is_blank(rows, schema, f.name)]:
            rows = rows.with_columns(pl.lit(None, feature.dtype).alias(feature.name) for feature in blank)
            schema = rows.collect_schema()
    if csv and csv.has_header is False and origin_of(rows).csv:
        purpose = "columns without a header are known by their places, so a file needs all those of training"
        require_columns(model.feature, schema.names(), purpose)
    return rows, schema


def feature_dtypes(model: Model) -> Dtypes:
    """A CSV has no dtypes of its own, so those of training say how to read it."""
    return {feature.name: with_levels(feature.dtype, feature.categories) for feature in model.used_features}


def check_schema(model: Model, schema: pl.Schema) -> None:
    """Refuse a frame that the tree cannot score, naming every bad column."""
    if problems := schema_problems(model, schema):
        lines = [problem for name, problem in problems.items() if name in schema]
        if absent := [name for name in problems if name not in schema]:
            lines.insert(0, f"No column {listing(absent, 100)}. The columns are {listing(schema, 100)}.")
        raise PltreeError("\n  ".join(["The tree cannot score this frame.", *lines]))


def schema_problems(model: Model, schema: pl.Schema) -> dict[str, str]:
    """A sentence for each used feature that is absent or has a dtype that the tree cannot test."""
    absent = {f.name: f"There is no column {f.name!r}." for f in model.used_features if f.name not in schema}
    return absent | {
        f.name: f"Column {f.name!r} is {schema[f.name]!r}, but held {accepted(f.dtype)[1]} in training. Cast it first."
        for f in _of_another_dtype(model, schema)
    }


def _of_another_dtype(model: Model, schema: pl.Schema) -> list[Feature]:
    return [
        feature
        for feature in model.used_features
        if (dtype := schema.get(feature.name, pl.Null())) not in (feature.dtype, pl.Null)
        and not cs.expand_selector({"column": dtype}, accepted(feature.dtype)[0])
    ]


def _is_blank(rows: pl.LazyFrame, schema: pl.Schema, name: str) -> bool:
    return name not in unreadable_columns(schema) and not has_values(rows, name)


@dataclass(frozen=True)
class Unseen:
    feature: str
    values: int  # all that are not missing
    rows: int  # those that training never saw
    examples: list[str]  # the most frequent
    near_misses: int  # rows that differ from one category only in letter case, spaces or a final .0
    respellings: dict[str, str]  # the most frequent of those, each with its category


def unseen_values(model: Model, rows: pl.DataFrame | pl.LazyFrame) -> list[Unseen]:
    """For each used feature of text that has any. A LazyFrame is run once, or twice if there are some."""
    schema = rows.collect_schema()
    features = [feature for feature in model.used_features if _may_be_unseen(feature, schema.get(feature.name))]
    if not features:
        return []
    if isinstance(rows, pl.DataFrame) and rows.height <= FEW_ROWS:
        counts = [len(set(rows[feature.name]) - {None, *feature.categories}) for feature in features]
    else:
        counts = [*rows.lazy().select(_is_unseen(f).sum() for f in features).collect(engine="streaming").row(0)]
    return [_described(feature, rows.lazy()) for feature, count in zip(features, counts, strict=True) if count]


def require_exact_spelling(unseen: list[Unseen]) -> None:
    """The expression matches text exactly, so it would send these rows where it sends unknown categories."""
    problems = []
    for found in unseen:
        if found.near_misses > MOST_NEAR_MISSES * found.values:
            given, known = next(iter(found.respellings.items()))
            problems.append(
                f"Column {found.feature!r} has {given!r} where training had {known!r}, and {found.near_misses:,} of "
                f"its {found.values:,} values differ only in such ways. Spell them as in training, as with "
                f"pl.col({found.feature!r}).replace({found.respellings!r})."
            )
    if problems:
        raise PltreeError("\n  ".join(["The tree would take known categories for new ones.", *problems]))


def suspicion(model: Model) -> pl.Expr:
    """A score for each row, by which a report can tell within its own pass whether to look for near misses.

    If the scores sum to no more than 0, no column has enough unseen text to be refused.
    """
    unseen = [_is_unseen(feature) for feature in model.used_features if _may_be_unseen(feature, pl.String())]
    any_unseen = pl.any_horizontal(False, *unseen)  # null for a row that lacks some values and has no unseen one
    return pl.when(any_unseen).then(1.0).when(~any_unseen).then(-MOST_NEAR_MISSES)


def _may_be_unseen(feature: Feature, dtype: pl.DataType | None) -> bool:
    if not (is_text(feature.dtype) and is_text(dtype) and feature.categories):
        return False
    return not (isinstance(dtype, pl.Enum) and set(dtype.categories) <= set(feature.categories))


def _is_unseen(feature: Feature) -> pl.Expr:
    known = pl.Series(feature.categories, dtype=pl.String)
    return ~column(feature.name).cast(pl.String).is_in(known.implode())


def _described(feature: Feature, rows: pl.LazyFrame) -> Unseen:
    unseen = pl.when(_is_unseen(feature)).then(column(feature.name).cast(pl.String))
    counts = rows.group_by(value=unseen).agg(rows=column(feature.name).count().cast(pl.Int64))
    everything = counts.collect(engine="streaming")
    new = everything.drop_nulls("value").sort("rows", "value", descending=[True, False])
    near = new.with_columns(known=respelled(pl.col("value"), pl.Series(feature.categories))).drop_nulls("known")
    return Unseen(
        feature=feature.name,
        values=int(everything["rows"].sum()),
        rows=int(new["rows"].sum()),
        examples=new["value"].head(EXAMPLES).to_list(),
        near_misses=int(near["rows"].sum()),
        respellings=dict(near.select("value", "known").head(EXAMPLES).rows()),
    )
