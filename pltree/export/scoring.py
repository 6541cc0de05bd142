"""Add a score to a frame, after a check of its schema."""

from typing import Any

import polars as pl

from pltree.errors import PltreeError, require_columns
from pltree.source import Data, scan
from pltree.tree.model import Model


def with_score(model: Model, data: Data, score: pl.Expr, name: str) -> Any:
    rows = scan(data)
    schema = rows.collect_schema()
    check_schema(model, schema)
    if name in schema:
        raise PltreeError(f"The frame already has a column {name!r}. Choose another with name=.")
    scored = rows.with_columns(score.alias(name))
    return scored if isinstance(data, pl.LazyFrame) else scored.collect()


def check_schema(model: Model, schema: pl.Schema) -> None:
    require_columns((feature.name for feature in model.used_features), schema.names(), "used by the tree")
