"""Which features are worth searching, and the codebook for each."""

import math

# Up to either size, a bin for every value is quicker than opening bins.
from dataclasses import dataclass

import polars as pl

from pltree.learn.accelerate.binning import WORTH_A_TABLE
from pltree.learn.encode.codebook import BINS, Codebook, openable_bins, quantile_bins
from pltree.learn.encode.grids import has_grid
from pltree.learn.encode.survey import SAMPLE_ROWS, Extent, Survey, distinct_values
from pltree.learn.options import Settings
from pltree.learn.store.shards import Rows
from pltree.learn.threads import in_parallel
from pltree.tree.model import Feature

_SMALL_ROWS, _FEW_VALUES_IN_ALL, _DEEP_VALUES = 3_000, 200_000, 2_500_000
_FEW_VALUES = 4 * BINS  # and so it is at any size for a feature with so few


@dataclass(frozen=True)
class FeatureSet:
    codebooks: dict[str, Codebook]  # of the features to search, by their column in the shards
    ignored: tuple[tuple[str, str], ...]


def choose_features(
    rows: Rows, height: int, offered: dict[str, Feature], unfit: dict[str, str], survey: Survey, settings: Settings
) -> FeatureSet:
    """`unfit` gives a reason for each of the `offered` columns to leave out."""
    extents = survey.extents
    reasons = unfit | {name: "always missing" for name in offered if extents[name].missing == height}
    searched = [name for name in offered if name not in reasons]
    numbers = [name for name in searched if offered[name].kind == "continuous"]
    codebooks = {name: book for name in numbers if (book := _of_range(offered[name], survey, name, height, settings))}
    numbers = [
        name for name in numbers if name not in codebooks and survey.sample[name].dtype != pl.UInt128
    ]  # too wide for a key
    if settings.bins:
        binned = [name for name in numbers if not has_grid(offered[name])]
        found = in_parallel(
            lambda name: quantile_bins(
                offered[name], _with_ends(survey, name, SAMPLE_ROWS, height), settings.bins or 0
            ),
            binned,
        )
        codebooks |= dict(zip(binned, found, strict=True))
        numbers = [name for name in numbers if name not in codebooks]
    most_values = _DEEP_VALUES if settings.max_depth is None and not settings.sizes_itself else _FEW_VALUES_IN_ALL
    if height > _SMALL_ROWS and height * len(numbers) > most_values:
        samples = in_parallel(
            lambda name: _with_ends(survey, name, min(max(height // 50, 4_000), 20_000), height), numbers
        )
        many = {
            name: sample for name, sample in zip(numbers, samples, strict=True) if not _has_few_values(sample, height)
        }
        if height * len(many) > most_values:
            codebooks |= {name: openable_bins(offered[name], sample) for name, sample in many.items()}
    for name, values in distinct_values(rows, {n: offered[n].name for n in searched if n not in codebooks}).items():
        codebooks[name] = Codebook.of_values(offered[name], values)

    kept = {}
    for name in searched:
        codebook = codebooks[name]
        if _is_constant(codebook, extents[name]):
            reasons[name] = "constant"
        elif codebook.feature.kind == "ordinal":  # every declared level keeps its place, seen or not
            kept[name] = Codebook.of_values(offered[name], pl.Series(offered[name].categories, dtype=pl.String))
        else:
            kept[name] = codebook
    if height >= WORTH_A_TABLE:
        kept = dict(zip(kept, in_parallel(lambda name: kept[name].with_table(extents[name]), list(kept)), strict=True))
    ignored = tuple((feature.name, reasons[name]) for name, feature in offered.items() if name in reasons)
    return FeatureSet(kept, ignored)


def _of_range(feature: Feature, survey: Survey, name: str, height: int, settings: Settings) -> Codebook | None:
    """For whole numbers in a short range, a bin for each, which needs no look at the values."""
    dtype, extent = survey.sample[name].dtype, survey.extents[name]
    if settings.bins or not dtype.is_integer() or extent.highest - extent.lowest >= min(BINS, height):
        return None
    return Codebook.of_values(feature, pl.Series(range(extent.lowest, extent.highest + 1), dtype=dtype))


def _is_constant(codebook: Codebook, extent: Extent) -> bool:
    return not extent.missing and len(codebook.highs) == 1 and codebook.lows[0] == codebook.highs[0]


def _with_ends(survey: Survey, name: str, at_most: int, height: int) -> pl.Series:
    """Sorted sampled values, from the true minimum to the true maximum."""
    values, extent = survey.sorted_values(name, at_most), survey.extents[name]
    if min(at_most, survey.sample.height) >= height:
        return values
    low, high = (pl.Series([end], dtype=values.dtype) for end in (extent.lowest, extent.highest))
    return pl.concat([low, values, high], rechunk=True)


def _has_few_values(sample: pl.Series, height: int) -> bool:
    """Each value that the sample holds once stands for many that it missed."""
    if int((sample[1:] != sample[:-1]).sum()) >= _FEW_VALUES:
        return False
    counts = sample.rle().struct.field("len")
    missed = (int((counts == 1).sum()) - 2) * math.sqrt(height / len(sample))
    return len(counts) + missed <= _FEW_VALUES
