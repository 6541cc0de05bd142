"""The best split of each open node of a level: count, scan, open and choose."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from operator import add

import polars as pl
from polars import col

from pltree.learn.grow import c45, categories, exact, splits
from pltree.learn.grow.counts import Counter
from pltree.learn.grow.plan import Plan
from pltree.learn.grow.splits import Contest, Split
from pltree.learn.queries import batches, collected, in_parallel
from pltree.tree.model import TIE


@dataclass(frozen=True)
class Search:
    counter: Counter
    nodes: pl.DataFrame  # the open ones
    plan: Plan

    def best_splits(self) -> list[Split]:
        """One for each node that has any."""
        found = self.feature_splits() if self.plan.settings.c45_gain else self._splits("node")
        if len(found) == len({split.node for split in found}):
            return found
        tolerances = dict(self.nodes.select("node", col("loss") * TIE).iter_rows())
        by_node = groupby(found, lambda split: split.node)
        return [splits.first_best(list(rivals), tolerances[node]) for node, rivals in by_node]

    def feature_splits(self) -> list[Split]:
        """One for each node and feature that have any."""
        found = self._splits("pair")
        return c45.by_gain_ratio(found, self.nodes, self.plan) if self.plan.settings.c45_gain else found

    def _splits(self, contest: Contest) -> list[Split]:
        def search(batch: tuple[pl.DataFrame, list[int]]) -> list[Split]:
            return self._search(*batch, contest)

        work, is_parallel = list(self._batches()), self.plan.budget.searchers(self.plan.response.labels) > 1
        found = chain.from_iterable(in_parallel(search, work) if is_parallel else map(search, work))
        return sorted(found, key=lambda split: (split.node, split.feature))

    def _search(self, nodes: pl.DataFrame, features: list[int], contest: Contest) -> list[Split]:
        plan, rows = self.plan, self.counter.rows

        # 1. Count.
        context = collected(splits.context(nodes, plan))
        counts = splits.in_context(self.counter.counts(nodes["node"].to_list(), features), context)
        by_bin = collected(categories.with_groups(counts.with_columns(splits.unopened(plan)), plan))
        counts = categories.regrouped(by_bin.lazy(), plan)
        if plan.settings.c45_gain:
            counts = c45.with_thresholds(collected(counts), rows, plan)
        if plan.penalty:
            counts = collected(counts.with_columns(penalty=plan.penalty(plan))).lazy()

        # 2. Scan.
        runs = [splits.threshold_runs(plan.only(plan.split_by("threshold"), counts), plan)]
        if nominal := plan.split_by("subsets"):
            runs.append(categories.subset_runs(plan.only(nominal, counts), plan))
        cuts = collected(splits.scan(pl.concat(runs, how="diagonal"), contest, plan))
        candidates = [splits.leaders(cuts.lazy(), plan)]
        if multiway := plan.split_by("multiway"):
            candidates.append(categories.multiway_candidates(plan.only(multiway, counts), plan))

        # 3. Open.
        if plan.coarse and nodes["opens"].any():
            candidates += exact.leaders_inside(collected(counts), cuts, context, rows, contest, plan)

        # 4. Choose.
        winners = splits.best(pl.concat(candidates, how="diagonal"), contest)
        return categories.with_members(collected(splits.with_missing(winners, by_bin.lazy(), plan)), by_bin, cuts, plan)

    def _batches(self) -> Iterator[tuple[pl.DataFrame, list[int]]]:
        """Some nodes with all features, or one very large node with some. None of this changes the result."""
        plan, labels = self.plan, self.plan.response.labels
        bins = [plan.features[feature].count for feature in plan.searched]
        extra = [categories.extra_steps(feature, plan) for feature in plan.searched]
        all_bins, all_extra, passes = sum(bins), sum(extra), 1 + plan.has_gaps
        cuts = [  # at most, in each node
            min(rows * len(bins), all_bins) * passes + min(len(bins) << min(rows, 30), all_extra)
            for rows in self.nodes["rows"].to_list()
        ]
        size, room = plan.budget.batch_cells(sum(cuts), labels), plan.budget.most_cells(labels)
        least = size * plan.cells / 2**31  # so that a batch's cells can be numbered in 32 bits
        for batch in batches([max(own, least) for own in cuts], size):
            shares = batches(list(map(add, bins, extra)), room) if cuts[batch.start] > room else [range(len(bins))]
            for share in shares:
                yield self.nodes[batch.start : batch.stop], plan.searched[share.start : share.stop]
