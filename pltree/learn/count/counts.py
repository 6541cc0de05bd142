"""A level's count matrices: asked of the shards in batches, added up, and subtracted where that is cheaper."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce

import polars as pl

from pltree.learn.count.tally import Grouped, Histograms, Layout, Sorted, add_tallies, merge_disjoint
from pltree.learn.encode.statistics import Statistics
from pltree.learn.queries import in_batches, in_parallel, is_run_start, look_up, spread
from pltree.learn.rows.memory import Budget
from pltree.learn.rows.store import Shards

_DENSE_ROWS = 10_000  # in a shard; with fewer, one query for all features beats one for each
_WORTH_SUBTRACTING = 500_000  # rows times features; with fewer, its own queries cost more than it saves
_ROWS_PER_SUBTRACTION = 6  # counting this many cells costs about as much as subtracting one

_KEY = pl.col("key")


@dataclass
class Counter:
    """A matrix has `pair` (node * features + feature), `code`, `node` and the statistics, in order of the first two.

    `nodes` frames have a row for each node of a level, with its `rows`, its `parent` in the level above, and
    whether it is `open` to be split.
    """

    store: Shards
    statistics: Statistics
    sizes: pl.Series  # each feature's number of codes
    budget: Budget
    widths: pl.Series | None = None  # for each feature, how many of its codes to count as one
    _tally: tuple[pl.DataFrame, int] | None = field(default=None, init=False)  # the last level's, and its nodes
    _in_hand: list[pl.DataFrame] | None = field(default=None, init=False)  # the last matrices, if there was room

    def level(self, nodes: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """The matrices of every open node and every feature. Call it, or `forget`, for one level after the other."""
        above = self._tally
        self.forget()
        pairs = self._described(self.pairs_of(nodes["open"]), nodes)
        cells = pairs.select(pl.min_horizontal("rows", "keys").sum()).item()
        fits = cells <= self.budget.kept_cells(len(self.statistics.names))
        if not fits or pairs["rows"].sum() < max(_ROWS_PER_SUBTRACTION * cells, _WORTH_SUBTRACTING):
            return self._matrices(self._tallies(pairs, nodes, grid=True))
        tally = self._by_subtraction(nodes, *above) if above else pl.concat(self._tallies(pairs, nodes, grid=True))
        self._tally = (tally, nodes.height)
        return self._matrices([tally])

    def pairs(self, pairs: pl.Series, nodes: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """The matrices of some pairs."""
        return self._matrices(self._tallies(self._described(pairs.unique().sort(), nodes), nodes, grid=False))

    def again(self, pairs: pl.Series, nodes: pl.DataFrame) -> pl.DataFrame:
        """One matrix for some of the pairs just counted, from what is at hand if possible."""
        wanted = spread(len(self.sizes) * nodes.height, pairs, pairs >= 0, False)
        if self._in_hand is not None:
            return pl.concat(self._in_hand).filter(look_up(wanted, "pair"))
        if self._tally:
            return self._matrix(self._tally[0].filter(look_up(wanted, _KEY // self._layout.pair_span)))
        tallies = self._tallies(self._described(pairs.unique().sort(), nodes), nodes, grid=False)
        return pl.concat(map(self._matrix, tallies))

    def pairs_of(self, is_wanted: pl.Series) -> pl.Series:
        """All the pairs of some nodes."""
        first = is_wanted.arg_true().cast(pl.Int64) * len(self.sizes)
        return pl.select(pl.int_ranges(first, first + len(self.sizes)).explode(empty_as_null=False)).to_series()

    def forget(self) -> None:
        self._tally = self._in_hand = None

    @cached_property
    def _layout(self) -> Layout:
        return Layout(self.sizes, self.statistics, self.widths)

    def _described(self, pairs: pl.Series, nodes: pl.DataFrame) -> pl.DataFrame:
        node, feature = pairs // len(self.sizes), pairs % len(self.sizes)
        keys = self.sizes[feature] * self.statistics.labels
        return pl.DataFrame({"node": node, "feature": feature, "rows": nodes["rows"][node], "keys": keys})

    def _tallies(self, pairs: pl.DataFrame, nodes: pl.DataFrame, *, grid: bool) -> Iterator[pl.DataFrame]:
        """Only a `grid`, in which every node wants every feature, can be counted densely."""
        shard_rows = pairs["rows"].sum() // len(self.sizes) // len(self.store)
        most_keys = shard_rows * len(self.sizes) // pairs.height if grid and shard_rows >= _DENSE_ROWS else 0
        pairs = pairs.with_columns(dense=pairs["keys"] <= most_keys)
        cost = pl.when("dense").then("keys").otherwise("rows")
        # Each batch passes over all the open rows, so it should count a few cells for each of them.
        cells = self.budget.counted_cells(len(self.statistics.names), wanted=2 * int(nodes["rows"].sum()))
        return in_parallel(partial(self._count, nodes.height), in_batches(pairs, cost, cells))

    def _count(self, nodes: int, pairs: pl.DataFrame) -> pl.DataFrame:
        tallies = []
        for part in pairs.partition_by("dense"):
            kind = Sorted if not part["dense"][0] else Grouped if self.statistics.summands else Histograms
            request = kind(part.select("node", "feature"), nodes, self._layout)
            tallies.append(request.tally(self.store.ask(request)))
        return reduce(merge_disjoint, tallies)

    def _by_subtraction(self, nodes: pl.DataFrame, above: pl.DataFrame, parents: int) -> pl.DataFrame:
        """Count all but the largest child of each parent. That one, the heir, gets what is left of the parent's."""
        family = nodes.select("parent", "rows", "open", node=pl.int_range(pl.len()))
        largest = family.sort("parent", "rows", descending=[False, True], maintain_order=True)
        heirs = largest.filter(is_run_start("parent") & pl.col("open"))
        heir_of_parent = spread(parents, heirs["parent"], heirs["node"])
        heir = heir_of_parent[nodes["parent"]]
        is_counted = (heir != family["node"]).fill_null(nodes["open"])
        tally = pl.concat(self._tallies(self._described(self.pairs_of(is_counted), nodes), nodes, grid=True))

        def settle(part: tuple[pl.DataFrame, pl.DataFrame]) -> pl.DataFrame:
            inherited, counted = part
            taken = self._moved(counted, heir).with_columns(pl.exclude("key") * -1)
            left = add_tallies(
                self._moved(inherited, heir_of_parent), taken if taken["key"].is_sorted() else taken.sort("key")
            )
            kept = counted.filter(look_up(nodes["open"], _KEY // self._layout.node_span))
            return merge_disjoint(kept, left.filter(pl.col("rows") > 0))

        return pl.concat(in_parallel(settle, self._families(above, tally, nodes["parent"])))

    def _families(
        self, above: pl.DataFrame, tally: pl.DataFrame, parents: pl.Series
    ) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        """The tallies of a few parents at a time, each with that of their children."""
        span = self._layout.node_span
        for part in self._slices(above, span):
            children = parents.search_sorted(part["key"][-1] // span, side="right")
            end = tally["key"].search_sorted(children * span)
            yield part, tally[:end]
            tally = tally[end:]

    def _moved(self, tally: pl.DataFrame, destinations: pl.Series) -> pl.DataFrame:
        """The tally with each node's counts under its destination's number, if it has one."""
        span = self._layout.node_span
        shifts = (destinations - pl.int_range(len(destinations), eager=True)) * span
        return tally.with_columns(_KEY + look_up(shifts, _KEY // span)).drop_nulls("key")

    def _slices(self, tally: pl.DataFrame, span: int) -> Iterator[pl.DataFrame]:
        """Pieces that suit a core's cache, cut only at multiples of `span`."""
        size = self.budget.searched_cells(len(self.statistics.names))
        while tally.height:
            end = tally.height
            if end > size:
                even = end // -(-end // size)
                end = tally["key"].search_sorted((tally["key"][even] // span + 1) * span)
            yield tally[:end]
            tally = tally[end:]

    def _matrices(self, tallies: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        self._in_hand, room = [], self.budget.kept_cells(len(self.statistics.names))
        slices = (part for tally in tallies for part in self._slices(tally, self._layout.pair_span))
        for matrix in in_parallel(self._matrix, slices):
            room -= matrix.height
            self._in_hand = [*self._in_hand, matrix] if self._in_hand is not None and room >= 0 else None
            yield matrix

    def _matrix(self, tally: pl.DataFrame) -> pl.DataFrame:
        cells = self.statistics.widen(tally)
        pair = cells["key"] // self._layout.codes
        node = (pair // len(self.sizes)).cast(pl.UInt32, wrap_numerical=True)
        located = pl.DataFrame({"pair": pair, "code": cells["key"] - pair * self._layout.codes, "node": node})
        return located.hstack(cells.drop("key"))
