"""Grow trees a level at a time.

Every row has been given a bin for each feature, and is tagged with the node that it is in. One step does this for all
the open nodes of a level at once:

1. *Count* (`counts.py`): group the rows by node, feature and bin. That is the count matrix.
2. *Scan* (`splits.py`): a cumulative sum along each feature's bins gives both sides of every cut, and so its gain.
3. *Open* (`exact.py`): the few bins that could hide a better cut are replaced by their values, and scanned again.
4. *Choose* (`search.py`, which leads these four): each node takes its best cut.
5. *Filter* (here): keep the rows whose node was split, and tag each with its child.

The next step goes on with the rows that are left. That is the textbook recursion, written as a loop so that Python's
call stack sets no limit. Validation trees are more roots in the first level.

Each stage is a lazy query from one of these frames to another:

    rows     row, node, held (whether validation holds it out), and its weight and target as integers
    counts   node, feature, bin; the number of rows, their weight, and the sum of the target or of each class
    cuts     the same, with the sums to the left_ and right_ of the cut after that bin, its gain and its score
    nodes    node, tree, parent; its totals (see `nodes.py`); and what its split must meet (see `Level.roots`)

A level numbers its nodes from 0.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import polars as pl
from polars import col

from pltree.errors import PltreeError
from pltree.learn.grow import c45
from pltree.learn.grow.counts import Counter
from pltree.learn.grow.nodes import node_totals
from pltree.learn.grow.plan import Plan
from pltree.learn.grow.search import Search, Split
from pltree.learn.queries import collected
from pltree.learn.store.rows import Rows, Shard
from pltree.tree.model import MAX_DEPTH, MAX_NODES

ANY_SCORE = -1e300
EXACT_NODES = 16  # in a wider level, a validation tree cuts between bins, which is near enough to size a tree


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
        least_score     of its split. A guard that stops growth raises this
        is_exact        whether its coarse bins may be opened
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
        is_dictated = col("node").is_in([split.node for split in self.dictated_splits()])
        nodes = self.nodes.clear() if is_last else collected(self.nodes.lazy().filter(is_open & ~is_dictated))
        return Search(Counter.of(self.rows, self.nodes, nodes["node"], self.above, self.plan), nodes, self.plan)

    def dictated_splits(self) -> list[Split]:
        """Each row's leaf in the starting tree is one more feature, so these are splits of its values."""
        start, found = self.plan.start, []
        for node, own in enumerate(self.nodes["dictated"]) if start else ():
            if start and own is not None and (children := start.node[own].children):
                members = {
                    leaf + 1: branch for branch, child in enumerate(children) for leaf in start.leaf_spans[child]
                }
                found.append(Split(node, len(self.plan.features) - 1, branches=len(children), members=members))
        return found

    def below(self, splits: list[Split], counter: Counter | None) -> "Level":
        """The level of the splits' children, which are numbered in the order of the splits."""
        trees, dictated, start = self.nodes["tree"].to_list(), self.nodes["dictated"].to_list(), self.plan.start
        children = list[tuple[int, int, int | None, int | None]]()
        for split in splits:
            given = start.node[dictated[split.node]].children if start and dictated[split.node] is not None else ()
            first = len(children)
            for branch in range(split.branches):
                sibling = first + 1 - branch if split.branches == 2 else None
                children.append((trees[split.node], split.node, sibling, given[branch] if given else None))
        rows = self.rows.map(partial(_filtered, tests=_tests(splits, self.plan), members=_members(splits)))
        return replace(self._of(rows, children, self.plan, self.depth + 1), above=counter)

    @classmethod
    def _of(cls, rows: Rows, lineage: list[tuple[int, int, int | None, int | None]], plan: Plan, depth: int) -> "Level":
        totals, held = node_totals(rows, len(lineage), plan.response)
        schema = {"tree": pl.UInt32, "parent": pl.UInt32, "sibling": pl.UInt32, "dictated": pl.Int64}
        nodes = (
            totals.hstack(pl.DataFrame(lineage, schema, orient="row"))
            .lazy()
            .with_columns(
                node=pl.int_range(pl.len(), dtype=pl.UInt32),
                least_rows=(
                    c45.least_rows(plan) if plan.settings.c45_rows else pl.lit(plan.settings.min_leaf_rows)
                ).cast(pl.Int64),
                least_score=0.0 if plan.settings.c45_gain else ANY_SCORE,
                is_exact=(col("tree") == 0) | (2**depth <= EXACT_NODES),
            )
        )
        return cls(rows, collected(nodes), held, plan, depth)


Step = tuple[Level, list[Split]]
Chooser = Callable[[Level, Search], list[Split]]
Guard = Callable[[Level, list[Split]], Level]  # given the splits that made a level, it may raise its `least_score`


def greedily(_level: Level, search: Search) -> list[Split]:
    return search.best_splits()


def grow(level: Level, choose: Chooser = greedily, guards: Iterable[Guard] = ()) -> Iterator[Step]:
    """Each level with its splits, which the last one lacks."""
    splits, trees, grown = list[Split](), level.nodes.height, 0
    while True:
        for guard in guards:
            level = guard(level, splits)
        search = level.search()
        splits = sorted(
            [*(choose(level, search) if search.nodes.height else []), *level.dictated_splits()],
            key=lambda split: split.node,
        )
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


def _filtered(shard: Shard, tests: pl.DataFrame, members: pl.DataFrame) -> Shard:
    """The filter: the rows whose node was split, each with its child as its `node`, and in order of that."""
    rows = (
        shard.rows.lazy()
        .join(tests.lazy(), on="node", maintain_order="left")
        .with_columns(bin=shard.bin(col("feature")))
    )
    goes_right = col("bin") > col("last_bin")
    if "key_column" in tests:
        goes_right |= (col("bin") == col("last_bin")) & (shard.key(col("key_column")) > col("last_key")).fill_null(
            False
        )
    branch = goes_right.cast(pl.UInt32)
    if members.height:
        member = (col("child").cast(pl.Int64) * 2**32 + col("bin")).replace_strict(
            members["member"], members["branch"], default=None
        )
        branch = pl.coalesce(branch, member, "other")
    child = col("child") + pl.when(col("bin") == 0).then("missing").otherwise(branch)
    moved = rows.with_columns(node=child).select(shard.rows.columns)
    return replace(shard, rows=collected(moved.sort("node", maintain_order=True)).rechunk())


def _tests(splits: list[Split], plan: Plan) -> pl.DataFrame:
    """For each split: its first `child`, and for a threshold, the last bin and the last order key that go left.

    Held-out rows may fall between the two values that a threshold parts, so it is put in the middle.
    """
    tests, child = [], 0
    for split in splits:
        last_bin = None if split.members is not None else (split.bin + split.next_bin) // 2 if split.next_bin else 2**31
        is_inside = split.next_bin == split.bin and split.value is not None and split.next_value is not None
        key = (plan.key_columns[split.feature], (split.value + split.next_value) // 2) if is_inside else (None, None)  # type: ignore[operator]
        tests.append((split.node, split.feature, child, split.missing, split.other, last_bin, *key))
        child += split.branches
    names = "node", "feature", "child", "missing", "other", "last_bin", "key_column"
    frame = pl.DataFrame(tests, dict.fromkeys(names, pl.UInt32) | {"last_key": plan.key_dtype}, orient="row")
    return frame if frame["key_column"].count() else frame.drop("key_column", "last_key")


def _members(splits: list[Split]) -> pl.DataFrame:
    """The `branch` of each listed category, by a `member` that packs its split's first child with its bin."""
    members, branches, child = list[int](), list[int](), 0
    for split in splits:
        members += [child * 2**32 + bin_ for bin_ in split.members or ()]
        branches += (split.members or {}).values()
        child += split.branches
    return pl.DataFrame({"member": members, "branch": branches}, {"member": pl.Int64, "branch": pl.UInt32})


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
            nodes.append(level.nodes.with_columns(col("node") + first, col("parent") + above))
            held.append(level.held)
            splits |= {first + split.node: split for split in of_level}
            above, first = first, first + level.nodes.height
        return cls(pl.concat(nodes, rechunk=True), pl.concat(held, rechunk=True), splits, level.plan, level.depth)

    @cached_property
    def trees(self) -> int:
        return int(self.nodes["tree"].n_unique())
