"""Grow trees a level at a time.

Each shard holds a frame of its open rows and the node that each is in. A step totals the level's nodes, counts all
the open ones at once, picks their splits from the counts, and filters the frame to the rows that go on, moving each
to its child. The next step goes on with that frame. Validation trees are simply more roots in the first level.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count

import polars as pl

from pltree.errors import PltreeError
from pltree.learn.count.counts import Counter
from pltree.learn.count.totals import class_totals, count_totals, held_class_totals
from pltree.learn.grow.routes import Routes
from pltree.learn.grow.stopping import Stopper, Stops
from pltree.learn.queries import look_up
from pltree.learn.rows.memory import Budget
from pltree.learn.rows.store import Preview, Shards, Store
from pltree.learn.search import lookahead
from pltree.learn.search.screening import Screen, can_screen
from pltree.learn.search.search import Search, SplitRules
from pltree.learn.search.sharpen import Sharpener
from pltree.learn.search.splits import Splits, describe_splits
from pltree.tree.model import MAX_DEPTH, MAX_NODES


@dataclass(frozen=True)
class Level:
    nodes: pl.DataFrame  # each node's totals, its `tree`, its `parent` in the level above, and if it was `open`
    held: pl.DataFrame | None  # the totals of its held-out rows
    splits: Splits | None = None


@dataclass(frozen=True)
class Grower:
    store: Store
    rules: SplitRules
    stops: Stops
    trees: int
    looks_ahead: bool | None
    budget: Budget

    def grow(self) -> Iterator[Level]:
        counter, stopper = self.counter(self.store), Stopper(self.stops, self.rules)
        screened = can_screen(self.rules) and not self.looks_ahead
        screen = Screen(counter, self.rules.features["style"] == "threshold") if screened else None
        level, grown = self.root_level(stopper), 0
        for depth in count():
            search, splits = Search(self.rules, level.nodes), None
            if level.nodes["open"].any():
                matrices = screen.matrices(search) if screen else counter.level(level.nodes)
                splits = self._split(search, matrices, counter, stopper, depth)
            yield Level(level.nodes, level.held, splits)
            if splits is None:
                return
            grown += splits.children.height // self.trees
            if depth == MAX_DEPTH or grown >= MAX_NODES:
                raise PltreeError(
                    f"The tree would pass the limit of {MAX_DEPTH:,} levels or {MAX_NODES:,} nodes. "
                    "Pass max_depth or min_samples_leaf."
                )
            stopper.note(splits, level.nodes)
            level = self._descend(self.store, level.nodes, splits, stopper, depth + 1)
            if stopper.has_overgrown(search.totals, level.nodes, level.held):
                yield level
                return

    def counter(self, shards: Shards) -> Counter:
        return Counter(shards, self.rules.statistics, self.rules.features["size"], self.budget)

    def root_level(self, stopper: Stopper) -> Level:
        nobody = {"parent": pl.lit(None, pl.UInt32), "parent_feature": pl.lit(None, pl.Int64)}
        lineage = pl.select(tree=pl.int_range(self.trees)).with_columns(**nobody, **Stopper.AT_ROOT)
        totals = count_totals(self.store, self.trees, self.rules.statistics, self.rules.criterion)
        return Level(stopper.with_open(lineage.hstack(totals.training), 0), totals.held)

    def _descend(self, store: Store, nodes: pl.DataFrame, splits: Splits, stopper: Stopper, depth: int) -> Level:
        """Move the rows to the children of `nodes`, and return their level."""
        statistics, criterion = self.rules.statistics, self.rules.criterion
        parents = splits.nodes.select(
            tree=look_up(nodes["tree"], "node"), parent="node", parent_feature="feature", **stopper.inherited(nodes)
        )
        lineage = parents[splits.nodes.select(pl.int_range(pl.len()).repeat_by("branches").explode()).to_series()]
        routes = Routes.of(splits, nodes.height, self.rules.features)
        if not statistics.classes:
            store.update(routes)
            totals = count_totals(store, lineage.height, statistics, criterion)
            return Level(stopper.with_open(lineage.hstack(totals.training), depth), totals.held)
        # Of classes, the splits' own counts say everything.
        children = stopper.with_open(lineage.hstack(class_totals(splits.children, statistics, criterion)), depth)
        if self.trees > 1 or children["open"].any():
            store.update(routes)
        held = held_class_totals(store, lineage.height, statistics) if self.trees > 1 else None
        return Level(children, held)

    def _split(
        self, search: Search, matrices: Iterable[pl.DataFrame], counter: Counter, stopper: Stopper, depth: int
    ) -> Splits | None:
        winners = self._winners(search, matrices, counter, stopper, depth)
        branches = None
        if self.rules.features["sharpened"].any():
            winners, branches = Sharpener(self.store, search, counter).sharpen(winners)
        winners = stopper.worth_making(winners, search.totals)
        if winners.is_empty():
            return None
        if branches is None:
            branches = search.branches(counter.again(winners["pair"], search.totals), winners)
        else:
            branches = branches.join(winners, on="pair", how="semi", maintain_order="left")
        return describe_splits(winners, branches, self.rules)

    def _winners(
        self, search: Search, matrices: Iterable[pl.DataFrame], counter: Counter, stopper: Stopper, depth: int
    ) -> pl.DataFrame:
        is_last = depth + 1 in (self.stops.max_depth, (self.stops.max_leaves or 0) - 1)
        if is_last or not self.looks_ahead:
            winners = search.winners(search.all_options(matrices))
            # The default looks ahead by itself only if no split of the root shows any signal.
            may_rescue = self.stops.must_pay and self.looks_ahead is None and depth == 0 and not is_last
            if not may_rescue or winners.filter(pl.col("node") == 0, ~pl.col("clear")).is_empty():
                return winners
            counter.forget()
            matrices = counter.level(search.totals)
        shortlist = lookahead.shortlist(search, matrices, rescue=not self.looks_ahead)
        trials = [self._tried(search, options, counter, stopper, depth) for options in shortlist]
        return search.winners(pl.concat(trials) if trials else search.all_options([]))

    def _tried(
        self, search: Search, options: pl.DataFrame, counter: Counter, stopper: Stopper, depth: int
    ) -> pl.DataFrame:
        """One option for each node, with the merit of the best splits below it added."""
        nodes, chosen = search.totals, search.winners(options)
        splits = describe_splits(chosen, search.branches(counter.again(chosen["pair"], nodes), chosen), self.rules)
        trial = Preview(self.store)
        children = self._descend(trial, nodes, splits, stopper, depth + 1).nodes
        if not children["open"].any():
            return options
        below = Search(self.rules, children)
        best = below.winners(below.all_options(self.counter(trial).level(children)))
        return lookahead.with_future(options, nodes, children, best)
