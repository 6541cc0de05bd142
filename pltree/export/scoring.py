"""Read a batch as training read its rows, check it, and add a score."""

from typing import Any

import polars as pl
import polars.selectors as cs

from pltree.errors import PltreeError, listing, require_columns
from pltree.export.dtypes import accepted
from pltree.export.unseen import require_exact_spelling, unseen_values
from pltree.source import Data, Dtypes, origin_of, reading, scan, with_levels
from pltree.source.schema import has_values
from pltree.source.unreadable import unreadable_columns
from pltree.tree.model import CsvOptions, Feature, Model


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
