"""Count matrices for a level of nodes: asked of the shards in batches, added up, and subtracted where that is cheaper."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce

import polars as pl

from pltree.learn.memory import Budget
from pltree.learn.queries import in_batches, is_run_start, look_up, spread
from pltree.learn.statistics import Statistics
from pltree.learn.store import Shards
from pltree.learn.tally import Layout, Request, add_tallies, merge_disjoint

_DENSE_ROWS = 10_000  # in a shard; with fewer, one query for all features beats one for each
_WORTH_SUBTRACTING = 500_000  # rows times features; with fewer, its own queries cost more than it saves
_ROWS_PER_SUBTRACTION = 8  # counting this many cells costs about as much as subtracting one


@dataclass
class Counter:
    """A matrix has `pair` (feature * nodes + node), `node`, `code` and the statistics; a pair's codes are in order.

    `nodes` frames have a row for each node of a level, with its `rows`, its `parent` in the level above, and
    whether it is `open` to be split.
    """

    store: Shards
    statistics: Statistics
    sizes: pl.Series  # each feature's number of codes
    budget: Budget
    widths: pl.Series | None = None
    _tally: tuple[pl.DataFrame, int] | None = field(default=None, init=False)  # the last level's, and its nodes
    _matrix_in_hand: pl.DataFrame | None = field(default=None, init=False)  # if the last level came in one batch

    def level(self, nodes: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """The matrices of every open node and every feature. Call it, or `forget`, for one level after the other."""
        above = self._tally
        self.forget()
        nodes = nodes.select("parent", "rows", "open", node=pl.int_range(pl.len()))
        pairs = self._all_pairs(nodes.filter("open"))
        cells = pairs.select(pl.min_horizontal("rows", pl.col("size") * self.statistics.labels).sum()).item()
        fits = cells <= self.budget.kept_cells(len(self.statistics.summands))
        if not fits or pairs["rows"].sum() < max(_ROWS_PER_SUBTRACTION * cells, _WORTH_SUBTRACTING):
            yield from self._matrices(self._tallies(pairs, nodes.height), nodes.height)
            return
        tally = self._by_subtraction(nodes, *above) if above else pl.concat(self._tallies(pairs, nodes.height))
        self._tally = (tally, nodes.height)
        yield from self._matrices(self._slices(tally, nodes.height), nodes.height)

    def pairs(self, pairs: pl.Series, nodes: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """The matrices of some pairs."""
        pairs = pairs.unique().sort()
        wanted = pl.DataFrame({"feature": pairs // nodes.height, "node": pairs % nodes.height})
        wanted = wanted.with_columns(look_up(nodes["rows"], "node"))
        return self._matrices(self._tallies(wanted, nodes.height), nodes.height)

    def again(self, pairs: pl.Series, nodes: pl.DataFrame) -> pl.DataFrame:
        """One matrix for some of the pairs just counted, from what is at hand if possible."""
        wanted = spread(len(self.sizes) * nodes.height, pairs, pl.repeat(True, len(pairs), eager=True), False)
        if self._matrix_in_hand is not None:
            return self._matrix_in_hand.filter(look_up(wanted, "pair"))
        if self._tally:
            pair = pl.col("key") // self._layout(nodes.height).pair_span
            return self._matrix(self._tally[0].filter(look_up(wanted, pair)), nodes.height)
        matrix = pl.concat(self.pairs(pairs, nodes))
        self._matrix_in_hand = None  # it holds these pairs only
        return matrix

    def forget(self) -> None:
        self._tally = self._matrix_in_hand = None

    def _all_pairs(self, nodes: pl.DataFrame) -> pl.DataFrame:
        features = pl.DataFrame({"size": self.sizes}).select(feature=pl.int_range(pl.len()), size="size")
        return features.join(nodes.select("node", "rows"), how="cross", maintain_order="left_right")

    def _layout(self, nodes: int) -> Layout:
        return Layout(nodes, int(self.sizes.max()), self.statistics.labels)  # type: ignore[arg-type]

    def _tallies(self, pairs: pl.DataFrame, nodes: int) -> Iterator[pl.DataFrame]:
        keys = pl.col("size") * self.statistics.labels
        shard_rows = pl.col("rows").sum().over("feature") // len(self.store)
        # A dense count reads the rows of all nodes for each feature, so every feature must want all of them.
        is_grid = pairs.height == pairs["feature"].n_unique() * pairs["node"].n_unique()
        dense = (shard_rows >= _DENSE_ROWS) & (keys.sum().over("feature") <= shard_rows) & is_grid
        pairs = pairs.with_columns(size=look_up(self.sizes, "feature")).with_columns(dense=dense)
        cost = pl.when("dense").then(keys).otherwise("rows")
        for batch in in_batches(pairs, cost, self._batch_cells):
            request = Request(batch, self._layout(nodes), self.statistics, self.widths)
            yield reduce(add_tallies, self.store.ask(request))

    def _by_subtraction(self, nodes: pl.DataFrame, above: pl.DataFrame, parents: int) -> pl.DataFrame:
        """Count all but the largest child of each parent. That one, the heir, gets what is left of the parent's."""
        heirs = nodes.sort("parent", "rows", descending=[False, True], maintain_order=True)
        heirs = heirs.filter(is_run_start("parent") & pl.col("open"))
        nodes = nodes.with_columns(heir=look_up(spread(parents, heirs["parent"], heirs["node"]), "parent"))
        counted = nodes.filter((pl.col("heir") != pl.col("node")).fill_null(pl.col("open")))
        tally = pl.concat(self._tallies(self._all_pairs(counted), nodes.height))

        inherited = self._moved(above, parents, spread(parents, heirs["parent"], heirs["node"]), nodes.height)
        taken = self._moved(tally, nodes.height, nodes["heir"], nodes.height).with_columns(pl.exclude("key") * -1)
        left_over = add_tallies(inherited, taken if taken["key"].is_sorted() else taken.sort("key"))
        if not counted["open"].all():
            node = pl.col("key") // self._layout(nodes.height).pair_span % nodes.height
            tally = tally.filter(look_up(nodes["open"], node))
        return merge_disjoint(tally, left_over.filter(pl.col("rows") > 0))

    def _moved(self, tally: pl.DataFrame, nodes: int, destinations: pl.Series, new_nodes: int) -> pl.DataFrame:
        """The tally with each node's counts under its destination's number, if it has one."""
        span = self._layout(nodes).pair_span
        pair = pl.int_range(len(self.sizes) * nodes)
        shifts = pl.select((pair // nodes * new_nodes + look_up(destinations, pair % nodes) - pair) * span).to_series()
        return tally.with_columns(pl.col("key") + look_up(shifts, pl.col("key") // span)).drop_nulls("key")

    def _slices(self, tally: pl.DataFrame, nodes: int) -> Iterator[pl.DataFrame]:
        span = self._layout(nodes).pair_span
        while tally.height > self._batch_cells:
            end = tally["key"].search_sorted((tally["key"][self._batch_cells] // span + 1) * span)
            yield tally[:end]
            tally = tally[end:]
        if tally.height:
            yield tally

    def _matrices(self, tallies: Iterator[pl.DataFrame], nodes: int) -> Iterator[pl.DataFrame]:
        for batch, tally in enumerate(tallies):
            matrix = self._matrix(tally, nodes)
            self._matrix_in_hand = None if batch else matrix
            yield matrix

    def _matrix(self, tally: pl.DataFrame, nodes: int) -> pl.DataFrame:
        key, codes = pl.col("key"), self._layout(nodes).codes
        cells = self.statistics.widen(tally).with_columns(pair=key // codes, code=key % codes)
        return cells.select("pair", "code", *self.statistics.names, node=(pl.col("pair") % nodes).cast(pl.UInt32))

    @property
    def _batch_cells(self) -> int:
        return self.budget.batch_cells(len(self.statistics.names))
