"""Add a score to a frame, after a check of its schema."""

from typing import Any

import polars as pl
import polars.selectors as cs

from pltree.errors import PltreeError, listing
from pltree.export.keys import accepted
from pltree.source import Data, Dtypes, reading, scan, with_levels
from pltree.tree.model import Model


def with_score(model: Model, data: Data, score: pl.Expr, name: str) -> Any:
    """A LazyFrame stays lazy. Anything else comes back as a DataFrame."""
    rows, schema = scorable(model, data)
    if name in schema:
        raise PltreeError(f"The frame already has a column {name!r}. Give the new one another, with name=.")
    scored = rows.with_columns(score.alias(name))
    with reading(data):
        return scored if isinstance(data, pl.LazyFrame) else scored.collect()


def scorable(model: Model, data: Data, dtypes: Dtypes | None = None) -> tuple[pl.LazyFrame, pl.Schema]:
    """The rows and their checked schema. `dtypes` says how to read columns of a CSV other than the features."""
    with reading(data):
        rows = scan(data, dtypes={**(dtypes or {}), **feature_dtypes(model)}, index=True)
        schema = rows.collect_schema()
    check_schema(model, schema)
    return rows, schema


def feature_dtypes(model: Model) -> Dtypes:
    """A CSV has no dtypes of its own, so those of training say how to read it."""
    return {feature.name: with_levels(feature.dtype, feature.categories) for feature in model.used_features}


def check_schema(model: Model, schema: pl.Schema) -> None:
    """Refuse a frame that the tree cannot score, naming every bad column."""
    problems = []
    if absent := [feature.name for feature in model.used_features if feature.name not in schema]:
        problems.append(f"No column {listing(absent, 100)}. The columns are {listing(schema, 100)}.")
    for feature in model.used_features:
        dtype = schema.get(feature.name, pl.Null())
        fitting, words = accepted(feature.dtype)
        if dtype != pl.Null and not cs.expand_selector({"column": dtype}, fitting):
            problems.append(f"Column {feature.name!r} is {dtype!r}, but held {words} in training. Cast it first.")
    if problems:
        raise PltreeError("\n  ".join(["The tree cannot score this frame.", *problems]))
