"""Open bins: read the rows in them, and count those by value, or by equal parts of the bin."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import polars as pl

from pltree.learn.accelerate.histograms import dense, histogram, plus, sparse
from pltree.learn.counts import add_runs, by_bin, count_matrix, widened
from pltree.learn.queries import (
    chained,
    ends_run,
    filled,
    frame_of,
    indices,
    joined,
    marked,
    positions,
    run,
    starts_run,
    table_of,
)
from pltree.learn.search.batch import Batch
from pltree.learn.store.shards import Rows, Shard

PARTS = 32
_WORTH_A_LOOP = 4_000  # rows of a node in a shard
_CACHED_ROWS = 100_000
_CLOSED = 2**32 - 1

Near = tuple[pl.Series, pl.Series, pl.Series]  # for some rows: their `pair`, their place in the shard, their bin

_SO_FAR = pl.first().cum_max()
_PLACES = [pl.col("pair"), pl.int_ranges("start", "end", dtype=pl.UInt32).alias("place")]


def opened(
    bins: pl.DataFrame, places: pl.Series, rows: Rows, batch: Batch, divide: bool, in_parts: bool
) -> pl.DataFrame:
    """The `bins` of the pairs that are concerned, with those at the `places` replaced by their values or parts."""
    outcomes, opening = batch.plan.outcomes, Opening.of(bins[places], batch, divide, in_parts)
    if divide:
        counts = sparse(reduce(plus, rows.ask(opening)).get_columns())
        whole, label = counts["cell"] // outcomes.labels, (counts["cell"] % outcomes.labels).alias("label")
        value = (whole % PARTS).cast(bins["value"].dtype).alias("value")
        counts = counts.drop("cell").hstack([(whole // PARTS).alias("opened"), value, *[label] * (outcomes.labels > 1)])
    else:
        keys = ["opened", "value", *["label"] * (outcomes.labels > 1)]
        counts = add_runs(run(joined(list(rows.ask(opening))).lazy().sort(keys, multithreaded=False)), *keys)
    if outcomes.labels > 1:
        number = (starts_run(counts["opened"]) | starts_run(counts["value"])).cum_sum().alias("number")
        counts = run(by_bin(counts.hstack([number]), "number", outcomes, "opened", "value"))

    place = places[counts["opened"]].alias("place")
    flags = {"coarse": filled(len(place), divide, pl.Boolean), "fresh": filled(len(place), True, pl.Boolean)}
    new = [
        flags[c.name].alias(c.name) if c.name in flags else counts[c.name] if c.name in counts else c[place]
        for c in bins
    ]
    pairs = marked(batch.pairs, bins["pair"][places])
    stays = pairs[bins["pair"]] & ~marked(bins.height, places)
    kept = positions(stays)
    old = bins[kept].replace_column(bins.get_column_index("fresh"), filled(len(kept), False, pl.Boolean).alias("fresh"))
    both = pl.concat([old, pl.DataFrame(new)], rechunk=True)
    # Both are in order, so each one's row in the result follows from how many of the other kind come before it.
    made = table_of(bins.height, place.filter(ends_run(place)), positions(ends_run(place)) + 1)
    is_old = marked(both.height, indices(len(kept)) + run(made.to_frame().lazy().select_seq(_SO_FAR)).to_series()[kept])
    return both[table_of(both.height, pl.concat([positions(is_old), positions(~is_old)]), indices(both.height))]


@dataclass(frozen=True)
class Opening:
    """A question for the shards. The bins are numbered as they were given, and that number is `opened`."""

    pairs: pl.DataFrame  # `node` in the level, `feature`, `stored`, `lowest` and `highest` bin, and `address` of bin 0
    wholes: pl.Series  # for each address, the number of the whole bin, or `_CLOSED`
    spans: pl.DataFrame  # for each whole bin, where its keys `start`, and the `zoom` that turns them into parts
    parts: pl.Series | None  # for each part of those, its number or `_CLOSED`, if only some parts are opened
    divide: bool
    labels: int
    summands: list[str]
    counts_only_rows: bool

    @classmethod
    def of(cls, bins: pl.DataFrame, batch: Batch, divide: bool, in_parts: bool) -> "Opening":
        is_whole = starts_run(bins["cell"])
        wholes = bins[["node", "bin", "pair"]].filter(is_whole) if in_parts else bins
        about = batch.plan.layout.bins[["feature", "stored", "first_key", "last_key"]][wholes["bin"]]
        is_first = starts_run(wholes["pair"])
        first, last = wholes["bin"].filter(is_first), wholes["bin"].filter(ends_run(wholes["pair"]))
        # Each pair has addresses for the bins from its lowest to its highest.
        end = (last - first + 1).cum_sum()
        address = end - last - 1
        pairs = [
            batch.nodes["node"][wholes["node"].filter(is_first)],
            *(about[name].filter(is_first) for name in ("feature", "stored")),
            first.alias("lowest"),
            last.alias("highest"),
            address.alias("address"),
        ]
        pair = is_first.cum_sum().cast(pl.UInt32) - 1
        table = table_of(end[-1], address[pair] + wholes["bin"], indices(wholes.height), _CLOSED)
        start, stop = about["first_key"].cast(pl.Float64), about["last_key"].cast(pl.Float64)
        spans = frame_of(start=start, zoom=PARTS * (1 - 1e-9) / (stop - start + 1))
        parts = None
        if in_parts:
            at = (is_whole.cum_sum().cast(pl.UInt32) - 1) * PARTS + bins["value"].cast(pl.UInt32)
            parts = table_of(wholes.height * PARTS, at, indices(bins.height), _CLOSED)
        outcomes = batch.plan.outcomes
        return cls(
            pl.DataFrame(pairs),
            table,
            spans,
            parts,
            divide,
            outcomes.labels,
            outcomes.summands,
            outcomes.counts_only_rows,
        )

    def __call__(self, shard: Shard) -> pl.DataFrame:
        """The rows in the opened bins, or a dense count matrix of their parts."""
        blocks = [self._inside(shard, *map(chained, zip(*some, strict=True))) for some in _blocks(self._near(shard))]
        if not self.divide:
            return joined(blocks)
        rows, cells = pl.concat(blocks, rechunk=False), self.spans.height * PARTS * self.labels
        if self.counts_only_rows:
            return histogram(rows["cell"], rows["sum"] if self.labels == 1 else None, cells)
        return dense(count_matrix(rows.lazy(), ["cell"], self.summands).collect().rechunk(), cells)

    def _inside(self, shard: Shard, pair: pl.Series, place: pl.Series, bin_: pl.Series) -> pl.DataFrame:
        whole = self.wholes[self.pairs["address"][pair] + bin_.cast(pl.UInt32)]
        is_open = whole != _CLOSED
        pair, place, number = pair.filter(is_open), place.filter(is_open), whole.filter(is_open)
        value = shard.keys.to_series()[(self.pairs["stored"] * shard.height)[pair] + shard.training["row"][place]]
        if self.divide or self.parts is not None:
            part = (value.cast(pl.Float64) - self.spans["start"][number]) * self.spans["zoom"][number]
            number = number * PARTS + part.cast(pl.UInt32, wrap_numerical=True)
        if self.parts is not None:
            number = self.parts[number]
            is_open = number != _CLOSED
            place, number, value = place.filter(is_open), number.filter(is_open), value.filter(is_open)
        outcomes = [shard.training[name][place] for name in (*self.summands, *["label"] * (self.labels > 1))]
        if self.divide:
            return frame_of(*outcomes, cell=number * self.labels + outcomes[-1] if self.labels > 1 else number)
        rows = filled(len(place), 1, pl.Int64).alias("rows")
        return frame_of(number.alias("opened"), value.alias("value"), rows, *map(widened, outcomes))

    def _near(self, shard: Shard) -> Iterator[Near]:
        """Each row whose bin lies between a pair's lowest and highest."""
        nodes, row, pairs = shard.training["node"], shard.training["row"], self.pairs
        bounds = nodes.search_sorted(pl.concat([pairs["node"], pairs["node"] + 1]))
        start, end = bounds[: pairs.height].alias("start"), bounds[pairs.height :].alias("end")
        pairs, is_large = pairs.hstack([indices(pairs.height).alias("pair"), start, end]), end - start >= _WORTH_A_LOOP

        small = pairs.filter(~is_large) if is_large.any() else pairs
        pair, place = run(small.lazy().select_seq(_PLACES).explode("place", empty_as_null=False))
        bins = shard.all_bins[(pairs["feature"] * shard.height)[pair] + row[place]]
        lowest = pairs["lowest"].cast(bins.dtype)
        is_near = bins - lowest[pair] <= (pairs["highest"].cast(bins.dtype) - lowest)[pair]
        yield pair.filter(is_near), place.filter(is_near), bins.filter(is_near)
        if is_large.any():  # slices of the rows cost less than lists of their places
            places, names = indices(len(row)), ["pair", "feature", "lowest", "highest", "start", "end"]
            for number, feature, low, high, first, last in pairs[names].filter(is_large).iter_rows():
                bins = shard.bins(feature)[row.slice(first, last - first)]
                is_near = bins == low if low == high else (bins >= low) & (bins <= high)
                bins = bins.filter(is_near)
                yield filled(len(bins), number), places.slice(first, last - first).filter(is_near), bins


def _blocks(found: Iterator[Near]) -> Iterator[list[Near]]:
    block, rows = list[Near](), 0
    for near in found:
        block.append(near)
        if (rows := rows + len(near[0])) >= _CACHED_ROWS:
            yield block
            block, rows = [], 0
    if block:
        yield block
