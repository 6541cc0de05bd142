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
    """What a node asks of its rows. Those that lack the feature take the branch `missing`."""

    splits: bool = False
    child: int = 0  # the first
    feature: int = 0
    missing: int = 0
    other: int = 0  # the branch of the categories that are not listed
    last_bin: int = 2**31  # that goes left of a threshold
    key_column: int | None = None  # if that lies inside the bin,
    last_key: int = 0  # and the last order key on its left

    @classmethod
    def of(cls, split: Split, child: int, plan: Plan) -> "Test":
        """Held-out rows may fall between the two values that a threshold parts, so it is put in the middle."""
        if split.members is not None:
            return cls(True, child, split.feature, split.missing, split.other)
        if split.next_bin is None:
            return cls(True, child, split.feature, split.missing)
        if split.next_bin != split.bin or split.value is None or split.next_value is None:
            return cls(True, child, split.feature, split.missing, last_bin=(split.bin + split.next_bin) // 2)
        key_column, middle = plan.key_columns[split.feature], (split.value + split.next_value) // 2
        return cls(True, child, split.feature, split.missing, 0, split.bin, key_column, middle)


@dataclass(frozen=True)
class Routes:
    """Where all splits have two branches, all left children come first. Two filters then keep the rows in order."""

    tests: pl.DataFrame  # for each node
    members: dict[int, int]  # the branch of each listed category, by its node and bin in one number
    first_children: list[int]  # of the splits
    are_pairs: bool

    @classmethod
    def of(cls, splits: list[Split], nodes: int, plan: Plan) -> "Routes":
        branches = [split.branches for split in splits]
        are_pairs = max(branches) == 2
        firsts = list(range(len(splits)) if are_pairs else accumulate(branches[:-1], initial=0))
        tests, members = [Test()] * nodes, dict[int, int]()
        for split, first in zip(splits, firsts, strict=True):
            tests[split.node] = Test.of(split, first, plan)
            members |= {split.node * 2**32 + bin_: branch for bin_, branch in (split.members or {}).items()}
        dtypes = [pl.Boolean, *[pl.UInt32] * (len(Test._fields) - 2), plan.key_dtype]
        columns = map(pl.Series, Test._fields, zip(*tests, strict=True), dtypes)
        return cls(pl.DataFrame(list(columns)), members, firsts, are_pairs)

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
        branch = goes_right.cast(pl.UInt32)
        if self.members or self.tests["other"].max():
            member = col("node").cast(pl.Int64) * 2**32 + col("bin")
            listed = member.replace_strict(self.members, default=None, return_dtype=pl.UInt32)
            branch = pl.coalesce(listed, branch + its("other"))
        branch = pl.when(col("bin") == 0).then(its("missing")).otherwise(branch)

        moved = collected(
            shard.rows.lazy()
            .filter(its("splits"))
            .with_columns_seq(bin=shard.bin(its("feature")), last_bin=its("last_bin"))
            .with_columns_seq(node=its("child") + branch * self.step)
            .drop("bin", "last_bin")
        ).lazy()
        if self.are_pairs:
            sides = [moved.filter(col("node") < self.step), moved.filter(col("node") >= self.step)]
            return replace(shard, rows=collected(pl.concat(sides, rechunk=True, parallel=False)))
        return replace(shard, rows=collected(moved.sort("node", maintain_order=True)).rechunk())
