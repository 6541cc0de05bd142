"""Winning candidates as splits in bins: where they cut, and where missing and unseen values go."""

import math
from bisect import bisect_left, bisect_right
from itertools import compress
from operator import not_
from typing import NamedTuple

import polars as pl

from pltree.learn.encode.layout import Stretch
from pltree.learn.queries import indices, integers, marked, positions, table_of
from pltree.learn.search.batch import Batch
from pltree.learn.search.choose import Candidate
from pltree.learn.search.pooling import is_rare

LEAST_POOL_ROWS = 30  # with fewer, the rare values say too little about where new ones belong


class Members(NamedTuple):
    bins: list[int]  # rising
    branches: list[int]  # of each


class BinSplit(NamedTuple):
    node: int  # its number in the level
    feature: int
    gain: float  # as users see it
    merit: float  # what ranks it
    information: float  # what the gain was divided by: the split information for a gain ratio, and else 1
    missing_rows: int
    missing: int  # the branch for missing values
    other: int  # and for categories that are no members
    low: int = 0  # where a threshold lies, as in a `Candidate`
    high: int = 0
    below: int = 0
    above: int = 0
    direction: int = 0  # of the feature, if the split orders its values
    members: Members | None = None  # for any other split
    branches: int = 2


class _Values(NamedTuple):
    """A pair's bins."""

    bins: list[int]
    weights: list[int]
    is_in: list[bool]  # the winning subset
    pool: list[int] | None  # the rare bins that the last stands for, if they are too few to draw new values


def describe(
    winners: list[Candidate], cuts: pl.DataFrame, bins: pl.DataFrame, counted: pl.DataFrame, batch: Batch
) -> list[BinSplit]:
    """`bins` and their `cuts` are those of the first scan. `counted` are the bins before any were regrouped."""
    plan, count = batch.plan, len(batch.plan.layout.features)
    features, is_ratio = plan.layout.features, plan.settings.criterion == "gain_ratio"
    numbers, masses, units = (batch.nodes[name].to_list() for name in ("node", "mass", "unit"))
    by_members = [winner for winner in winners if not features[winner.pair % count].ordered]
    values = _values(by_members, cuts, bins, counted, batch) if by_members else {}
    splits = []
    for winner, missing_rows in zip(winners, _missing_rows(winners, counted, batch), strict=True):
        feature, left, whole = winner.pair % count, winner.left_weight, masses[winner.node]
        information = winner.information or (_bits(left / whole) + _bits(1 - left / whole) if is_ratio else 1.0)
        information = information or 1.0  # where one side's weight is lost in rounding
        gain = max(winner.gain, 0.0) / units[winner.node] / information
        head = numbers[winner.node], feature, gain, winner.merit, information, missing_rows
        if (about := features[feature]).ordered:
            heavier = int(2 * left < whole)
            missing, direction = (
                int(winner.missing_right) if missing_rows else heavier,
                about.direction * (winner.high > 0),
            )
            splits.append(
                BinSplit(*head, missing, heavier, winner.low, winner.high, winner.below, winner.above, direction)
            )
        else:
            missing, other, members, branches = _by_members(values[winner.pair], about)
            splits.append(BinSplit(*head, missing, other, members=members, branches=branches))
    return splits


def _by_members(values: _Values, feature: Stretch) -> tuple[int, int, Members, int]:
    """`missing`, `other`, `members` and `branches`. The lowest value takes the first branch."""
    bins, weights, is_in, pool = values
    if has_missing := bins[0] == feature.first:  # which in a multiway split take the last
        bins, weights, is_in = bins[1:] + bins[:1], weights[1:] + weights[:1], is_in[1:] + is_in[:1]
    if feature.multiway:
        branches, by_branch = list(range(len(bins))), weights
    else:
        branches = list(map(int, map(not_, is_in) if is_in[0] else is_in))
        by_branch = [sum(weights) - (right := sum(compress(weights, branches))), right]
    missing = other = by_branch.index(max(by_branch))
    if has_missing:
        missing, _ = branches.pop(), bins.pop()
    if bins[-1] == feature.pool:
        branch, _ = branches.pop(), bins.pop()
        other = branch if pool is None else other
        if pool:
            bins, branches = map(
                list, zip(*sorted(zip(bins + pool, branches + [branch] * len(pool), strict=True)), strict=True)
            )
    return missing, other, Members(bins, branches), len(by_branch)


def _missing_rows(winners: list[Candidate], counted: pl.DataFrame, batch: Batch) -> list[int]:
    if not batch.plan.layout.has_missing:
        return [0] * len(winners)
    missing = positions(batch.of_features("missing", counted))
    return table_of(batch.pairs, counted["pair"][missing], counted["rows"][missing])[
        integers([w.pair for w in winners])
    ].to_list()


def _values(
    winners: list[Candidate], cuts: pl.DataFrame, bins: pl.DataFrame, counted: pl.DataFrame, batch: Batch
) -> dict[int, _Values]:
    """For each winner's pair."""
    plan, features = batch.plan, batch.plan.layout.features
    place = positions(marked(batch.pairs, integers([winner.pair for winner in winners]))[bins["pair"]])
    # A subset is the bins of the winning run, up to the cut.
    step = integers([winner.step for winner in winners if winner.step >= 0])
    reach = table_of(cuts.height, cuts["run"][step], step + 1)
    is_in = marked(bins.height, cuts["place"].filter(indices(cuts.height) < reach[cuts["run"]]))
    pairs, own, weights, inside = (
        column[place].to_list() for column in (bins["pair"], bins["bin"], bins[plan.outcomes.weight], is_in)
    )
    spans = {
        winner.pair: slice(bisect_left(pairs, winner.pair), bisect_right(pairs, winner.pair)) for winner in winners
    }

    pools: dict[int, list[int]] = {}
    if plan.layout.any("pooled"):
        evidence = plan.evidence_of(bins)[place]
        pooled = (
            (pair, span.stop - 1)
            for pair, span in spans.items()
            if own[span.stop - 1] == features[pair % len(features)].pool
        )
        pools = {pair: [] for pair, last in pooled if evidence[last] < LEAST_POOL_ROWS}
    if pools:
        rare = positions(marked(batch.pairs, integers(list(pools)))[counted["pair"]] & is_rare(counted, batch))
        for pair, bin_ in zip(counted["pair"][rare].to_list(), counted["bin"][rare].to_list(), strict=True):
            pools[pair].append(bin_)
    return {pair: _Values(own[span], weights[span], inside[span], pools.get(pair)) for pair, span in spans.items()}


def _bits(share: float) -> float:
    return -share * math.log2(share) if share > 0 else 0.0
