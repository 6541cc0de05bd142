"""For many classes: the sum of the classes' terms on each side of every cut.

Moving a bin to the left changes only the terms of the classes in it. So a running sum of those changes gives both
sides, at a cost that follows the cells that hold rows, and not the number of classes.
"""

from functools import cache

import polars as pl

from pltree.learn.counts import add_runs
from pltree.learn.criteria import Entropy, ManyClasses, Twoing
from pltree.learn.queries import (
    ends_run,
    filled,
    frame_of,
    indices,
    moved_down,
    over_runs,
    run,
    stable_order,
    starts_run,
    table_of,
    unchecked,
)
from pltree.learn.search.batch import Batch

TERM_UNIT = 2.0**-58  # terms are fixed-point, so that each change exactly undoes the one before

_WEIGHTS = pl.col("weights")
_WEIGHT_SO_FAR = _WEIGHTS.cum_sum()


def fixed_term(criterion: ManyClasses, share: pl.Expr) -> pl.Expr:
    return unchecked(criterion.term(share) * (1 / TERM_UNIT), pl.Int64)


def class_sums(steps: pl.DataFrame, batch: Batch) -> list[pl.Series]:
    """`left_sum` and `right_sum`, and the `swing` where `Entropy.bounds` needs it."""
    criterion, nodes, classes = batch.plan.criterion, batch.nodes, batch.plan.outcomes.labels
    assert isinstance(criterion, ManyClasses)
    listed = frame_of(steps["labels"], steps["weights"], step=indices(steps.height))
    cells = run(listed.lazy().explode("labels", "weights", empty_as_null=False))
    if isinstance(criterion, Twoing):
        return _twoing_sums(steps, cells, batch)

    label, weight, step = cells
    runs, node = steps["run"][step], steps["node"][step]
    left = _class_so_far(runs * classes + label, weight)
    right = nodes["counts"].reshape((-1,))[node * classes + label] - left
    moves = frame_of(runs, weight, nodes["mass"][node], left=left, right=right)
    _, so_far = over_runs(moves, _summed_changes(criterion))

    is_last, scale = ends_run(step), nodes["scale"][steps["node"]]
    on_left, on_right = (change.filter(is_last) for change in so_far)
    sums = {"left_sum": on_left, "right_sum": on_right + nodes["sum"][steps["node"]]}
    if isinstance(criterion, Entropy) and batch.plan.opens_bins and steps["coarse"].any():
        both = so_far[0] + so_far[1]
        sums["swing"] = _swings(steps, step, weight, both - moved_down(both) * ~starts_run(runs), batch)
    return [(total.cast(pl.Float64) * scale).alias(name) for name, total in sums.items()]


def _swings(steps: pl.DataFrame, step: pl.Series, weight: pl.Series, change: pl.Series, batch: Batch) -> pl.Series:
    """For each step, in fixed point. The other Series have an element for each cell."""
    half = steps[batch.plan.rules.weight].cast(pl.Float64) / 2
    odds = (steps["left_weight"] - half) / (steps["right_weight"] + half)
    slope = odds.log() / batch.nodes["scale"][steps["node"]]
    won = (slope[step] * weight.cast(pl.Float64)).cast(pl.Int64, wrap_numerical=True) - change
    return add_runs(frame_of(step, won=won * (won > 0)), "step")["won"]


def _class_so_far(run_and_class: pl.Series, weights: pl.Series) -> pl.Series:
    """For each cell, the weight of its class in its run, up to it and with it."""
    order = stable_order(run_and_class)
    _, (so_far,) = over_runs(frame_of(run=run_and_class[order], weights=weights[order]), [_WEIGHT_SO_FAR])
    return table_of(len(order), order, so_far)


@cache
def _summed_changes(criterion: ManyClasses) -> list[pl.Expr]:
    """The running sum, on each side, of how the term of a cell's class changes as the cell moves to the left."""

    def term(weight: pl.Expr) -> pl.Expr:
        return fixed_term(criterion, weight / pl.col("mass"))

    left, right = pl.col("left"), pl.col("right")
    changes = {"left": term(left) - term(left - _WEIGHTS), "right": term(right) - term(right + _WEIGHTS)}
    return [change.cum_sum().alias(side) for side, change in changes.items()]


def _twoing_sums(steps: pl.DataFrame, cells: pl.DataFrame, batch: Batch) -> list[pl.Series]:
    """Here every class's term changes with every step, so each class takes a pass.

    What some classes lack on the left, others have too much. Only those are added up, since a class that no step
    moves gets no pass.
    """
    classes, totals = batch.plan.outcomes.labels, batch.nodes["counts"].reshape((-1,))
    share = steps["left_weight"] / batch.nodes["mass"][steps["node"]]
    distance = filled(steps.height, 0.0, pl.Float64)
    for (label,), part in sorted(cells.partition_by("labels", as_dict=True).items()):
        weights = table_of(steps.height, part["step"], part["weights"])
        _, (left,) = over_runs(frame_of(steps["run"], weights), [_WEIGHT_SO_FAR])
        surplus = left.cast(pl.Float64) - totals[steps["node"] * classes + label].cast(pl.Float64) * share
        distance += surplus * (surplus > 0)
    return [distance.alias("left_sum"), distance.alias("right_sum")]
