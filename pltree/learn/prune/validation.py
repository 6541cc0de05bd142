"""Choose a tree's size and shrinkage together, from the totals of the held-out rows in each node."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from pltree.learn.criteria import TINY
from pltree.learn.prune.figures import Figures
from pltree.learn.prune.pruner import Pruner
from pltree.learn.queries import positions, run
from pltree.learn.search.charges import CLEAR_NATS
from pltree.learn.stopping import gain_per_nat

FIRST_SHRINKAGE, SHRINKAGE_STEP = 0.5, 2.5  # in rows
PRICE_STEP = 1.15
LEAF_NATS = 1  # what each leaf must save on the held-out rows, as in Akaike's criterion
# Rare events and counts leave few nats to save, and a tree of two leaves ranks nothing. A handful of them, whose
# whole loss is under RARE_ROOT_NATS, gets no such favour.
RARE_LEAF_NATS, RARE_ROOT_NATS = 0.25, 100
# A split with so much merit, that also saves this share of all loss, needs no held-out rows to confirm it.
CERTAIN_NATS, CERTAIN_SHARE = 25, 0.1
# The winner is the smallest tree that gives up no more than this share of the loss saved, or of the loss left.
TOLERANCE = 0.015

_NET, _LEAVES = pl.col("net"), pl.col("leaves")
# Averaged over neighbouring prices, because one lucky dip in the curve says little about new rows.
_SMOOTHED = (_NET.shift(1).fill_null(_NET) + 2 * _NET + _NET.shift(-1).fill_null(_NET)) / 4


@dataclass(frozen=True)
class Choice:
    shrinkage: float
    price: float
    net: float  # the most held-out loss that any size saved, less the cost of its leaves
    kept: pl.Series  # for each node, whether it still splits
    estimates: pl.Series  # for each node, its shrunk means


class _Curve(NamedTuple):
    shrinkage: float
    table: pl.DataFrame  # for each falling `price`: the `leaves` of a validation tree, and its `net` saving

    def best(self, most_leaves: float = math.inf) -> float:
        nets = self.table["net"].filter(self.table["leaves"] <= max(most_leaves, self.table["leaves"][0]))
        return max(nets)  # type: ignore[no-any-return]


def choose_size(pruner: Pruner, held: Figures, is_random: bool) -> Choice:
    """`held` has the held-out rows of each of the forest's nodes, which may be a random share of all."""
    settings = pruner.plan.settings
    curves = [_curve(pruner, held, FIRST_SHRINKAGE if settings.guarded else 0.0)]
    while 0 < curves[-1].shrinkage < pruner.shrinker.evidence[0] and not _is_past_peak(curves, pruner.nats[0]):
        curves.append(_curve(pruner, held, curves[-1].shrinkage * SHRINKAGE_STEP))
    curve = max(curves, key=_Curve.best)
    if curve.shrinkage == FIRST_SHRINKAGE and settings.criterion == "squared_error":  # a step may dwarf the noise
        curve = max(curve, _curve(pruner, held, 0.0), key=_Curve.best)
    best = curve.best()
    stake = max(min(best, _root_loss(pruner, held) - best), 0.0)
    leaves, price = curve.table.filter(_NET >= best - TOLERANCE * stake).select("leaves", "price").row(0)
    if settings.max_leaves and leaves > settings.max_leaves:  # a smaller tree wants its own shrinkage
        curve = max(curves, key=lambda curve: curve.best(settings.max_leaves or math.inf))
    estimates = pruner.shrinker.estimates(curve.shrinkage)
    savings = pruner.savings(estimates)
    if settings.guarded and is_random:
        price = min(price, _certain_price(pruner, savings))
    kept = pruner.kept(savings, price, settings.max_leaves)
    return Choice(curve.shrinkage, price, best, kept, estimates)


def _root_loss(pruner: Pruner, held: Figures) -> float:
    return pruner.root_loss * float(held.weights.head(pruner.forest.roots).sum())


def _is_past_peak(curves: list[_Curve], nat: float) -> bool:
    """The saving rises and then falls with the shrinkage, but may start level. So it must have fallen for two steps."""
    nets = [curve.best() for curve in curves]
    return max(nets) > max(nets[-2:]) and max(nets) > nets[-1] + nat / 4


def _curve(pruner: Pruner, held: Figures, shrinkage: float) -> _Curve:
    forest, estimates = pruner.forest, pruner.shrinker.estimates(shrinkage)
    points, is_judged = pruner.points(pruner.savings(estimates)), (held.weights > 0)[forest.trees]
    at = positions(points > 0)
    splits = pl.DataFrame(
        {"point": points[at], "net": pruner.saved(held, estimates)[at], "leaves": (pruner.added * is_judged)[at]}
    )
    listed = pl.concat([pl.DataFrame({"point": math.inf, "net": 0.0, "leaves": 0}, splits.schema), splits]).lazy()
    sums = run(
        listed.sort("point", descending=True, maintain_order=True).with_columns_seq(pl.col("net", "leaves").cum_sum())
    )

    finite = sums["point"].filter(sums["point"] < math.inf)
    top, bottom = (finite[0], finite[-1]) if len(finite) else (1.0, 1.0)
    steps = math.ceil(math.log(min(top / bottom, 1e15), PRICE_STEP))
    prices = pl.Series("price", [top / PRICE_STEP**step for step in range(-3, steps + 1)] + [0.0] * 3)
    above: pl.Series = (sums["point"] * -1).search_sorted(prices * -1, side="left")
    curve = sums[above - 1].hstack([prices]).lazy()
    trees = max(int((held.weights.head(forest.roots) > 0).sum()), 1)
    curve = curve.with_columns_seq(_SMOOTHED, _LEAVES / trees + 1).with_columns_seq(_SMOOTHED)
    # A nat is smaller where the tree leaves less of the loss.
    left = (1 - _NET.max() / (_root_loss(pruner, held) + TINY)).clip(0.0, 1.0)
    is_rare = pruner.by_deviance and _root_loss(pruner, held) >= RARE_ROOT_NATS * pruner.nats[0]
    cost = (RARE_LEAF_NATS if is_rare else LEAF_NATS) * (_LEAVES - 1) * pruner.nats[0] * left
    return _Curve(shrinkage, run(curve.with_columns_seq(_NET - cost)))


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
