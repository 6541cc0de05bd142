"""Exact thresholds from bins.

The best cut *between* bins sets a floor. A bound on the gain *inside* each bin tells which could reach it. Only those
are opened: their rows are read, each value becomes a bin of its own, and the scan runs again. Where that would be many
rows, the bins are first divided into parts, which are bounded in turn.

For this, `bins` have three more columns:

    coarse   whether the bin may hold several values
    value    its order key if not; the number of its part, if it is one
    fresh    whether the last opening made it. Other bins, and the cuts between them, have been dealt with
"""

import math
from collections.abc import Iterator
from functools import cache, reduce
from operator import and_, or_
from typing import NamedTuple

import polars as pl

from pltree.learn.criteria import BIN_WEIGHT, GAIN, GAIN_BEFORE, LEFT_WEIGHT, RIGHT_WEIGHT
from pltree.learn.plan import Rules
from pltree.learn.queries import ends_run, filled, frame_of, marked, moved_down, positions, run, stretches
from pltree.learn.search import constraints
from pltree.learn.search.batch import Batch, Steps
from pltree.learn.search.bin_rows import PARTS
from pltree.learn.search.opening import opened
from pltree.learn.search.scan import in_runs, scan
from pltree.learn.search.thresholds import threshold_orders
from pltree.learn.store.rows import Rows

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

    batch = batch.with_floor_of(cuts)
    divide = not (in_parts or opens_all) and _are_worth_dividing(bins["rows"][places], batch)
    for finer in _openings(bins, places, rows, batch, divide, in_parts):
        finer_cuts = scan(in_runs(finer, threshold_orders(finer, batch)), batch)
        yield from scans(finer, finer_cuts, rows, batch, in_parts=divide)


def _are_worth_dividing(sizes: pl.Series, batch: Batch) -> bool:
    return int(sizes.sum()) > max(WORTH_DIVIDING, 2 * _cells_of_parts(batch) * len(sizes))


def _cells_of_parts(batch: Batch) -> float:
    """About how many a divided bin fills."""
    return PARTS * math.sqrt(batch.plan.outcomes.labels)


def _openings(
    bins: pl.DataFrame, places: pl.Series, rows: Rows, batch: Batch, divide: bool, in_parts: bool
) -> Iterator[pl.DataFrame]:
    """`opened`, for as many of the places at a time as there is room for."""
    costs = (filled(len(places), _cells_of_parts(batch), pl.Float64) if divide else bins["rows"][places]) + _PLACE_COST
    for stretch in stretches(costs.to_list(), batch.plan.budget.most_cells):
        # The stretches overlap by a bin, so that the values on both sides of every cut are known at once.
        start = max(stretch.start - 1, 0)
        finer = opened(bins, places[start : stretch.stop], rows, batch, divide, in_parts)
        if stretch.start and batch.plan.settings.c45_gain:  # which must not count that bin's thresholds twice
            finer = finer.with_columns_seq(fresh=pl.col("fresh") & (pl.col("cell") != bins["cell"][places[start]]))
        yield finer


def _is_settled(bins: pl.DataFrame) -> pl.Series:
    is_last, coarse, fresh = ends_run(bins["pair"]), bins["coarse"], bins["fresh"]
    next_coarse, next_fresh = (
        pl.concat([flag.slice(1), flag.slice(0, 1)], rechunk=True) & ~is_last for flag in (coarse, fresh)
    )
    return ~coarse & ~next_coarse & (fresh | next_fresh)


def _promising(cuts: pl.DataFrame, bins: pl.DataFrame, batch: Batch) -> pl.Series:
    """The places of the bins that could hold a winner, or that lie beside one."""
    is_closed, is_leading = cuts["coarse"] & cuts["fresh"], cuts["merit"] >= cuts["floor"]
    is_beside = is_leading | moved_down(is_leading)
    steps = positions(is_closed & ~is_beside)
    for test in _tests(batch.plan.rules):
        if len(steps):
            steps = steps.filter(run(test.on(_bins_at(steps, cuts, test, batch), batch))["passes"])
    steps = pl.concat([steps, positions(is_closed & is_beside)])
    return positions(marked(bins.height, cuts["place"][steps]))


def _bins_at(steps: pl.Series, cuts: pl.DataFrame, test: Steps, batch: Batch) -> pl.DataFrame:
    """What a test reads about the bins that these steps move, and about the cuts after and before them."""
    columns = [cuts[name][steps] for name in cuts.columns if name in test.inputs or name == "node"]
    for name in test.inputs:
        if name in ("bin_weight", "bin_sum"):
            own = batch.plan.rules.weight if name == "bin_weight" else "sum"
            columns.append(cuts[own][steps].cast(pl.Float64).alias(name))
        elif name == "gain_before":
            columns.append(moved_down(cuts["gain"])[steps].alias(name))
        elif name == "square_unit":
            columns.append(filled(len(steps), batch.plan.outcomes.square_unit, pl.Float64).alias(name))
    return frame_of(*columns)


@cache
def _tests(rules: Rules) -> list[Steps]:
    """Those that a bin passes if a cut inside it could win. Each sees only the bins that passed the one before."""
    needed = pl.col("floor")
    if rules.is_ratio:
        before = constraints.split_information(LEFT_WEIGHT - BIN_WEIGHT, RIGHT_WEIGHT + BIN_WEIGHT)
        needed = needed * pl.when(needed > 0).then(
            pl.min_horizontal(before, constraints.split_information())
        ).otherwise(1.0)
    needed = needed + pl.col("charge") if rules.charged else needed
    # A bound that rounding has made NaN compares as the largest, so its bin is opened.
    could_win = reduce(or_, (bound >= needed for bound in (*rules.criterion.bounds(), GAIN, GAIN_BEFORE)))
    tests = [bound >= needed for bound in rules.criterion.loose_bounds()] + [could_win]
    if allowing := constraints.may_allow_inside(needed, rules):
        tests.append(reduce(and_, allowing))
    return [Steps.of({"passes": test}) for test in tests]
