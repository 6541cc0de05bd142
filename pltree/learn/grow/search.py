"""The best split of each open node of a level: count, scan, open and choose."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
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
        if self.plan.settings.c45_gain:
            found = self.feature_splits()
        elif all(features == self.plan.searched for _, features in self._batches):
            return self._splits("node")
        else:  # a batch with only some of a node's features would open the bins beside its own best
            found = self.narrowed(1)._splits("node")
        tolerances = dict(self.nodes.select("node", col("loss") * TIE).iter_rows())
        by_node = groupby(found, lambda split: split.node)
        return [splits.first_best(list(rivals), tolerances[node]) for node, rivals in by_node]

    def feature_splits(self) -> list[Split]:
        """One for each node and feature that have any."""
        found = self._splits("pair")
        return c45.by_gain_ratio(found, self.nodes, self.plan) if self.plan.settings.c45_gain else found

    def narrowed(self, features: int) -> "Search":
        """In which a split must score as much as each node's best so many features do before any bin is opened."""
        if not self.plan.coarse:
            return self
        between_bins = replace(self, nodes=self.nodes.with_columns(opens=False))._splits("pair")
        in_two = (split for split in between_bins if self.plan.styles[split.feature] != "multiway")
        scores = {rivals[0].node: rivals[-1].score for rivals in ranked(in_two, features) if len(rivals) == features}
        least = col("node").replace_strict(scores, default=None, return_dtype=pl.Float64) - col("loss") * TIE
        return replace(self, nodes=self.nodes.with_columns(col("least_score").clip(least)))

    def _splits(self, contest: Contest) -> list[Split]:
        def search(batch: tuple[pl.DataFrame, list[int]]) -> list[Split]:
            return self._search(*batch, contest)

        work, is_parallel = self._batches, self.plan.budget.searchers(self.plan.response.labels) > 1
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
        assert not any(cuts[f"right_{name}"][-1:].sum() for name in ("rows", plan.response.sums[-1]))  # runs end at 0
        candidates = [splits.leaders(cuts.lazy(), plan)]
        if multiway := plan.split_by("multiway"):
            candidates.append(categories.multiway_candidates(plan.only(multiway, counts), plan))

        # 3. Open.
        if plan.coarse and nodes["opens"].any():
            candidates += exact.leaders_inside(collected(counts), cuts, context, rows, contest, plan)

        # 4. Choose.
        winners = splits.best(pl.concat(candidates, how="diagonal"), contest)
        return categories.as_splits(collected(splits.with_missing(winners, by_bin.lazy(), plan)), by_bin, cuts, plan)

    @cached_property
    def _batches(self) -> list[tuple[pl.DataFrame, list[int]]]:
        """Some nodes with all features, or one very large node with some."""
        plan, labels = self.plan, self.plan.response.labels
        bins = [plan.features[feature].count for feature in plan.searched]
        by_subsets = set(plan.split_by("subsets"))
        extra = [
            categories.extra_steps(count, plan) * (at in by_subsets)
            for at, count in zip(plan.searched, bins, strict=True)
        ]
        all_bins, all_extra, passes = sum(bins), sum(extra), 1 + plan.has_gaps
        cuts = [  # at most, in each node
            min(rows * len(bins), all_bins) * passes
            + min(categories.extra_steps(rows, plan) * len(by_subsets), all_extra)
            for rows in self.nodes["rows"].to_list()
        ]
        size, room = plan.budget.batch_cells(sum(cuts), labels), plan.budget.most_cells(labels)
        least = size * plan.cells / 2**31  # so that a batch's cells can be numbered in 32 bits
        shares = [plan.searched[share.start : share.stop] for share in batches(list(map(add, bins, extra)), room)]
        return [
            (self.nodes[batch.start : batch.stop], features)
            for batch in batches([max(own, least) for own in cuts], size)
            for features in (shares if cuts[batch.start] > room else [plan.searched])
        ]


def ranked(splits: Iterable[Split], count: int) -> list[list[Split]]:
    """The best few of each node."""
    by_node = groupby(splits, lambda split: split.node)
    return [sorted(rivals, key=lambda split: -split.score)[:count] for _, rivals in by_node]
