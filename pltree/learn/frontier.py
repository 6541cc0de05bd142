"""One level of the growing trees: its nodes, and the rows in them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from pltree.learn.accelerate.histograms import Histograms
from pltree.learn.lineage import Children, Lineage
from pltree.learn.plan import Plan
from pltree.learn.route import Routes
from pltree.learn.search.splits import BinSplit
from pltree.learn.store.rows import Rows
from pltree.learn.totals import node_totals


@dataclass(frozen=True)
class Frontier:
    rows: Rows
    totals: pl.DataFrame  # for each node
    lineage: Lineage
    depth: int = 0
    roots: pl.DataFrame = field(default_factory=pl.DataFrame)  # the totals of each tree's first node
    above: Histograms = field(default_factory=Histograms)  # of the level above, to subtract from
    weak_merit: float = 0.0  # see `EarlyStopping`

    @classmethod
    def at_roots(cls, rows: Rows, trees: int, plan: Plan) -> "Frontier":
        totals = node_totals(rows, trees, plan.outcomes, plan.settings.criterion)
        return cls(rows, totals, Lineage.of_roots(trees), roots=totals)

    def descend(self, splits: Sequence[BinSplit], plan: Plan, histograms: Histograms) -> "Frontier":
        """The level of the splits' children. The rows of all other nodes are left behind."""
        children = Children.of(splits)
        rows = self.rows.map(Routes.of(splits, children, len(self.lineage), plan.layout))
        totals = node_totals(rows, children.count, plan.outcomes, plan.settings.criterion)
        lineage = self.lineage.below(splits, children, self.totals["unit"].to_list(), totals["mean"])
        return Frontier(rows, totals, lineage, self.depth + 1, self.roots, histograms, self.weak_merit)
