"""Find the rows of some bins in a shard, and read their values.

This is a join of the rows with the wanted (node, bin) pairs. A shard has no index by bin, so the rows of each node are
filtered by their bin in the feature concerned, and only those that pass have their order keys and outcomes gathered.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from pltree.learn.accelerate.histograms import dense, histogram
from pltree.learn.counts import count_matrix, widened
from pltree.learn.queries import (
    chained,
    ends_run,
    filled,
    filtered,
    frame_of,
    indices,
    joined,
    run,
    starts_run,
    table_of,
)
from pltree.learn.search.batch import Batch
from pltree.learn.store.rows import Shard

PARTS = 32  # of a bin that is divided, each with an equal range of order keys
_NEARLY_PARTS = PARTS * (1 - 1e-9)  # so that rounding never makes one more
_WORTH_A_LOOP = 4_000  # rows of a node in a shard
_CACHED_ROWS = 100_000
_CLOSED = 2**32 - 1
_PLACES = [pl.col("pair"), pl.int_ranges("start", "end", dtype=pl.UInt32).alias("place")]


class Near(NamedTuple):
    """Some rows, whose bins lie between the lowest and the highest that their pair opens."""

    pair: pl.Series  # among `BinRows.pairs`
    place: pl.Series  # in the shard's `training`
    bin: pl.Series


@dataclass(frozen=True)
class BinRows:
    """A question for the shards. The bins are numbered as they were given, and that number is `opened`.

    Each pair has a stretch of *addresses*, one for each of its bins from the lowest to the highest that it opens.
    """

    pairs: pl.DataFrame  # `node` in the level, `feature`, `stored`, `lowest` and `highest` bin, and `address` of bin 0
    wholes: pl.Series  # for each address, the number of the whole bin, or `_CLOSED`
    spans: pl.DataFrame  # for each whole bin, where its keys `start`, and the `zoom` that turns them into parts
    parts: pl.Series | None  # for each part of those, its number or `_CLOSED`, if only some parts are opened
    divide: bool  # whether to count by part, or to give each row
    labels: int
    summands: list[str]
    counts_only_rows: bool

    @classmethod
    def of(cls, bins: pl.DataFrame, batch: Batch, divide: bool, in_parts: bool) -> "BinRows":
        starts_whole, outcomes = starts_run(bins["cell"]), batch.plan.outcomes
        wholes = filtered(frame_of(bins["node"], bins["bin"], bins["pair"]), starts_whole)
        pairs, pair = _pairs(wholes, batch), _run_numbers(starts_run(wholes["pair"]))
        addresses = pairs["address"][pair] + wholes["bin"]
        numbers = table_of(addresses[-1] + 1, addresses, indices(wholes.height), _CLOSED)

        start, stop = (batch.of_features(key, wholes).cast(pl.Float64) for key in ("first_key", "last_key"))
        spans = frame_of(start=start, zoom=_NEARLY_PARTS / (stop - start + 1))
        parts = None
        if in_parts:
            at = _run_numbers(starts_whole) * PARTS + bins["value"].cast(pl.UInt32)
            parts = table_of(wholes.height * PARTS, at, indices(bins.height), _CLOSED)
        return cls(pairs, numbers, spans, parts, divide, outcomes.labels, outcomes.summands, outcomes.counts_only_rows)

    def __call__(self, shard: Shard) -> pl.DataFrame:
        """The rows in the opened bins, or a dense count matrix of their parts."""
        blocks = [self._inside(shard, near) for near in _in_blocks(self._near(shard))]
        if not self.divide:
            return joined(blocks)
        rows, cells = pl.concat(blocks, rechunk=False), self.spans.height * PARTS * self.labels
        if self.counts_only_rows:
            return histogram(rows["cell"], rows["sum"] if self.labels == 1 else None, cells)
        return dense(count_matrix(rows.lazy(), ["cell"], self.summands).collect().rechunk(), cells)

    def _inside(self, shard: Shard, near: Near) -> pl.DataFrame:
        """Those of the rows that are in an opened bin: each with its `cell` among the parts, or with its `value`."""
        whole = self.wholes[self.pairs["address"][near.pair] + near.bin.cast(pl.UInt32)]
        is_open = whole != _CLOSED
        pair, place, number = near.pair.filter(is_open), near.place.filter(is_open), whole.filter(is_open)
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
        """First for all the small nodes together, and then for each pair of a large one."""
        nodes, row, pairs = shard.training["node"], shard.training["row"], self.pairs
        bounds = nodes.search_sorted(pl.concat([pairs["node"], pairs["node"] + 1]))
        start, end = bounds[: pairs.height].alias("start"), bounds[pairs.height :].alias("end")
        pairs, is_large = pairs.hstack([indices(pairs.height).alias("pair"), start, end]), end - start >= _WORTH_A_LOOP

        small = pairs.filter(~is_large) if is_large.any() else pairs
        pair, place = run(small.lazy().select_seq(_PLACES).explode("place", empty_as_null=False))
        bins = shard.all_bins[(pairs["feature"] * shard.height)[pair] + row[place]]
        lowest = pairs["lowest"].cast(bins.dtype)
        is_near = bins - lowest[pair] <= (pairs["highest"].cast(bins.dtype) - lowest)[pair]
        yield Near(pair.filter(is_near), place.filter(is_near), bins.filter(is_near))
        if is_large.any():  # slices of the rows cost less than lists of their places
            places, names = indices(len(row)), ["pair", "feature", "lowest", "highest", "start", "end"]
            for number, feature, low, high, first, last in pairs[names].filter(is_large).iter_rows():
                bins = shard.bins(feature)[row.slice(first, last - first)]
                is_near = bins == low if low == high else (bins >= low) & (bins <= high)
                bins = bins.filter(is_near)
                yield Near(filled(len(bins), number), places.slice(first, last - first).filter(is_near), bins)


def _pairs(wholes: pl.DataFrame, batch: Batch) -> pl.DataFrame:
    firsts = filtered(wholes, starts_run(wholes["pair"]))
    lowest, highest = firsts["bin"], wholes["bin"].filter(ends_run(wholes["pair"]))
    return frame_of(
        batch.nodes["node"][firsts["node"]],
        batch.of_features("feature", firsts),
        batch.of_features("stored", firsts),
        lowest=lowest,
        highest=highest,
        address=(highest - lowest + 1).cum_sum() - highest - 1,  # which may wrap around, until a bin is added
    )


def _run_numbers(is_first: pl.Series) -> pl.Series:
    return is_first.cum_sum().cast(pl.UInt32) - 1


def _in_blocks(found: Iterator[Near]) -> Iterator[Near]:
    """Joined to share a block's fixed cost, but only as far as suits the cache."""
    block, rows = list[Near](), 0
    for near in found:
        if rows >= _CACHED_ROWS:
            yield Near(*map(chained, zip(*block, strict=True)))
            block, rows = [], 0
        block.append(near)
        rows += len(near.place)
    yield Near(*map(chained, zip(*block, strict=True)))
