"""One level of the growing trees: its nodes, and the rows in them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from pltree.learn.accelerate.subtraction import Histograms
from pltree.learn.plan import Plan
from pltree.learn.route import Routes, children_of
from pltree.learn.search.splits import BinSplit
from pltree.learn.store.shards import Rows
from pltree.learn.totals import node_totals


class Lineage(NamedTuple):
    """What a node has from above."""

    tree: int  # 0 is the one to keep, and the others are for validation
    parent: int = 0  # its number in the level above
    branch: int = 0
    sibling: int | None = None  # the other child of a split in two
    low: float = -math.inf  # the bounds on its mean that monotone features set
    high: float = math.inf
    weakest: float = math.inf  # the least gain on its path, as a total
    unpaid: int = 0  # how many splits in a row above it did not cover their charge


@dataclass(frozen=True)
class Frontier:
    rows: Rows
    totals: pl.DataFrame  # for each node
    lineage: list[Lineage]
    depth: int = 0
    roots: pl.DataFrame = field(default_factory=pl.DataFrame)  # the totals of each tree's first node
    above: Histograms = field(default_factory=dict)  # of the level above, to subtract from

    @classmethod
    def at_roots(cls, rows: Rows, trees: int, plan: Plan) -> "Frontier":
        totals = node_totals(rows, trees, plan.outcomes, plan.settings.criterion)
        return cls(rows, totals, [Lineage(tree) for tree in range(trees)], roots=totals)

    def descend(self, splits: Sequence[BinSplit], plan: Plan, histograms: Histograms) -> "Frontier":
        """The level of the splits' children. The rows of all other nodes are left behind."""
        routes = Routes.of(splits, len(self.lineage), plan.layout)
        rows = self.rows.map(routes)
        totals = node_totals(rows, routes.count, plan.outcomes, plan.settings.criterion)

        lineage, (firsts, step) = [self.lineage[0]] * routes.count, children_of(splits)
        units, means = self.totals["unit"].to_list(), totals["mean"].to_list()
        for split, first in zip(splits, firsts, strict=True):
            tree, _, _, _, low, high, weakest, unpaid = self.lineage[node := split.node]
            weakest, unpaid = min(weakest, split.gain * units[node]), unpaid + 1 if split.merit < 0 else 0
            if split.branches > 2:
                for branch in range(split.branches):
                    lineage[first + branch] = Lineage(tree, node, branch, None, low, high, weakest, unpaid)
                continue
            second, bounds = first + step, [(low, high), (low, high)]
            if split.direction:  # the two sides may not cross the middle between their means
                middle = min(max((means[first] + means[second]) / 2, low), high)
                bounds = [(low, middle), (middle, high)][:: split.direction]
            lineage[first] = Lineage(tree, node, 0, second, *bounds[0], weakest, unpaid)
            lineage[second] = Lineage(tree, node, 1, first, *bounds[1], weakest, unpaid)
        return Frontier(rows, totals, lineage, self.depth + 1, self.roots, histograms)
