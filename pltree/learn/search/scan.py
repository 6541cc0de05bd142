"""The cumulative sums that score every split into two branches.

Every such split is a prefix of some *run*: the bins of one feature in one node, in some order. `thresholds` and
`categories` lay out the runs. A running sum along each then gives the left side of every cut, and the node's totals
less that give the right.
"""

from functools import cache

import polars as pl

from pltree.learn.criteria import GAIN, LEFT_GAIN, LEFT_SUM, LEFT_WEIGHT, RIGHT_GAIN, RIGHT_SUM, RIGHT_WEIGHT, ForMeans
from pltree.learn.plan import Rules
from pltree.learn.queries import run, unchecked
from pltree.learn.search import constraints
from pltree.learn.search.batch import Batch, Contest, Steps
from pltree.learn.search.class_sums import with_class_sums
from pltree.learn.search.thresholds import Order

_RUN = pl.col("run")
_NUMBERED = {"run": _RUN.rle_id(), "is_first": _RUN.ne_missing(_RUN.shift()).alias("is_first")}


def in_runs(bins: pl.DataFrame, orders: list[Order]) -> pl.DataFrame:
    """The bins as the orders list them, with the fields of `Order`."""
    orders = [order for order in orders if len(order.place)] or orders[:1]
    order = orders[0]
    if len(orders) > 1:
        apart = [order._replace(run=order.run * 4 + at) for at, order in enumerate(orders)]
        order = Order(*(pl.concat(parts, rechunk=True) for parts in zip(*apart, strict=True)))
    is_unchanged = len(order.place) == bins.height and order.place.flags["SORTED_ASC"]
    steps = bins if is_unchanged else bins[order.place]
    if len(orders) == 1:  # which makes the best of each contest four times as quick to find
        steps = pl.DataFrame([column.set_sorted() if column.name == "node" else column for column in steps])
    return steps.hstack([column.alias(name) for name, column in zip(Order._fields, order, strict=True)])


def scan(steps: pl.DataFrame, batch: Batch) -> pl.DataFrame:
    """Add, for the cut after each step, the sums on both sides, its `gain`, the `merit` that ranks it, and the `floor`
    of merit at which a cut would tie with the best of its contest."""
    if batch.plan.outcomes.labels > 1:
        steps = with_class_sums(run(steps.lazy().with_columns_seq(_NUMBERED.values())), batch)
    return run(_scoring(batch.plan.rules, batch.contest).on(steps, batch))


def restarted(running: pl.Expr, own: pl.Expr) -> pl.Expr:
    """A `cum_sum` over all runs as `cum_sum().over("run")`, at a third of its cost."""
    return running - (running - own).filter("is_first").gather("run")


@cache
def _scoring(rules: Rules, contest: Contest) -> Steps:
    """The stages of a scan: sum, restart at each run, take both sides, and then their gains, the merit and floor."""
    criterion = rules.criterion
    is_mean = isinstance(criterion, ForMeans)
    counted = {"weight": rules.weight} | ({"sum": "sum"} if is_mean else {})
    if rules.limits_rows and rules.weight != "rows":
        counted["rows"] = "rows"
    sides = {name: (pl.col(f"left_{name}"), pl.col(f"node_{name}") - pl.col(f"left_{name}")) for name in counted}
    return Steps.of(
        {f"left_{name}": pl.col(column).cum_sum() for name, column in counted.items()} | (_NUMBERED if is_mean else {}),
        {f"left_{name}": restarted(pl.col(f"left_{name}"), pl.col(column)) for name, column in counted.items()},
        {
            f"{side}_{name}": unchecked(total, pl.Float64)
            for name, totals in sides.items()
            for side, total in zip(("left", "right"), totals, strict=True)
        },
        {
            "left_gain": criterion.branch_gain(LEFT_WEIGHT, LEFT_SUM),
            "right_gain": criterion.branch_gain(RIGHT_WEIGHT, RIGHT_SUM),
        },
        {"gain": LEFT_GAIN + RIGHT_GAIN} | ({"direction": constraints.direction()} if rules.monotone else {}),
        {
            "merit": pl.when(constraints.allows_cut(rules))
            .then(constraints.merit(GAIN, rules))
            .otherwise(constraints.NEVER)
        },
        {"floor": pl.max_horizontal(pl.col("merit").max().over(contest) - pl.col("node_tolerance"), "node_floor")},
    )
