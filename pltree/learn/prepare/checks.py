"""What the default looks for before it grows a tree: ids, copied rows, tables of counts and far targets.

Each check acts only where the data can tell. docs/default.md gives the reasons.
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import cast

import polars as pl
from polars import col

from pltree.columns import is_text
from pltree.learn.options import Options
from pltree.learn.prepare.profile import Profile
from pltree.learn.prepare.response import is_whole
from pltree.tree.model import Feature, Training, WeightType

FEWEST_ROWS = 20  # to call a column an id
COUNTER_DENSITY = 0.25  # the least share of the numbers in its range that a counter takes
STRAY_TIES = 0.05  # of those that a measurement would have, may come from rows that were loaded twice
YEARS = 1700, 2100
MANY_VALUES = 100
# Amounts as people write them: 12,345 or 1.234,5 or $12 or 45%.
FORMATTED = r"^[-+(]?[$€£¥]?\s?-?(\d{1,3}([,.'\u00a0\u202f]\d{3})+|\d+)([.,]\d+)?\s?[%€]?\)?$"

FEW_KINDS, MOST_COPIES = 50, 20  # fewer distinct rows, or ones seen more often, are all the kinds that there are
BEYOND_CHANCE = 4  # times as many equal pairs as expected
FEW_REPEATS = 0.01  # for each row, which no fold needs to mind
SMALL_COUNT, MOST_BANDS = 10, 12

FAR_ROWS, FAR_SHARE, FAR_RANGES = 10, 0.02, 10


def unfit_reason(feature: Feature, profile: Profile) -> str | None:
    """Why this column would win for the wrong reason, if it would."""
    roles, column = profile.roles, profile.roles.column(feature.name)
    if feature.name in roles.declared_nominal or profile.count < FEWEST_ROWS:
        return None
    if feature.dtype == pl.String:
        return _unfit_text(profile.sample[column])
    is_meant = feature.name in roles.named or len(roles.features) == 1
    return "id-like" if feature.dtype.is_numeric() and not is_meant and _is_counter(column, profile) else None


def _is_counter(column: str, profile: Profile) -> bool:
    """Whole numbers that crowd their range and yet never repeat, as no measurement does. Years and days are none."""
    extent = profile.extents[column]
    rows = profile.count - extent.missing
    if extent.infinite or rows < FEWEST_ROWS:
        return False
    span = float(extent.highest - extent.lowest) + 1
    if not (1 - STRAY_TIES) * rows <= span <= rows / COUNTER_DENSITY + 1:
        return False
    numbers = profile.sample[column].drop_nulls().drop_nans()
    ties_by_chance = min(len(numbers) ** 2 / (2 * span), len(numbers))
    never_repeats = len(numbers) - numbers.n_unique() <= STRAY_TIES * ties_by_chance
    return never_repeats and is_whole(numbers) and not _is_calendar(numbers)


def _is_calendar(numbers: pl.Series) -> bool:
    """Whether they read as 1987, 198706 or 19870621."""
    if not numbers.cast(pl.Float64).is_between(YEARS[0], 10**8).all():
        return False
    days = (numbers.cast(pl.Int32).cast(pl.String) + "0101").str.slice(0, 8)
    return bool(days.str.to_date("%Y%m%d", strict=False).dt.year().is_between(*YEARS).all(ignore_nulls=False))


def _unfit_text(sample: pl.Series) -> str | None:
    if sample.n_unique() <= min(MANY_VALUES, 0.9 * len(sample)):
        return None
    counts = sample.alias("value").value_counts()
    numbers, with_fraction = numbers_among(counts["value"])
    is_numbers = numbers > 0.9 * counts.height
    if is_numbers and with_fraction > numbers / 4:  # whole numbers that repeat are as likely to be codes
        return "numbers stored as text"
    # One common value, even "missing", could carry a signal, so that column is left to the pooling of rare values.
    if counts.height > 0.9 * len(sample) and (counts["count"] < max(5, 0.01 * len(sample))).all():
        return "id-like, or numbers stored as text" if is_numbers else "id-like"
    return None


def numbers_among(texts: pl.Series) -> tuple[int, int]:
    """How many read as numbers, and how many of those have a fraction or a format."""
    texts = texts.str.strip_chars()
    numbers = texts.cast(pl.Float64, strict=False)
    formatted = int(texts.filter(numbers.is_null()).str.contains(FORMATTED).sum())
    return numbers.count() + formatted, int((numbers % 1 != 0).sum()) + formatted


def weight_type_of(profile: Profile, options: Options, columns: list[str]) -> WeightType | None:
    """As given, or else frequencies where the rows look like the result of a group-by on these columns.

    With no weights, "frequency" says that each row is the total of a rating cell's events and exposure.
    """
    sample, roles = profile.sample, profile.roles
    if roles.weight is None and roles.exposure is None:
        return None
    if options.weight_type:
        return options.weight_type
    if roles.weight is None:
        are_events = options.criterion == "poisson" and is_whole(sample["target"])
        return "frequency" if are_events and columns and _are_cells(sample[columns]) else None
    are_counts = bool(columns) and _are_counts(
        sample[[*columns, "target"]], sample["weight"], profile.task == "regression"
    )
    return "frequency" if are_counts else "sampling"


def _are_cells(rows: pl.DataFrame) -> bool:
    """A few rows, one for each of most combinations of some classes. A number with many values is a measurement."""
    if rows.height > FEW_KINDS or rows.is_duplicated().any():
        return False
    is_measured = any(not is_text(own.dtype) and own.n_unique() > MOST_BANDS for own in rows)
    return not is_measured and math.prod(own.n_unique() for own in rows) <= 2 * rows.height


def _are_counts(rows: pl.DataFrame, weights: pl.Series, is_regression: bool) -> bool:
    """A group-by leaves no two rows equal, where rows drawn one by one would often be."""
    size, least = rows.height, min(3, rows.height / 10)
    if size < 2 or not is_whole(weights) or not 1 < cast(float, weights.max()) < 2**53:
        return False
    if _chance_pairs(rows, least) < least or rows.hash_rows().n_unique() < size:
        return False
    if size <= FEW_KINDS:
        return True
    combinations = rows.drop("target").hash_rows().n_unique()
    if combinations == size and is_regression:  # each has its mean, and not a count of each amount
        return False
    # Where some kinds of row were never seen, others were seen only a few times. Survey weights are all large.
    unseen = combinations * rows["target"].n_unique() - size
    return min(unseen, size) <= size / 10 + 10 * int((weights <= SMALL_COUNT).sum())


def copies_of_each_row(profile: Profile) -> float | None:
    """On average, if rows that are equal in every column are copies. None if they may well be separate rows."""
    rows = profile.sample[[*profile.roles.columns, "target"]]
    hashes = rows.hash_rows()
    pairs, kinds = _equal_pairs(hashes), hashes.n_unique()
    if pairs <= FEW_REPEATS * rows.height:  # but a sample of a larger table misses most copies
        return 1.0 if rows.height < profile.count else None
    if kinds <= FEW_KINDS or rows.height > MOST_COPIES * kinds:
        return None
    # Rows that match by chance now and then differ in the target, and that shows how many others match by chance.
    mixed, same_target = _equal_pairs(rows.drop("target").hash_rows()) - pairs, _match_chance(rows["target"])
    expected = max(_chance_pairs(rows, pairs / BEYOND_CHANCE), mixed * same_target / (1 - same_target + 1e-9))
    return rows.height / kinds if pairs > BEYOND_CHANCE * expected else None


def _equal_pairs(values: pl.Series) -> float:
    counts = values.unique_counts().cast(pl.Int64)
    return float((counts * (counts - 1)).sum()) / 2


def _match_chance(values: pl.Series) -> float:
    values = values.gather_every(-(-len(values) // 20_000))
    return _equal_pairs(values) / math.comb(len(values), 2)


def _chance_pairs(rows: pl.DataFrame, least: float) -> float:
    """How many pairs of rows would be equal if the columns were independent. Any figure below `least` will do."""
    pairs = float(math.comb(rows.height, 2))
    for values in rows:
        pairs *= _match_chance(values) if pairs >= least else 0.0
    return pairs


def may_clip(training: Training) -> bool:
    """A row that stands for many is no slip of the pen, and far amounts are what Gamma and Tweedie are for."""
    is_count = training.criterion == "poisson" and (training.weight is None or training.exposure is not None)
    return (training.criterion == "squared_error" or is_count) and training.weight_type != "frequency"


def without_far_targets(profile: Profile, known: Sequence[float] = ()) -> tuple[Profile, list[str]]:
    """A few targets that lie very far beyond all others are taken for errors, and moved to the edge of the rest.

    But not if some `known` estimate lies as far. Also returns a note that names them.
    """
    most = min(FAR_ROWS, int(FAR_SHARE * profile.count))
    if not most:
        return profile, []
    amount = col("target").cast(pl.Float64) / _units(profile)
    ends = profile.summary(amount.bottom_k(most + 1).alias("low"), amount.top_k(most + 1).alias("high"))
    lows, highs = ends["low"].sort().to_list(), ends["high"].sort(descending=True).to_list()
    for below, above in sorted(product(range(most + 1), repeat=2), key=sum, reverse=True):
        low, high = lows[below], highs[above]
        reach, far = FAR_RANGES * (high - low), [*lows[:below], *highs[:above]]
        far_near, known_near = ([low - reach <= value <= high + reach for value in own] for own in (far, known))
        if 0 < len(far) <= most and reach > 0 and not any(far_near) and all(known_near):
            named = ", ".join(f"{value:,.10g}" for value in dict.fromkeys(far))
            moved = math.fsum(abs(value - min(max(value, low), high)) for value in far)
            note = (
                f"{profile.roles.target_name!r} is {named} in {len(far)} of the rows, while all others lie from "
                f"{low:,.6g} to {high:,.6g}. That was taken for an error and moved to the edge, by {moved:,.6g} in "
                'all. If it is true, pass criterion="gamma" or "tweedie", or algorithm="cart" with prune="cv".'
            )
            return clipped(profile, low, high), [note]
    return profile, []


def clipped(profile: Profile, low: float, high: float) -> Profile:
    """With every amount between these two."""
    units = _units(profile)
    least = low if profile.roles.exposure is None else low * col("exposure")
    return profile.with_columns(target=col("target").cast(pl.Float64).clip(least, high * units))


def _units(profile: Profile) -> pl.Expr | float:
    """A row's exposure, or the usual one if that is more, since a few events in a short time are no error."""
    return (
        1.0
        if profile.roles.exposure is None
        else col("exposure").clip(cast(float, profile.sample["exposure"].median()))
    )
