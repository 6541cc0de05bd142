"""Exact thresholds from coarse bins.

The best cut *between* bins sets a floor. A bound on the gain *inside* each bin tells which could reach it. Only those
are *opened*: their rows are read, each `value` becomes a bin of its own, and the scan runs again. Where that would be
many rows, the bins are first divided into equal `part`s, which are bounded in turn.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl
from polars import col

from pltree.learn.criteria import Cut
from pltree.learn.grow.counts import added_up, by_class, count_matrix
from pltree.learn.grow.plan import Plan, once
from pltree.learn.grow.splits import Contest, information, leaders, scan, score, threshold_runs, with_floor
from pltree.learn.prepare.bins import MOST_COARSE_BINS
from pltree.learn.queries import batches, collected, table_of
from pltree.learn.store.rows import Rows, Shard

PARTS = 32
WORTH_DIVIDING = 60_000  # rows
LARGE_NODE = 4_000  # rows in a shard, from which a node is read by a query of its own


def leaders_inside(
    counts: pl.DataFrame, cuts: pl.DataFrame, context: pl.DataFrame, rows: Rows, contest: Contest, plan: Plan
) -> Iterator[pl.LazyFrame]:
    """The `leaders` of the cuts that opening brings to light."""
    in_parts, keys = "part" in counts, ["pair", "bin", *["part"] * ("part" in counts)]
    promising = _promising(cuts.lazy(), plan).filter(col("part").is_not_null() if in_parts else col("is_coarse"))
    bins = collected(promising.select(*keys, "node", "feature", "rows").unique(keys).sort(keys))
    cells_if_divided = PARTS * math.sqrt(plan.response.labels)
    divide = not in_parts and bins["rows"].sum() > max(WORTH_DIVIDING, 2 * cells_if_divided * bins.height)

    costs = [float(PARTS)] * bins.height if divide else bins["rows"].to_list()
    for batch in batches(costs, plan.budget.most_cells(plan.response.labels)):
        wanted = bins[
            max(batch.start - 1, 0) : batch.stop
        ]  # with the bin before, as a threshold may lie between the two
        finer = _by_part(wanted, rows, plan) if divide else _by_value(wanted, rows, plan)
        spliced = collected(
            _spliced(counts, wanted.select(keys), finer).join(context.lazy(), on="node", maintain_order="left")
        )
        finer_cuts = with_floor(scan(threshold_runs(spliced.lazy(), plan), plan), contest)
        if divide:
            yield from leaders_inside(spliced, collected(finer_cuts), context, rows, contest, plan)
        else:
            yield collected(leaders(finer_cuts, plan)).lazy()


def _promising(cuts: pl.LazyFrame, plan: Plan) -> pl.LazyFrame:
    """The coarse bins that could hide a winner, or that lie beside one and so decide its threshold."""
    edge_gain = pl.max_horizontal("gain", pl.when(~col("starts_run")).then(col("gain").shift()))
    bins = cuts.with_columns(edge_gain=edge_gain)
    for test in _tests(plan):
        bins = bins.filter(test)
    return bins


@once
def _tests(plan: Plan) -> list[pl.Expr]:
    """From the quickest to the slowest. A bound that rounding has made NaN compares as the largest, and so passes."""
    response, least_rows = plan.response, col("node_least_rows")
    left, right, inside, node = map(response.side, ("left_", "right_", "", "node_"))
    scatter = col("squares") * response.square_unit - inside.sums[0] ** 2 / inside.weight
    cut = Cut(left, right, inside, col("edge_gain"), scatter.abs())
    # A ratio is at its highest where the split information is at its lowest, or if it is negative, at its highest.
    lowest = pl.min_horizontal(information(plan), information(plan, inside.weight)).clip(0)
    divisor = pl.when(col("floor") > 0).then(lowest).otherwise(1.0)
    is_beside = score(col("edge_gain"), divisor, plan) >= col("floor")
    has_room = (col("left_rows") >= least_rows) & (col("right_rows") + col("rows") >= least_rows)
    may_open = col("is_coarse") & has_room & (is_beside | (col("node_is_exact") & (col("rows") > 1)))
    first, *others = (
        is_beside | (score(bound, divisor, plan) >= col("floor")) for bound in response.criterion.bounds(cut, node)
    )
    is_mostly_open = not plan.settings.guarded and len(plan.coarse) > len(plan.searched) / 2
    return [may_open & first, *others] if is_mostly_open else [may_open, first, *others]


def _by_value(bins: pl.DataFrame, rows: Rows, plan: Plan) -> pl.LazyFrame:
    """Each row as a bin of its own. A cut may follow it if the next has another value."""
    response = plan.response
    values = pl.concat(rows.ask(Opening.of(bins, plan).rows_in)).lazy().sort("opened", "value")
    values = values.with_columns(
        rows=pl.lit(1, pl.Int64),
        is_coarse=False,
        is_cut=col("value").ne_missing(col("value").shift(-1)) | (col("opened") != col("opened").shift(-1)),
    )
    if response.labels > 1:
        values = values.with_columns(
            **{name: col(response.weight) * (col("label") == at) for at, name in enumerate(response.sums)}
        ).drop("label")
    return values


def _by_part(bins: pl.DataFrame, rows: Rows, plan: Plan) -> pl.LazyFrame:
    keys = ["cell", "label"] if plan.response.labels > 1 else ["cell"]
    counts = added_up(rows.ask(Opening.of(bins, plan).count_by_part), keys).lazy().sort("cell")
    parts = by_class(counts, "cell", plan.response)
    return parts.with_columns(opened=col("cell") // PARTS, part=col("cell") % PARTS, is_coarse=True, is_cut=True).drop(
        "cell"
    )


def _spliced(counts: pl.DataFrame, bins: pl.DataFrame, finer: pl.LazyFrame) -> pl.LazyFrame:
    """The counts of the features concerned, with each of the `bins` replaced by the `finer` ones that it `opened` into."""
    concerned = counts.lazy().select(pl.exclude("^node_.*$")).filter(col("pair").is_in(bins["pair"].implode()))
    numbered = bins.lazy().with_columns(opened=pl.int_range(pl.len(), dtype=pl.UInt32))
    marked = collected(
        concerned.join(numbered, on=bins.columns, how="left", maintain_order="left").with_row_index("line")
    )
    inherited = (
        marked.lazy()
        .filter(col("opened").is_not_null())
        .select("opened", "line", "pair", "node", "feature", "bin", "penalty")
    )
    both = [marked.lazy().filter(col("opened").is_null()), finer.join(inherited, on="opened", maintain_order="left")]
    return pl.concat(both, how="diagonal").sort("line", maintain_order=True).drop("line", "opened")


@dataclass(frozen=True)
class Opening:
    """Finds the rows of some bins in a shard. That is a join on node and bin, done by looking up addresses."""

    pairs: pl.DataFrame  # the `node` and `feature` of those bins, and their `lowest` and `highest`
    wholes: pl.DataFrame  # each bin's `key_column`, its `first_key`, and the `zoom` that turns keys into parts
    whole_at: pl.Series  # for each pair and bin, its row in `wholes`, if any
    part_at: pl.Series | None  # for each of those and each part, its number, if only some parts are wanted
    columns: list[str]

    @classmethod
    def of(cls, bins: pl.DataFrame, plan: Plan) -> "Opening":
        """The `bins` are in order, and may be parts."""
        starts = col("pair").ne_missing(col("pair").shift()) | (col("bin") != col("bin").shift())
        bins = collected(
            bins.lazy().with_columns(
                number=col("pair").rle_id().cast(pl.UInt32), whole=starts.cum_sum().cast(pl.UInt32) - 1, starts=starts
            )
        )
        wholes = bins.filter("starts")
        ends = {"lowest": col("bin").first(), "highest": col("bin").last()}
        pairs = collected(
            wholes.lazy().group_by("number", maintain_order=True).agg(col("node", "feature").first(), **ends)
        )
        whole_at = table_of(pairs.height * _ADDRESSES, wholes["number"] * _ADDRESSES + wholes["bin"], wholes["whole"])
        part_at = None
        if "part" in bins:
            part_at = table_of(
                wholes.height * PARTS,
                bins["whole"] * PARTS + bins["part"],
                pl.int_range(bins.height, dtype=pl.UInt32, eager=True),
            )
        spans = plan.key_spans[pl.Series(plan.first_bins)[wholes["feature"]] + wholes["bin"]]
        spans = spans.select(
            "key_column", "first_key", zoom=PARTS * (1 - 1e-9) / (col("last_key") - col("first_key") + 1)
        )
        columns = [*plan.response.summands, *["label"] * (plan.response.labels > 1), *["squares"] * plan.has_squares]
        return cls(pairs, spans, whole_at, part_at, columns)

    def rows_in(self, shard: Shard) -> pl.DataFrame:
        """Each with its `value`, and with the position of its bin among those wanted as `opened`."""
        rows = self._inside(shard)
        if self.part_at is not None:
            rows = rows.with_columns(opened=pl.lit(self.part_at).gather(self._part)).filter(col("opened").is_not_null())
        return collected(
            rows.select("opened", "value", *self._outcomes(shard, [name for name in self.columns if name != "squares"]))
        )

    def count_by_part(self, shard: Shard) -> pl.DataFrame:
        rows = collected(self._inside(shard).select(*self._outcomes(shard, self.columns), cell=self._part))
        keys = ["cell", "label"] if "label" in rows else ["cell"]
        return collected(
            count_matrix(rows.lazy(), keys, [name for name in self.columns if name != "label"]), rows.height
        )

    @property
    def _part(self) -> pl.Expr:
        first_key, zoom = (pl.lit(self.wholes[name]).gather("opened") for name in ("first_key", "zoom"))
        return col("opened") * PARTS + ((col("value").cast(pl.Float64) - first_key) * zoom).cast(
            pl.UInt32, wrap_numerical=True
        )

    def _outcomes(self, shard: Shard, names: list[str]) -> list[pl.Expr]:
        return [pl.lit(shard.rows[name]).gather("at") for name in names]

    def _inside(self, shard: Shard) -> pl.LazyFrame:
        """The training rows in the whole bins, by where they are `at` in the shard's rows."""
        starts, ends = (shard.rows["node"].search_sorted(self.pairs["node"], side) for side in ("left", "right"))
        pairs = self.pairs.hstack(
            [starts.alias("start"), ends.alias("end"), (ends - starts >= LARGE_NODE).alias("is_large")]
        )
        small = (
            pairs.lazy()
            .filter(~col("is_large"))
            .select("number", "feature", at=pl.int_ranges("start", "end", dtype=pl.UInt32))
        )
        small = small.explode("at", empty_as_null=False).with_columns(row=pl.lit(shard.rows["row"]).gather("at"))
        near = [small.select("number", "at", bin=shard.bin(col("feature")))]
        for number, _, feature, lowest, highest, start, end, _ in pairs.filter("is_large").iter_rows():
            bins = (
                shard.rows["row"][start:end]
                .to_frame()
                .lazy()
                .select(bin=shard.bin(feature))
                .with_row_index("at", start)
            )
            found = bins.filter(col("bin").is_between(lowest, highest))
            near.append(found.select(pl.lit(number, pl.UInt32).alias("number"), col("at").cast(pl.UInt32), "bin"))
        inside = pl.concat(near, parallel=False).select(
            "at", opened=pl.lit(self.whole_at).gather(col("number") * _ADDRESSES + col("bin"))
        )
        inside = (
            inside.filter(col("opened").is_not_null())
            .with_columns(self._outcomes(shard, ["row", "held"]))
            .filter(~col("held"))
        )
        return inside.with_columns(value=shard.key(pl.lit(self.wholes["key_column"]).gather("opened")))


_ADDRESSES = 2 * MOST_COARSE_BINS  # for each pair, which is room for any coarse feature's bins
