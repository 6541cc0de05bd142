"""Exact thresholds from coarse bins.

The best cut *between* bins sets a floor. A bound on the gain *inside* each bin tells which could reach it. Only those
are *opened*: their rows are read, each becomes a bin of its own with its `value`, and the scan runs again.

In a large node with little signal, that would be most of the rows. There the bins are first divided into equal
`part`s, which are bounded in turn.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl
from polars import col

from pltree.learn.criteria import Cut
from pltree.learn.grow.counts import added_up, by_class, count_matrix
from pltree.learn.grow.plan import Plan, once
from pltree.learn.grow.splits import Contest, information, leaders, scan, score, threshold_runs
from pltree.learn.queries import batches, collected
from pltree.learn.store.rows import Rows, Shard

PARTS = 32
WORTH_DIVIDING = 60_000  # rows
LARGE_NODE = 4_000  # rows in a shard, from which a node is read by a query of its own
ADDRESS = col("pair").cast(pl.Int64) * 1024 + col("bin")  # one key for a join. No coarse feature has so many bins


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
        costs = [PARTS] * bins.height if by_part else bins["rows"].to_list()
        for batch in batches(costs, plan.budget.most_cells(labels)):
            # Batches overlap by a bin, since a threshold may lie between two.
            wanted = bins[max(batch.start - 1, 0) : batch.stop].with_row_index("opened")
            finer = _by_part(wanted, rows, plan) if by_part else _by_value(wanted, rows, plan)
            spliced = _spliced(counts, wanted.drop("node", "feature", "rows"), finer)
            finer_counts = collected(spliced.join(context.lazy(), on="node", maintain_order="left"))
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

    bins = cuts.lazy().with_columns_seq(edge_gain=at_edges("gain"), edge_score=at_edges("score"))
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


def _by_value(bins: pl.DataFrame, rows: Rows, plan: Plan) -> pl.LazyFrame:
    """Each row as a bin of its own. A cut may follow it if the next has another value."""
    response, opening = plan.response, Opening.of(bins, plan.response.row_columns, plan)
    values = pl.concat(rows.ask(opening.values)).lazy().sort("opened", "value")
    is_cut = col("value").ne_missing(col("value").shift(-1)) | (col("opened") != col("opened").shift(-1))
    return response.by_row(values.with_columns(is_cut=is_cut, is_coarse=False, rows=pl.lit(1, pl.Int64)))


def _by_part(bins: pl.DataFrame, rows: Rows, plan: Plan) -> pl.LazyFrame:
    opening = Opening.of(bins, plan.response.row_columns + ["squares"] * plan.has_squares, plan)
    counts = added_up(rows.ask(opening.count_by_part), opening.part_keys).lazy().sort("cell")
    parts = by_class(counts, "cell", plan.response).with_columns(is_cut=True, is_coarse=True)
    return parts.with_columns(opened=col("cell") // PARTS, part=col("cell") % PARTS).drop("cell")


def _spliced(counts: pl.DataFrame, bins: pl.DataFrame, finer: pl.LazyFrame) -> pl.LazyFrame:
    """The counts of the features concerned, with the `finer` bins in place of those that were `opened`."""
    concerned = counts.lazy().select(pl.exclude("^node_.*$")).filter(col("pair").is_in(bins["pair"].implode()))
    marked = concerned.join(bins.lazy(), on=bins.drop("opened").columns, how="left", maintain_order="left")
    lines = collected(marked.with_row_index("line")).lazy()
    opened = lines.drop_nulls("opened").select("opened", "line", "pair", "node", "feature", "bin", "penalty")
    both = [lines.filter(col("opened").is_null()), finer.join(opened, on="opened", maintain_order="left")]
    return pl.concat(both, how="diagonal").sort("line", maintain_order=True).drop("line", "opened")


@dataclass(frozen=True)
class Opening:
    """What a shard needs to know to find the training rows of some bins, or of some parts of bins."""

    wanted: pl.DataFrame  # numbered as `opened`
    wholes: pl.DataFrame  # the bins concerned, with where their order keys are and what they span
    columns: list[str]  # of the rows, to fetch

    @classmethod
    def of(cls, wanted: pl.DataFrame, columns: list[str], plan: Plan) -> "Opening":
        bins = wanted.lazy().unique(["pair", "bin"], keep="first", maintain_order=True)
        wholes = bins.select("opened", "pair", "node", "feature", "bin").join(
            plan.key_spans.lazy(), on=["feature", "bin"]
        )
        return cls(wanted, collected(wholes), columns)

    @property
    def part_keys(self) -> list[str]:
        return ["cell", "label"] if "label" in self.columns else ["cell"]

    def values(self, shard: Shard) -> pl.DataFrame:
        rows = self._rows(shard, with_parts="part" in self.wanted)
        if "part" in self.wanted:
            parts = self.wanted.lazy().select(
                "opened", cell=col("opened").min().over("pair", "bin") * PARTS + col("part")
            )
            rows = rows.drop("opened").join(parts, on="cell")
        return collected(rows.select("opened", "value", *self._fetched(shard, self.columns)))

    def count_by_part(self, shard: Shard) -> pl.DataFrame:
        rows = collected(self._rows(shard, with_parts=True).select("cell", *self._fetched(shard, self.columns)))
        summands = [name for name in self.columns if name != "label"]
        return collected(count_matrix(rows.lazy(), self.part_keys, summands), rows.height)

    def _rows(self, shard: Shard, with_parts: bool) -> pl.LazyFrame:
        """A join of the rows with the whole bins. Each has its `value`, and where it is `at` in the shard."""
        span = ["first_key", "last_key"] if with_parts else []
        wholes = self.wholes.lazy().select("opened", "key_column", *span, address=ADDRESS)
        inside = self._near(shard).join(wholes, on="address").with_columns(self._fetched(shard, ["row", "held"]))
        rows = inside.filter(~col("held")).with_columns(value=shard.key(col("key_column")))
        share = (col("value").cast(pl.Float64) - col("first_key")) / (col("last_key") - col("first_key") + 1)
        part = (share * PARTS).clip(upper_bound=PARTS - 1).cast(pl.UInt32, wrap_numerical=True)
        return rows.with_columns(cell=col("opened") * PARTS + part) if with_parts else rows

    def _near(self, shard: Shard) -> pl.LazyFrame:
        """The rows whose bin lies between the lowest and the highest that their node opens in some feature."""
        span = {"lowest": col("bin").min(), "highest": col("bin").max()}
        pairs = collected(self.wholes.lazy().group_by("pair", "node", "feature").agg(**span))
        start, end = (shard.rows["node"].search_sorted(pairs["node"], side) for side in ("left", "right"))
        pairs = pairs.with_columns(start=start, end=end, is_large=end - start >= LARGE_NODE)

        places = pl.int_ranges("start", "end", dtype=pl.get_index_type())
        small = (
            pairs.lazy()
            .filter(~col("is_large"))
            .select("pair", "feature", at=places)
            .explode("at", empty_as_null=False)
        )
        small = small.with_columns(self._fetched(shard, ["row"])).with_columns(bin=shard.bin(col("feature")))
        found = [small.select("at", address=ADDRESS)]
        for own in pairs.filter("is_large").iter_rows(named=True):
            rows = shard.rows["row"][own["start"] : own["end"]].to_frame().lazy().with_row_index("at", own["start"])
            near = rows.with_columns(bin=shard.bin(own["feature"])).filter(
                col("bin").is_between(own["lowest"], own["highest"])
            )
            found.append(near.with_columns(pair=own["pair"]).select("at", address=ADDRESS))
        return pl.concat(found, parallel=False)

    @staticmethod
    def _fetched(shard: Shard, names: list[str]) -> list[pl.Expr]:
        return [pl.lit(shard.rows[name]).gather("at") for name in names]
