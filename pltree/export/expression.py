"""What each leaf answers, in the order of `model.leaves`, and that answer for each row as a Polars expression."""

import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import polars as pl

from pltree.errors import PltreeError, listing
from pltree.export.routing import by_leaf, once
from pltree.tree.classes import class_index, class_names, decide, positive_index, require_classes
from pltree.tree.model import TIE, Model, Node
from pltree.tree.values import to_series


def leaf_ids(model: Model) -> pl.Series:
    return pl.Series([leaf.id for leaf in model.leaves], dtype=pl.Int64)


def probabilities(model: Model) -> pl.DataFrame:
    """A column for each class."""
    require_classes(model)
    columns = zip(*(leaf.estimate for leaf in model.leaves), strict=True)
    return pl.DataFrame(dict(zip(class_names(model), columns, strict=True))).cast(pl.Float64)


def quantiles(model: Model, level: float) -> pl.Series:
    at = quantile_index(model, level)
    return pl.Series([leaf.quantiles[at] for leaf in model.leaves], dtype=pl.Float64)


def quantile_index(model: Model, level: float) -> int:
    """The position of a level among those that the tree keeps. 1 - 0.95 finds 0.05."""
    levels = model.target.quantiles
    if not levels:
        raise PltreeError("This tree keeps no quantiles. Fit a regression with some, as in quantiles=[0.05, 0.95].")
    for at, kept in enumerate(levels):
        if isinstance(level, Real) and math.isclose(level, kept, rel_tol=TIE):
            return at
    raise PltreeError(f"This tree keeps the quantiles {listing(levels)}, not {level!r}. Choose one, or fit again.")


def node_predictions(model: Model, nodes: Sequence[Node]) -> pl.Series:
    dtype = pl.Float64() if model.target.task == "regression" else model.target.dtype
    return to_series([model.prediction(node) for node in nodes], dtype).alias("prediction")


def predictions(model: Model, positive: Any, threshold: float | None) -> pl.Series:
    """By the tree's own decision, or by this threshold in its place."""
    if threshold is not None:
        model = decide(model, threshold=threshold, positive=positive)
    elif positive is not None:
        positive_index(model, positive)
        raise PltreeError("positive= needs a threshold= too: the probability from which that class is predicted.")
    return node_predictions(model, model.leaves)


def prediction_expr(
    model: Model, *, positive: Any = None, threshold: float | None = None, form: str = "auto"
) -> pl.Expr:
    return _column(model, "prediction", form, predictions, positive, threshold)


def probability_expr(model: Model, label: Any = None, *, form: str = "auto") -> pl.Expr:
    return _column(model, "probability", form, _probability, label)


def quantile_expr(model: Model, level: float, *, form: str = "auto") -> pl.Expr:
    kept = model.target.quantiles[quantile_index(model, level)]
    return _column(model, f"quantile_{kept}", form, quantiles, kept)


def leaf_expr(model: Model, *, form: str = "auto") -> pl.Expr:
    return _column(model, "leaf", form, leaf_ids)


def node_filter(model: Model, node: int) -> pl.Expr:
    if node not in model.node:
        raise PltreeError(f"This tree has no node {node!r}. tree.nodes() lists them.")
    return _column(model, "reached", "auto", _is_below, node)


def _column(model: Model, name: str, form: str, answers: Callable[..., pl.Series], *options: Any) -> pl.Expr:
    def build() -> pl.Expr:
        return by_leaf(model, answers(model, *options), form).alias(name)

    return once(model, repr((name, form, options)), build)


def _probability(model: Model, label: Any) -> pl.Series:
    chances = probabilities(model)
    return chances.to_struct() if label is None else chances.to_series(class_index(model, label))


def _is_below(model: Model, node: int) -> pl.Series:
    return pl.Series([at in model.leaf_spans[node] for at in range(len(model.leaves))])
