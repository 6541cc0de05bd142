"""Count a shard's rows by node, feature, code and class, all packed into one integer key.

Where there are far more rows than keys, a histogram or a group-by counts them. Where there are not, as with
exact thresholds or deep in a tree, the keys are sorted and their runs are counted. The result is the same.
"""

from dataclasses import dataclass
from functools import reduce
from operator import add

import polars as pl

from pltree.learn.queries import in_chunks, look_up, run, spread, to_index
from pltree.learn.statistics import Statistics, add_runs
from pltree.learn.store import Shard


@dataclass(frozen=True)
class Layout:
    """key = (pair * codes + code) * labels + label, where pair = node * features + feature."""

    features: int
    codes: int
    labels: int

    @property
    def pair_span(self) -> int:
        return self.codes * self.labels

    @property
    def node_span(self) -> int:
        return self.features * self.pair_span


@dataclass(frozen=True)
class Request:
    """A question for the shards, whose answer is a tally of some pairs."""

    pairs: pl.DataFrame  # `node` and `feature` in order, and whether to count them `dense`
    nodes: int
    sizes: pl.Series  # each feature's number of codes
    layout: Layout
    statistics: Statistics
    widths: pl.Series | None = None  # for each feature, how many of its codes to count as one

    def __call__(self, shard: Shard) -> pl.DataFrame:
        nodes = self.pairs["node"].unique(maintain_order=True)
        rank = spread(self.nodes, nodes, pl.int_range(len(nodes), dtype=pl.UInt32, eager=True), len(nodes))
        places = run(shard.places)
        rows = places.lazy().select("row", "held", rank=look_up(rank, "node"))
        rows = rows.filter((pl.col("rank") < len(nodes)) & ~pl.col("held")).drop("held")
        counting = _Counting(self, run(rows, places.height).rechunk(), nodes, shard.all_codes(), run(shard.outcomes))
        parts = self.pairs.with_columns(rank=rank[self.pairs["node"]]).partition_by("dense")
        return reduce(merge_disjoint, (counting.dense(p) if p["dense"][0] else counting.sparse(p) for p in parts))


@dataclass(frozen=True)
class _Counting:
    request: Request
    rows: pl.DataFrame  # each wanted `row`, and the `rank` of its node among the wanted `nodes`
    nodes: pl.Series
    codes: pl.Series
    outcomes: pl.DataFrame

    def dense(self, pairs: pl.DataFrame) -> pl.DataFrame:
        """Count every node for every feature among the pairs, and keep the stretch of keys that was asked for."""
        layout, statistics = self.request.layout, self.request.statistics
        features = pairs["feature"].unique().sort().to_list()
        spans = [self.request.sizes[feature] * layout.labels for feature in features]
        slots = [self._code(f) * layout.labels + pl.col(f"base{span}") for f, span in zip(features, spans, strict=True)]
        count = self._sums if statistics.summands else self._histograms
        first, last = (
            node * layout.node_span + feature * layout.pair_span for node, feature in pairs[[0, -1], :2].rows()
        )
        return count(features, spans, slots).filter(pl.col("key").is_between(first, last + layout.pair_span, "left"))

    def sparse(self, pairs: pl.DataFrame) -> pl.DataFrame:
        layout, statistics, widths = self.request.layout, self.request.statistics, self.request.widths
        height = self.outcomes.height
        by_node = (self.rows["rank"].cast(pl.UInt64) * 2**32 + self.rows["row"]).sort()
        row_ids = by_node.cast(pl.UInt32, wrap_numerical=True)
        bounds = by_node.search_sorted(pl.int_range(len(self.nodes) + 1, dtype=pl.UInt64, eager=True) * 2**32)
        first, end = bounds[pairs["rank"]], bounds[pairs["rank"] + 1]
        cells = pairs.lazy().select(
            "feature",
            first_key=pl.col("node") * layout.node_span + pl.col("feature") * layout.pair_span,
            start=to_index(pl.col("feature") * height),
            row=pl.int_ranges(first, end, dtype=pl.UInt32),
        )
        cells = (cells if widths is not None else cells.drop("feature")).explode("row", empty_as_null=False)
        cells = cells.with_columns(row=look_up(row_ids, "row"))
        code = look_up(self.codes, pl.col("start") + pl.col("row")).cast(pl.Int64)
        key = (
            pl.col("first_key")
            + (code if widths is None else _coarse(code, look_up(widths, "feature"))) * layout.labels
        )
        if statistics.classes:
            key += look_up(self.outcomes["label"], "row")

        if not statistics.summands:
            runs = run(cells.select(key)).to_series().sort().rle().struct.unnest()
            return pl.DataFrame({"key": runs["value"], "rows": runs["len"].cast(pl.Int64)})
        # The row rides in the key's last digit, since sorting one column is far cheaper than sorting a frame.
        fits = (pairs["node"][-1] + 1) * layout.node_span * height < 2**63
        packed = key.cast(pl.Int64 if fits else pl.Int128) * height + pl.col("row")
        ordered = cells.select(key=packed.sort())
        ordered = ordered.select((pl.col("key") // height).cast(pl.Int64), row=to_index(pl.col("key") % height))
        summands = {name: look_up(self.outcomes[name], "row") for name in statistics.summands}
        return add_runs(run(ordered.select("key", rows=pl.lit(1, pl.Int64), **summands)))

    def _code(self, feature: int) -> pl.Expr:
        code, widths = pl.col(f"code{feature}").cast(pl.Int32, wrap_numerical=True), self.request.widths
        return code if widths is None else _coarse(code, widths[feature])

    def _with_bases(self, rows: pl.DataFrame, features: list[int], spans: list[int]) -> pl.LazyFrame:
        """The rows with their codes and summands, and the part of a slot that all features of one span share."""
        height, rank = self.outcomes.height, pl.col("rank").cast(pl.Int32, wrap_numerical=True)
        codes = {f"code{feature}": self.codes.slice(feature * height, height) for feature in features}
        located = rows.hstack(
            pl.DataFrame(codes).hstack(self.outcomes.drop("target", strict=False))[rows["row"]]
        ).lazy()
        label = pl.col("label").cast(pl.Int32) if self.request.statistics.classes else 0
        return located.with_columns((rank * span + label).alias(f"base{span}") for span in set(spans))

    def _histograms(self, features: list[int], spans: list[int], slots: list[pl.Expr]) -> pl.DataFrame:
        """`slots` number each feature's keys without gaps, as rank * span + code * labels + label."""
        layout, nodes = self.request.layout, len(self.nodes)
        histograms = []
        for index, (slot, span) in enumerate(zip(slots, spans, strict=True)):
            # Two extra values pin the range, since `hist` is twice as fast given a count of bins as given edges.
            pinned = slot.append(pl.lit(pl.Series([-2, nodes * span], dtype=pl.Int32)))
            counts = pinned.hist(bin_count=nodes * span + 2).slice(1, nodes * span)
            histograms.append(counts.implode().alias(str(index)))
        counted = (
            [lists[0] for lists in run(self._with_bases(rows, features, spans).select(histograms))]
            for rows in in_chunks(self.rows)
        )
        totals = reduce(lambda first, second: list(map(add, first, second)), counted)
        by_node = pl.DataFrame(
            [
                counts.reshape((nodes, span)).alias(str(index))
                for index, (counts, span) in enumerate(zip(totals, spans, strict=True))
            ]
        )
        counts_by_node = by_node.select(rows=pl.concat_arr(pl.all()).explode())
        starts = pl.Series(features) * layout.pair_span
        offsets = pl.select(pl.int_ranges(starts, starts + pl.Series(spans)).explode()).to_series()
        found = counts_by_node.with_row_index("slot").filter(pl.col("rows") > 0)
        first_key = look_up(self.nodes * layout.node_span, pl.col("slot") // len(offsets))
        return found.select(
            key=first_key + look_up(offsets, pl.col("slot") % len(offsets)), rows=pl.col("rows").cast(pl.Int64)
        )

    def _sums(self, features: list[int], spans: list[int], slots: list[pl.Expr]) -> pl.DataFrame:
        layout, slot = self.request.layout, pl.col("key")
        sums = [pl.len().cast(pl.Int64).alias("rows"), pl.col(self.request.statistics.summands).sum()]
        rows, queries = run(self._with_bases(self.rows, features, spans), self.rows.height), []
        for feature, span, key in zip(features, spans, slots, strict=True):
            first_key = look_up(self.nodes * layout.node_span + feature * layout.pair_span, slot // span)
            queries.append(rows.lazy().group_by(key=key).agg(sums).with_columns(key=first_key + slot % span))
        return run(pl.concat(queries).sort("key"), rows.height * len(features))


def merge_disjoint(first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
    return run(first.lazy().merge_sorted(second.lazy(), "key"))


def add_tallies(first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
    return add_runs(merge_disjoint(first, second))


def _coarse(code: pl.Expr, width: int | pl.Expr) -> pl.Expr:
    return (code + (width - 1)) // width  # rounded up, so that 0 stays the code for missing alone
