"""Grow trees a level at a time.

Every row has been given a bin for each feature, and is tagged with the node that it is in. One step does this for all
the open nodes of a level at once:

1. *Count* (`counts.py`): group the rows by node, feature and bin. That is the count matrix.
2. *Scan* (`splits.py`): a cumulative sum along each feature's bins gives both sides of every cut, and so its gain.
3. *Open* (`exact.py`): the few bins that could hide a better cut are replaced by their values, and scanned again.
4. *Choose* (`search.py`, which leads these four): each node takes its best cut.
5. *Filter* (`route.py`): keep the rows whose node was split, and tag each with its child.

The next step goes on with the rows that are left. That is the textbook recursion, written as a loop so that Python's
call stack sets no limit. Validation trees are more roots in the first level.

Each stage is a lazy query from one of these frames to another:

    rows     row, node, held (whether validation holds it out), and its weight and target as integers
    counts   node, feature, bin; the number of rows, their weight, and the sum of the target or of each class;
             and pair, one key for the node and the feature
    cuts     the same, with the sums to the left_ and right_ of the cut after that bin, its gain and its score
    nodes    node, tree, parent; its totals (see `nodes.py`); and what its split must meet (see `Level.roots`)

A level numbers its nodes from 0.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl
from polars import col

from pltree.errors import PltreeError
from pltree.learn.grow import c45
from pltree.learn.grow.counts import Counter
from pltree.learn.grow.nodes import node_totals
from pltree.learn.grow.plan import Plan
from pltree.learn.grow.route import Routes
from pltree.learn.grow.search import Search
from pltree.learn.grow.splits import Split
from pltree.learn.queries import collected
from pltree.learn.store.rows import Rows, Shard
from pltree.tree.model import MAX_DEPTH, MAX_NODES

ANY_SCORE = -1e300

Child = tuple[int, int, int | None, int | None]  # a node's tree, parent, sibling and dictated id


@dataclass(frozen=True)
class Level:
    rows: Rows
    nodes: pl.DataFrame
    held: pl.DataFrame  # the totals of each node's held-out rows
    plan: Plan
    depth: int = 0
    above: Counter | None = None  # the counts of the level above, to subtract from

    @classmethod
    def roots(cls, rows: Rows, trees: int, plan: Plan) -> "Level":
        """Besides its totals, each node of a level has:

        tree            0 for the one to keep, and the others are for validation
        parent          its number in the level above
        sibling         the other child of a split in two
        dictated        the id of the node that it stands for in `Plan.start`, if any
        least_rows      on each side of its split
        least_score     of its split
        opens           whether its coarse bins are opened,
        is_exact        and whether all that could hide a better cut are, or only those beside the best
        """
        dictated = plan.start.root.id if plan.start else None
        return cls._of(rows, [(tree, tree, None, dictated) for tree in range(trees)], plan, 0)

    def first_tree(self) -> "Level":
        """Of a level of roots."""
        return replace(self, rows=self.rows.map(_of_first_tree), nodes=self.nodes.head(1), held=self.held.head(1))

    def search(self) -> Search:
        """Of the nodes that are open."""
        settings = self.plan.settings
        is_open = ~col("is_pure") & (col("rows") >= settings.min_split_rows) & (col("loss") >= col("least_score"))
        is_last = not self.plan.searched or self.depth == settings.max_depth or self.depth + 1 == settings.max_leaves
        if dictated := self.dictated_splits():
            is_open &= ~col("node").is_in([split.node for split in dictated])
        nodes = self.nodes.clear() if is_last else collected(self.nodes.lazy().filter(is_open))
        return Search(Counter.of(self.rows, self.nodes, nodes["node"], self.above, self.plan), nodes, self.plan)

    def dictated_splits(self) -> list[Split]:
        """Each row's leaf in the starting tree is one more feature, so these are splits of its values."""
        start, found = self.plan.start, list[Split]()
        if start is None:
            return found
        for node, own in self.nodes.select("node", "dictated").drop_nulls().iter_rows():
            if spans := [start.leaf_spans[child] for child in start.node[own].children]:
                members = [range(span.start + 1, span.stop + 1) for span in spans]
                found.append(Split(node, len(self.plan.features) - 1, members=members))
        return found

    def below(self, splits: list[Split], counter: Counter | None) -> "Level":
        """The level of the splits' children."""
        trees, dictated, start = self.nodes["tree"].to_list(), self.nodes["dictated"].to_list(), self.plan.start
        routes, children = Routes.of(splits, self.nodes.height, self.plan), dict[int, Child]()
        for split, first in zip(splits, routes.first_children, strict=True):
            given = start.node[dictated[split.node]].children if start and dictated[split.node] is not None else ()
            for branch in range(split.branches):
                sibling = first + (1 - branch) * routes.step if split.branches == 2 else None
                own = given[branch] if given else None
                children[first + branch * routes.step] = trees[split.node], split.node, sibling, own
        lineage = [children[child] for child in range(len(children))]
        return replace(self._of(self.rows.map(routes.filtered), lineage, self.plan, self.depth + 1), above=counter)

    @classmethod
    def _of(cls, rows: Rows, lineage: list[Child], plan: Plan, depth: int) -> "Level":
        totals, held = node_totals(rows, len(lineage), plan.response)
        schema = {"tree": pl.UInt32, "parent": pl.UInt32, "sibling": pl.UInt32, "dictated": pl.Int64}
        least_rows = c45.least_rows(plan) if plan.settings.c45_rows else pl.lit(plan.settings.min_leaf_rows)
        nodes = totals.hstack(pl.DataFrame(lineage, schema, orient="row")).lazy()
        nodes = nodes.with_columns(
            node=pl.int_range(pl.len(), dtype=pl.UInt32),
            least_rows=least_rows.cast(pl.Int64),
            least_score=0.0 if plan.settings.c45_gain else ANY_SCORE,
            opens=True,
            is_exact=True,
        )
        return cls(rows, collected(nodes), held, plan, depth)


Step = tuple[Level, list[Split]]
Chooser = Callable[[Level, Search], list[Split]]
Guard = Callable[[Level, list[Split]], Level]  # given the splits that made a level, it may set what its nodes must meet


def greedily(_level: Level, search: Search) -> list[Split]:
    return search.best_splits()


def grow(level: Level, choose: Chooser = greedily, guards: Iterable[Guard] = ()) -> Iterator[Step]:
    """Each level with its splits, which the last one lacks."""
    splits, trees, grown = list[Split](), level.nodes.height, 0
    while True:
        for guard in guards:
            level = guard(level, splits)
        search = level.search()
        found = choose(level, search) if search.nodes.height else []
        splits = sorted(found + level.dictated_splits(), key=lambda split: split.node)
        yield level, splits
        if not splits:
            return
        level = level.below(splits, search.counter)
        grown += level.nodes.height
        if level.depth > MAX_DEPTH or grown >= MAX_NODES * trees:
            raise PltreeError(
                f"The tree would pass the limit of {MAX_DEPTH:,} levels or {MAX_NODES:,} nodes. "
                "Pass max_depth or min_samples_leaf."
            )


def _of_first_tree(shard: Shard) -> Shard:
    return replace(shard, rows=shard.rows_of(0, 0))


@dataclass(frozen=True)
class Forest:
    """All levels as one table, in which a node's number is its row. A root is its own parent, and tree t has root t."""

    nodes: pl.DataFrame
    held: pl.DataFrame
    splits: dict[int, Split]
    plan: Plan
    depth: int

    @classmethod
    def of(cls, steps: Iterable[Step]) -> "Forest":
        nodes, held, splits, above, first = [], [], dict[int, Split](), 0, 0
        for level, of_level in steps:
            nodes.append(level.nodes.lazy().with_columns(col("node") + first, col("parent") + above))
            held.append(level.held)
            splits |= {first + split.node: split for split in of_level}
            above, first = first, first + level.nodes.height
        return cls(
            collected(pl.concat(nodes)).rechunk(), pl.concat(held, rechunk=True), splits, level.plan, level.depth
        )

    def of_splits(self, field: str) -> pl.Series:
        """For each node, that of its split, or 0."""
        values = (getattr(self.splits[node], field) if node in self.splits else 0 for node in range(self.nodes.height))
        return pl.Series(field, list(values), pl.Float64)

    @cached_property
    def trees(self) -> int:
        return int(self.nodes["tree"].n_unique())
