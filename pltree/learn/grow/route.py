"""The filter: keep the rows whose node was split, and tag each with its child."""

from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

import polars as pl
from polars import col

from pltree.learn.grow.plan import Plan
from pltree.learn.grow.splits import Split
from pltree.learn.queries import collected
from pltree.learn.store.rows import Shard


class Test(NamedTuple):
    """What a node asks of its rows."""

    child: int | None = None  # the first, if it has any
    feature: int = 0
    other: int = 0  # the branch of the categories that are not listed
    last_bin: int = 2**32 - 1  # that goes left of a threshold; with none, all do
    key_column: int | None = None  # if that lies inside the bin,
    last_key: int = 0  # and the last order key on its left

    @classmethod
    def of(cls, split: Split, child: int, plan: Plan) -> "Test":
        """Held-out rows may fall between the two values that a threshold parts, so it is put in the middle."""
        if split.members or not split.next_bin:
            return cls(child, split.feature, split.other if split.members else 0)
        if split.next_bin != split.bin or split.value is None or split.next_value is None:
            return cls(child, split.feature, 0, (split.bin + split.next_bin) // 2)
        middle = (split.value + split.next_value) // 2
        return cls(child, split.feature, 0, split.bin, plan.key_columns[split.feature], middle)


@dataclass(frozen=True)
class Routes:
    """Where all splits have two branches, all left children come first. Two filters then keep the rows in order."""

    tests: pl.DataFrame  # for each node
    exceptions: pl.DataFrame  # each `cell`, or node and bin, that takes another `branch` than its test gives
    bins: int  # more than any feature has
    first_children: list[int]  # of the splits
    are_pairs: bool

    @classmethod
    def of(cls, splits: list[Split], nodes: int, plan: Plan) -> "Routes":
        are_pairs, bins = all(len(split.members) <= 2 for split in splits), plan.most_bins
        firsts = list(range(len(splits)) if are_pairs else accumulate((own.branches for own in splits[:-1]), initial=0))
        tests, cells, branches = [Test()] * nodes, list[int](), list[int]()
        for split, first in zip(splits, firsts, strict=True):
            tests[split.node] = test = Test.of(split, first, plan)
            missing = [(split.missing, [0])] if plan.features[split.feature].feature.missing_share else []
            for branch, members in (*enumerate(split.members), *missing):
                if branch != test.other:
                    cells += [split.node * bins + bin_ for bin_ in members]
                    branches += [branch] * len(members)
        dtypes = [*[pl.UInt32] * (len(Test._fields) - 1), plan.key_dtype]
        columns = list(map(pl.Series, Test._fields, zip(*tests, strict=True), dtypes))
        exceptions = [pl.Series("cell", cells, pl.Int64), pl.Series("branch", branches, pl.UInt32)]
        return cls(pl.DataFrame(columns), pl.DataFrame(exceptions), bins, firsts, are_pairs)

    @property
    def step(self) -> int:
        """From a child to its next sibling."""
        return len(self.first_children) if self.are_pairs else 1

    def filtered(self, shard: Shard) -> Shard:
        def its(name: str) -> pl.Expr:
            """A join of the rows with their nodes' tests, a column at a time."""
            return pl.lit(self.tests[name]).gather("node")

        goes_right = col("bin") > col("last_bin")
        if self.tests["key_column"].count():
            key = shard.key(pl.when(col("bin") == col("last_bin")).then(its("key_column")))
            goes_right |= (key > its("last_key")).fill_null(False)
        branch = goes_right.cast(pl.UInt32) + its("other") if self.tests["other"].max() else goes_right.cast(pl.UInt32)
        cell, (cells, branches) = col("node").cast(pl.Int64) * self.bins + col("bin"), self.exceptions
        if len(cells) and self.are_pairs:
            branch ^= cell.is_in(cells.implode()).cast(pl.UInt32)  # an exception takes the other of the two
        elif len(cells):
            branch = cell.replace_strict(cells, branches, default=branch)

        rows = shard.rows.lazy().with_columns(child=its("child")).filter(col("child").is_not_null())
        rows = rows.with_columns(bin=shard.bin(its("feature")), last_bin=its("last_bin"))
        moved = collected(rows.with_columns(node=col("child") + branch * self.step).select(shard.rows.columns)).lazy()
        if self.are_pairs:
            sides = [moved.filter(col("node") < self.step), moved.filter(col("node") >= self.step)]
            return replace(shard, rows=collected(pl.concat(sides, rechunk=True)))
        return replace(shard, rows=collected(moved.sort("node", maintain_order=True)).rechunk())
