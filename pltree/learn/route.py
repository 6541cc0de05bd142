"""Send each row from its node to the right child, and drop the rows of leaves, at one cost for any number of nodes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from pltree.learn.encode.layout import Layout, Stretch
from pltree.learn.lineage import Children
from pltree.learn.queries import frame_of, integers, positions, replaced, run, table_of
from pltree.learn.search.splits import BinSplit
from pltree.learn.store.rows import Shard

_LEAF = 2**31 - 1  # the child of a node that has no split
_BY_VALUE = 2**31  # added to a left child's number where the bin alone cannot tell left from right
_WORTH_TWO_FILTERS = 5_000  # rows
_SMALL_TABLE = 10_000  # addresses
_NODE, _FILLED = pl.col("node"), pl.first().forward_fill()
_GOES_ON = _NODE != _LEAF


@dataclass(frozen=True)
class Routes:
    """A step for the shards. Each split has a stretch of addresses, one for each bin of its feature."""

    features: pl.Series  # for each node
    addresses: pl.Series  # for each node, that of bin 0
    targets: "Targets"
    inside: pl.DataFrame | None  # for each node, where its feature is `stored` and the last `key` on the left
    step: int  # from a left child to the right one
    are_pairs: bool  # whether all left children come first

    @classmethod
    def of(cls, splits: Sequence[BinSplit], numbers: Children, nodes: int, layout: Layout) -> "Routes":
        features, addresses, stored, keys = ([0] * nodes for _ in range(4))
        # Leaves share the first stretch, as if they tested feature 0.
        starts, children, size = [0], [_LEAF], layout.features[0].pool + 1
        members, their_children, step = list[int](), list[int](), numbers.step
        for split, left in zip(splits, numbers.firsts, strict=True):
            feature = layout.features[split.feature]
            address = size - feature.first
            features[split.node], addresses[split.node] = split.feature, address
            for bin_, offset in _changes_of_child(split, feature, step):
                starts.append(address + bin_)
                children.append(left + offset)
            if split.members:
                members += [address + bin_ for bin_ in split.members.bins]
                their_children += [left + branch * step for branch in split.members.branches]
            elif feature.stored is not None:
                stored[split.node], keys[split.node] = feature.stored, (split.below + split.above) // 2
            size = address + feature.pool + 1

        inside = None
        if max(children) >= _BY_VALUE:
            inside = frame_of(stored=integers(stored), key=pl.Series(keys, dtype=layout.key_dtype))
        targets = Targets(size, _wide(starts), integers(children), _wide(members), integers(their_children))
        return cls(integers(features), _wide(addresses), targets, inside, step, numbers.are_pairs)

    def __call__(self, shard: Shard) -> Shard:
        return replace(shard, training=self._routed(shard.training, shard), held=self._routed(shard.held, shard))

    def _routed(self, rows: pl.DataFrame, shard: Shard) -> pl.DataFrame:
        """The filter: the rows whose node was split, each with its child as its `node`, and in order of that."""
        if rows.is_empty():
            return rows
        moved = replaced(rows, "node", self._child(rows, shard)).lazy()
        if self.are_pairs and rows.height >= _WORTH_TWO_FILTERS:
            sides = [moved.filter(_NODE < self.step), moved.filter(_NODE - self.step < self.step)]
            return run(pl.concat(sides, rechunk=True, parallel=False))
        return run(moved.filter(_GOES_ON).sort(_NODE, maintain_order=True, multithreaded=False))

    def _child(self, rows: pl.DataFrame, shard: Shard) -> pl.Series:
        node, row = rows["node"], rows["row"]
        bins = shard.all_bins[(self.features * shard.height)[node] + row]
        if self.targets.size <= 4 * rows.height + _SMALL_TABLE:
            addresses = self.addresses.cast(pl.UInt32, wrap_numerical=True)
            child = self.targets.table[addresses[node] + bins.cast(pl.UInt32)]
        else:
            child = self.targets.at(self.addresses[node] + bins.cast(pl.Int64))
        if self.inside is not None:
            near = positions(child >= _BY_VALUE)
            stored, last_left = (column[node[near]] for column in self.inside)
            goes_right = shard.keys.to_series()[stored * shard.height + row[near]] > last_left
            child = child.scatter(near, child[near] - _BY_VALUE + goes_right.cast(pl.UInt32) * self.step)
        return child


@dataclass(frozen=True)
class Targets:
    """The child at each of so many addresses."""

    size: int
    starts: pl.Series  # rising addresses, from each of which on... (of two equal ones, the later counts)
    from_starts: pl.Series  # ...rows go to this child,
    members: pl.Series  # except at these rising addresses,
    at_members: pl.Series  # where they go to this

    def at(self, addresses: pl.Series) -> pl.Series:
        child = self.from_starts[self.starts.search_sorted(addresses, side="right") - 1]
        if self.members.is_empty():
            return child
        nearest = self.members.slice(0, len(self.members) - 1).search_sorted(addresses)
        return self.at_members[nearest].zip_with(self.members[nearest] == addresses, child)

    @cached_property
    def table(self) -> pl.Series:
        """`at` every address."""
        marks = table_of(self.size, self.starts, self.from_starts, None)
        return run(marks.to_frame().lazy().select_seq(_FILLED)).to_series().scatter(self.members, self.at_members)


def _changes_of_child(split: BinSplit, feature: Stretch, step: int) -> list[tuple[int, int]]:
    """The bins from which on rows go to another child, each with that child's distance from the first."""
    missing = feature.first, split.missing * step
    if split.members:
        return [missing, (feature.first + 1, split.other * step)]
    left = feature.first + 1, 0
    if not split.high:  # missing or not
        return [missing, left]
    if feature.stored is None:  # held-out rows may fall between the cut's two bins
        return [missing, left, ((split.low + split.high) // 2 + 1, step)]
    return [missing, left, (split.low, _BY_VALUE), (split.high + 1, step)]


def _wide(numbers: list[int]) -> pl.Series:
    return pl.Series(numbers, dtype=pl.Int64)
