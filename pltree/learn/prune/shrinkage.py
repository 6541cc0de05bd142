"""Estimates that lean on their ancestors'.

A node's estimate is its parent's, plus a part of the step between their counted means. That part is
1 / (1 + shrinkage / 4 * (1 / left rows + 1 / right rows)), since the step is as uncertain as that sum.
"""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from pltree.learn.criteria import TINY
from pltree.learn.prune.figures import over_children
from pltree.learn.queries import filled


def uncertainty(evidence: pl.Series, parents: pl.Series, roots: int) -> pl.Series:
    """Of each node's step. In a multiway split, the two sides are the node and all its siblings."""
    one, others = (
        filled(len(evidence), 0.25, pl.Float64),
        (over_children(evidence, parents, roots)[parents] - evidence).abs(),
    )
    return one / (evidence + TINY) + one / (others + TINY)


@dataclass(frozen=True)
class Shrinker:
    """Parents come before their children, and each of the first nodes, the `roots`, is its own."""

    means: pl.Series  # an Array for each node
    evidence: pl.Series  # in rows
    parents: pl.Series
    roots: int
    is_rate: bool  # whether the means are Poisson rates

    def estimates(self, shrinkage: float) -> pl.Series:
        has_rows = (self.evidence > 0).cast(pl.Float64)  # a dictated branch may have none
        trust = has_rows / (self._uncertainty * shrinkage + 1)
        steps = (self.means - self.means[self.parents]) * trust
        # Add up the steps along every path at once, doubling the reach each time. A root's step is 0.
        for ancestors in self._ancestors[:-1]:
            steps = steps + steps[ancestors]
        estimates, width = (
            (self.means[self._ancestors[-1]] + steps).reshape((-1,)),
            len(steps.reshape((-1,))) // len(steps),
        )
        # Steps that were shrunk by different amounts can add up to less than nothing.
        if width > 1:
            shares = (estimates * (estimates > 0)).reshape((-1, width))
            return shares / shares.arr.sum()
        if self.is_rate:
            rates = self.means.reshape((-1,))
            least = (rates[self.parents] + rates[0] * 1e-3) * (1 - trust) / 4
            estimates = estimates.zip_with(estimates > least, least)
        return estimates.reshape((-1, 1))

    @cached_property
    def _uncertainty(self) -> pl.Series:
        return uncertainty(self.evidence, self.parents, self.roots)

    @cached_property
    def _ancestors(self) -> list[pl.Series]:
        """Each node's parent, grandparent, fourth ancestor and so on, up to its root."""
        found = [self.parents]
        while (found[-1] >= self.roots).any():
            found.append(found[-1][found[-1]])
        return found
