"""For many classes: the sum of the classes' terms on each side of every cut.

Moving a bin to the left changes only the terms of the classes in it. So a running sum of those changes gives both
sides, at a cost that follows the cells that hold rows, and not the number of classes.
"""

from functools import cache, reduce

import polars as pl

from pltree.learn.criteria import ManyClasses, Twoing
from pltree.learn.queries import (
    before,
    filled,
    run,
    stable_order,
    table_of,
    unchecked,
)
from pltree.learn.search.batch import Batch

TERM_UNIT = 2.0**-58  # terms are fixed-point, so that each change exactly undoes the one before


def fixed_term(criterion: ManyClasses, share: pl.Expr) -> pl.Expr:
    return unchecked(criterion.term(share) * (1 / TERM_UNIT), pl.Int64)


def with_class_sums(steps: pl.DataFrame, batch: Batch) -> pl.DataFrame:
    """Add `left_sum` and `right_sum`."""
    criterion, nodes, classes = batch.plan.criterion, batch.nodes, batch.plan.outcomes.labels
    assert isinstance(criterion, ManyClasses)
    cells = steps.lazy().select_seq(_OF_STEPS).explode("labels", "weights", empty_as_null=False)
    totals = nodes["counts"].reshape((-1,))
    if isinstance(criterion, Twoing):
        return steps.hstack(_twoing_sums(steps, run(cells), totals, batch))

    label, weight, step, node, order, seen = run(
        reduce(pl.LazyFrame.with_columns_seq, _following(classes), cells).select_seq(_FOLLOWED)
    )
    columns = [weight, step, table_of(len(order), order, seen), totals[label].alias("total"), nodes["mass"][node]]
    sums = run(pl.DataFrame(columns).lazy().select_seq(_changes(criterion)).filter("is_last"))
    of_nodes = [nodes[name][steps["node"]] for name in ("sum", "scale")]
    return steps.hstack(run(sums.hstack([steps["run"], steps["is_first"], *of_nodes]).lazy().select_seq(_SIDES)))


_WEIGHT, _SEEN, _GROUP, _STEP = pl.col("weights"), pl.col("seen"), pl.col("group"), pl.col("step")
_OF_STEPS = [*map(pl.col, ("labels", "weights", "run", "node")), pl.int_range(pl.len(), dtype=pl.UInt32).alias("step")]
_FOLLOWED = list(map(pl.col, ("labels", "weights", "step", "node", "order", "seen")))
_LEFT, _RIGHT = (pl.col(side) - before(pl.col(side)).filter("is_first").gather("run") for side in ("left", "right"))
_SIDES = [
    (unchecked(_LEFT, pl.Float64) * pl.col("scale")).alias("left_sum"),
    (unchecked(_RIGHT + pl.col("sum"), pl.Float64) * pl.col("scale")).alias("right_sum"),
]


@cache
def _following(classes: int) -> list[list[pl.Expr]]:
    """Follow each class along its run. For the cells in that `order`, so much of their class has been `seen`."""
    group, label = pl.col("run") * classes + pl.col("labels"), pl.col("node") * classes + pl.col("labels")
    return [
        [group.alias("group"), label.alias("labels")],
        [stable_order(_GROUP).alias("order")],
        [_GROUP.gather("order").rle_id(), _WEIGHT.gather("order").cum_sum().alias("seen")],
        [_SEEN - before(_SEEN).filter(_GROUP.ne_missing(_GROUP.shift())).gather(_GROUP)],
    ]


@cache
def _changes(criterion: ManyClasses) -> list[pl.Expr]:
    """The running sums of what each cell changes on the left and on the right, and whether it is its step's last."""
    unseen, whole = pl.col("total") - _SEEN, pl.col("mass")
    moves = {"left": (_SEEN - _WEIGHT, _SEEN), "right": (unseen + _WEIGHT, unseen)}
    sums = [
        (fixed_term(criterion, new / whole) - fixed_term(criterion, old / whole)).cum_sum().alias(side)
        for side, (old, new) in moves.items()
    ]
    return [*sums, _STEP.ne_missing(_STEP.shift(-1)).alias("is_last")]


def _twoing_sums(steps: pl.DataFrame, cells: pl.DataFrame, totals: pl.Series, batch: Batch) -> list[pl.Series]:
    """Here every class's term changes with every step, so each class takes a pass."""
    nodes, classes = batch.nodes, batch.plan.outcomes.labels
    rows = steps[["run", "is_first"]].lazy()

    def running(weights: pl.Series) -> pl.Series:
        so_far = pl.lit(weights).cum_sum()
        return run(rows.select(so_far - before(so_far).filter("is_first").gather("run"))).to_series().cast(pl.Float64)

    share = running(steps[batch.plan.outcomes.weight]) / nodes["mass"][steps["node"]]
    distance = filled(steps.height, 0.0, pl.Float64)
    for (label,), part in sorted(cells.partition_by("labels", as_dict=True).items()):
        expected = totals[steps["node"] * classes + label].cast(pl.Float64) * share
        distance += (running(table_of(steps.height, part["step"], part["weights"])) - expected).abs() / 2
    return [distance.alias("left_sum"), distance.alias("right_sum")]
