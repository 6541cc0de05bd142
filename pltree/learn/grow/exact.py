"""Exact thresholds from coarse bins.

The best cut *between* bins sets a floor. A bound on the gain *inside* each bin tells which could reach it. Only those
are *opened*: their rows are read, each `value` becomes a bin of its own, and the scan runs again.
"""

from collections.abc import Iterator
from functools import partial

import polars as pl
from polars import col

from pltree.learn.criteria import Cut
from pltree.learn.grow.counts import added_up, by_class, count_matrix
from pltree.learn.grow.plan import Plan
from pltree.learn.grow.splits import information, score
from pltree.learn.queries import batches, collected
from pltree.learn.store.rows import Rows, Shard

LARGE_NODE = 4_000  # rows in a shard, from which a node is read by a query of its own


def promising_bins(cuts: pl.LazyFrame, plan: Plan) -> pl.LazyFrame:
    """The coarse bins that could hide a winner, or that lie beside one and so decide its threshold."""
    response, least_rows = plan.response, col("node_least_rows")
    left, right, inside, node = map(response.side, ("left_", "right_", "", "node_"))
    scatter = col("squares") * response.square_unit - inside.sums[0] ** 2 / inside.weight
    cut = Cut(left, right, inside, col("edge_gain"), scatter.abs())
    gain_before = pl.when(~col("starts_run")).then(col("gain").shift())
    bins = cuts.with_columns(edge_gain=pl.max_horizontal("gain", gain_before)).filter(
        col("is_coarse") & (col("left_rows") >= least_rows) & (col("right_rows") + col("rows") >= least_rows)
    )
    # A ratio is at its highest where the split information is at its lowest, or if it is negative, at its highest.
    lowest = pl.min_horizontal(information(plan), information(plan, inside.weight))
    divisor = pl.when(col("floor") > 0).then(lowest).otherwise(1.0)
    for bound in response.criterion.bounds(cut, node):
        most = pl.max_horizontal("edge_gain", pl.when(col("rows") > 1).then(bound.fill_nan(float("inf"))))
        bins = bins.filter(score(most, divisor, plan) >= col("floor"))
    return bins.select("pair", "node", "feature", "bin", "rows").unique().sort("pair", "bin")


def opened(counts: pl.DataFrame, bins: pl.DataFrame, rows: Rows, plan: Plan) -> Iterator[pl.LazyFrame]:
    """The counts of the features concerned, with these bins replaced by their values: as many at a time as fit."""
    summed = [*plan.response.counts, *["squares"] * plan.has_squares]
    for part in batches(bins["rows"].to_list(), plan.budget.most_cells(plan.response.labels)):
        wanted = bins[max(part.start - 1, 0) : part.stop]  # with the bin before, as a threshold may lie between the two
        numbered = wanted.lazy().select("pair", "bin", opened=pl.int_range(pl.len(), dtype=pl.UInt32))
        concerned = counts.lazy().filter(col("pair").is_in(wanted["pair"].implode()))
        marked = collected(
            concerned.join(numbered, on=["pair", "bin"], how="left", maintain_order="left").with_row_index("line")
        )
        values = count_by_value(wanted, rows, plan).sort("opened", "value")
        values = by_class(values, ["opened", "value"], plan.response)
        finer = values.join(marked.lazy().drop(*summed, "value"), on="opened", maintain_order="left").with_columns(
            is_coarse=False
        )
        closed = marked.lazy().filter(col("opened").is_null())
        yield pl.concat([closed, finer], how="diagonal").sort("line", maintain_order=True)


def count_by_value(bins: pl.DataFrame, rows: Rows, plan: Plan) -> pl.LazyFrame:
    """A count matrix by `opened`, which is a position among the `bins`, by `value` and by any `label`."""
    keys = ["opened", "value", *["label"] * (plan.response.labels > 1)]
    return added_up(rows.ask(partial(_count_in_shard, bins=bins, keys=keys, plan=plan)), keys).lazy()


def _count_in_shard(shard: Shard, bins: pl.DataFrame, keys: list[str], plan: Plan) -> pl.DataFrame:
    """This is a join of the rows with the bins, on node and bin."""
    columns = ["row", *plan.response.summands, *keys[2:]]
    wanted = bins.with_columns(number=col("pair").rle_id().cast(pl.UInt32))
    pairs = collected(
        wanted.lazy().group_by("number", maintain_order=True).agg(col("node", "feature").first(), bins="bin")
    )
    starts, ends = (shard.rows["node"].search_sorted(pairs["node"], side) for side in ("left", "right"))
    pairs = pairs.with_columns(start=starts, size=ends - starts)

    small = (
        pairs.lazy()
        .filter(col("size") < LARGE_NODE)
        .select("number", "feature", at=pl.int_ranges("start", col("start") + col("size"), dtype=pl.UInt32))
    )
    small = small.explode("at", empty_as_null=False).with_columns(row=pl.lit(shard.rows["row"]).gather("at"))
    found = [small.select("number", "at", bin=shard.bin(col("feature")))]
    for number, feature, own, start, size in (
        pairs.filter(col("size") >= LARGE_NODE).select("number", "feature", "bins", "start", "size").iter_rows()
    ):
        of_node = (
            shard.rows.select("row")
            .slice(start, size)
            .lazy()
            .select(bin=shard.bin(feature))
            .with_row_index("at", start)
        )
        near = of_node.filter(col("bin").is_between(own[0], own[-1]))
        found.append(near.select(pl.lit(number, pl.UInt32).alias("number"), col("at").cast(pl.UInt32), "bin"))

    def address(number: pl.Expr) -> pl.Expr:
        return number * 256 + col("bin")

    table = pl.repeat(None, pairs.height * 256, dtype=pl.UInt32, eager=True).scatter(
        wanted.select(address(col("number"))).to_series(), pl.int_range(wanted.height, dtype=pl.UInt32, eager=True)
    )
    inside = pl.concat(found).select("at", opened=pl.lit(table).gather(address(col("number")))).drop_nulls()
    rows = inside.with_columns(pl.lit(shard.rows[name]).gather("at") for name in (*columns, "held")).filter(
        ~col("held")
    )
    key_column = pl.lit(pl.Series([plan.key_columns[f] for f in bins["feature"]], dtype=pl.UInt32)).gather("opened")
    rows = collected(rows.with_columns(value=shard.key(key_column)))
    return collected(count_matrix(rows.lazy(), keys, plan.response.summands), rows.height)
