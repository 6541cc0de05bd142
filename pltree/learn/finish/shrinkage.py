"""Estimates that lean on their ancestors', and what a split saves under them.

A node moves only part of the way from its parent: the step is divided by 1 + shrinkage / parent's rows.
"""

from dataclasses import replace

import polars as pl

from pltree.learn.count.criteria import squared_saving
from pltree.learn.encode.statistics import Statistics, total
from pltree.learn.queries import run, spread
from pltree.tree.model import Model


def shrunk_means(nodes: pl.DataFrame, statistics: Statistics, shrinkage: float) -> pl.DataFrame:
    """A row for each of a forest's nodes."""
    means = statistics.means()
    if not shrinkage:
        return nodes.select(means)
    parent = pl.col("parent")
    damping = 1 + shrinkage / pl.col("rows").gather(parent)
    steps = nodes.lazy().select(*(((m - m.gather(parent)) / damping).fill_null(m) for m in means), parent)
    # Add up the steps along every path at once, doubling the reach each time.
    for _ in range(int(nodes["depth"][-1]).bit_length()):
        steps = steps.select(*(mean + mean.gather(parent).fill_null(0.0) for mean in means), parent.gather(parent))
    return run(steps.select(means))


def with_estimates(model: Model, estimates: pl.DataFrame, statistics: Statistics) -> Model:
    """The model with the `shrunk_means` of the forest that its node ids come from."""
    means = statistics.means()
    if statistics.classes:  # take the class weights out again, so that probabilities stay true
        factors = statistics.class_weights or (1.0,) * statistics.classes
        shares = estimates.select(mean.clip(0.0, 1.0) / factor for mean, factor in zip(means, factors, strict=True))
        values = shares.with_columns(whole=total(means)).select(mean / pl.col("whole") for mean in means)
    else:
        values = estimates.select(means[0] + statistics.centre)
    rows = values[[node.id for node in model.nodes[1:]]].rows()
    shrunk = (replace(node, estimate=row) for node, row in zip(model.nodes[1:], rows, strict=True))
    return replace(model, nodes=(model.root, *shrunk))


def savings(nodes: pl.DataFrame, totals: pl.DataFrame, estimates: pl.DataFrame) -> pl.Series:
    """For each node, how much squared loss the rows in `totals` save if its children predict them in its place."""
    return sum_of_children(nodes, totals.select(squared_saving(estimates[nodes["parent"]], estimates)).to_series())


def sum_of_children(nodes: pl.DataFrame, values: pl.Series) -> pl.Series:
    children = pl.DataFrame({"parent": nodes["parent"], "value": values}).drop_nulls("parent")
    lists = children.group_by("parent").agg("value")  # as lists, because a group-by may add floats in any order
    return spread(nodes.height, lists["parent"], lists["value"].list.sum(), 0)
