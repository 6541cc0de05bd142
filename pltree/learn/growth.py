"""Grow trees a level at a time.

Each shard holds a frame of its open rows and the node that each is in. A step totals the level's nodes, counts all
the open ones at once, picks their splits from the counts, and filters the frame to the rows that go on, moving each
to its child. The next step goes on with that frame. Validation trees are simply more roots in the first level.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count

import polars as pl

from pltree.errors import PltreeError
from pltree.learn.counts import Counter
from pltree.learn.level import count_totals
from pltree.learn.lookahead import Trial, shortlist, with_future
from pltree.learn.memory import Budget
from pltree.learn.queries import look_up
from pltree.learn.routes import Routes, Splits, describe_splits
from pltree.learn.search import Search, SplitRules
from pltree.learn.sharpen import INSIDE, Sharpener
from pltree.learn.store import Store
from pltree.tree.model import MAX_DEPTH, MAX_NODES


@dataclass(frozen=True)
class Stops:
    max_depth: int | None
    min_split_rows: int
    min_loss_share: float  # of its root's loss, that a node must hold to be split
    min_merit: float | None


@dataclass(frozen=True)
class Level:
    nodes: pl.DataFrame  # each node's totals, its `tree`, its `parent` in the level above, and if it was `open`
    held: pl.DataFrame  # the totals of its held-out rows
    splits: Splits | None = None


@dataclass(frozen=True)
class Grower:
    store: Store
    rules: SplitRules
    stops: Stops
    sizes: pl.Series  # for each feature, its number of codes...
    ordered: pl.Series  # ...whether a split keeps them in order...
    sharpened: pl.Series  # ...and whether they are bins to look inside
    lookahead: bool
    budget: Budget

    def grow(self, trees: int) -> Iterator[Level]:
        counter = self._counter(self.store)
        lineage = pl.select(tree=pl.int_range(trees), parent=pl.lit(None, pl.UInt32), cut=pl.lit(None, pl.Int64))
        root_losses, grown = None, 0
        for depth in count():
            level = self._level(self.store, lineage, depth, root_losses)
            if root_losses is None:
                root_losses = level.nodes["mass"] * level.nodes["impurity"]
            splits = self._split(counter, level.nodes, depth, root_losses)
            yield Level(level.nodes, level.held, splits)
            if splits is None:
                return
            lineage = _children(level.nodes, splits)
            grown += (lineage["tree"] == 0).sum()
            if depth == MAX_DEPTH or grown >= MAX_NODES:
                raise PltreeError(
                    f"The tree would pass the limit of {MAX_DEPTH:,} levels or {MAX_NODES:,} nodes. "
                    "Pass max_depth or min_samples_leaf."
                )
            self.store.update(Routes.of(splits, level.nodes.height, self.sizes, self.ordered))

    def _counter(self, store: Store) -> Counter:
        return Counter(store, self.rules.statistics, self.sizes, self.budget)

    def _level(self, store: Store, lineage: pl.DataFrame, depth: int, root_losses: pl.Series | None) -> Level:
        totals = count_totals(store, lineage.height, self.rules.statistics, self.rules.criterion)
        is_open = ~pl.col("pure") & (pl.col("rows") >= self.stops.min_split_rows) & (depth != self.stops.max_depth)
        if root_losses is not None and self.stops.min_loss_share:
            is_open &= pl.col("mass") * pl.col("impurity") >= look_up(root_losses, "tree") * self.stops.min_loss_share
        return Level(lineage.hstack(totals.training).with_columns(open=is_open & (len(self.sizes) > 0)), totals.held)

    def _split(self, counter: Counter, nodes: pl.DataFrame, depth: int, root_losses: pl.Series) -> Splits | None:
        if not nodes["open"].any():
            return None
        search = Search(self.rules, nodes)
        options, matrices_of = _survey(search, counter)
        if self.lookahead and depth + 1 != self.stops.max_depth and options.height:
            cells = int(nodes.filter("open")["rows"].sum()) * len(self.sizes)
            trials = [self._try(search, trial, matrices_of, depth, root_losses) for trial in shortlist(options, cells)]
            options = pl.concat(trials)
        winners, sharpened = search.winners(options), pl.DataFrame()
        matrix_pairs = winners["pair"]
        if self.sharpened.any():
            above = nodes.with_row_index("node").filter("open", look_up(self.sharpened, "cut"))
            matrix_pairs = pl.concat([matrix_pairs, above["cut"] * nodes.height + above["node"]])
        if not len(matrix_pairs):
            return None
        matrix = matrices_of(matrix_pairs)
        if self.sharpened.any():
            winners, sharpened = Sharpener(self.store, search, self.sharpened).sharpen(matrix, winners)
        if self.stops.min_merit is not None:
            winners = winners.filter(pl.col("merit") >= self.stops.min_merit)
        return self._described(search, matrix, winners, sharpened) if winners.height else None

    def _described(
        self, search: Search, matrix: pl.DataFrame, winners: pl.DataFrame, sharpened: pl.DataFrame
    ) -> Splits:
        parts, plain = [], winners
        if sharpened.height:
            parts.append(sharpened.join(winners, on="pair", how="semi", maintain_order="left").drop("pair"))
            plain = winners.join(sharpened, on="pair", how="anti")
        if plain.height:
            parts.append(search.branches(matrix, plain))
        branches = pl.concat(parts).sort("node", maintain_order=True) if sharpened.height else parts[0]
        winners = pl.concat([winners, pl.DataFrame(schema=INSIDE)], how="diagonal")
        return describe_splits(winners, branches, self.ordered, self.rules.statistics)

    def _try(
        self,
        search: Search,
        options: pl.DataFrame,
        matrices_of: Callable[[pl.Series], pl.DataFrame],
        depth: int,
        root_losses: pl.Series,
    ) -> pl.DataFrame:
        splits = self._described(search, matrices_of(options["pair"]), options, pl.DataFrame())
        trial = Trial(self.store, Routes.of(splits, search.totals.height, self.sizes, self.ordered))
        children = self._level(trial, _children(search.totals, splits), depth + 1, root_losses).nodes
        if not children["open"].any():
            return options
        below = Search(self.rules, children)
        return with_future(options, search.totals, children, below.winners(_survey(below, self._counter(trial))[0]))


def _survey(search: Search, counter: Counter) -> tuple[pl.DataFrame, Callable[[pl.Series], pl.DataFrame]]:
    """A level's options, and a way to get the matrices of some of its pairs again."""
    found, only = [], None
    for matrix in counter.level(search.totals):
        only = None if found else matrix
        found.append(search.options(matrix))

    def matrices_of(pairs: pl.Series) -> pl.DataFrame:
        if only is not None:
            return only.filter(pl.col("pair").is_in(pairs.implode()))
        return counter.again(pairs.unique().sort(), search.totals)

    return search.ranked(pl.concat(found)), matrices_of


def _children(nodes: pl.DataFrame, splits: Splits) -> pl.DataFrame:
    children = splits.nodes.select(parent="node", cut="feature", branch=pl.int_ranges("branches")).explode("branch")
    return children.select(tree=look_up(nodes["tree"], "parent"), parent="parent", cut="cut")
