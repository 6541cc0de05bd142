"""Exact thresholds from bins.

The best cut *between* bins sets a floor. A bound on the gain *inside* each bin tells which could reach it. Only those
are opened: their rows are read, each value becomes a bin of its own, and the scan runs again. Where that would be many
rows, the bins are first divided into parts, which are bounded in turn.

For this, `bins` have three more columns:

    coarse   whether the bin may hold several values
    value    its order key if not; the number of its part, if it is one
    fresh    whether the last opening made it. Other bins, and the cuts between them, have been dealt with
"""

from collections.abc import Iterator
from functools import cache, reduce
from operator import or_
from typing import NamedTuple

import polars as pl

from pltree.learn.criteria import BIN_WEIGHT, GAIN, LEFT_WEIGHT, ForMeans
from pltree.learn.plan import Rules
from pltree.learn.queries import before, ends_run, filled, marked, positions, run, stretches, unchecked
from pltree.learn.search import constraints
from pltree.learn.search.batch import Batch, Steps
from pltree.learn.search.opening import PARTS, opened
from pltree.learn.search.scan import in_runs, scan
from pltree.learn.search.thresholds import threshold_orders
from pltree.learn.store.shards import Rows

WORTH_DIVIDING = 60_000  # rows
_PLACE_COST = 4  # what an opened bin costs besides its rows, in cells


def unopened(bins: pl.DataFrame, batch: Batch) -> pl.DataFrame:
    fresh = filled(bins.height, True, pl.Boolean).alias("fresh")
    coarse, is_exact = batch.of_features("coarse", bins), batch.nodes["is_exact"]
    coarse = coarse if is_exact.all() else coarse & is_exact[bins["node"]]
    return bins.hstack([coarse, batch.of_features("last_key", bins).alias("value"), fresh])


class Scanned(NamedTuple):
    bins: pl.DataFrame
    cuts: pl.DataFrame
    is_settled: pl.Series  # whether each cut is new in this scan, and lies between two known values


def scans(
    bins: pl.DataFrame, cuts: pl.DataFrame, rows: Rows, batch: Batch, in_parts: bool = False
) -> Iterator[Scanned]:
    """This scan, and those of all that had to be opened. Between them, they have settled every cut that could win."""
    plan, opens_all = batch.plan, batch.plan.settings.c45_gain  # C4.5 counts the thresholds, and so needs them all
    yield Scanned(bins, cuts, _is_settled(bins)[cuts["place"]] if plan.opens_bins else cuts["is_cut"])
    if not plan.opens_bins or not (is_closed := bins["coarse"] & bins["fresh"]).any():
        return
    places = positions(is_closed) if opens_all else _promising(cuts, bins, batch)
    if places.is_empty():
        return

    batch, sizes = batch.with_floor_of(cuts), bins["rows"][places]
    is_many = sizes.sum() > max(WORTH_DIVIDING, 4 * PARTS * plan.outcomes.labels**0.5 * len(places))
    divide = is_many and not in_parts and not opens_all
    costs = (filled(len(places), PARTS * plan.outcomes.labels**0.5, pl.Float64) if divide else sizes) + _PLACE_COST
    is_small = costs.sum() <= plan.budget.most_cells
    for stretch in [range(len(places))] if is_small else stretches(costs.to_list(), plan.budget.most_cells):
        # The stretches overlap by a bin, so that the values on both sides of every cut are known at once.
        overlap = min(stretch.start, 1)
        finer = opened(bins, places[stretch.start - overlap : stretch.stop], rows, batch, divide, in_parts)
        if overlap and opens_all:
            finer = finer.with_columns_seq(
                fresh=pl.col("fresh") & (pl.col("cell") != bins["cell"][places[stretch.start - 1]])
            )
        yield from scans(
            finer, scan(in_runs(finer, threshold_orders(finer, batch)), batch), rows, batch, in_parts=divide
        )


def _is_settled(bins: pl.DataFrame) -> pl.Series:
    is_last, coarse, fresh = ends_run(bins["pair"]), bins["coarse"], bins["fresh"]
    next_coarse, next_fresh = (
        pl.concat([flag.slice(1), flag.slice(0, 1)], rechunk=True) & ~is_last for flag in (coarse, fresh)
    )
    return ~coarse & ~next_coarse & (fresh | next_fresh)


def _promising(cuts: pl.DataFrame, bins: pl.DataFrame, batch: Batch) -> pl.Series:
    """The places of the bins that could hold a winner, or that lie beside one."""
    is_closed = positions(cuts["coarse"] & cuts["fresh"])
    if is_closed.is_empty():
        return is_closed
    steps, tests = _bounding(batch.plan.rules)
    cuts = cuts.slice(0, is_closed[-1] + 2)
    query = steps.on(
        cuts.hstack([filled(cuts.height, batch.plan.outcomes.square_unit, pl.Float64).alias("square_unit")]), batch
    )
    for test in tests:
        query = query.filter(test)
    return positions(marked(bins.height, run(query.select("place")).to_series()))


@cache
def _bounding(rules: Rules) -> tuple[Steps, list[pl.Expr]]:
    floor, is_leading = pl.col("floor"), pl.col("merit") >= pl.col("floor")
    own = {"bin_weight": unchecked(pl.col(rules.weight), pl.Float64)}
    if isinstance(rules.criterion, ForMeans):
        own["bin_sum"] = unchecked(pl.col("sum"), pl.Float64)
    if rules.is_ratio:
        sides = (constraints.split_information(left) for left in (LEFT_WEIGHT, LEFT_WEIGHT - BIN_WEIGHT))
        needed = floor * pl.when(floor > 0).then(pl.min_horizontal(sides)).otherwise(1.0)
    else:
        needed = floor
    # A bound that rounding has made NaN compares as the largest, so its bin is opened.
    bounds = [*rules.criterion.bounds(), GAIN, before(GAIN)]
    steps = Steps.of(
        own,
        {"needed": needed + pl.col("charge") if rules.charged else needed},
        {"could_win": reduce(or_, (bound >= pl.col("needed") for bound in bounds))},
        {"beside": is_leading | is_leading.shift(fill_value=False)},
    )
    tests = [pl.col("coarse") & pl.col("fresh") & (pl.col("could_win") | pl.col("beside"))]
    return steps, tests + [test | pl.col("beside") for test in constraints.may_allow_inside(rules)]
