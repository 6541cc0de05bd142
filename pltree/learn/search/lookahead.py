"""Judge a node's best few splits by the best splits below them too. Each is made, looked at and forgotten.

A *trial* has one split for each node: their best, or their second best, and so on.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby, zip_longest

import polars as pl

from pltree.learn import stopping
from pltree.learn.frontier import Frontier
from pltree.learn.queries import joined, replaced
from pltree.learn.search.charges import CLEAR_NATS
from pltree.learn.search.level import Search
from pltree.learn.search.splits import BinSplit
from pltree.learn.store.rows import Shard

FEWEST_FEATURES, MOST_FEATURES = 3, 16  # tried in each node
TRIAL_CELLS = 20_000_000  # rows times features that a level's trials may count, if that allows more than the fewest
SIDE_BY_SIDE_ROWS = 60_000  # trials with so few rows in all share their queries
# A gain now is worth a little more than the same gain a level down, or a useless split before a perfect one would tie.
DISCOUNT = 0.95

# What some splits that a search found are worth, as totals. Their children are given if they are at hand.
Worth = Callable[[list[BinSplit], Search, Frontier | None], list[float]]


def merits(splits: list[BinSplit], _search: Search, _children: Frontier | None) -> list[float]:
    return [split.merit for split in splits]


@dataclass(frozen=True)
class Lookahead:
    """A `Chooser`. It tries the best cut of so many `features`, and a cut through the middle of as many as `middles`.

    Where two features only matter together, the best cut of either is a fluke near one end.
    """

    features: int
    middles: int = 0
    worth: Worth = merits
    least: float = -math.inf  # a node whose best score is lower stays a leaf
    levels: int = 1  # of greedy splits below a trial

    def __call__(self, search: Search) -> list[BinSplit]:
        settings = search.plan.settings
        if search.frontier.depth + 1 in (settings.max_depth, (settings.max_leaves or 0) - 1):
            return search.best_splits()
        trials = _by_rank(search.feature_splits(), self.features)
        if self.middles and not settings.c45_gain:  # whose corrections are defined for a feature's best cut only
            trials += _by_rank(
                replace(search, plan=replace(search.plan, even_cuts=True)).feature_splits(), self.middles
            )
        best: dict[int, tuple[float, BinSplit]] = {}
        at_once = max(SIDE_BY_SIDE_ROWS // int(search.frontier.totals["rows"].sum()), 1)
        for start in range(0, len(trials), at_once):
            some = trials[start : start + at_once]
            for split, score in zip(chain(*some), self._scores(*_side_by_side(some, search), self.levels), strict=True):
                if split.node not in best or score > best[split.node][0] + 1e-12 * abs(score):
                    best[split.node] = score, split
        return sorted(split for score, split in best.values() if score >= self.least)

    def _scores(self, trial: list[BinSplit], search: Search, levels: int) -> list[float]:
        if not levels:
            return self.worth(trial, search, None)
        children = search.frontier.descend(trial, search.plan, search.histograms)
        scores = dict(zip((split.node for split in trial), self.worth(trial, search, children), strict=True))
        # Only for the default is it the same features that have bins at any `memory_limit`.
        plan = replace(search.plan, is_rough=search.plan.settings.guarded)
        below = Search.of(children, stopping.open_nodes(children, plan), plan)
        if splits := below.best_splits():
            for split, worth in zip(splits, self._scores(splits, below, levels - 1), strict=True):
                scores[children.lineage.parents[split.node]] += DISCOUNT * max(worth, 0.0)
        return list(scores.values())


def as_asked(search: Search) -> list[BinSplit]:
    """For `lookahead=True`."""
    cells = int(search.frontier.totals["rows"][search.nodes].sum()) * search.plan.features
    affordable = min(max(TRIAL_CELLS // (2 * cells), FEWEST_FEATURES), MOST_FEATURES)
    return Lookahead(affordable, affordable)(search)


def as_rescue(search: Search) -> list[BinSplit]:
    """Greedy, unless no split of the root shows any signal."""
    splits, totals = search.best_splits(), search.frontier.totals
    if search.frontier.depth or not splits:
        return splits
    nat = (stopping.gain_per_nat(totals, search.plan) * totals["unit"])[splits[0].node]
    return splits if splits[0].merit >= CLEAR_NATS * nat else Lookahead(1, MOST_FEATURES)(search)


def _side_by_side(trials: list[list[BinSplit]], search: Search) -> tuple[list[BinSplit], Search]:
    """Several trials as one, on a level that has a copy of every node for each."""
    if len(trials) == 1:
        return trials[0], search
    frontier, places = search.frontier, search.histograms.places
    shifts = [copy * len(frontier.lineage) for copy in range(len(trials))]
    splits = [s._replace(node=s.node + shift) for shift, trial in zip(shifts, trials, strict=True) for s in trial]
    histograms = replace(search.histograms, places={node + shift: places[node] for shift in shifts for node in places})
    copies = replace(
        frontier,
        rows=frontier.rows.map(partial(_copied, shifts=shifts)),
        totals=joined([frontier.totals] * len(trials)),
        lineage=frontier.lineage.repeated(len(trials)),
    )
    return splits, replace(search, frontier=copies, histograms=histograms)


def _copied(shard: Shard, shifts: list[int]) -> Shard:
    copies = [replaced(shard.training, "node", shard.training["node"] + shift) for shift in shifts]
    return replace(shard, training=joined(copies), held=pl.DataFrame())


def _by_rank(splits: list[BinSplit], count: int) -> list[list[BinSplit]]:
    """Each node's best split, then each node's second best, and so on."""
    by_node = groupby(splits, key=lambda split: split.node)
    ranked = [sorted(rivals, key=lambda split: -split.merit)[:count] for _, rivals in by_node]
    return [[split for split in rank if split] for rank in zip_longest(*ranked)]
