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
from pltree.learn.grow.splits import Contest, information, leaders, scan, score, threshold_runs
from pltree.learn.queries import batches, collected, table_of
from pltree.learn.store.rows import Rows, Shard

PARTS = 32
WORTH_DIVIDING = 60_000  # rows
CACHED_ROWS = 1_000_000  # that are looked through at once
LARGE_NODE = 10_000  # rows in a shard, from which a node is read by a query of its own


def leaders_inside(
    counts: pl.DataFrame, cuts: pl.DataFrame, context: pl.DataFrame, rows: Rows, contest: Contest, plan: Plan
) -> Iterator[pl.LazyFrame]:
    """The `leaders` of the cuts that opening brings to light."""
    bins, labels = _to_open(cuts, ["pair", "bin"], plan), plan.response.labels
    is_worth_dividing = bins["rows"].sum() > max(WORTH_DIVIDING, 2 * PARTS * math.sqrt(labels) * bins.height)
    if is_worth_dividing:  # so that dividing changes no result
        context = context.with_columns(node_is_exact=True)

    def rescanned(
        counts: pl.DataFrame, bins: pl.DataFrame, by_part: bool
    ) -> Iterator[tuple[pl.DataFrame, pl.LazyFrame]]:
        """The counts and the cuts, with these bins replaced by their parts or their values, a batch at a time."""
        costs = [PARTS] * bins.height if by_part else bins["rows"].clip(4).to_list()
        for batch in batches(costs, plan.budget.most_cells(labels)):
            # Batches overlap by a bin, since a threshold may lie between two.
            opening = Opening.of(bins[max(batch.start - 1, 0) : batch.stop], plan)
            spliced = _spliced(counts, opening.wanted, (_by_part if by_part else _by_value)(opening, rows, plan))
            finer_counts = collected(spliced.join(context.lazy(), on="node", how="left", maintain_order="left"))
            yield finer_counts, scan(threshold_runs(finer_counts.lazy(), plan), contest, plan)

    def opened(counts: pl.DataFrame, bins: pl.DataFrame) -> Iterator[pl.LazyFrame]:
        return (collected(leaders(cuts, plan)).lazy() for _, cuts in rescanned(counts, bins, by_part=False))

    if is_worth_dividing:
        for parts, between_parts in rescanned(counts, bins, by_part=True):
            yield from opened(parts, _to_open(collected(between_parts), ["pair", "bin", "part"], plan))
    else:
        yield from opened(counts, bins)


def _to_open(cuts: pl.DataFrame, keys: list[str], plan: Plan) -> pl.DataFrame:
    """The coarse bins that could hide a winner, or that lie beside one and so decide its threshold."""

    def at_edges(name: str) -> pl.Expr:
        return pl.max_horizontal(name, pl.when(~col("starts_run")).then(col(name).shift()))

    bins = cuts.lazy().with_columns(edge_gain=at_edges("gain"), edge_score=at_edges("score"))
    for test in _tests(plan):
        bins = bins.filter(test)
    return collected(bins.select(*keys, "node", "feature", "rows").drop_nulls().unique().sort(keys))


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
    values = pl.concat(rows.ask(partial(opening.values, columns=plan.response.row_columns))).lazy()
    is_cut = col("value").ne_missing(col("value").shift(-1)) | (col("opened") != col("opened").shift(-1))
    bins = values.sort("opened", "value").with_columns(is_cut=is_cut, is_coarse=False, rows=pl.lit(1, pl.Int64))
    return plan.response.by_row(bins)


def _by_part(opening: "Opening", rows: Rows, plan: Plan) -> pl.LazyFrame:
    summands = plan.response.summands + ["squares"] * plan.has_squares
    counts = added_up(rows.ask(partial(opening.count_by_part, summands=summands, labels=plan.response.labels)))
    parts = by_class(counts, plan.response).lazy().with_columns(is_cut=True, is_coarse=True)
    return parts.with_columns(opened=col("cell") // PARTS, part=col("cell") % PARTS).drop("cell")


def _spliced(counts: pl.DataFrame, bins: pl.DataFrame, finer: pl.LazyFrame) -> pl.LazyFrame:
    """The counts of the features concerned, with the `finer` bins in place of those that were `opened`."""
    keys = ["pair", "bin", "part"] if "part" in bins else ["pair", "bin"]
    concerned = counts.lazy().select(pl.exclude("^node_.*$")).filter(col("pair").is_in(bins["pair"].implode()))
    marked = concerned.join(bins.lazy().select(*keys, "opened"), on=keys, how="left", maintain_order="left")
    lines = collected(marked.with_row_index("line")).lazy()
    opened = lines.select("opened", "line", "pair", "node", "feature", "bin", "penalty").drop_nulls("opened")
    both = [lines.filter(col("opened").is_null()), finer.join(opened, on="opened", how="left", maintain_order="left")]
    return pl.concat(both, how="diagonal").sort("line", maintain_order=True).drop("line", "opened")


@dataclass(frozen=True)
class Opening:
    """What a shard needs to know to find the training rows of some bins, or of some parts of bins."""

    wanted: pl.DataFrame  # each with a rising number, `opened`
    wholes: pl.DataFrame  # the bins concerned, with where their order keys are and what they span
    pairs: pl.DataFrame  # the nodes and features concerned, with where their bins start in the `lookup`
    lookup: pl.Series  # for each bin of those, its row in `wholes`, or -1

    @classmethod
    def of(cls, wanted: pl.DataFrame, plan: Plan) -> "Opening":
        bins, whole = max(plan.features[feature].count for feature in plan.coarse), col("whole")
        numbered = wanted.lazy().with_columns(first=col("pair").rle_id().cast(pl.Int32) * bins)
        numbered = numbered.with_columns(at=col("first") + col("bin").cast(pl.Int32))
        numbered = numbered.with_columns(whole=col("at").rle_id().cast(pl.Int32))
        opened = whole * PARTS + col("part") if "part" in wanted else whole
        wanted = collected(numbered.with_columns(opened=opened))
        firsts = wanted.lazy().filter(whole.is_first_distinct())
        wholes = collected(firsts.join(plan.key_spans.lazy(), on=["feature", "bin"], maintain_order="left"))
        pairs = collected(wholes.lazy().select("node", "feature", "first").filter(col("first").is_first_distinct()))
        return cls(wanted, wholes, pairs, table_of(pairs.height * bins, wholes["at"], wholes["whole"], -1))

    def values(self, shard: Shard, columns: list[str]) -> pl.DataFrame:
        """Each row's `value`, the bin or part that it was `opened` with, and these columns."""

        def wanted(rows: pl.LazyFrame) -> pl.LazyFrame:
            if "part" not in self.wanted:
                return rows.with_columns(opened=col("whole"))
            return rows.with_columns(opened=self._cell).filter(col("opened").is_in(self.wanted["opened"].implode()))

        fetched = _fetched(shard, *columns)
        return pl.concat(collected(wanted(rows).select("opened", "value", *fetched)) for rows in self._rows(shard))

    def count_by_part(self, shard: Shard, summands: list[str], labels: int) -> pl.DataFrame:
        cell = self._cell if labels == 1 else self._cell * labels + _fetched(shard, "label")[0].cast(pl.Int32)
        cells = (collected(rows.select(*_fetched(shard, *summands), cell=cell)) for rows in self._rows(shard))
        counts = (count_matrix(rows.lazy(), "cell", summands).collect(engine="streaming") for rows in cells)
        return pl.concat(counts).sort("cell")

    @property
    def _cell(self) -> pl.Expr:
        """One number for a row's bin and its part of that."""
        first, span = (pl.lit(self.wholes[name]).gather("whole") for name in ("first_key", "span"))
        part = ((col("value").cast(pl.Float64) - first) / span * PARTS).clip(upper_bound=PARTS - 1)
        return col("whole") * PARTS + part.cast(pl.Int32, wrap_numerical=True)

    def _rows(self, shard: Shard) -> Iterator[pl.LazyFrame]:
        """Those in the `whole` bins, of a few nodes at a time. Each has its `value`, and where it is `at` in the shard."""
        nodes, key_column = pl.lit(shard.rows["node"]), pl.lit(self.wholes["key_column"]).gather("whole")
        start, end = (nodes.search_sorted(col("node"), side) for side in ("left", "right"))
        pairs = collected(self.pairs.lazy().select("feature", "first", start=start, end=end))
        for batch in batches((pairs["end"] - pairs["start"]).to_list(), CACHED_ROWS):
            found = self._with_bins(pairs[batch.start : batch.stop], shard)
            inside = pl.concat((rows.filter(col("whole") >= 0) for rows in found), rechunk=True)
            yield inside.filter(~_fetched(shard, "held")[0]).with_columns(value=shard.key(key_column))

    def _with_bins(self, pairs: pl.DataFrame, shard: Shard) -> Iterator[pl.LazyFrame]:
        """All rows of each pair's node, with the `whole` bin that they have in its feature, if it is wanted."""
        is_large, places = (
            col("end") - col("start") >= LARGE_NODE,
            pl.int_ranges("start", "end", dtype=pl.get_index_type()),
        )
        small = pairs.lazy().filter(~is_large).select("feature", "first", at=places).explode("at", empty_as_null=False)
        whole = pl.lit(self.lookup).gather(col("first") + shard.bin(col("feature")))
        yield small.with_columns(_fetched(shard, "row")).select("at", "row", whole=whole)
        for feature, first, start, end in collected(pairs.lazy().filter(is_large)).iter_rows():
            rows = shard.rows["row"][start:end].to_frame().lazy().with_row_index("at", start)
            yield rows.with_columns(whole=pl.lit(self.lookup[first:]).gather(shard.bin(feature)))


def _fetched(shard: Shard, *names: str) -> list[pl.Expr]:
    return [pl.lit(shard.rows[name]).gather("at") for name in names]
