"""The one figure that a report follows through the tree: a class's rate, events per exposure, or the mean.

It is known in two ways. The `rate` is as observed, with its `events` and a 95% interval from `low` to `high`, which
rests on so many `effective` rows, or on so much exposure. The `estimate` is what the tree predicts, which may be
shrunk towards the node's ancestors.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import polars as pl

from pltree.tree.classes import class_names, positive_index
from pltree.tree.model import Model, Node

TAIL = 0.025
Z = NormalDist().inv_cdf(1 - TAIL)
MANY_EVENTS = 10_000  # from here, Wilson and Hilferty's cube is right to eight digits
RATE, EFFECTIVE, VARIANCE = pl.col("rate"), pl.col("effective"), pl.col("variance")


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


def in_training(model: Model, nodes: Sequence[tuple[Node, int]]) -> pl.DataFrame:
    """A row for each of the `followed` nodes: `weight`, `events`, `rate`, `low`, `high`, `estimate` and `lift`.

    After a refit a node may have no rows, and then nothing was observed but its 0 events.
    """
    training, overall = model.training, model.root.counted

    def effective(node: Node) -> float:
        if training.exposure is None or training.weights_are_counts:
            return model.effective_rows(node)
        return node.weight / (training.mean_weight * training.design_effect)

    lines = [(n.weight, n.counted[at], n.estimate[at], overall[at], effective(n), n.impurity) for n, at in nodes]
    schema = dict.fromkeys(["weight", "rate", "estimate", "overall", "effective", "variance"], pl.Float64)
    figures = pl.DataFrame(lines, schema, orient="row").with_columns(pl.when(pl.col("weight") > 0).then("rate"))
    return _completed(model, figures, training.weight is not None)


def observed(model: Model, cells: pl.DataFrame, positive: Any, weighted: bool) -> pl.DataFrame:
    """A tally's labelled rows by `group` and `leaf`: how many are `labelled`, and the columns of `in_training`.

    There is no estimate, and `lift` is against the whole group.
    """
    cells = cells.drop_nulls("label").rename({"rows": "labelled"})
    rates = _rates(model, cells, positive) if model.target.classes else _means(model, cells)
    return _completed(model, rates.with_columns(effective=pl.col("weight") ** 2 / pl.col("weight_squares")), weighted)


def observed_columns(model: Model) -> list[pl.Expr]:
    """What was observed, under the names that reports give it."""
    name = rate_name(model)
    counts = [pl.col("weight").alias("exposure")] * is_poisson(model) + [pl.col("events")] * (name == "rate")
    bounds = [pl.col(side).alias(f"{name}_{side}") for side in ("low", "high")]
    return [*counts, pl.col("rate").alias(name), *bounds]


def multiple(rate: pl.Expr, overall: pl.Expr) -> pl.Expr:
    """A rate as a multiple of another, which means nothing unless that is above 0."""
    return pl.when(overall > 0).then(rate / overall)


def _completed(model: Model, rates: pl.DataFrame, weighted: bool) -> pl.DataFrame:
    events = (RATE.fill_null(0) * pl.col("weight")).round_sig_figs(12)
    if model.target.classes:
        events, bounds = events if weighted else events.round().cast(pl.Int64), _wilson()
    elif is_poisson(model):
        bounds = _garwood(rates)
    else:
        events, bounds = pl.lit(None, pl.Float64), _student(model)
    low, high = (pl.when(EFFECTIVE > 0).then(bound) for bound in bounds)
    return rates.with_columns(events=events, low=low, high=high, lift=multiple(RATE, pl.col("overall")))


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


def _wilson() -> tuple[pl.Expr, pl.Expr]:
    extra = Z**2 / EFFECTIVE
    middle = (RATE + extra / 2) / (1 + extra)
    margin = (extra * RATE * (1 - RATE) + extra**2 / 4).sqrt() / (1 + extra)
    # At the ends, rounding would leave a bound of 1e-17.
    low = pl.when(RATE == 0).then(0.0).otherwise((middle - margin).clip(0, RATE))
    return low, pl.when(RATE == 1).then(1.0).otherwise((middle + margin).clip(RATE, 1))


def _student(model: Model) -> tuple[pl.Expr, pl.Expr]:
    """Rows that all have one value, such as no claim, do not prove it certain. They borrow the root's variance."""
    freedom = EFFECTIVE - 1
    # A series for Student's quantile, within 2% of it from one degree of freedom up.
    quantile = Z + 2.37 / freedom + 2.82 / freedom**2 + 2.56 / freedom**3 + 3 / freedom**4
    has_spread = (VARIANCE > 1e-12 * model.root.impurity) & (freedom > 1 - 1e-9)
    borrowed = Z * (pl.max_horizontal(VARIANCE, model.root.impurity) / EFFECTIVE).sqrt()
    margin = pl.when(has_spread).then(quantile * (VARIANCE / freedom).sqrt()).when(borrowed > 0).then(borrowed)
    low = RATE - margin
    if all(leaf.counted[0] >= 0 for leaf in model.leaves):
        low = pl.when(has_spread | (RATE < 0)).then(low).otherwise(low.clip(0))
    return low, RATE + margin


def _garwood(observed: pl.DataFrame) -> tuple[pl.Expr, pl.Expr]:
    """The exact interval for a Poisson count."""
    events = (RATE * EFFECTIVE).round(9)
    distinct = observed.select(events.drop_nulls().unique()).to_series()
    lows = [_gamma_quantile(count, TAIL) if count > 0 else 0.0 for count in distinct]
    highs = [_gamma_quantile(count + 1, 1 - TAIL) for count in distinct]
    low, high = (
        events.replace_strict(distinct, bounds, default=None, return_dtype=pl.Float64) for bounds in (lows, highs)
    )
    return low / EFFECTIVE, high / EFFECTIVE


def _gamma_quantile(shape: float, level: float) -> float:
    """By Newton's method on log P against log x, which is concave and so converges from any start."""
    if shape > MANY_EVENTS:
        return shape * (1 - 1 / (9 * shape) + NormalDist().inv_cdf(level) / (3 * math.sqrt(shape))) ** 3
    log_x, step = math.log(shape), math.inf
    while abs(step) > 1e-9 * max(1, abs(log_x)):
        # P(shape, x) = x^shape * exp(-x) / shape! * series
        x, series, term, divisor = math.exp(log_x), 1.0, 1.0, shape
        while term > 1e-16 * series:
            divisor += 1
            term *= x / divisor
            series += term
        log_p = shape * log_x - x - math.lgamma(shape + 1) + math.log(series)
        step = (math.log(level) - log_p) * series / shape
        log_x += step
    return math.exp(log_x)
