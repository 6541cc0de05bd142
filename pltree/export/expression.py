"""What a tree says about each row, as one Polars expression."""

from collections.abc import Callable
from typing import Any

import polars as pl

from pltree.errors import PltreeError
from pltree.export import outputs
from pltree.export.routing import by_leaf, once
from pltree.tree.classes import class_index
from pltree.tree.model import Model


def prediction_expr(
    model: Model, *, positive: Any = None, threshold: float | None = None, form: str = "auto"
) -> pl.Expr:
    return _column(model, "prediction", form, outputs.predictions, positive, threshold)


def probability_expr(model: Model, label: Any = None, *, form: str = "auto") -> pl.Expr:
    return _column(model, "probability", form, _probability, label)


def quantile_expr(model: Model, level: float, *, form: str = "auto") -> pl.Expr:
    kept = model.target.quantiles[outputs.quantile_index(model, level)]
    return _column(model, f"quantile_{kept}", form, outputs.quantiles, kept)


def leaf_expr(model: Model, *, form: str = "auto") -> pl.Expr:
    return _column(model, "leaf", form, outputs.leaf_ids)


def node_filter(model: Model, node: int) -> pl.Expr:
    if node not in model.node:
        raise PltreeError(f"This tree has no node {node!r}. tree.nodes() lists them.")
    return _column(model, "reached", "auto", _is_below, node)


def _column(model: Model, name: str, form: str, answers: Callable[..., pl.Series], *options: Any) -> pl.Expr:
    def build() -> pl.Expr:
        return by_leaf(model, answers(model, *options), form).alias(name)

    return once(model, repr((name, form, options)), build)


def _probability(model: Model, label: Any) -> pl.Series:
    chances = outputs.probabilities(model)
    return chances.to_struct() if label is None else chances.to_series(class_index(model, label))


def _is_below(model: Model, node: int) -> pl.Series:
    below = {node}
    for parent in model.nodes:
        if parent.id in below:
            below.update(parent.children)
    return pl.Series([leaf.id in below for leaf in model.leaves])
