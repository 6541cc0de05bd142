"""Impurities and gains, as expressions over class shares or means. A new criterion goes here."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import polars as pl

from pltree.learn.encode.statistics import total
from pltree.tree.model import Criterion


class Branch(NamedTuple):
    share: pl.Expr  # of the node's mass
    means: Sequence[pl.Expr]  # each class's share of the branch, or the target's mean


def gini_term(share: pl.Expr) -> pl.Expr:
    return share * (1 - share)


def entropy_term(share: pl.Expr) -> pl.Expr:
    """In bits. The floor makes 0 log 0 zero rather than NaN, which would sort ahead of every real gain."""
    return share * (share + 1e-300).log() * (-1 / math.log(2))


# What each class adds to a node's impurity.
IMPURITY_TERMS: dict[Criterion, Callable[[pl.Expr], pl.Expr]] = {
    "gini": gini_term,
    "twoing": gini_term,
    "entropy": entropy_term,
    "gain_ratio": entropy_term,
}


def class_impurity(criterion: Criterion, shares: Sequence[pl.Expr]) -> pl.Expr:
    return total([IMPURITY_TERMS[criterion](share) for share in shares])


def branch_cost(criterion: Criterion, branch: Branch, node_mean: pl.Expr) -> pl.Expr:
    """What a branch takes from the gain; see `impurity_drop`."""
    if criterion == "squared_error":  # the variance between the branches, which needs no sum of squares
        step = branch.means[0] - node_mean
        return -(branch.share * (step * step))
    return branch.share * class_impurity(criterion, branch.means)


def impurity_drop(criterion: Criterion, cost: pl.Expr, impurity: pl.Expr) -> pl.Expr:
    """The node's impurity less its branches', given the sum of their `branch_cost`."""
    return -cost if criterion == "squared_error" else impurity - cost


def twoing(left: Branch, right: Branch) -> pl.Expr:
    distance = total([(a - b).abs() for a, b in zip(left.means, right.means, strict=True)])
    return left.share * right.share / 4 * (distance * distance)


def squared_saving(before: pl.DataFrame, after: pl.DataFrame) -> pl.Expr:
    """For rows with a `mass` and means: the squared loss saved by predicting the means `after` and not `before`."""
    terms = []
    for old, new in zip(before, after, strict=True):
        mean = pl.col(new.name)
        terms.append(pl.lit(new - old) * ((mean - old) + (mean - new)))
    return pl.col("mass") * total(terms)


def gain_per_nat(criterion: Criterion, impurity: pl.Expr, classes: int) -> pl.Expr:
    """The gain that amounts to a nat of log-likelihood per row, to first order."""
    if IMPURITY_TERMS.get(criterion) is entropy_term:
        return pl.lit(1 / math.log(2))
    return impurity * ((1 if criterion == "twoing" else 2) / max(classes - 1, 1))
