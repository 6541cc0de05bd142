"""Add a score to a frame, after a check of its schema."""

from typing import Any

import polars as pl
import polars.selectors as cs

from pltree.errors import PltreeError, listing
from pltree.export.keys import accepted
from pltree.source import Data, reading, scan, scoring_dtypes
from pltree.tree.model import Model


def with_score(model: Model, data: Data, score: pl.Expr, name: str) -> Any:
    """A LazyFrame stays lazy. Anything else comes back as a DataFrame."""
    with reading(data):
        rows = scan(data, dtypes=scoring_dtypes(model), index=True)
        schema = rows.collect_schema()
        check_schema(model, schema)
        if name in schema:
            raise PltreeError(f"The frame already has a column {name!r}. Give the new one another, with name=.")
        scored = rows.with_columns(score.alias(name))
        return scored if isinstance(data, pl.LazyFrame) else scored.collect()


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
