"""The cumulative sums that score every split into two branches.

Every such split is a prefix of some *run*: the bins of one feature in one node, in some order. `thresholds` and
`categories` lay out the runs. A running sum along each then gives the left side of every cut, and the node's totals
less that give the right.
"""

from functools import cache

import polars as pl

from pltree.learn.criteria import GAIN
from pltree.learn.plan import Rules
from pltree.learn.queries import chained, gathered, indices, over_runs, replaced, run, table_of
from pltree.learn.search import constraints
from pltree.learn.search.batch import Batch, Steps
from pltree.learn.search.class_sums import class_sums
from pltree.learn.search.thresholds import Order

_BEST = [pl.col("merit").max(), pl.col("node").first(), pl.col("pair").first()]


def in_runs(bins: pl.DataFrame, orders: list[Order]) -> pl.DataFrame:
    """The bins as the orders list them, with the fields of `Order`."""
    orders = [order for order in orders if len(order.place)] or orders[:1]
    order = orders[0]
    if len(orders) > 1:
        apart = [order._replace(run=order.run * len(orders) + at) for at, order in enumerate(orders)]
        order = Order(*map(chained, zip(*apart, strict=True)))
    is_unchanged = len(order.place) == bins.height and (order.place == indices(bins.height)).all()
    steps = bins if is_unchanged else gathered(bins, order.place)
    return steps.hstack([column.alias(name) for name, column in zip(Order._fields, order, strict=True)])


def scan(steps: pl.DataFrame, batch: Batch) -> pl.DataFrame:
    """Add, for the cut after each step, the sums on both sides, its `gain`, the `merit` that ranks it, and the `floor`
    of merit at which a cut would tie with the best of its contest. Runs are numbered from 0."""
    rules, has_labels = batch.plan.rules, batch.plan.outcomes.labels > 1
    summed = {"weight": rules.weight} | ({} if has_labels else {"sum": "sum"})
    if rules.limits_rows and rules.weight != "rows":
        summed["rows"] = "rows"

    runs, lefts = over_runs(steps, [pl.col(column).cum_sum() for column in summed.values()])
    sides: list[pl.Series] = []
    for name, left in zip(summed, lefts, strict=True):
        right = batch.nodes[name][steps["node"]] - left
        sides += left.cast(pl.Float64).alias(f"left_{name}"), right.cast(pl.Float64).alias(f"right_{name}")
    cuts = replaced(steps.hstack(sides), "run", runs)
    cuts = cuts.hstack(class_sums(cuts, batch)) if has_labels else cuts

    cuts = run(_scoring(rules).on(cuts, batch))
    return cuts.hstack([_floors(cuts, batch)[cuts[batch.contest]]])


@cache
def _scoring(rules: Rules) -> Steps:
    merit = pl.when(constraints.allows_cut(rules)).then(constraints.merit(GAIN, rules))
    return Steps.of(
        {"gain": rules.criterion.gain(is_weighted=rules.weight != "rows")}
        | ({"direction": constraints.direction()} if rules.monotone else {}),
        {"merit": merit.otherwise(constraints.NEVER)},
    )


def _floors(cuts: pl.DataFrame, batch: Batch) -> pl.Series:
    """For each contest, by its number."""
    # A contest has a stretch of cuts for each of the orders. Its best stretch goes into the table last.
    stretches = cuts.lazy().group_by(pl.col(batch.contest).rle_id().set_sorted().alias("stretch"))
    _, best, node, pair = run(stretches.agg(_BEST).sort("merit", multithreaded=False))
    floor, least = best - batch.nodes["tolerance"][node], batch.nodes["floor"][node]
    contest = node if batch.contest == "node" else pair
    return table_of(batch.pairs, contest, floor.zip_with(floor > least, least)).alias("floor")
