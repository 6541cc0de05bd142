"""Count a shard's rows by node, feature, code and class, all packed into one integer key.

Where there are far more rows than keys, a histogram or a group-by counts them. Where there are not, as with
exact thresholds or deep in a tree, the keys are sorted and their runs are counted. The tally is the same.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add

import polars as pl

from pltree.learn.encode.statistics import Statistics, add_runs
from pltree.learn.queries import in_chunks, look_up, run, spread, to_index
from pltree.learn.rows.store import Shard

_KEY = pl.col("key")


@dataclass(frozen=True)
class Layout:
    """key = (pair * codes + code) * labels + label, where pair = node * features + feature."""

    sizes: pl.Series  # each feature's number of codes
    statistics: Statistics
    widths: pl.Series | None = None  # for each feature, how many of its stored codes to count as one

    @cached_property
    def codes(self) -> int:
        return int(max(self.sizes))

    @property
    def pair_span(self) -> int:
        return self.codes * self.statistics.labels

    @property
    def node_span(self) -> int:
        return len(self.sizes) * self.pair_span

    def first_key(self) -> pl.Expr:
        return pl.col("node") * self.node_span + pl.col("feature") * self.pair_span


@dataclass(frozen=True)
class Request(ABC):
    """A question for the shards: the counts of some pairs. `tally` adds up the answers."""

    pairs: pl.DataFrame  # `node` and `feature`, in order
    level_size: int
    layout: Layout

    @abstractmethod
    def __call__(self, shard: Shard) -> pl.DataFrame: ...

    def tally(self, answers: Iterable[pl.DataFrame]) -> pl.DataFrame:
        return reduce(add_tallies, answers)

    @cached_property
    def _nodes(self) -> pl.Series:
        return self.pairs["node"].unique(maintain_order=True)

    @cached_property
    def _ranks(self) -> pl.Series:
        """Each node's place among the wanted ones. The others get the place after the last."""
        count = len(self._nodes)
        return spread(self.level_size, self._nodes, pl.int_range(count, dtype=pl.UInt32, eager=True), count)

    def _rows(self, shard: Shard) -> pl.DataFrame:
        """Each training `row` in a wanted node, and that node's `rank`."""
        places = run(shard.places)
        rows = places.lazy().select("row", "held", rank=look_up(self._ranks, "node"))
        return run(rows.filter((pl.col("rank") < len(self._nodes)) & ~pl.col("held")).drop("held"), places.height)


class Sorted(Request):
    """For any pairs, in one query however many features there are."""

    def __call__(self, shard: Shard) -> pl.DataFrame:
        layout, statistics, outcomes = self.layout, self.layout.statistics, run(shard.outcomes)
        cells = self._cells(shard)
        code = look_up(shard.all_codes(), pl.col("start") + pl.col("row")).cast(pl.Int64)
        if layout.widths is not None:
            code = _coarse(code, look_up(layout.widths, pl.col("start") // max(shard.height, 1)))
        key = _KEY + code * statistics.labels
        if statistics.classes:
            key += look_up(outcomes["label"], "row")

        if not statistics.summands:
            runs = run(cells.select(key.sort().rle())).to_series().struct.unnest()
            return pl.DataFrame({"key": runs["value"], "rows": runs["len"].cast(pl.Int64)})
        # The row rides in the key's last digit, since sorting one column is far cheaper than sorting a frame.
        base = max(shard.height, 1)
        fits = self.level_size * layout.node_span * base < 2**63
        packed = cells.select((key.cast(pl.Int64 if fits else pl.Int128) * base + pl.col("row")).sort())
        ordered = packed.select((_KEY // base).cast(pl.Int64), row=to_index(_KEY % base))
        summands = {name: look_up(outcomes[name], "row") for name in statistics.summands}
        return add_runs(run(ordered.select("key", rows=pl.lit(1, pl.Int64), **summands)))

    def _cells(self, shard: Shard) -> pl.LazyFrame:
        """For each pair, its node's rows: the pair's first `key`, the `start` of its codes, and the `row`."""
        rows = self._rows(shard)
        by_node = (rows["rank"].cast(pl.UInt64) * 2**32 + rows["row"]).sort()
        bounds = by_node.search_sorted(pl.int_range(len(self._nodes) + 1, dtype=pl.UInt64, eager=True) * 2**32)
        rank = self._ranks[self.pairs["node"]]
        stretches = self.pairs.lazy().select(
            key=self.layout.first_key(),
            start=to_index(pl.col("feature") * shard.height),
            row=pl.int_ranges(bounds[rank], bounds[rank + 1], dtype=pl.UInt32),
        )
        row_ids = by_node.cast(pl.UInt32, wrap_numerical=True)
        return stretches.explode("row", empty_as_null=False).with_columns(row=look_up(row_ids, "row"))


class _Dense(Request):
    """For a stretch of the grid of nodes and features. Whole nodes are counted, and the ends trimmed afterwards.

    Each feature's keys get *slots* without gaps: rank * span + code * labels + label.
    """

    @cached_property
    def _spans(self) -> dict[int, int]:
        labels = self.layout.statistics.labels
        return {feature: self.layout.sizes[feature] * labels for feature in self.pairs["feature"].unique().sort()}

    def _slot(self, feature: int) -> pl.Expr:
        code, widths = pl.col(f"code{feature}").cast(pl.Int32, wrap_numerical=True), self.layout.widths
        code = code if widths is None else _coarse(code, widths[feature])
        return code * self.layout.statistics.labels + pl.col(f"base{self._spans[feature]}")

    def _columns(self, shard: Shard) -> pl.DataFrame:
        codes = shard.all_codes()
        by_feature = {f"code{feature}": codes.slice(feature * shard.height, shard.height) for feature in self._spans}
        return pl.DataFrame(by_feature).hstack(run(shard.outcomes).drop("target", strict=False))

    def _gathered(self, rows: pl.DataFrame, columns: pl.DataFrame) -> pl.LazyFrame:
        """The rows' columns, and the part of a slot that all features of one span share."""
        rank = pl.col("rank").cast(pl.Int32, wrap_numerical=True)
        label = pl.col("label").cast(pl.Int32) if self.layout.statistics.classes else 0
        bases = {f"base{span}": rank * span + label for span in self._spans.values()}
        return rows.hstack(columns[rows["row"]]).lazy().with_columns(**bases)

    def _trimmed(self, tally: pl.DataFrame) -> pl.DataFrame:
        first, last = self.pairs[[0, -1]].select(self.layout.first_key()).to_series()
        return tally.filter(_KEY.is_between(first, last + self.layout.pair_span, "left"))


class Histograms(_Dense):
    """For rows that all count as 1. An answer has the `rows` of every slot, feature after feature."""

    def __call__(self, shard: Shard) -> pl.DataFrame:
        histograms, columns = [], self._columns(shard)
        for feature, span in self._spans.items():
            # Two extra values pin the range, since `hist` is twice as fast given a count of bins as given edges.
            slots = len(self._nodes) * span
            pinned = self._slot(feature).append(pl.lit(pl.Series([-2, slots], dtype=pl.Int32)))
            histograms.append(pinned.hist(bin_count=slots + 2).slice(1, slots).implode())
        counted = (run(self._gathered(rows, columns).select(histograms)) for rows in in_chunks(self._rows(shard)))
        counts: pl.Series = reduce(add, (pl.concat([lists[0] for lists in chunk], rechunk=True) for chunk in counted))
        return counts.to_frame("rows")

    def tally(self, answers: Iterable[pl.DataFrame]) -> pl.DataFrame:
        counts, nodes = reduce(add, (answer["rows"].cast(pl.Int64) for answer in answers)), len(self._nodes)
        by_node, start = {}, 0
        for feature, span in self._spans.items():
            by_node[str(feature)] = counts.slice(start, nodes * span).reshape((nodes, span))
            start += nodes * span
        found = pl.DataFrame(by_node).select(rows=pl.concat_arr(pl.all()).explode()).with_row_index("slot")
        starts = pl.Series(list(self._spans)) * self.layout.pair_span
        offsets = pl.select(pl.int_ranges(starts, starts + pl.Series(self._spans.values())).explode()).to_series()
        rank, within = pl.col("slot") // len(offsets), pl.col("slot") % len(offsets)
        key = look_up(self._nodes * self.layout.node_span, rank) + look_up(offsets, within)
        return self._trimmed(found.filter(pl.col("rows") > 0).select(key.alias("key"), "rows"))


class Grouped(_Dense):
    """For rows with weights or targets to sum."""

    def __call__(self, shard: Shard) -> pl.DataFrame:
        rows = run(self._gathered(self._rows(shard), self._columns(shard)))
        sums = [pl.len().cast(pl.Int64).alias("rows"), pl.col(self.layout.statistics.summands).sum()]
        queries = []
        for feature, span in self._spans.items():
            first_keys = self._nodes * self.layout.node_span + feature * self.layout.pair_span
            slots = rows.lazy().group_by(key=self._slot(feature)).agg(sums)
            queries.append(slots.with_columns(key=look_up(first_keys, _KEY // span) + _KEY % span))
        return self._trimmed(run(pl.concat(queries).sort("key"), rows.height * len(queries)))


def merge_disjoint(first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
    return run(first.lazy().merge_sorted(second.lazy(), "key"))


def add_tallies(first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
    return add_runs(merge_disjoint(first, second))


def _coarse(code: pl.Expr, width: int | pl.Expr) -> pl.Expr:
    return (code + (width - 1)) // width  # rounded up, so that 0 stays the code for missing alone
