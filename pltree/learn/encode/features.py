"""Which features are worth searching, and the codebook for each."""

import re
from dataclasses import dataclass, replace

import polars as pl

from pltree.columns import present
from pltree.errors import PltreeError
from pltree.learn.encode.codebook import Codebook, quantile_bins
from pltree.learn.encode.survey import Census, Sample, distinct_values
from pltree.learn.options import Options
from pltree.learn.queries import in_parallel
from pltree.learn.rows.memory import Budget
from pltree.learn.rows.roles import Roles, feature_column
from pltree.learn.rows.store import Store
from pltree.tree.model import MAX_CATEGORIES, Feature

AUTO_BINS = 255
LARGE_ROWS = 100_000
LARGE_CELLS = 5_000_000
_ID_NAME = re.compile(
    r"(?:^|[^A-Za-z])(?i:id|key|index|idx|row|no|nr|number|unnamed: 0)\W*$|[a-z](?:I[dD]|Key|No|Number)$"
)


@dataclass(frozen=True)
class FeatureSet:
    offered: tuple[Feature, ...]
    codebooks: dict[str, Codebook]  # of the features to search, by their column in the shards
    ignored: tuple[tuple[str, str], ...]
    sharpened: bool  # whether the search looks inside bins


def is_large(rows: int, features: int) -> bool:
    """Whether the default trades exact thresholds and five folds for speed."""
    return rows > LARGE_ROWS or rows * features > LARGE_CELLS


def choose_features(
    store: Store, roles: Roles, census: Census, sample: Sample, options: Options, budget: Budget
) -> FeatureSet:
    offered = {
        feature_column(index): replace(feature, missing_share=sample.missing[feature_column(index)] / census.rows)
        for index, feature in enumerate(roles.features)
    }
    reasons = {name: "always missing" for name, feature in offered.items() if feature.missing_share == 1}
    for name, feature in offered.items():
        if options.algorithm == "auto" and name not in reasons and (why := _unfit(sample.rows[name], feature, roles)):
            reasons[name] = why

    automatic = options.algorithm == "auto" and not (options.max_bins or options.discretize)
    sharpened = automatic and is_large(census.rows, len(offered))
    bins = AUTO_BINS if sharpened else options.discretize or options.max_bins
    searched = [name for name in offered if name not in reasons]
    binned = [name for name in searched if offered[name].kind == "continuous" and isinstance(bins, int)]

    def in_bins(name: str) -> Codebook:
        seen = sample.rows[name]
        if len(seen) < census.rows:
            seen = pl.concat([seen, _ends(sample.extremes[name])])
        return quantile_bins(offered[name], seen, int(bins or 0), fine_tails=sharpened)

    codebooks = dict(zip(binned, in_parallel(in_bins, binned), strict=True))
    exact = [name for name in searched if name not in codebooks]

    def check(found: dict[str, pl.Series]) -> None:
        _refuse_too_many({offered[name]: len(values) for name, values in found.items()}, None if automatic else budget)

    for name, values in distinct_values(store, exact, check).items():
        codebooks[name] = Codebook(offered[name], values, values)
    for name, codebook in codebooks.items():
        feature = codebook.feature
        if codebook.size == 2 and not feature.missing_share:
            reasons[name] = "constant"
        elif feature.kind == "ordinal":  # every declared level keeps its place, seen or not
            levels = pl.Series(feature.categories, dtype=pl.String)
            codebooks[name] = Codebook(feature, levels, levels)
    return FeatureSet(
        offered=tuple(offered.values()),
        codebooks={name: codebooks[name] for name in offered if name not in reasons},
        ignored=tuple((feature.name, reasons[name]) for name, feature in offered.items() if name in reasons),
        sharpened=sharpened,
    )


def _ends(extremes: pl.Series) -> pl.Series:
    ordered = extremes.to_frame().select(present(pl.first(), extremes.dtype).drop_nulls().sort()).to_series()
    return ordered.gather([0, -1])


def _unfit(sample: pl.Series, feature: Feature, roles: Roles) -> str | None:
    """Why the default should not learn from a column, if it should not."""
    if feature.name in roles.declared_nominal or len(sample) < 20:
        return None
    if feature.dtype == pl.String:
        return _unfit_text(sample)
    # A row counter predicts perfectly in a file that is sorted by class. Only its name tells it from a measurement.
    is_counter = feature.dtype.is_integer() and _ID_NAME.search(feature.name) and feature.name not in roles.named
    return "id-like" if is_counter and sample.n_unique() > 0.98 * len(sample) else None


def _unfit_text(sample: pl.Series) -> str | None:
    counts = sample.alias("value").value_counts()
    # One common value, even "missing", could carry a signal, so that column is left to the pooling of rare values.
    id_like = counts.height > 0.9 * len(sample) and counts["count"].lt(max(5, 0.01 * len(sample))).all()
    numbers = counts["value"].str.strip_chars().cast(pl.Float64, strict=False).drop_nulls()
    # Whole numbers that repeat are as likely to be codes, so only fractions prove a measurement.
    if len(numbers) > 0.9 * counts.height and (numbers % 1 != 0).mean() > 0.25 and (id_like or len(numbers) > 100):  # type: ignore[operator]
        return "numbers stored as text"
    if id_like and len(numbers) > 0.9 * counts.height:
        return "id-like, or numbers stored as text"
    return "id-like" if id_like else None


def _refuse_too_many(distinct: dict[Feature, int], budget: Budget | None) -> None:
    if wide := [f.name for f, count in distinct.items() if f.kind == "nominal" and count > MAX_CATEGORIES]:
        raise PltreeError(f"A column may have {MAX_CATEGORIES:,} categories at most. Pass exclude={wide!r}.")
    continuous = [count for feature, count in distinct.items() if feature.kind == "continuous"]
    if budget and not budget.holds_exact(continuous):
        raise PltreeError(
            f"Exact thresholds need all distinct values in memory, and {sum(continuous):,} or more do not fit in "
            f"{budget.limit / 1e6:,.0f} MB. Pass max_bins=255, or raise memory_limit."
        )
