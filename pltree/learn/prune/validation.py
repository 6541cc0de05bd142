"""Choose a tree's size and shrinkage together, from the totals of the held-out rows in each node."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from operator import neg
from typing import NamedTuple

import polars as pl

from pltree.learn.criteria import TINY
from pltree.learn.prune.figures import Figures
from pltree.learn.prune.pruner import Pruner
from pltree.learn.queries import frame_of, positions, run
from pltree.learn.search.charges import CLEAR_NATS
from pltree.learn.stopping import gain_per_nat

FIRST_SHRINKAGE, SHRINKAGE_STEP, LESSER_SHRINKAGES = 7.8125, 2.5, (3.125, 1.25, 0.5)  # in rows
PRICE_STEP = 1.15
LEAF_NATS = 1  # what each leaf must save on the held-out rows, as in Akaike's criterion
# Rare events and counts leave few nats to save, and a tree of two leaves ranks nothing. A handful of them, whose
# whole loss is under RARE_ROOT_NATS, gets no such favour.
RARE_LEAF_NATS, RARE_ROOT_NATS = 0.25, 100
# A split with so much merit, that also saves this share of all loss, needs no held-out rows to confirm it.
CERTAIN_NATS, CERTAIN_SHARE = 25, 0.1
# The winner is the smallest tree that gives up no more than this share of the loss saved, or of the loss left.
TOLERANCE = 0.015

_SO_FAR = [pl.col("point"), pl.col("net").cum_sum(), pl.col("leaves").cum_sum()]


@dataclass(frozen=True)
class Choice:
    shrinkage: float
    price: float
    net: float  # the most held-out loss that any size saved, less the cost of its leaves
    kept: pl.Series  # for each node, whether it still splits
    estimates: pl.Series  # for each node, its shrunk means


class _Size(NamedTuple):
    price: float
    leaves: float  # of a validation tree, on average
    net: float  # what they save on the held-out rows, less the cost of their leaves


class _Curve(NamedTuple):
    shrinkage: float
    sizes: list[_Size]  # by falling price

    def best(self, most_leaves: float = math.inf) -> float:
        return max(size.net for size in self.sizes if size.leaves <= max(most_leaves, self.sizes[0].leaves))


def choose_size(pruner: Pruner, held: Figures, is_random: bool) -> Choice:
    """`held` has the held-out rows of each of the forest's nodes, which may be a random share of all."""
    settings, curve_at = pruner.plan.settings, cache(partial(_curve, pruner, held, is_random))
    curve = _best_curve(curve_at, pruner, math.inf)
    best = curve.best()
    stake = max(min(best, _root_loss(pruner, held) - best), 0.0)
    price, leaves, _ = next(size for size in curve.sizes if size.net >= best - TOLERANCE * stake)
    if settings.max_leaves and leaves > settings.max_leaves:  # a smaller tree wants its own shrinkage
        curve = _best_curve(curve_at, pruner, settings.max_leaves)
    estimates = pruner.shrinker.estimates(curve.shrinkage)
    savings = pruner.savings(estimates)
    if settings.guarded and is_random:
        price = min(price, _certain_price(pruner, savings))
    kept = pruner.kept(savings, price, settings.max_leaves)
    return Choice(curve.shrinkage, price, best, kept, estimates)


def _root_loss(pruner: Pruner, held: Figures) -> float:
    return pruner.root_loss * float(held.weights.head(pruner.forest.roots).sum())


def _best_curve(curve_at: Callable[[float], _Curve], pruner: Pruner, most_leaves: float) -> _Curve:
    """Climb from a usual shrinkage. The saving may start level, so more is tried until the saving clearly falls."""
    if not pruner.plan.settings.guarded:
        return curve_at(0.0)

    def net(shrinkage: float) -> float:
        return curve_at(shrinkage).best(most_leaves)

    best = tried = FIRST_SHRINKAGE
    while tried < pruner.shrinker.evidence[0] and net(tried) > net(best) - pruner.nats[0] / 4:
        tried *= SHRINKAGE_STEP
        best = max(best, tried, key=net)
    # Only a step between amounts can dwarf the noise so far that it needs none.
    for less in (*LESSER_SHRINKAGES, *[0.0] * (pruner.plan.settings.criterion == "squared_error")):
        if best > FIRST_SHRINKAGE or net(less) < net(best):
            break
        best = less
    return curve_at(best)


def _curve(pruner: Pruner, held: Figures, is_random: bool, shrinkage: float) -> _Curve:
    forest, estimates = pruner.forest, pruner.shrinker.estimates(shrinkage)
    points, is_judged = pruner.points(pruner.savings(estimates)), (held.weights > 0)[forest.trees]
    at = positions(points > 0)
    saved_by_split, added_by_split = pruner.saved(held, estimates), pruner.added * is_judged
    splits = frame_of(point=points[at], net=saved_by_split[at], leaves=added_by_split[at]).lazy()
    sums = run(splits.sort("point", descending=True, maintain_order=True, multithreaded=False).select_seq(_SO_FAR))
    falling, nets, leaves = (column.to_list() for column in sums)

    finite = [point for point in falling if point < math.inf] or [1.0]
    steps = math.ceil(math.log(min(finite[0] / finite[-1], 1e15), PRICE_STEP))
    prices = [finite[0] / PRICE_STEP**step for step in range(-3, steps + 1)] + [0.0] * 3
    kept = [bisect_left(falling, -price, key=neg) for price in prices]  # how many splits are worth more
    trees = max(int((held.weights.head(forest.roots) > 0).sum()), 1)
    added = [leaves[count - 1] / trees if count else 0 for count in kept]
    saved = _smoothed(_smoothed([nets[count - 1] if count else 0.0 for count in kept]))

    # A nat is smaller where the tree leaves less of the loss.
    root_loss = _root_loss(pruner, held)
    nat = pruner.nats[0] * min(max(1 - max(saved) / (root_loss + TINY), 0.0), 1.0)
    is_rare = pruner.by_deviance and root_loss >= RARE_ROOT_NATS * pruner.nats[0]
    share = float(held.weights.head(forest.roots).sum()) / pruner.figures.weights[0] if is_random else 1.0
    cost = (RARE_LEAF_NATS if is_rare else LEAF_NATS) * nat * share
    return _Curve(
        shrinkage,
        [_Size(price, 1 + more, net - cost * more) for price, more, net in zip(prices, added, saved, strict=True)],
    )


def _smoothed(nets: list[float]) -> list[float]:
    """Averaged over neighbouring prices, because one lucky dip in the curve says little about new rows."""
    padded = [nets[0], *nets, nets[-1]]
    return [(above + 2 * net + below) / 4 for above, net, below in zip(padded, nets, padded[2:], strict=False)]


def _certain_price(pruner: Pruner, savings: pl.Series) -> float:
    """One that keeps the certain splits of the final tree. The few rows that make one may never be held out."""
    forest, least = pruner.forest, CERTAIN_SHARE * pruner.root_loss * pruner.figures.weights[0]
    large = positions((savings >= least) & (savings < math.inf) & (forest.trees == 0) & (pruner.added > 0))
    nats = gain_per_nat(forest.totals[large], pruner.plan) * forest.totals["unit"][large]
    certain = [node for node, nat in zip(large, nats, strict=True) if forest.splits[node].merit >= CERTAIN_NATS * nat]
    return min(pruner.points(savings)[certain]) * (1 - 1e-9) if certain else math.inf


def misleading_features(pruner: Pruner, held: Figures) -> list[int]:
    """The features whose splits are clear in training, and yet add to the loss on the held-out rows."""
    forest, plan, means = pruner.forest, pruner.plan, pruner.figures.means
    # Only the contrast that a split draws is judged, not an error that it inherits from the splits above it.
    losses = Figures(held.weights, held.means - held.means[forest.parents]).losses(means - means[forest.parents])
    clear = (gain_per_nat(forest.totals, plan) * forest.totals["unit"] * CLEAR_NATS).to_list()
    added = [0.0] * len(plan.layout.features)
    for parent, loss in zip(forest.parents.slice(forest.roots), losses.slice(forest.roots), strict=True):
        if (split := forest.splits[parent]).merit >= clear[parent]:
            added[split.feature] += loss
    return [feature for feature in range(plan.features) if added[feature] > 0]
