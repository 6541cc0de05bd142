"""The one figure that a report follows through the tree: a class's rate, or the mean."""

from typing import Any

import polars as pl

from pltree.tree.classes import class_names, positive_index
from pltree.tree.model import Model, Node


def followed(model: Model, positive: Any) -> list[tuple[Node, int]]:
    """Each leaf with a position in `counted`: that of `positive`, else of the second of two classes, else its own."""
    classes = model.target.classes
    if positive is not None or len(classes) == 2:
        at = positive_index(model, positive)
        return [(leaf, at) for leaf in model.leaves]
    return [(leaf, classes.index(model.prediction(leaf)) if classes else 0) for leaf in model.leaves]


def rate_name(model: Model) -> str:
    return "mean" if model.target.task == "regression" else "rate"


def lift(model: Model, node: Node, at: int) -> float | None:
    """The node's rate as a multiple of the overall rate, which means nothing unless that is above 0."""
    overall = model.root.counted[at]
    return node.counted[at] / overall if overall > 0 else None


def observed(model: Model, cells: pl.DataFrame, positive: Any) -> pl.DataFrame:
    """A tally's labelled rows by group and leaf.

    They number `labelled`, with `labelled_weight` and `weight_squares`. The followed figure is `rate` in the leaf
    and `overall` in the whole group. Regression adds the labels' `variance`.
    """
    cells = cells.drop_nulls("label").rename({"rows": "labelled", "weight": "labelled_weight"})
    return _means(model, cells) if model.target.task == "regression" else _rates(model, cells, positive)


def _means(model: Model, cells: pl.DataFrame) -> pl.DataFrame:
    weight = pl.col("labelled_weight")
    bias = pl.col("error") / weight
    mean = bias + pl.Series([model.node[leaf].estimate[0] for leaf in cells["leaf"]], dtype=pl.Float64)
    means = cells.with_columns(rate=mean, variance=(pl.col("squared_error") / weight - bias**2).clip(0))
    return means.with_columns(overall=((pl.col("rate") * weight).sum() / weight.sum()).over("group"))


def _rates(model: Model, cells: pl.DataFrame, positive: Any) -> pl.DataFrame:
    names, weight = class_names(model), pl.col("labelled_weight")
    wanted = [names[at] for _, at in followed(model, positive)]
    ids = [leaf.id for leaf in model.leaves]
    cells = cells.with_columns(wanted=pl.col("leaf").replace_strict(ids, wanted, return_dtype=pl.String))
    rates = cells.group_by("group", "leaf", "wanted").agg(
        pl.sum("labelled", "labelled_weight", "weight_squares"),
        rate=(weight * (pl.col("label") == pl.col("wanted"))).sum() / weight.sum(),
    )
    by_class = cells.group_by("group", wanted="label").agg(weight.sum())
    overall = by_class.select("group", "wanted", overall=weight / weight.sum().over("group"))
    return rates.join(overall, ["group", "wanted"], "left", nulls_equal=True)


def multiple(rate: pl.Expr, overall: pl.Expr) -> pl.Expr:
    """`lift`, as an expression."""
    return pl.when(overall > 0).then(rate / overall)
