"""95% intervals for what was observed in a node.

Each reads a frame with the observed `rate` and its `evidence`: the independent rows, or the exposure, behind it.
"""

import math
from statistics import NormalDist

import polars as pl

from pltree.tree.model import Model

TAIL = 0.025
Z = NormalDist().inv_cdf(1 - TAIL)
# From this many events, Wilson and Hilferty's cube is right to eight digits.
MANY_EVENTS = 10_000

RATE, EVIDENCE, VARIANCE = pl.col("rate"), pl.col("evidence"), pl.col("variance")


def with_interval(model: Model, observed: pl.DataFrame) -> pl.DataFrame:
    """Add `low` and `high`. A mean needs the `variance` of its rows too."""
    if model.target.classes:
        low, high = _wilson()
    elif model.training.criterion == "poisson":
        low, high = _garwood(observed)
    else:
        low, high = _student(model)
    return observed.with_columns(low=pl.when(EVIDENCE > 0).then(low), high=pl.when(EVIDENCE > 0).then(high))


def _wilson() -> tuple[pl.Expr, pl.Expr]:
    extra = Z**2 / EVIDENCE
    middle = (RATE + extra / 2) / (1 + extra)
    margin = (extra * RATE * (1 - RATE) + extra**2 / 4).sqrt() / (1 + extra)
    # At the ends, rounding would leave a bound of 1e-17.
    low = pl.when(RATE == 0).then(0.0).otherwise((middle - margin).clip(0, RATE))
    return low, pl.when(RATE == 1).then(1.0).otherwise((middle + margin).clip(RATE, 1))


def _student(model: Model) -> tuple[pl.Expr, pl.Expr]:
    """Rows that all have one value, such as no claim, do not prove it certain. They borrow the root's variance."""
    freedom = EVIDENCE - 1
    # A series for Student's quantile, within 2% of it from one degree of freedom up.
    quantile = Z + 2.37 / freedom + 2.82 / freedom**2 + 2.56 / freedom**3 + 3 / freedom**4
    has_spread = (VARIANCE > 1e-12 * model.root.impurity) & (freedom > 1 - 1e-9)
    borrowed = Z * (pl.max_horizontal(VARIANCE, model.root.impurity) / EVIDENCE).sqrt()
    margin = pl.when(has_spread).then(quantile * (VARIANCE / freedom).sqrt()).when(borrowed > 0).then(borrowed)
    low = RATE - margin
    if all(leaf.counted[0] >= 0 for leaf in model.leaves):
        low = pl.when(has_spread | (RATE < 0)).then(low).otherwise(low.clip(0))
    return low, RATE + margin


def _garwood(observed: pl.DataFrame) -> tuple[pl.Expr, pl.Expr]:
    """The exact interval for a Poisson count."""
    events = (RATE * EVIDENCE).round(9)
    distinct = observed.select(events.drop_nulls().unique()).to_series()
    lows = [gamma_quantile(count, TAIL) if count > 0 else 0.0 for count in distinct]
    highs = [gamma_quantile(count + 1, 1 - TAIL) for count in distinct]
    low, high = (
        events.replace_strict(distinct, bounds, default=None, return_dtype=pl.Float64) for bounds in (lows, highs)
    )
    return low / EVIDENCE, high / EVIDENCE


def gamma_quantile(shape: float, level: float) -> float:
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
