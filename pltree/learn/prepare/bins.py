"""A feature's values as small integers: bin 0 for missing, and then a bin for each value or range, in rising order.

A number with many values gets *coarse* bins, which hold several. To look inside those, a shard also keeps each
value's *order key*: an integer that sorts as the value does, so that features of any dtypes can share a column.
"""

import math
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from itertools import pairwise

import polars as pl
from polars import col

from pltree.learn.options import Settings
from pltree.learn.prepare.constraints import has_grid
from pltree.learn.prepare.profile import SAMPLE_ROWS, Extent, Profile
from pltree.learn.queries import Dtype, collected, in_parallel
from pltree.tree.model import Feature
from pltree.tree.values import Value, midpoint

COARSE_BINS = 256  # at most, with that of missing values. Fewer would open more rows, and more take longer to scan
GUARDED_BINS = 63  # for the default, which bounds the gain inside bins only in its large nodes
# A bin for every value is quicker for a feature with so few values, or in a table with so few rows or numbers in all.
FEW_VALUES, FEW_ROWS, FEW_NUMBERS = 1_000, 3_000, 100_000


@dataclass(frozen=True)
class Bins:
    """Bin b stands for the values from lows[b - 1] to highs[b - 1]. Temporal values are integers here."""

    feature: Feature
    column: str  # in the shards
    lows: pl.Series
    highs: pl.Series
    edges: pl.Series | None = None  # the upper ends of all bins but the last, unless each value has its own
    key_spans: tuple[list[int], ...] = ()  # if the search may look inside them: the first and last order key of each

    @property
    def is_coarse(self) -> bool:
        return bool(self.key_spans)

    @property
    def count(self) -> int:
        return len(self.highs) + 1

    @property
    def is_constant(self) -> bool:
        return not self.feature.missing_share and len(self.highs) == 1 and self.lows[0] == self.highs[0]

    @cached_property
    def values(self) -> list[Value]:
        return self.highs.to_list()

    def encoded(self, extent: Extent) -> pl.Expr:
        """Each row's bin."""
        values, highs = col(self.column).fill_nan(None) if extent.has_nans else col(self.column), self.highs
        if highs.dtype == pl.String:
            below = (values if self.feature.kind == "ordinal" else values.cast(pl.Enum(highs))).to_physical()
        elif highs.dtype == pl.Boolean:
            below = values.cast(pl.UInt8) * (len(highs) - 1)
        else:
            edges = highs if self.edges is None else self.edges
            below = pl.lit(edges).search_sorted(values.cast(edges.dtype))
        number = below.cast(pl.UInt32) + 1
        return pl.when(values.is_not_null()).then(number).otherwise(0) if extent.missing else number


def choose_bins(features: dict[str, Feature], profile: Profile, settings: Settings) -> list[Bins]:
    """For the features in these columns. The choice depends on the rows alone, never on where they are kept."""
    rows = profile.count
    numbers = [column for column, feature in features.items() if feature.kind == "continuous"]

    # Bins hardly shrink the count matrix of a regression that is grown to single rows.
    is_endless = profile.task == "regression" and not (settings.max_depth or settings.max_leaves or settings.guarded)
    is_small = rows <= FEW_ROWS or rows * max(len(numbers), len(profile.classes)) <= FEW_NUMBERS * (
        10 if is_endless else 1
    )

    def ranges(column: str) -> Bins | None:
        feature = features[column]
        if settings.bins and not has_grid(feature):
            return _quantile_bins(feature, column, _sample_with_ends(profile, column, SAMPLE_ROWS), settings.bins)
        if is_small or profile.sample[column].dtype == pl.UInt128:
            return None  # the last is too wide for an order key
        sample = _sample_with_ends(profile, column, min(max(rows // 50, 4_000), 20_000))
        count = min(math.isqrt(rows) // 4 + 8, GUARDED_BINS if settings.sizes_itself else COARSE_BINS - 1)
        return None if _has_few_values(sample, rows) else _coarse_bins(feature, column, sample, count)

    chosen = {bins.column: bins for bins in in_parallel(ranges, numbers) if bins}
    for column, values in profile.distinct_values({c: f for c, f in features.items() if c not in chosen}).items():
        feature = features[column]
        if feature.kind == "ordinal" and len(values) + bool(feature.missing_share) > 1:
            values = pl.Series(feature.categories, dtype=pl.String)  # every declared level keeps its place
        chosen[column] = Bins(feature, column, values, values)
    return [chosen[column] for column in features]


def _sample_with_ends(profile: Profile, column: str, at_most: int) -> pl.Series:
    """Sorted sampled values, from the true minimum to the true maximum."""
    values, extent = profile.sorted_values(column, at_most), profile.extents[column]
    if min(at_most, profile.sample.height) >= profile.count:
        return values
    low, high = (pl.Series([end], dtype=values.dtype) for end in (extent.lowest, extent.highest))
    return pl.concat([low, values, high], rechunk=True)


def _has_few_values(sample: pl.Series, rows: int) -> bool:
    """Each value that the sample holds once stands for many that it missed."""
    distinct = sample.n_unique()
    return distinct <= FEW_VALUES and distinct + (sample.is_unique().sum() - 2) * rows / len(sample) <= 2 * FEW_VALUES


def _quantile_bins(feature: Feature, column: str, sample: pl.Series, count: int) -> Bins:
    """At most so many bins with about equally many rows, whose edges are the only thresholds."""
    values = sample.rle().struct.unnest().select("value", rows=col("len").cast(pl.Int64))
    lows = highs = values["value"]
    if values.height > count:
        query, rows = values.lazy(), col("rows")
        for _ in range(3):  # a very common value fills one bin, and leaves the others to the remaining values
            query = query.with_columns(rows.clip(upper_bound=-(-rows.sum() // count)))
        middles = rows.cum_sum() * 2 - rows  # in half rows
        marks = pl.int_range(1, count) * (rows.sum() * 2) // count
        starts = middles.search_sorted(marks, side="right").clip(1, values.height - 1).unique().sort()
        firsts = collected(query.select(starts)).to_series().to_list()
        lows, highs = lows[[0, *firsts]], highs[[*(first - 1 for first in firsts), values.height - 1]]
    # Each edge is the threshold to the next bin, so rows are scored as they were counted.
    if sample.dtype.is_float():
        edges = pl.Series(
            [midpoint(*pair, feature.dtype) for pair in zip(highs, lows[1:], strict=False)], dtype=pl.Float64
        )
        if sample.dtype == pl.Float32:  # rounded down, they sort such values alike
            nearest = edges.cast(pl.Float32)
            edges = from_order_keys(order_keys(nearest) - (nearest > edges).cast(pl.Int32), sample.dtype)
    else:
        neighbours = zip(highs.to_physical(), lows.to_physical()[1:], strict=False)
        keys = pl.Series([(low + high) // 2 for low, high in neighbours], dtype=sample.to_physical().dtype)
        edges = from_order_keys(keys, sample.dtype)
    return Bins(feature, column, lows, highs, edges)


def _coarse_bins(feature: Feature, column: str, sample: pl.Series, count: int) -> Bins:
    """Bins with about equally many rows. A common value gets one to itself, which never needs opening."""

    def marks(keys: list[int], parts: int) -> list[int]:
        return [keys[len(keys) * part // parts] for part in range(1, parts)] if keys else []

    keys = order_keys(sample).to_list()
    common = {key for key, following in pairwise(marks(keys, count)) if key == following}
    others = marks([key for key in keys if key not in common] if common else keys, count - 2 * len(common))
    ends = sorted({end for end in (*others, *common, *(key - 1 for key in common)) if keys[0] <= end < keys[-1]})
    firsts, lasts = [keys[0], *(end + 1 for end in ends)], [*ends, keys[-1]]
    values = from_order_keys(pl.Series(firsts + lasts, dtype=pl.Int128), sample.dtype)
    return Bins(
        feature, column, values[: len(firsts)], values[len(firsts) :], values[len(firsts) : -1], (firsts, lasts)
    )


def order_key(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Neighbouring values of the dtype get neighbouring keys, and both zeros get 0."""
    if not dtype.is_float():
        return values.to_physical()
    floats, integers, sign = _widths(dtype)
    return _mirrored(values.cast(floats).reinterpret(dtype=integers), sign)


def order_keys(values: pl.Series) -> pl.Series:
    return collected(values.to_frame().lazy().select(order_key(pl.first(), values.dtype))).to_series()


def from_order_keys(keys: pl.Series, dtype: pl.DataType) -> pl.Series:
    if isinstance(dtype, pl.Decimal):
        return pl.Series([None if key is None else Decimal(f"{key}e-{dtype.scale}") for key in keys], dtype=dtype)
    if not dtype.is_float():
        return keys.cast(dtype)
    floats, integers, sign = _widths(dtype)
    values = _mirrored(pl.first().cast(integers), sign).reinterpret(dtype=floats)
    return collected(keys.to_frame().lazy().select(values)).to_series()


def key_dtype(features: list[Bins]) -> Dtype:
    """The narrowest that holds the order keys of all these."""
    farthest = max(
        (max(-bins.key_spans[0][0], bins.key_spans[1][-1]) for bins in features if bins.is_coarse), default=0
    )
    return pl.Int32 if farthest < 2**31 else pl.Int64 if farthest < 2**63 else pl.Int128


def _mirrored(bits: pl.Expr, sign: pl.Expr) -> pl.Expr:
    """The bits of negative floats count away from zero. This turns them round, and is its own inverse."""
    return pl.when(bits < 0).then(sign - bits).otherwise(bits)


def _widths(dtype: pl.DataType) -> tuple[Dtype, Dtype, pl.Expr]:
    """A float dtype that holds this one, the integers of its width, and their sign bit."""
    if dtype == pl.Float64:
        return pl.Float64, pl.Int64, pl.lit(-(2**63), pl.Int64)
    return pl.Float32, pl.Int32, pl.lit(-(2**31), pl.Int32)
