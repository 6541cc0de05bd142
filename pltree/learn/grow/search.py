"""The best split of each open node of a level: count, scan, open and choose."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import polars as pl
from polars import col

from pltree.learn.criteria import TINY
from pltree.learn.grow import c45, categories, exact, splits
from pltree.learn.grow.counts import Counter
from pltree.learn.grow.plan import Plan, is_among, once
from pltree.learn.grow.splits import Contest
from pltree.learn.queries import batches, collected, in_parallel, threads
from pltree.tree.model import TIE

LEAST_POOL_ROWS = 30  # with fewer, the rare values say too little about where new ones belong


class Split(NamedTuple):
    """A split in terms of bins. Its gain, penalty and score are totals, in the builder's units."""

    node: int
    feature: int
    gain: float = 0.0
    penalty: float = 0.0
    score: float = 0.0
    information: float = 1.0  # the split information, for a gain ratio
    branches: int = 2
    missing_rows: int = 0
    missing: int = 0  # the branch of missing values,
    other: int = 0  # and that of categories which are no members
    # A threshold lies between these two bins, or between two order keys in them if they were opened.
    bin: int = 0
    next_bin: int | None = None  # None for "missing or not"
    value: int | None = None
    next_value: int | None = None
    members: dict[int, int] | None = None  # for any other split, each bin's branch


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
        return [first_best(list(rivals), tolerances[node]) for node, rivals in groupby(found, lambda split: split.node)]

    def feature_splits(self) -> list[Split]:
        """One for each node and feature that have any."""
        found = self._splits("pair")
        return c45.by_gain_ratio(found, self.nodes, self.plan) if self.plan.settings.c45_gain else found

    def _splits(self, contest: Contest) -> list[Split]:
        found = in_parallel(lambda batch: self._search(*batch, contest), list(self._batches()))
        return sorted((split for of_batch in found for split in of_batch), key=lambda split: split[:2])

    def _search(self, nodes: pl.DataFrame, features: list[int], contest: Contest) -> list[Split]:
        plan, rows = self.plan, self.counter.rows
        about = collected(context(nodes, plan))
        counted = self.counter.counts(nodes["node"].to_list(), features).join(
            about.lazy(), on="node", maintain_order="left"
        )
        grouped = collected(categories.with_groups(counted.with_columns_seq(_unopened(plan)), plan))
        counts = categories.regrouped(grouped.lazy(), plan)
        if plan.settings.c45_gain:
            counts = c45.with_thresholds(collected(counts), rows, plan)
        if plan.penalty:
            counts = collected(counts.with_columns(penalty=plan.penalty(plan))).lazy()

        runs = [splits.threshold_runs(plan.only(plan.split_by("threshold"), counts), plan)]
        if plan.split_by("subsets"):
            runs.append(categories.subset_runs(plan.only(plan.split_by("subsets"), counts), plan))
        cuts = collected(splits.with_floor(splits.scan(pl.concat(runs, how="diagonal"), plan), contest))
        candidates = [splits.leaders(cuts.lazy(), plan)]
        if plan.coarse and nodes["opens"].any():
            candidates += exact.leaders_inside(collected(counts), cuts, about, rows, contest, plan)
        if plan.split_by("multiway"):
            candidates.append(categories.multiway_candidates(plan.only(plan.split_by("multiway"), counts), plan))
        winners = collected(splits.best(pl.concat(candidates, how="diagonal"), contest))
        return _described(winners, grouped, cuts, plan)

    def _batches(self) -> Iterator[tuple[pl.DataFrame, list[int]]]:
        """Some nodes with all features, or one very large node with some. None of this changes the result."""
        plan, labels = self.plan, self.plan.response.labels
        bins = {feature: plan.features[feature].count for feature in plan.searched}
        # With many classes, a few values have all their subsets scanned, and more values have several orders.
        wide = plan.split_by("subsets") if labels > 1 else []
        most = plan.settings.all_subsets_of
        steps = {
            f: max(2 ** (min(bins[f] - 1, most) - 1), bins[f] * categories.MOST_ORDERS * (bins[f] > most)) for f in wide
        }
        cost = (col("rows") * len(bins)).clip(upper_bound=sum(bins.values())) * (1 + plan.has_gaps)
        cost += (2.0 ** col("rows").clip(upper_bound=30) * len(wide)).clip(upper_bound=sum(steps.values()))
        costs, room = self.nodes.select(cost).to_series(), plan.budget.most_cells(labels)
        size = min(
            room, max(costs.sum() / threads() * 1.1, plan.budget.least_cells(labels)), plan.budget.cached_cells(labels)
        )
        for part in batches(costs.clip(lower_bound=size * plan.cells / 2**31).to_list(), size):
            shares = [range(len(bins))]
            if costs[part.start] > room:
                shares = batches([bins[feature] + steps.get(feature, 0) for feature in bins], room)
            for share in shares:
                yield self.nodes.slice(part.start, len(part)), plan.searched[share.start : share.stop]


@once
def _unopened(plan: Plan) -> list[pl.Expr]:
    starting = {"value": pl.lit(None, plan.key_dtype), "is_cut": pl.lit(True), "penalty": pl.lit(0.0)}
    return [col("is_coarse") & col("node_opens"), *(value.alias(name) for name, value in starting.items())]


def first_best(rivals: list[Split], tolerance: float) -> Split:
    enough = max(rival.score for rival in rivals) - tolerance
    return next(rival for rival in rivals if rival.score >= enough)


def context(nodes: pl.DataFrame, plan: Plan) -> pl.LazyFrame:
    """What the expressions of a search need to know about each node, in columns that start with `node_`."""
    return nodes.lazy().select_seq(_context_columns(plan))


@once
def _context_columns(plan: Plan) -> list[pl.Expr]:
    response, node = plan.response, plan.response.side()
    columns = [
        col(*response.counts, "least_rows", "least_score", "opens", "is_exact"),
        (col("loss") * TIE).alias("tolerance"),
    ]
    if plan.penalty or plan.settings.rare_rows:
        columns.append(col("nat", "effective_rows"))
    if response.classes.is_empty():
        columns += node.mean.alias("mean"), (col("lowest") * response.zoom).alias("lowest")
    else:
        columns.append((col("loss") / (node.weight + TINY)).alias("impurity"))
    if response.labels > 1 and plan.split_by("subsets"):
        by_size = pl.concat_list(node.sums).list.eval(
            pl.element().arg_sort(descending=True).head(categories.MOST_ORDERS)
        )
        columns += by_size.alias("ranking"), pl.sum_horizontal(col(response.sums) > 0).alias("classes")
    return [col("node"), *(column.name.prefix("node_") for column in columns)]


def _described(winners: pl.DataFrame, counts: pl.DataFrame, cuts: pl.DataFrame, plan: Plan) -> list[Split]:
    """The winners as splits, with the branches that missing and unseen values take."""
    of_winners = counts.lazy().filter(col("pair").is_in(winners["pair"].implode()))
    missing_rows, values = dict[int, int](), dict[int, list[tuple[int, int, int, float, bool]]]()
    if plan.where(lambda bins: bins.feature.missing_share):
        missing_rows = dict(collected(of_winners.filter(col("bin") == 0).select("pair", "rows")).iter_rows())
    if nominal := [feature for feature in winners["feature"].unique() if plan.styles[feature] != "threshold"]:
        sides = categories.left_groups(cuts.lazy(), winners.lazy().filter(is_among(nominal)))
        size = categories.effective_rows(plan) if plan.settings.rare_rows else pl.lit(0.0)
        listed = of_winners.filter(is_among(nominal)).join(
            sides, on=["pair", "group"], how="left", maintain_order="left"
        )
        for pair, *value in collected(
            listed.select("pair", "bin", "group", plan.response.weight, size.alias("size"), "is_left")
        ).iter_rows():
            values.setdefault(pair, []).append(value)  # type: ignore[arg-type]

    found = []
    fields = "node", "feature", "gain", "penalty", "score", "information"
    for pair, order, left_share, *own in winners.select(
        "pair", "order", "left_share", *fields, "bin", "next_bin", "value", "next_value"
    ).iter_rows():
        gaps = missing_rows.get(pair, 0)
        if pair in values:
            found.append(_by_members(Split(*own[:6], missing_rows=gaps), values[pair], plan))  # type: ignore[misc]
        else:
            heavier = int(left_share < 0.5)
            found.append(Split(*own[:6], 2, gaps, order if gaps else heavier, heavier, *own[6:]))  # type: ignore[call-arg]
    return found


def _by_members(split: Split, values: list[tuple[int, int, int, float, bool]], plan: Plan) -> Split:
    """`values` has each bin with its group, weight, effective rows and side. The lowest takes the first branch."""
    sides = {group: is_left for _, group, _, _, is_left in values}
    groups = sorted(sides, key=lambda group: (group == 0, group))
    if plan.styles[split.feature] == "multiway":
        branch = {group: number for number, group in enumerate(groups)}
    else:
        branch = {group: int(bool(sides[group]) != bool(sides[groups[0]])) for group in groups}
    weights = [0] * (max(branch.values()) + 1)
    for _, group, weight, _, _ in values:
        weights[branch[group]] += weight
    heaviest = weights.index(max(weights))
    # Values that the node never saw go with its rare ones if those are many enough to judge by, and are then not listed.
    follows_pool = sum(size for _, group, _, size, _ in values if group == categories.POOL) >= LEAST_POOL_ROWS
    listed = {
        bin_: branch[group]
        for bin_, group, *_ in values
        if bin_ == group or (group == categories.POOL and not follows_pool)
    }
    missing, other = listed.pop(0, heaviest), branch[categories.POOL] if follows_pool else heaviest
    return split._replace(branches=len(weights), missing=missing, other=other, members=listed)
