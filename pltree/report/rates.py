"""The one figure that a report follows through the tree: a class's rate, events per exposure, or the mean.

It is known in two ways. The `rate` is as observed, with its `events` and an interval from `low` to `high`. The
`estimate` is what the tree predicts, which may be shrunk towards the node's ancestors.
"""

from collections.abc import Sequence
from typing import Any

import polars as pl

from pltree.report.intervals import with_interval
from pltree.tree.classes import class_names, positive_index
from pltree.tree.model import Model, Node

Followed = Sequence[tuple[Node, int]]  # each node with a position in its `counted`


def is_poisson(model: Model) -> bool:
    return model.training.criterion == "poisson"


def rate_name(model: Model) -> str:
    return "rate" if model.target.classes or is_poisson(model) else "mean"


def followed_class(model: Model, positive: Any = None) -> int | None:
    """The position of the class of interest, or None for regression and for many classes of which none is named."""
    is_implied = model.target.positive is not None or len(model.target.classes) == 2
    return positive_index(model, positive) if positive is not None or is_implied else None


def followed(model: Model, positive: Any, nodes: Sequence[Node] | None = None) -> list[tuple[Node, int]]:
    """Each leaf, or each of `nodes`, with the position of the class of interest, else of the class that it predicts."""
    at, classes = followed_class(model, positive), model.target.classes
    nodes = model.leaves if nodes is None else nodes
    if at is None and classes:
        return [(node, classes.index(model.prediction(node))) for node in nodes]
    return [(node, at or 0) for node in nodes]


def in_training(model: Model, nodes: Followed) -> pl.DataFrame:
    """A row for each node: `weight`, `events`, `rate`, `low`, `high`, `estimate` and `lift`.

    After a refit a node may have no rows, and then nothing was observed but its 0 events.
    """
    lines = [
        (
            node.weight,
            node.counted[at],
            node.estimate[at],
            model.root.counted[at],
            _evidence(model, node),
            node.impurity,
        )
        for node, at in nodes
    ]
    schema = dict.fromkeys(["weight", "rate", "estimate", "overall", "evidence", "variance"], pl.Float64)
    figures = pl.DataFrame(lines, schema, orient="row").with_columns(pl.when(pl.col("weight") > 0).then("rate"))
    return _completed(model, figures, model.training.weight is not None)


def observed(model: Model, cells: pl.DataFrame, positive: Any, weighted: bool) -> pl.DataFrame:
    """A tally's labelled rows by `group` and `leaf`: how many are `labelled`, and the columns of `in_training`.

    There is no estimate, and `lift` is against the whole group.
    """
    cells = cells.drop_nulls("label").rename({"rows": "labelled"})
    rates = _rates(model, cells, positive) if model.target.classes else _means(model, cells)
    return _completed(model, rates.with_columns(evidence=pl.col("weight") ** 2 / pl.col("weight_squares")), weighted)


def observed_columns(model: Model) -> list[pl.Expr]:
    """What was observed, under the names that reports give it."""
    name = rate_name(model)
    counts = [pl.col("weight").alias("exposure")] * is_poisson(model) + [pl.col("events")] * (name == "rate")
    bounds = [pl.col(side).alias(f"{name}_{side}") for side in ("low", "high")]
    return [*counts, pl.col("rate").alias(name), *bounds]


def multiple(rate: pl.Expr, overall: pl.Expr) -> pl.Expr:
    """A rate as a multiple of another, which means nothing unless that is above 0."""
    return pl.when(overall > 0).then(rate / overall)


def _evidence(model: Model, node: Node) -> float:
    training = model.training
    if training.exposure is None or training.weights_are_counts:
        return model.evidence(node)
    return node.weight / (training.mean_weight * training.design_effect)


def _completed(model: Model, rates: pl.DataFrame, weighted: bool) -> pl.DataFrame:
    events = pl.col("rate").fill_null(0) * pl.col("weight")
    if rate_name(model) == "mean":
        events = pl.lit(None, pl.Float64)
    elif model.target.classes and not weighted:
        events = events.round().cast(pl.Int64)
    else:
        events = events.round_sig_figs(12)
    return with_interval(model, rates).with_columns(events=events, lift=multiple(pl.col("rate"), pl.col("overall")))


def _means(model: Model, cells: pl.DataFrame) -> pl.DataFrame:
    weight, is_constant = pl.col("weight"), pl.col("lowest") == pl.col("highest")
    bias = pl.col("error") / weight
    mean = bias + pl.Series([model.node[leaf].estimate[0] for leaf in cells["leaf"]], dtype=pl.Float64)
    means = cells.with_columns(
        rate=mean.clip("lowest", "highest"),
        variance=pl.when(is_constant).then(0.0).otherwise((pl.col("squared_error") / weight - bias**2).clip(0)),
    )
    return means.with_columns(overall=((pl.col("rate") * weight).sum() / weight.sum()).over("group"))


def _rates(model: Model, cells: pl.DataFrame, positive: Any) -> pl.DataFrame:
    names, weight = class_names(model), pl.col("weight")
    wanted = [names[at] for _, at in followed(model, positive)]
    ids = [leaf.id for leaf in model.leaves]
    cells = cells.with_columns(wanted=pl.col("leaf").replace_strict(ids, wanted, return_dtype=pl.String))
    rates = cells.group_by("group", "leaf", "wanted").agg(
        pl.sum("labelled", "weight", "weight_squares"),
        rate=(weight * (pl.col("label") == pl.col("wanted"))).sum() / weight.sum(),
    )
    by_class = cells.group_by("group", wanted="label").agg(weight.sum())
    overall = by_class.select("group", "wanted", overall=weight / weight.sum().over("group"))
    return rates.join(overall, ["group", "wanted"], "left", nulls_equal=True)
