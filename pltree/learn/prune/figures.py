"""Nodes as weights and means, and what some estimates would lose on their rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from pltree.learn.criteria import TINY
from pltree.learn.encode.outcomes import Outcomes
from pltree.learn.plan import Plan
from pltree.learn.queries import by_rising, filled, frame_of, run, stable_order
from pltree.learn.stopping import gain_per_nat
from pltree.learn.totals import class_counts

_SUMMED = pl.col("value").sum()
_LEAST_RATE = 1e-6  # of the root's, so that one event that a tree calls impossible does not cost everything


@dataclass(frozen=True)
class Figures:
    weights: pl.Series  # for each node
    means: pl.Series  # an Array for each node: each class's share, or the mean less the target's centre

    @classmethod
    def of(cls, sums: pl.DataFrame, outcomes: Outcomes) -> "Figures":
        """From `node_sums`, in which class weights count as row weights do."""
        weights = sums["weight"].cast(pl.Float64)
        if len(outcomes.classes):
            totals = class_counts(sums, len(outcomes.classes))
        else:
            totals = (sums["sum"].cast(pl.Float64) * (1 / outcomes.zoom)).reshape((-1, 1))
        return cls(weights * outcomes.weight_unit, totals / (weights + TINY))

    def weighted(self, class_weights: Sequence[float], power: int = 1) -> "Figures":
        """With these class weights, or with a `power` of -1, without them."""
        if not class_weights:
            return self
        shares = self.means * pl.Series([[factor**power for factor in class_weights]], dtype=self.means.dtype)
        whole = shares.arr.sum()
        return Figures(self.weights * whole, shares / (whole + TINY))

    def losses(self, estimates: pl.Series, by_deviance: bool = False) -> pl.Series:
        """Each node's squared loss or half deviance, but for a term that is the same however rows are split."""
        mean, estimate = self.means.reshape((-1,)), estimates.reshape((-1,))
        if by_deviance:  # over classes, whose shares add up to 1, that is the log loss
            terms = estimate - mean * (estimate + (_LEAST_RATE * estimate[0] + TINY)).log()
        else:
            terms = estimate * (estimate - mean * 2)
        sums: pl.Series = terms if len(terms) == len(estimates) else terms.reshape((len(estimates), -1)).arr.sum()
        return sums * self.weights


def loss_per_nat(totals: pl.DataFrame, figures: Figures, plan: Plan, by_deviance: bool) -> pl.Series:
    """For each node, the loss that amounts to a nat of log-likelihood: twice the variance of a row."""
    if plan.outcomes.classes.is_empty():
        return gain_per_nat(totals, plan) * figures.weights
    if by_deviance:
        return figures.weights / (plan.evidence_of(totals) + TINY)
    shares = figures.means
    squares, cubes = (shares * shares).arr.sum(), (shares * shares * shares).arr.sum()
    variance = (squares - cubes * 2 + squares * squares).abs() / (1 - squares + 1e-12)
    return variance * 2 * figures.weights / (plan.evidence_of(totals) + TINY)


def over_children(values: pl.Series, parents: pl.Series, roots: int) -> pl.Series:
    """For each node, the sum of its children's values. The first nodes are the `roots`."""
    order = stable_order(parents.slice(roots)) + roots
    children = frame_of(parent=parents[order], value=values[order])
    parent, sums = run(by_rising(children, "parent").agg(_SUMMED))
    return filled(len(values), 0.0, pl.Float64).scatter(parent, sums)
