"""What a tree says about each row, as one Polars expression."""

from typing import Any

import polars as pl

from pltree.errors import PltreeError
from pltree.export.lookup import lookup
from pltree.export.outputs import leaf_ids, predictions, probabilities
from pltree.export.routing import leaf_position
from pltree.tree.classes import class_index
from pltree.tree.model import Model


def prediction_expr(
    model: Model, *, positive: Any = None, threshold: float | None = None, form: str = "auto"
) -> pl.Expr:
    return by_leaf(model, predictions(model, positive, threshold), form).alias("prediction")


def probability_expr(model: Model, label: Any = None, *, form: str = "auto") -> pl.Expr:
    chances = probabilities(model)
    values = chances.to_struct() if label is None else chances.to_series(class_index(model, label))
    return by_leaf(model, values, form).alias("probability")


def leaf_expr(model: Model, *, form: str = "auto") -> pl.Expr:
    return by_leaf(model, leaf_ids(model), form).alias("leaf")


def node_filter(model: Model, node: int) -> pl.Expr:
    if node not in model.node:
        raise PltreeError(f"This tree has no node {node!r}. tree.nodes() lists them.")
    below = {node}
    for parent in model.nodes:
        if parent.id in below:
            below.update(parent.children)
    return by_leaf(model, pl.Series([leaf.id in below for leaf in model.leaves])).alias("reached")


def by_leaf(model: Model, values: pl.Series, form: str = "auto") -> pl.Expr:
    """Give each row the value of its leaf. `values` are in the order of `model.leaves`."""
    return lookup(values, leaf_position(model, form))
