"""Count a shard's rows by feature, node, code and class, all packed into one integer key.

Where there are far more rows than keys, a histogram or a group-by counts them. Where there are not, as with
exact thresholds or deep in a tree, the keys are sorted and their runs are counted. The result is the same.
"""

from dataclasses import dataclass
from functools import reduce

import polars as pl

from pltree.learn.queries import look_up, run, spread
from pltree.learn.statistics import Statistics, add_runs
from pltree.learn.store import Shard


@dataclass(frozen=True)
class Layout:
    """key = (pair * codes + code) * labels + label, where pair = feature * nodes + node."""

    nodes: int
    codes: int
    labels: int

    @property
    def pair_span(self) -> int:
        return self.codes * self.labels


@dataclass(frozen=True)
class Request:
    pairs: pl.DataFrame  # `feature`, `node`, the feature's `size` in codes, and whether to count it `dense`
    layout: Layout
    statistics: Statistics
    widths: pl.Series | None = None  # for each feature, how many of its codes to count as one

    def __call__(self, shard: Shard) -> pl.DataFrame:
        first, last = self.pairs["feature"][0], self.pairs["feature"][-1]
        codes = run(shard.codes.lazy().slice(first * shard.height, (last - first + 1) * shard.height)).to_series()
        places, outcomes = run(shard.places), run(shard.outcomes).drop("target", strict=False)
        pairs = self.pairs.with_columns(
            start=(pl.col("feature") - first) * shard.height,
            first_key=(pl.col("feature") * self.layout.nodes + pl.col("node")) * self.layout.pair_span,
        )
        tallies = []
        for (dense,), part in pairs.partition_by("dense", as_dict=True).items():
            nodes = part["node"].unique().sort()
            rank = spread(self.layout.nodes, nodes, pl.int_range(len(nodes), dtype=pl.UInt32, eager=True))
            rows = places.lazy().select("row", "held", rank=look_up(rank, "node"))
            rows = run(rows.filter(pl.col("rank").is_not_null() & ~pl.col("held")).drop("held"), places.height)
            part = part.with_columns(rank=look_up(rank, "node"))
            count = self._count_dense if dense else self._count_sparse
            tallies.append(count(part, rows.rechunk(), codes.rechunk(), outcomes, shard.height))
        return reduce(merge_disjoint, tallies)

    def _count_dense(
        self, pairs: pl.DataFrame, rows: pl.DataFrame, codes: pl.Series, outcomes: pl.DataFrame, height: int
    ) -> pl.DataFrame:
        """Each feature's keys are numbered without gaps, as (rank * size + code) * labels + label."""
        labels, nodes = self.layout.labels, int(pairs["rank"].max()) + 1  # type: ignore[arg-type]
        features = pairs.select("feature", "start", "size").unique(maintain_order=True)
        rows = rows.hstack(outcomes[rows["row"]])
        label = pl.col("label").cast(pl.Int32) if self.statistics.classes else 0
        rank = pl.col("rank").cast(pl.Int32)
        rows = rows.with_columns((rank * (s * labels) + label).alias(f"base{s}") for s in features["size"].unique())
        slots = []
        for feature, start, size in features.iter_rows():
            code = look_up(codes.slice(start, height), "row").cast(pl.Int32)
            if self.widths is not None:
                code = _coarse(code, self.widths[feature])
            slots.append((code * labels + pl.col(f"base{size}"), nodes * size * labels, feature, size))

        if not self.statistics.summands:
            # The two extra values pin the range, since `hist` is twice as fast with a bin count as with edges.
            ends = [pl.Series([-1, space + 1], dtype=pl.Int32) for _, space, _, _ in slots]
            counts = rows.select(
                (slot + 1).append(pl.lit(end)).hist(bin_count=space + 2).slice(1, space).implode().alias(str(feature))
                for (slot, space, feature, _), end in zip(slots, ends, strict=True)
            )
            found = pl.concat([column[0] for column in counts], rechunk=True).cast(pl.Int64)
            every = features.join(
                pl.select(rank=pl.int_range(nodes, dtype=pl.UInt32)), how="cross", maintain_order="left_right"
            )
            every = every.join(
                pairs.select("feature", "rank", "first_key"), on=["feature", "rank"], how="left", maintain_order="left"
            )
            first = pl.col("first_key").fill_null(-(2**62))
            keys = every.select(key=pl.int_ranges(first, first + pl.col("size") * labels)).explode("key")
            return keys.with_columns(rows=found).filter(pl.col("rows") > 0, pl.col("key") >= 0)

        sums = [pl.len().cast(pl.Int64).alias("rows"), pl.col(self.statistics.summands).sum()]
        queries = []
        for slot, _, feature, size in slots:
            wanted = pairs.filter(pl.col("feature") == feature)
            first = look_up(spread(nodes, wanted["rank"], wanted["first_key"]), pl.col("key") // (size * labels))
            grouped = rows.lazy().group_by(key=slot).agg(sums)
            queries.append(grouped.with_columns(key=first + pl.col("key") % (size * labels)).drop_nulls("key"))
        return run(pl.concat(queries).sort("key"), rows.height)

    def _count_sparse(
        self, pairs: pl.DataFrame, rows: pl.DataFrame, codes: pl.Series, outcomes: pl.DataFrame, height: int
    ) -> pl.DataFrame:
        by_node = (rows["rank"].cast(pl.UInt64) * 2**32 + rows["row"]).sort()
        ranks, row_ids = (by_node // 2**32).cast(pl.UInt32), (by_node % 2**32).cast(pl.UInt32)
        first, end = (ranks.search_sorted(pairs["rank"], side=side) for side in ("left", "right"))
        cells = int((end - first).cast(pl.Int64).sum())
        spans = pairs.with_columns(first=first, end=end).lazy().filter(pl.col("end") > pl.col("first"))
        table = spans.select(
            "feature", "first_key", pl.col("start").cast(pl.UInt32), row=pl.int_ranges("first", "end", dtype=pl.UInt32)
        )
        table = table.explode("row").with_columns(row=look_up(row_ids, "row"))
        code = look_up(codes, pl.col("start") + pl.col("row")).cast(pl.Int64)
        if self.widths is not None:
            code = _coarse(code, look_up(self.widths, "feature"))
        key = pl.col("first_key") + code * self.layout.labels
        if self.statistics.classes:
            key += look_up(outcomes["label"], "row")

        if not self.statistics.summands:
            runs = run(table.select(key=key), cells).to_series().sort().rle().struct.unnest()
            return runs.select(key="value", rows=pl.col("len").cast(pl.Int64))
        # The row rides in the key's last digit, since sorting one column is far cheaper than sorting a frame.
        fits = (pairs["first_key"][-1] + self.layout.pair_span) * height < 2**63
        packed = key.cast(pl.Int64 if fits else pl.Int128) * height + pl.col("row")
        ordered = run(table.select(key=packed), cells).to_series().sort().to_frame().lazy()
        summands = {name: look_up(outcomes[name], "row") for name in self.statistics.summands}
        ordered = ordered.select((pl.col("key") // height).cast(pl.Int64), row=(pl.col("key") % height).cast(pl.UInt32))
        return add_runs(ordered.select("key", rows=pl.lit(1, pl.Int64), **summands), cells)


def merge_disjoint(first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
    return first.merge_sorted(second, "key")


def add_tallies(first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
    return add_runs(merge_disjoint(first, second).lazy(), first.height)


def _coarse(code: pl.Expr, width: int | pl.Expr) -> pl.Expr:
    return (code + (width - 1)) // width  # rounded up, so that 0 stays the code for missing alone
