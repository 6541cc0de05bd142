"""Which features are worth searching, and the codebook for each."""

import math
from dataclasses import dataclass

import polars as pl

from pltree.learn.accelerate.binning import WORTH_A_TABLE
from pltree.learn.encode.census import Census
from pltree.learn.encode.codebook import Codebook, openable_bins, quantile_bins
from pltree.learn.encode.grids import has_grid
from pltree.learn.encode.survey import SAMPLE_ROWS, Extent, Survey, distinct_values
from pltree.learn.options import Settings
from pltree.learn.queries import ends_run, starts_run
from pltree.learn.store.budget import Budget
from pltree.learn.store.rows import Rows
from pltree.learn.threads import in_parallel
from pltree.tree.model import Feature

# For exact thresholds. With fewer bins, more rows are opened; with more, there are more cells to count and scan.
MOST_BINS = 255
# A bin for every value is quicker than opening bins up to so many rows, or rows times features.
_SMALL_ROWS, _FEW_VALUES_IN_ALL, _MOST_VALUES = 3_000, 300_000, 1_000_000
_FEW_VALUES = 1_000  # and so it is at any size for a feature with so few
_WORTH_OPENING = 30_000  # rows times the features with more


@dataclass(frozen=True)
class FeatureSet:
    codebooks: dict[str, Codebook]  # of the features to search, by their column in the shards
    ignored: tuple[tuple[str, str], ...]


def choose_features(
    rows: Rows,
    offered: dict[str, Feature],
    unfit: dict[str, str],
    census: Census,
    survey: Survey,
    settings: Settings,
    budget: Budget,
) -> FeatureSet:
    """`unfit` gives a reason for each of the `offered` columns to leave out."""
    height, extents = census.rows, survey.extents
    reasons = unfit | {name: "always missing" for name in offered if extents[name].missing == height}
    searched = {name: feature for name, feature in offered.items() if name not in reasons}
    numbers = {name: feature for name, feature in searched.items() if feature.kind == "continuous"}

    codebooks = _fixed_bins(numbers, survey, height, settings.bins) if settings.bins else {}
    codebooks |= _short_ranges({n: f for n, f in numbers.items() if n not in codebooks}, survey, height)
    if height > _SMALL_ROWS and height * len(searched) > _most_values(census, settings, budget):
        codebooks |= _bins_to_open({n: f for n, f in numbers.items() if n not in codebooks}, survey, height)
    distinct = distinct_values(rows, {name: f.name for name, f in searched.items() if name not in codebooks})
    codebooks |= {name: Codebook.of_values(searched[name], values) for name, values in distinct.items()}

    kept = {}
    for name, feature in searched.items():
        if _is_constant(codebooks[name], extents[name]):
            reasons[name] = "constant"
        elif feature.kind == "ordinal":  # every declared level keeps its place, seen or not
            kept[name] = Codebook.of_values(feature, pl.Series(feature.categories, dtype=pl.String))
        else:
            kept[name] = codebooks[name]
    if height >= WORTH_A_TABLE:
        kept = dict(zip(kept, in_parallel(lambda name: kept[name].with_table(extents[name]), list(kept)), strict=True))
    return FeatureSet(
        kept, tuple((feature.name, reasons[name]) for name, feature in offered.items() if name in reasons)
    )


def _fixed_bins(numbers: dict[str, Feature], survey: Survey, height: int, bins: int) -> dict[str, Codebook]:
    def of_column(name: str) -> Codebook:
        return quantile_bins(numbers[name], _with_ends(survey, name, SAMPLE_ROWS, height), bins)

    names = [name for name, feature in numbers.items() if not has_grid(feature)]
    return dict(zip(names, in_parallel(of_column, names), strict=True))


def _short_ranges(numbers: dict[str, Feature], survey: Survey, height: int) -> dict[str, Codebook]:
    """Whole numbers in a short range get a bin each, which needs no look at the values."""
    found = {}
    for name, feature in numbers.items():
        dtype, extent = survey.sample[name].dtype, survey.extents[name]
        if dtype.is_integer() and extent.highest - extent.lowest < min(MOST_BINS, height):
            values = list(range(extent.lowest, extent.highest + 1))  # Polars takes no `range` past Int64
            found[name] = Codebook.of_values(feature, pl.Series(values, dtype=dtype))
    return found


def _bins_to_open(numbers: dict[str, Feature], survey: Survey, height: int) -> dict[str, Codebook]:
    """For the features with many values."""
    names = [name for name in numbers if survey.sample[name].dtype != pl.UInt128]  # which is too wide for a key
    samples = in_parallel(lambda name: _with_ends(survey, name, min(max(height // 50, 4_000), 20_000), height), names)
    many = {name: sample for name, sample in zip(names, samples, strict=True) if not _has_few_values(sample, height)}
    if height * len(many) <= _WORTH_OPENING:
        return {}
    bins = min(math.isqrt(height) // 4 + 8, MOST_BINS)
    return {name: openable_bins(numbers[name], sample, bins) for name, sample in many.items()}


def _most_values(census: Census, settings: Settings, budget: Budget) -> int:
    """Bins hardly shrink the count matrix of a regression that is grown to single rows. C4.5 opens them all."""
    is_endless = census.task == "regression" and not (settings.max_depth or settings.max_leaves or settings.guarded)
    if not is_endless and not settings.c45_gain:
        return _FEW_VALUES_IN_ALL // (3 if settings.pruning == "cv" else 1)
    return min(_MOST_VALUES, budget.limit // 500)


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
    is_last = ends_run(sample)
    distinct, once = int(is_last.sum()), int((is_last & starts_run(sample)).sum())
    return distinct <= _FEW_VALUES and distinct + (once - 2) * height / len(sample) <= 2 * _FEW_VALUES
