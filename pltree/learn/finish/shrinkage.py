"""Estimates that lean on their ancestors'.

A node's estimate is its parent's, plus a part of the step between their counted means. That part is
1 / (1 + shrinkage / 4 * (1 / left rows + 1 / right rows)), since the step is as uncertain as that sum.

The frames called `nodes` have a tree's `statistics`, and each node's `parent` as a row number. A root is its own.
"""

from dataclasses import dataclass

import polars as pl
from polars import col

from pltree.learn.criteria import TINY
from pltree.learn.queries import collected
from pltree.tree.model import Training


def of_parent(values: pl.Expr) -> pl.Expr:
    return values.gather("parent")


@dataclass(frozen=True)
class Shrinkage:
    steps: pl.DataFrame
    jumps: int  # in which a path, doubling each time, reaches from the deepest node to its root
    is_rate: bool

    @classmethod
    def of(cls, nodes: pl.DataFrame, depth: int, training: Training) -> "Shrinkage":
        size = col("effective_rows")
        if training.is_rate or training.weight_type == "precision":  # twice the usual weight then tells twice as much
            size = col("weight") / col("weight").first() * size.first()
        # In a multiway split, the two sides are the node and all its siblings.
        nodes = nodes.with_columns(size=size, is_child=col("parent") != pl.int_range(pl.len()))
        size = col("size")
        others = (size * col("is_child")).sum().over("parent") - size
        steps = nodes.lazy().select(
            "parent",
            "counted",
            step=col("counted") - of_parent(col("counted")),
            uncertainty=(1 / (size + TINY) + 1 / (others.abs() + TINY)) / 4,
            has_rows=col("rows") > 0,  # a dictated branch may have none
        )
        return cls(collected(steps), depth.bit_length(), training.is_rate)

    def estimates(self, shrinkage: float, least_trust: pl.Series | None = None) -> pl.Series:
        """An Array for each node: its classes' probabilities, or its mean."""
        trust = 1 / (1 + col("uncertainty") * shrinkage)
        trust = trust if least_trust is None else pl.max_horizontal(trust, least_trust)
        paths = self.steps.lazy().with_columns(trust=trust * col("has_rows"), top="parent")
        paths = paths.with_columns(col("step") * col("trust"))
        # Each node has the sum of the steps up to its ancestor `top`, and doubles that stretch. A root's step is 0.
        for _ in range(self.jumps):
            paths = paths.with_columns(col("step") + col("step").gather("top"), col("top").gather("top"))
        paths = paths.with_columns(estimate=col("counted").gather("top") + col("step"))
        estimate = col("estimate")  # steps that were shrunk by different amounts can add up to less than nothing
        if self.steps["counted"].dtype.size > 1:  # type: ignore[attr-defined]
            paths = paths.with_columns(estimate.arr.eval(pl.element().clip(0)))
            estimate = estimate / estimate.arr.sum()
        elif self.is_rate:
            estimate = pl.concat_arr(pl.max_horizontal(estimate.arr.first(), _least_rate()))
        return collected(paths.select(estimate)).to_series()


def _least_rate() -> pl.Expr:
    """A quarter of what a node's own step leaves of its parent's rate, but no more than a rate that was counted."""
    rate, trace = col("counted").arr.first(), 1e-3  # a trace of the root's rate keeps every floor above 0
    left_over = (of_parent(rate) + rate.first() * trace) * pl.max_horizontal(1 - col("trust"), trace * (rate > 0))
    return pl.min_horizontal(left_over / 4, pl.when(rate > 0).then(rate))
