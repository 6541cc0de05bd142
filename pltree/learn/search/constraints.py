"""Which cuts are allowed, and how they rank. Each constraint also says which bins could hide an allowed cut."""

import math
from functools import reduce
from operator import and_

import polars as pl

from pltree.learn.criteria import (
    BIN_SUM,
    BIN_WEIGHT,
    GAIN,
    LEFT_SUM,
    LEFT_WEIGHT,
    NODE_MASS,
    NODE_MEAN,
    RIGHT_SUM,
    RIGHT_WEIGHT,
    TINY,
    ForMeans,
    entropy_term,
)
from pltree.learn.plan import Rules

NEVER = -math.inf  # the merit of a cut that is not allowed

# A node whose mean lies on a monotone bound has only splits that change nothing. So where there are bounds, a split
# must gain a hundredth of the loss of one row.
_IS_BOUNDED = pl.col("node_low").is_finite() | pl.col("node_high").is_finite()
_ROW_LOSS = pl.col("node_impurity") * pl.col("node_unit") / pl.col("node_rows")
_LEAST_GAIN_IN_BOUNDS = pl.when(_IS_BOUNDED).then(_ROW_LOSS / 100).otherwise(NEVER)


def split_information(left: pl.Expr = LEFT_WEIGHT, right: pl.Expr = RIGHT_WEIGHT) -> pl.Expr:
    """The entropy of the two branches' sizes."""
    return entropy_term(left / NODE_MASS) + entropy_term(right / NODE_MASS)


def merit(gain: pl.Expr, rules: Rules, information: pl.Expr = split_information()) -> pl.Expr:  # noqa: B008
    net = gain - pl.col("charge") if rules.charged else gain
    return net / (information + TINY) if rules.is_ratio else net


def direction() -> pl.Expr:
    """Which way the mean must move across each cut. "Missing or not" is free."""
    is_missing_or_not = pl.col("missing_right") & pl.col("run").ne_missing(pl.col("run").shift(-1))
    return pl.when(is_missing_or_not).then(0.0).otherwise("feature_direction")


def allows_cut(rules: Rules) -> pl.Expr:
    tests = [pl.col("is_cut"), RIGHT_WEIGHT > 0]
    if rules.limits_rows:
        tests += [rows >= _least_rows(rules) for rows in _rows(rules)]
    if rules.limits_gain:
        tests.append(GAIN >= pl.col("node_least_gain") * (split_information() if rules.is_ratio else 1))
    if rules.monotone:
        tests += [margin >= 0 for margin in _monotone_margins(pl.lit(0.0), pl.lit(0.0))]
        tests.append(GAIN >= _LEAST_GAIN_IN_BOUNDS)
    return reduce(and_, tests)


def may_allow_inside(needed: pl.Expr, rules: Rules) -> list[pl.Expr]:
    """Tests that the bin to the left of a cut passes if any cut inside it is allowed and has the gain `needed`."""
    tests = []
    if rules.limits_rows:
        left, right = _rows(rules)
        tests += [left >= _least_rows(rules), right + pl.col("rows") >= _least_rows(rules)]
    if rules.monotone:
        assert isinstance(rules.criterion, ForMeans)
        edges = zip(_monotone_margins(pl.lit(0.0), pl.lit(0.0)), _monotone_margins(BIN_WEIGHT, BIN_SUM), strict=True)
        reach = rules.criterion.stray() * -1.000001
        tests += [(upper >= reach) | (lower >= reach) for upper, lower in edges]
        tests.append(_most_gain_in_bounds(rules.criterion) >= pl.max_horizontal(needed, _LEAST_GAIN_IN_BOUNDS))
    return tests


def _most_gain_in_bounds(criterion: ForMeans) -> pl.Expr:
    """No cut inside the bin to the left of a cut gains more than this while its means stay in the node's bounds.

    One side's mean can rise only as far as the upper bound, and as the other side has room to fall.
    """
    headroom, footroom = pl.col("node_high") - NODE_MEAN, NODE_MEAN - pl.col("node_low")
    left, right = (LEFT_WEIGHT - BIN_WEIGHT, LEFT_WEIGHT), (RIGHT_WEIGHT, RIGHT_WEIGHT + BIN_WEIGHT)  # least, most
    gains = []
    for (least_up, most_up), (least_down, most_down) in ((left, right), (right, left)):
        rise = pl.min_horizontal(headroom, footroom * most_down / (least_up + TINY))
        fall = pl.min_horizontal(footroom, headroom * most_up / (least_down + TINY))
        up, down = criterion.divergence(most_up, NODE_MEAN + rise), criterion.divergence(most_down, NODE_MEAN - fall)
        gains.append((up + down).fill_nan(math.inf))
    return pl.max_horizontal(gains) * 1.000001


def _rows(rules: Rules) -> tuple[pl.Expr, pl.Expr]:
    return (LEFT_WEIGHT, RIGHT_WEIGHT) if rules.weight == "rows" else (pl.col("left_rows"), pl.col("right_rows"))


def _least_rows(rules: Rules) -> pl.Expr:
    least = pl.col("node_least_rows")
    return pl.when("feature_ordered").then(least).otherwise(2.0) if rules.c45_rows else least


def _monotone_margins(weight: pl.Expr, total: pl.Expr) -> list[pl.Expr]:
    """None is negative if, with so much moved from left to right, the means are in order and in the node's bounds.

    Each is linear in the sums, so inside a bin it exceeds its edges by no more than the left sum strays.
    """
    sides = [(LEFT_WEIGHT - weight, LEFT_SUM - total), (RIGHT_WEIGHT + weight, RIGHT_SUM + total)]
    margins = [pl.col("direction") * (sides[0][0] * NODE_MEAN - sides[0][1])]
    for side_weight, side_sum in sides:
        margins += [side_sum - side_weight * pl.col("node_low"), side_weight * pl.col("node_high") - side_sum]
    return margins
