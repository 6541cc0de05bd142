"""The best split of every open node of a level: count, scan, open, choose."""

from dataclasses import dataclass
from itertools import groupby

import polars as pl

from pltree.learn.accelerate.counting import counts_of, histograms_of
from pltree.learn.accelerate.histograms import Histograms
from pltree.learn.frontier import Frontier
from pltree.learn.plan import Plan
from pltree.learn.search import c45, choose, refine
from pltree.learn.search.batch import Batch, Contest
from pltree.learn.search.batching import batches, feature_shares
from pltree.learn.search.categories import all_orders
from pltree.learn.search.charges import charges
from pltree.learn.search.multiway import multiway_candidates
from pltree.learn.search.pooling import regrouped
from pltree.learn.search.scan import in_runs, scan
from pltree.learn.search.splits import BinSplit, describe
from pltree.learn.stopping import with_demands
from pltree.learn.threads import in_parallel
from pltree.tree.model import TIE


@dataclass(frozen=True)
class Search:
    frontier: Frontier
    nodes: list[int]  # the open ones
    plan: Plan
    histograms: Histograms  # of those that are large enough

    @classmethod
    def of(cls, frontier: Frontier, nodes: list[int], plan: Plan) -> "Search":
        return cls(frontier, nodes, plan, histograms_of(frontier, nodes, plan))

    def best_splits(self) -> list[BinSplit]:
        """One for each node that has any."""
        splits = self.feature_splits() if self.plan.settings.c45_gain else self._splits("node")
        if len(splits) == len({split.node for split in splits}):
            return splits
        return [self.best_of(list(rivals)) for _, rivals in groupby(splits, key=lambda split: split.node)]

    def feature_splits(self) -> list[BinSplit]:
        """One for each node and feature."""
        splits, settings = self._splits("pair"), self.plan.settings
        if not settings.c45_gain:
            return splits
        by_node = groupby(splits, key=lambda split: split.node)
        return [
            split
            for node, rivals in by_node
            for split in c45.ranked(list(rivals), self.tolerance(node), settings.min_gain)
        ]

    def best_of(self, rivals: list[BinSplit]) -> BinSplit:
        """Of one node's splits, the first of those with the highest merit."""
        enough = max(rival.merit for rival in rivals) - self.tolerance(rivals[0].node)
        return next(rival for rival in rivals if rival.merit >= enough)

    def tolerance(self, node: int) -> float:
        return float(self.frontier.totals["impurity"][node] * self.frontier.totals["unit"][node] * TIE)

    def _splits(self, contest: Contest) -> list[BinSplit]:
        def of_batch(nodes: list[int]) -> list[BinSplit]:
            return self._batch_splits(Batch(with_demands(self.frontier, nodes, self.plan), self.plan, contest))

        groups = batches(self.nodes, self.frontier.totals["rows"].to_list(), self.histograms.places, self.plan)
        return sorted(split for found in in_parallel(of_batch, groups) for split in found)

    def _batch_splits(self, batch: Batch) -> list[BinSplit]:
        shares = feature_shares(batch)
        if len(shares) > 1 and self.plan.opens_bins:  # so that no bin is opened that another share of features beats
            for features in shares:
                batch = batch.with_floor_of(self._scanned(batch, features)[2])
        return [split for features in shares for split in self._share_splits(batch, features)]

    def _share_splits(self, batch: Batch, features: range) -> list[BinSplit]:
        counted, bins, cuts = self._scanned(batch, features)
        candidates = multiway_candidates(bins, batch) if self.plan.layout.any("multiway") else []
        if self.plan.settings.c45_gain:
            winners = c45.winners(candidates, refine.scans(bins, cuts, self.frontier.rows, batch), batch)
        else:
            for scanned in refine.scans(bins, cuts, self.frontier.rows, batch):
                is_contender = scanned.is_settled & (scanned.cuts["merit"] >= scanned.cuts["floor"])
                candidates += choose.leaders(scanned.cuts, is_contender, scanned.bins, batch)
            winners = choose.winners(candidates, batch)
        return describe(winners, cuts, bins, counted, batch)

    def _scanned(self, batch: Batch, features: range) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
        """The bins as counted, the bins as searched, and their cuts."""
        plan = self.plan
        counts = counts_of(self.frontier.rows, batch.nodes["node"], features, self.histograms, plan)
        counted = batch.bins_of(counts)
        bins = regrouped(counts, counted, batch)
        if plan.barred:
            bins = bins.filter(~batch.of_features("feature", bins).is_in(plan.barred))
        if plan.rules.charged:
            bins = bins.hstack([charges(bins, batch)])
        if plan.opens_bins:
            bins = refine.unopened(bins, batch)
        return counted, bins, scan(in_runs(bins, all_orders(bins, batch)), batch)
