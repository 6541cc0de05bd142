"""The filter: keep the rows whose node was split, and tag each with its child."""

from dataclasses import dataclass, replace
from itertools import accumulate

import polars as pl
from polars import col

from pltree.learn.grow.plan import Plan
from pltree.learn.grow.splits import Split
from pltree.learn.queries import collected
from pltree.learn.store.rows import Shard

EVERY_BIN = 2**31


@dataclass(frozen=True)
class Routes:
    """Where all splits have two branches, all left children come first. Two filters then keep the rows in order."""

    tests: pl.DataFrame  # for each node: its `feature`, its first `child`, and the last bin and order key that go left
    members: pl.DataFrame  # the `branch` of each listed category, by a `member` that packs its node with its bin
    first_children: list[int]  # of the splits
    step: int  # from a child to its next sibling
    are_pairs: bool

    @classmethod
    def of(cls, splits: list[Split], nodes: int, plan: Plan) -> "Routes":
        are_pairs = all(split.branches == 2 for split in splits)
        firsts = list(
            range(len(splits)) if are_pairs else accumulate((split.branches for split in splits[:-1]), initial=0)
        )
        tests, members, branches = [(False, 0, 0, 0, 0, 0, 0, 0)] * nodes, list[int](), list[int]()
        for split, first in zip(splits, firsts, strict=True):
            # Held-out rows may fall between the two values that a threshold parts, so it is put in the middle.
            other, last_bin, key_column, last_key = 0, EVERY_BIN, 0, 0
            if split.members is not None:
                members += [split.node * 2**32 + bin_ for bin_ in split.members]
                branches += split.members.values()
                other = split.other
            elif split.next_bin == split.bin and split.value is not None and split.next_value is not None:
                last_bin, key_column, last_key = (
                    split.bin,
                    (plan.key_columns[split.feature] or 0) + 1,
                    (split.value + split.next_value) // 2,
                )
            elif split.next_bin:
                last_bin = (split.bin + split.next_bin) // 2
            tests[split.node] = True, split.feature, first, split.missing, other, last_bin, key_column, last_key
        numbers = dict.fromkeys(("feature", "child", "missing", "other", "last_bin", "key_column"), pl.UInt32)
        return cls(
            pl.DataFrame(tests, {"splits": pl.Boolean, **numbers, "last_key": plan.key_dtype}, orient="row"),
            pl.DataFrame({"member": members, "branch": branches}, {"member": pl.Int64, "branch": pl.UInt32}),
            firsts,
            len(splits) if are_pairs else 1,
            are_pairs,
        )

    def filtered(self, shard: Shard) -> Shard:
        def own(name: str) -> pl.Expr:
            return pl.lit(self.tests[name]).gather("node")

        rows = shard.rows.lazy() if self.tests["splits"].all() else shard.rows.lazy().filter(own("splits"))
        rows = rows.with_columns_seq(bin=shard.bin(own("feature")), last_bin=own("last_bin"))
        goes_right = col("bin") > col("last_bin")
        if self.tests["key_column"].max():  # some thresholds lie inside a bin
            key = shard.key(
                pl.when((col("bin") == col("last_bin")) & (own("key_column") > 0)).then(own("key_column") - 1)
            )
            goes_right |= (key > own("last_key")).fill_null(False)
        branch = goes_right.cast(pl.UInt32)
        if self.members.height or self.tests["other"].max():
            listed = (col("node").cast(pl.Int64) * 2**32 + col("bin")).replace_strict(*self.members, default=None)
            branch = pl.coalesce(listed, branch + own("other"))
        rows = rows.with_columns_seq(branch=pl.when(col("bin") == 0).then(own("missing")).otherwise(branch))
        moved = collected(
            rows.with_columns_seq(node=own("child") + col("branch") * self.step).select(shard.rows.columns)
        ).lazy()
        if self.are_pairs:
            return replace(
                shard,
                rows=collected(
                    pl.concat(
                        [moved.filter(col("node") < self.step), moved.filter(col("node") >= self.step)],
                        rechunk=True,
                        parallel=False,
                    )
                ),
            )
        return replace(shard, rows=collected(moved.sort("node", maintain_order=True)).rechunk())
