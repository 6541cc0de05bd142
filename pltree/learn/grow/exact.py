"""Exact thresholds from coarse bins.

The best cut *between* bins sets a floor. A bound on the gain *inside* each bin tells which could reach it. Only those
are *opened*: their rows are read, each becomes a bin of its own with its `value`, and the scan runs again.

In a large node with little signal, that would be most of the rows. There the bins are first divided into equal
`part`s, which are bounded in turn.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import polars as pl
from polars import col

from pltree.learn.criteria import Cut
from pltree.learn.grow.counts import added_up, by_class, count_matrix
from pltree.learn.grow.plan import Plan, once
from pltree.learn.grow.splits import Contest, in_context, information, leaders, scan, score, threshold_runs
from pltree.learn.prepare.bins import COARSE_BINS
from pltree.learn.queries import batches, collected
from pltree.learn.store.rows import Rows, Shard

PARTS = 32
WORTH_DIVIDING = 60_000  # rows
CACHED_ROWS = 1_000_000  # that are looked through at once
LARGE_NODE = 10_000  # rows in a shard, from which a node is read by a query of its own
# One number for a bin of a node's coarse feature (others may have more bins). Its parts have that and the next few.
ADDRESS = (col("pair").cast(pl.Int64) * COARSE_BINS + col("bin")) * PARTS
OF_WHOLE_BIN = col("address") // PARTS * PARTS


def leaders_inside(
    counts: pl.DataFrame, cuts: pl.DataFrame, context: pl.DataFrame, rows: Rows, contest: Contest, plan: Plan
) -> Iterator[pl.LazyFrame]:
    """The `leaders` of the cuts that opening brings to light."""
    bins, labels = _to_open(cuts.lazy().with_columns(address=ADDRESS), context, plan), plan.response.labels
    by_bin, room = counts.lazy().with_columns(address=ADDRESS), plan.budget.most_cells(labels)
    is_worth_dividing = bins["rows"].sum() > max(WORTH_DIVIDING, 2 * PARTS * math.sqrt(labels) * bins.height)
    if is_worth_dividing:  # so that dividing changes no result
        context = context.with_columns(node_is_exact=True)

    def scanned(counts: pl.LazyFrame) -> pl.LazyFrame:
        return scan(threshold_runs(in_context(counts, context), plan), contest, plan)

    def opened(counts: pl.LazyFrame, wanted: pl.DataFrame) -> Iterator[pl.LazyFrame]:
        for some in _overlapping(wanted, wanted["rows"].to_list(), room):
            by_value = _by_value(Opening(some, plan.spans, are_parts=is_worth_dividing), rows, plan)
            yield collected(leaders(scanned(_spliced(counts, some, by_value)), plan)).lazy()

    if not is_worth_dividing:
        yield from opened(by_bin, bins)
        return
    for some in _overlapping(bins, [PARTS] * bins.height, room):
        by_part = collected(_spliced(by_bin, some, _by_part(Opening(some, plan.spans), rows, plan))).lazy()
        parts = _to_open(scanned(by_part), context, plan).filter(OF_WHOLE_BIN.is_in(some["address"].implode()))
        yield from opened(by_part, parts)


def _overlapping(bins: pl.DataFrame, costs: list[int], room: int) -> Iterator[pl.DataFrame]:
    """Batches that overlap by a bin, since a threshold may lie between two."""
    return (bins[max(batch.start - 1, 0) : batch.stop] for batch in batches(costs, room))


def _to_open(cuts: pl.LazyFrame, context: pl.DataFrame, plan: Plan) -> pl.DataFrame:
    """The coarse bins that could hide a winner, or that lie beside one and so decide its threshold."""

    def at_edges(name: str) -> pl.Expr:
        return pl.max_horizontal(name, pl.when(~col("starts_run")).then(col(name).shift()))

    bins = cuts.with_columns(edge_gain=at_edges("gain"), edge_score=at_edges("score"))
    for test in _tests(plan) if context["node_is_exact"].any() else _tests(plan)[:1]:  # the others are bounds
        bins = bins.filter(test)
    bins = bins.select("address", "pair", "node", "feature", "bin", "rows", "penalty")
    return collected(bins.filter(col("address").is_first_distinct()).sort("address"))


@once
def _tests(plan: Plan) -> list[pl.Expr]:
    """From the quickest to the slowest. A bound that rounding has made NaN compares as the largest, and so passes."""
    response, least_rows = plan.response, col("node_least_rows")
    left, right, inside, node = map(response.side, ("left_", "right_", "", "node_"))
    scatter = col("squares") * response.square_unit - inside.sums[0] ** 2 / inside.weight
    bounds = response.criterion.bounds(Cut(left, right, inside, col("edge_gain"), scatter.abs()), node)

    def reaches_floor(gain: pl.Expr) -> pl.Expr:
        """A ratio peaks where the split information is lowest or, if it is negative, where that is highest."""
        lowest = pl.min_horizontal(information(plan), information(plan, inside.weight)).clip(0)
        return score(gain, pl.when(col("floor") > 0).then(lowest).otherwise(1.0), plan) >= col("floor")

    is_beside = reaches_floor(col("edge_gain")) | (col("edge_score") >= col("floor"))
    has_room = (col("left_rows") >= least_rows) & (col("right_rows") + col("rows") >= least_rows)
    may_open = col("is_coarse") & has_room & (is_beside | (col("node_is_exact") & (col("rows") > 1)))
    return [may_open, *(is_beside | reaches_floor(bound) for bound in bounds)]


def _by_value(opening: "Opening", rows: Rows, plan: Plan) -> pl.LazyFrame:
    """Each row as a bin of its own. A cut may follow it if the next has another value."""
    values = pl.concat(rows.ask(partial(opening.values, columns=plan.response.row_columns)))
    assert values.height == opening.wanted["rows"].sum()  # or a run would not end at 0
    is_cut = col("value").ne_missing(col("value").shift(-1)) | (col("address") != col("address").shift(-1))
    bins = values.lazy().sort("address", "value").with_columns(is_cut=is_cut, is_coarse=False, rows=pl.lit(1, pl.Int64))
    return plan.response.by_row(bins.with_columns(replaces="address"))


def _by_part(opening: "Opening", rows: Rows, plan: Plan) -> pl.LazyFrame:
    counts = added_up(rows.ask(partial(opening.count_by_part, summands=plan.summands, labels=plan.response.labels)))
    parts = by_class(counts, plan.response).lazy().rename({"cell": "address"})
    return parts.with_columns(is_cut=True, is_coarse=True, replaces=OF_WHOLE_BIN)


def _spliced(counts: pl.LazyFrame, bins: pl.DataFrame, finer: pl.LazyFrame) -> pl.LazyFrame:
    """The counts of the features concerned, with `finer` ones in place of these `bins`."""
    is_kept = col("pair").is_in(bins["pair"].implode()) & ~col("address").is_in(bins["address"].implode())
    kept = counts.select(pl.exclude("^node_.*$")).filter(is_kept)
    new = finer.join(
        bins.lazy().drop("rows"), left_on="replaces", right_on="address", how="left", maintain_order="left"
    )
    return pl.concat([kept, new.drop("replaces")], how="diagonal").sort("address", maintain_order=True)


@dataclass(frozen=True)
class Opening:
    """Finds a shard's training rows in the `wanted` bins, or parts of bins."""

    wanted: pl.DataFrame
    spans: pl.DataFrame  # see `Plan.spans`
    are_parts: bool = False

    def values(self, shard: Shard, columns: list[str]) -> pl.DataFrame:
        """The `address`, the `value` and these columns of each row."""
        found = self._rows(shard, by_part=self.are_parts)
        if self.are_parts:
            found = (rows.filter(col("address").is_in(self.wanted["address"].implode())) for rows in found)
        return pl.concat(collected(rows.select("address", "value", *_fetched(shard, *columns))) for rows in found)

    def count_by_part(self, shard: Shard, summands: list[str], labels: int) -> pl.DataFrame:
        cell = col("address") if labels == 1 else col("address") * labels + _fetched(shard, "label")[0]
        found = (
            collected(rows.select(*_fetched(shard, *summands), cell=cell)) for rows in self._rows(shard, by_part=True)
        )
        counts = (count_matrix(rows.lazy(), "cell", summands).collect(engine="streaming") for rows in found)
        return pl.concat(counts).sort("cell")

    def _rows(self, shard: Shard, by_part: bool) -> Iterator[pl.LazyFrame]:
        """Those of the whole bins, a few nodes at a time. Each has its `value`, and where it is `at` in the shard."""
        of_bin = col("address") // PARTS % self.spans.height  # its feature and bin, since a `pair` ends in its feature
        key_column, first_key, span = (pl.lit(own).gather("of_bin") for own in self.spans)
        part = ((col("value").cast(pl.Float64) - first_key) / span * PARTS).clip(upper_bound=PARTS - 1)
        start, end = (pl.lit(shard.rows["node"]).search_sorted(col("node"), side) for side in ("left", "right"))
        by_pair = self.wanted.lazy().group_by("pair", "feature", "node", maintain_order=True).agg("bin")
        pairs = collected(by_pair.with_columns(start=start, end=end))
        for batch in batches((pairs["end"] - pairs["start"]).to_list(), CACHED_ROWS):
            inside = pl.concat(self._semi_joins(pairs[batch.start : batch.stop], shard), rechunk=True)
            rows = inside.filter(~_fetched(shard, "held")[0]).with_columns(of_bin=of_bin)
            rows = rows.with_columns(value=shard.key(key_column))
            yield rows.with_columns(col("address") + part.cast(pl.Int64, wrap_numerical=True)) if by_part else rows

    def _semi_joins(self, pairs: pl.DataFrame, shard: Shard) -> Iterator[pl.LazyFrame]:
        """Of the rows with the bins: one for all small nodes, and one for each feature of a large one."""
        is_large = col("end") - col("start") >= LARGE_NODE
        places = pl.int_ranges("start", "end", dtype=pl.get_index_type())
        rows = pairs.lazy().filter(~is_large).select("pair", "feature", at=places).explode("at", empty_as_null=False)
        rows = rows.with_columns(_fetched(shard, "row")).with_columns(bin=shard.bin(col("feature")))
        wanted = pl.lit(self.wanted.select(OF_WHOLE_BIN).to_series()).implode()
        yield rows.select("at", "row", address=ADDRESS).filter(col("address").is_in(wanted))
        for pair, feature, _, bins, start, end in collected(pairs.lazy().filter(is_large)).iter_rows():
            rows = shard.rows["row"][start:end].to_frame().lazy().with_row_index("at", start)
            inside = rows.with_columns(bin=shard.bin(feature)).filter(col("bin").is_in(bins))
            yield inside.with_columns(pair=pair).select("at", "row", address=ADDRESS)


def _fetched(shard: Shard, *names: str) -> list[pl.Expr]:
    return [pl.lit(shard.rows[name]).gather("at") for name in names]
