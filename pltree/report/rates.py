"""The one figure that a report follows through the tree: a class's rate, an amount per exposure, or the mean.

`in_training` gives it for the rows of training, and `observed` for others, in the same columns:

    leaf, rows, weight    the node's id and size
    rate, events, lift    as observed; with no rows there are 0 events, and the rest is null
    low, high             the rate's 95% interval

In an effect tree the `rate` is a difference: that of the `treated` rows less that of the `control` rows. In any tree,
the `estimate` is another thing: what the tree predicts, which may be shrunk towards the node's ancestors.
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import astuple
from functools import partial
from statistics import NormalDist
from typing import Any

import polars as pl

from pltree.tree.classes import class_names, followed_class
from pltree.tree.model import Model, Node, WeightType

TAIL = 0.025
Z = NormalDist().inv_cdf(1 - TAIL)
MANY_EVENTS = 10_000  # from here, Wilson and Hilferty's cube is right to eight digits
LEAST_ESTIMATE = sys.float_info.epsilon  # as in scikit-learn, or one sure mistake would cost infinity
PRIOR_EVENTS = 10  # the dispersion of other rows leans on that of training, as if that had been seen in so many
ROWS, WEIGHT, RATE, EFFECTIVE, VARIANCE = map(pl.col, ["rows", "weight", "rate", "effective", "variance"])
BIAS = pl.col("error") / WEIGHT
SCATTER = (pl.col("scatter") - 2 * BIAS * pl.col("scatter_error") + BIAS**2 * pl.col("scatter_weight")).clip(0)
ARM_COLUMNS = ("treated", "control", "treated_rows", "control_rows")


def rate_name(model: Model) -> str:
    if model.target.experiment:
        return "effect"
    return "rate" if model.target.classes or model.training.is_rate else "mean"


def power_of(model: Model) -> float:
    """The variance of an amount grows as this power of its mean."""
    return model.training.power or 1.0


def rate_loss(model: Model, rate: pl.Expr, estimate: pl.Expr) -> pl.Expr:
    """Tweedie's loss for one unit of exposure. The deviance is twice its excess over that of a perfect estimate."""

    def integral(value: pl.Expr, degree: float) -> pl.Expr:
        return value**degree / degree if degree else value.log()

    positive, power = pl.when(estimate > 0).then(estimate).otherwise(LEAST_ESTIMATE), power_of(model)
    return integral(estimate, 2 - power) - rate * integral(positive, 1 - power)


def followed(model: Model, positive: Any, nodes: Sequence[Node] | None = None) -> list[tuple[Node, int]]:
    """Each leaf, or each of `nodes`, with the position of the class of interest, else of the class that it predicts."""
    at, classes = followed_class(model, positive), model.target.classes
    nodes = model.leaves if nodes is None else nodes
    if at is None and classes:
        return [(node, classes.index(model.prediction(node))) for node in nodes]
    return [(node, at or 0) for node in nodes]


def estimates(model: Model, positive: Any, nodes: Sequence[Node] | None = None) -> pl.DataFrame:
    lines = [(node.id, node.estimate[at]) for node, at in followed(model, positive, nodes)]
    return pl.DataFrame(lines, {"leaf": pl.Int64, "estimate": pl.Float64}, orient="row")


def in_training(model: Model, positive: Any = None, nodes: Sequence[Node] | None = None) -> pl.DataFrame:
    """A row for each leaf, or each of `nodes`, with its `estimate`. After a refit, one may have no rows."""
    training, overall = model.training, model.root.counted

    def effective(node: Node) -> float:
        """How many equal rows the interval rests on or, for an amount per exposure, how much exposure."""
        if _has_dispersion(model):
            return node.weight / node.dispersion
        if training.exposure is None or training.weights_are_counts:
            return model.effective_rows(node)
        return node.weight / (training.mean_weight * training.design_effect)

    pairs = followed(model, positive, nodes)
    lines = [(n.rows, n.weight, n.counted[at], overall[at], effective(n), n.impurity) for n, at in pairs]
    schema = {"rows": pl.Int64, **dict.fromkeys(["weight", "rate", "overall", "effective", "variance"], pl.Float64)}
    figures = estimates(model, positive, nodes).hstack(pl.DataFrame(lines, schema, orient="row"))
    if not model.target.experiment:
        return _completed(model, figures.with_columns(pl.when(WEIGHT > 0).then(RATE)), training.weight is not None)
    arm_lines = [(node.id, side, *astuple(arm)) for node, _ in pairs for side, arm in enumerate(node.arms)]
    arms = pl.DataFrame(arm_lines, ["leaf", "arm", "rows", "weight", "rate", "variance", "effective"], orient="row")
    sizes = figures.select("leaf", "estimate", "rows", "weight")
    return sizes.join(_effects(model, arms, "leaf"), "leaf", maintain_order="left")


def observed(model: Model, cells: pl.DataFrame, positive: Any, weight_type: WeightType | None) -> pl.DataFrame:
    """From a tally's labelled cells, a row for each `group` and `leaf`. `lift` is against the whole group."""
    rates = _rates(model, cells, positive) if model.target.classes else _means(model, cells)
    kish = WEIGHT**2 / pl.col("weight_squares")
    rates = rates.with_columns(effective=ROWS.cast(pl.Float64) if weight_type == "precision" else kish)
    if model.target.experiment:
        if weight_type == "sampling":  # the rows tell less than Kish's count says, if the heavy ones vary most
            scattered = pl.when(VARIANCE > 0).then(multiple(VARIANCE * WEIGHT**2, SCATTER))
            rates = rates.with_columns(effective=pl.min_horizontal(EFFECTIVE, scattered))
        cases = WEIGHT.round().cast(pl.Int64) if weight_type == "frequency" else ROWS
        sizes = rates.group_by("group", "leaf").agg(pl.sum("rows", "weight"))
        effects = _effects(model, rates.with_columns(rows=cases), "group", "leaf")
        return sizes.join(effects, ["group", "leaf"], nulls_equal=True)
    if _has_dispersion(model):
        rates = rates.with_columns(effective=WEIGHT / _dispersion(model, rates, weight_type))
    return _completed(model, rates, weighted=weight_type is not None)


def observed_columns(model: Model) -> list[pl.Expr]:
    """What was observed, under the names that reports give it."""
    name = rate_name(model)
    counts = [WEIGHT.alias("exposure")] * model.training.is_rate + [pl.col("events")] * (name == "rate")
    counts += [pl.col(arm) for arm in ARM_COLUMNS if name == "effect"]
    bounds = [pl.col(side).alias(f"{name}_{side}") for side in ("low", "high")]
    return [*counts, RATE.alias(name), *bounds]


def multiple(rate: pl.Expr, overall: pl.Expr) -> pl.Expr:
    """A rate as a multiple of another, which means nothing unless that is above 0."""
    return pl.when(overall > 0).then(rate / overall)


def _completed(model: Model, rates: pl.DataFrame, weighted: bool) -> pl.DataFrame:
    events = (RATE.fill_null(0) * WEIGHT).round_sig_figs(12)
    if model.target.classes:
        events, bounds = events if weighted else events.round().cast(pl.Int64), _wilson()
    elif model.training.is_rate:
        bounds = _fay_feuer(model)
    else:
        is_positive = all(leaf.counted[0] >= 0 for leaf in model.leaves)
        events, bounds = pl.lit(None, pl.Float64), _student(model.root.impurity, is_positive)
    low, high = (pl.when(EFFECTIVE > 0).then(bound) for bound in bounds)
    lift, kept = multiple(RATE, pl.col("overall")), pl.col("^(group|leaf|estimate|rows|weight|rate)$")
    return rates.select(kept, events=events, low=low, high=high, lift=lift)


def _effects(model: Model, arms: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """From a row for each `arm`, 0 or 1, to one for both. Where either has no rows, no effect was observed.

    The interval is Newcombe's: the margins of the two arms, squared and added.
    """
    assert model.target.experiment
    low, high = _wilson() if model.target.experiment.is_binary else _student(outcome_variance(model), False)
    arms = arms.with_columns(pl.when(WEIGHT > 0).then(RATE))
    arms = arms.select(*keys, "arm", "rows", "weight", "rate", below=RATE - low, above=high - RATE)
    treated, control = (
        arms.filter(arm=side).drop("arm").select(*keys, pl.exclude(keys).name.prefix(f"{name}_"))
        for side, name in ((1, "treated"), (0, "control"))
    )
    effect = pl.col("treated_rate") - pl.col("control_rate")
    return treated.join(control, keys, "full", nulls_equal=True, coalesce=True).select(
        *keys,
        pl.col("treated_rows", "control_rows", "treated_weight", "control_weight").fill_null(0),
        treated="treated_rate",
        control="control_rate",
        rate=effect,
        low=effect - (pl.col("treated_below") ** 2 + pl.col("control_above") ** 2).sqrt(),
        high=effect + (pl.col("treated_above") ** 2 + pl.col("control_below") ** 2).sqrt(),
        events=pl.lit(None, pl.Float64),
        lift=pl.lit(None, pl.Float64),
    )


def outcome_variance(model: Model) -> float:
    """Of an effect tree's target, within an arm."""
    return max(arm.variance for arm in model.root.arms)


def centre(model: Model, leaf: Node) -> float:
    """What a tally measures labels from. An effect tree's estimate is a difference, and may be far from them all."""
    return model.root.arms[0].mean if model.target.experiment else leaf.estimate[0]


def _means(model: Model, cells: pl.DataFrame) -> pl.DataFrame:
    is_constant = pl.col("lowest") == pl.col("highest")
    mean = BIAS + pl.Series([centre(model, model.node[leaf]) for leaf in cells["leaf"]], dtype=pl.Float64)
    means = cells.with_columns(
        rate=mean.clip("lowest", "highest"),
        variance=pl.when(is_constant).then(0.0).otherwise((pl.col("squared_error") / WEIGHT - BIAS**2).clip(0)),
    )
    return means.with_columns(overall=((RATE * WEIGHT).sum() / WEIGHT.sum()).over("group"))


def _rates(model: Model, cells: pl.DataFrame, positive: Any) -> pl.DataFrame:
    names = class_names(model)
    wanted = {leaf.id: names[at] for leaf, at in followed(model, positive)}
    cells = cells.with_columns(wanted=pl.col("leaf").replace_strict(wanted, return_dtype=pl.String))
    rates = cells.group_by("group", "leaf", "wanted").agg(
        pl.sum("rows", "weight", "weight_squares"),
        rate=(WEIGHT * (pl.col("label") == pl.col("wanted"))).sum() / WEIGHT.sum(),
    )
    by_class = cells.group_by("group", wanted="label").agg(WEIGHT.sum())
    overall = by_class.select("group", "wanted", overall=WEIGHT / WEIGHT.sum().over("group"))
    return rates.join(overall, ["group", "wanted"], "left", nulls_equal=True)


def _has_dispersion(model: Model) -> bool:
    """Every tree of rates has, but for a Poisson model of version 2 that was never counted anew."""
    return model.training.power is not None or model.root.dispersion != 1


def _dispersion(model: Model, rates: pl.DataFrame, weight_type: WeightType | None) -> pl.Expr:
    """Of each leaf's rows in a tally. A few events say little about how much they vary, so it leans on training's."""
    training, power = model.training, power_of(model)
    trained = pl.lit(pl.Series([model.node[leaf].dispersion for leaf in rates["leaf"]], dtype=pl.Float64))
    if training.weight_type == "frequency" and training.weight is None:  # cells' totals do not show how rows vary
        return trained * pl.col("row_weight") / ROWS if weight_type == "sampling" else trained
    # Weights that are no counts may be on any scale, here as in training.
    prior = trained if training.weights_are_counts else trained / training.mean_weight
    if weight_type != "frequency":
        prior *= pl.sum("row_weight").over("group") / pl.sum("rows").over("group")

    rows = pl.col("row_weight" if weight_type == "frequency" else "rows")
    own: pl.Expr = pl.when((RATE > 0) & (rows > 1)).then(SCATTER * rows / (rows - 1) / WEIGHT / RATE**power)
    if power == 1 and weight_type in (None, "frequency"):  # counts vary at least as Poisson's law says
        own = own.clip(pl.when(prior > 1 - 1e-9).then(1.0).otherwise(0.0))
    events = pl.min_horizontal(WEIGHT * RATE ** (2 - power) / prior, rows - 1).clip(0)
    return (events * own.fill_null(prior) + PRIOR_EVENTS * prior) / (events + PRIOR_EVENTS)


def _wilson() -> tuple[pl.Expr, pl.Expr]:
    extra = Z**2 / EFFECTIVE
    middle = (RATE + extra / 2) / (1 + extra)
    margin = (extra * RATE * (1 - RATE) + extra**2 / 4).sqrt() / (1 + extra)
    # At the ends, rounding would leave a bound of 1e-17.
    low = pl.when(RATE == 0).then(0.0).otherwise((middle - margin).clip(0, RATE))
    return low, pl.when(RATE == 1).then(1.0).otherwise((middle + margin).clip(RATE, 1))


def _student(root_variance: float, is_positive: bool) -> tuple[pl.Expr, pl.Expr]:
    """Rows that all have one value, such as no claim, do not prove it certain. They borrow the root's variance."""
    freedom = EFFECTIVE - 1
    # A series for Student's quantile, within 2% of it from one degree of freedom up.
    quantile = Z + 2.37 / freedom + 2.82 / freedom**2 + 2.56 / freedom**3 + 3 / freedom**4
    has_spread = (VARIANCE > 1e-12 * root_variance) & (freedom > 1 - 1e-9)
    borrowed = Z * (pl.max_horizontal(VARIANCE, root_variance) / EFFECTIVE).sqrt()
    margin = pl.when(has_spread).then(quantile * (VARIANCE / freedom).sqrt()).when(borrowed > 0).then(borrowed)
    low = RATE - margin
    if is_positive:
        low = pl.when(has_spread | (RATE < 0)).then(low).otherwise(low.clip(0))
    return low, RATE + margin


def _fay_feuer(model: Model) -> tuple[pl.Expr, pl.Expr]:
    """Fay and Feuer's interval for a sum of events of unequal size. For a Poisson count it is Garwood's exact one.

    Each bound is a quantile of the gamma distribution with the rate's mean and variance. The upper one first adds one
    more event, whose size leans on the overall rate, so that a leaf with no claims is not taken to be free of risk.
    """
    power = power_of(model)
    variance, events = RATE**power / EFFECTIVE, RATE ** (2 - power) * EFFECTIVE
    one_more = ((events * RATE + model.root.counted[0]) / (events + 1)) ** (power - 1) / EFFECTIVE

    def quantile(mean: pl.Expr, variance: pl.Expr, level: float) -> pl.Expr:
        shape = (mean**2 / variance).fill_nan(None).round(9)
        standard = shape.map_batches(partial(_gamma_quantiles, level=level), return_dtype=pl.Float64)
        return pl.when(mean == 0).then(0.0).otherwise(standard * variance / mean)

    return quantile(RATE, variance, TAIL), quantile(RATE + one_more, variance + one_more**2, 1 - TAIL)


def _gamma_quantiles(shapes: pl.Series, level: float) -> pl.Series:
    known = {shape: _gamma_quantile(shape, level) if shape > 0 else 0.0 for shape in set(shapes.drop_nulls())}
    return pl.Series([known.get(shape) for shape in shapes], dtype=pl.Float64)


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
