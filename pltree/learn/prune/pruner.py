"""Prune the trees of a forest, given a shrinkage and a *price*: keep the splits that save more than that a leaf."""

import math
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from pltree.learn.forest import Forest
from pltree.learn.plan import Plan
from pltree.learn.prune.figures import Figures, loss_per_nat, over_children
from pltree.learn.prune.shrinkage import Shrinker
from pltree.learn.queries import integers, positions, table_of
from pltree.learn.search.splits import BinSplit
from pltree.learn.stopping import gain_per_nat
from pltree.tree.pruning import best_splits, collapse_points

RARE_SHARE = 0.05  # if all but the largest class have less, the Brier score would see little but a few rows


def charged_nats(splits: list[BinSplit], totals: pl.DataFrame, plan: Plan) -> pl.Series:
    """What the search charged each split, given the totals of their nodes."""
    gains = pl.Series([split.gain * split.information for split in splits], dtype=pl.Float64)
    merits = pl.Series([split.merit * split.information for split in splits], dtype=pl.Float64)
    return ((gains - merits / totals["unit"]) / gain_per_nat(totals, plan)).fill_nan(0.0)


def evidence_of(totals: pl.DataFrame, root: pl.DataFrame, plan: Plan) -> pl.Series:
    """In rows. A row with twice the usual exposure tells twice as much."""
    if plan.is_poisson:
        return totals["mass"] * float(plan.evidence_of(root)[0] / root["mass"][0])
    return plan.evidence_of(totals)


@dataclass(frozen=True)
class Pruner:
    forest: Forest
    plan: Plan

    @cached_property
    def figures(self) -> Figures:
        return Figures.of(self.forest.totals, self.plan.outcomes)

    @cached_property
    def by_deviance(self) -> bool:
        """Whether the loss is the Poisson deviance or the log loss, and not a squared one."""
        has_rare_event = len(self.plan.outcomes.classes) > 1 and max(self.figures.means[0]) > 1 - RARE_SHARE
        return self.plan.is_poisson or (has_rare_event and self.plan.settings.guarded)

    @cached_property
    def root_loss(self) -> float:
        """For a unit of weight."""
        if self.plan.outcomes.classes.is_empty():
            return float(self.forest.totals["impurity"][0])
        shares = [share for share in self.figures.means[0] if share]
        return float(sum(share * (-math.log(share) if self.by_deviance else 1 - share) for share in shares))

    @cached_property
    def shrinker(self) -> Shrinker:
        """Of the true means, so that class weights move no probability."""
        forest, means = self.forest, self.figures.weighted(self.plan.outcomes.class_weights, -1).means
        evidence = evidence_of(forest.totals, forest.totals.head(1), self.plan)
        return Shrinker(means, evidence, forest.parents, forest.roots, self.plan.is_poisson)

    def saved(self, figures: Figures, estimates: pl.Series) -> pl.Series:
        """What each split saves on some rows, if its children predict them in its node's place."""
        estimates = Figures(figures.weights, estimates).weighted(self.plan.outcomes.class_weights).means
        return self._drops(figures.losses(estimates, self.by_deviance))

    def savings(self, estimates: pl.Series) -> pl.Series:
        """What each split is worth. For the default, that is what its shrunk estimates save, less its charge."""
        if self.plan.settings.guarded:
            savings = self.saved(self.figures, estimates) - self._charges
        else:
            savings = self._drops(self.forest.totals["impurity"] * self.figures.weights)
        return savings.scatter(integers(list(self.forest.dictated)), math.inf) if self.forest.dictated else savings

    def points(self, savings: pl.Series) -> pl.Series:
        """The price at which each node's split goes."""
        parents, added = self._as_lists
        points = collapse_points(parents, savings[self._split_nodes].to_list(), added)
        return table_of(len(savings), self._split_nodes, pl.Series(points, dtype=pl.Float64), -math.inf)

    def kept(self, savings: pl.Series, price: float, most_leaves: int | None) -> pl.Series:
        """Which nodes still split."""
        kept = self.points(savings) > price
        for tree in range(self.forest.roots) if most_leaves else ():
            at = positions(kept & (self.forest.trees == tree))
            added = self.added[at]
            if most_leaves and added.sum() >= most_leaves:
                parents = [None, *at.search_sorted(self.forest.parents[at.slice(1)])]
                best = best_splits(parents, (savings[at] - added * price).to_list(), added.to_list(), most_leaves)
                kept = kept.scatter(at, pl.Series([place in best for place in range(len(at))]))
        return kept

    @cached_property
    def nats(self) -> pl.Series:
        return loss_per_nat(self.forest.totals, self.figures, self.plan, self.by_deviance)

    @cached_property
    def added(self) -> pl.Series:
        """The leaves that each node's split adds."""
        branches = pl.Series([split.branches - 1 for split in self.forest.splits.values()], dtype=pl.Int64)
        return table_of(len(self.forest.parents), self._split_nodes, branches)

    def _drops(self, losses: pl.Series) -> pl.Series:
        return (losses - over_children(losses, self.forest.parents, self.forest.roots)) * (self.added > 0)

    @cached_property
    def _charges(self) -> pl.Series:
        at = self._split_nodes
        nats = charged_nats(list(self.forest.splits.values()), self.forest.totals[at], self.plan)
        return table_of(len(self.nats), at, nats * self.nats[at])

    @cached_property
    def _split_nodes(self) -> pl.Series:
        return integers(list(self.forest.splits))

    @cached_property
    def _as_lists(self) -> tuple[list[int | None], list[int]]:
        """For the nodes that split: their parents among them, and the leaves that they add."""
        parents = self._split_nodes.search_sorted(self.forest.parents[self._split_nodes]).to_list()
        return [None if parent == own else parent for own, parent in enumerate(parents)], self.added[
            self._split_nodes
        ].to_list()
