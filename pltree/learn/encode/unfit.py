"""Columns that the default does not learn from, because they would win for the wrong reason."""

import math
from typing import cast

import polars as pl

from pltree.learn.encode.chance import match_chance
from pltree.learn.encode.survey import Extent
from pltree.learn.encode.table import Table
from pltree.learn.queries import starts_run
from pltree.tree.model import Feature

_FEWEST_ROWS = 20
COUNTER_DENSITY = 0.25  # the least share of the numbers in its range that a counter takes
IN_ORDER = 0.99  # of the steps from row to row
SURE_TIES = 5  # a measurement that should repeat so often by chance hardly ever fails to
CERTAIN_TIES = 50  # are asked of shuffled numbers, where nothing else speaks for a counter
STRAY_TIES = 0.05  # of those that a measurement would have, may come from rows that were loaded twice
YEARS = 1700, 2100
MANY_VALUES = 100
# Amounts as people write them: 12,345 or 1.234,5 or $12 or 45%.
_FORMATTED = r"^[-+(]?[$€£¥]?\s?-?(\d{1,3}([,.'\u00a0\u202f]\d{3})+|\d+)([.,]\d+)?\s?[%€]?\)?$"


def unfit_columns(offered: dict[str, Feature], table: Table) -> tuple[dict[str, str], list[str]]:
    """The reason for each column to leave out, and the features that stay although their text is all numbers."""
    roles, survey = table.roles, table.survey
    reasons, codes = {}, []
    for name, feature in offered.items():
        sample = survey.sample[name]
        if feature.name in roles.declared_nominal or len(sample) < _FEWEST_ROWS:
            continue
        if feature.dtype == pl.String:
            reason, is_numbers = _unfit_text(sample)
            codes += [feature.name] * (is_numbers and not reason)
        else:
            # If it is the only feature, or was asked for by name, then it is meant.
            is_meant = feature.name in roles.named or len(offered) == 1 or not feature.dtype.is_numeric()
            reason = "id-like" if not is_meant and _is_counter(sample, survey.extents[name], table) else None
        if reason:
            reasons[name] = reason
    return reasons, codes


def _is_counter(sample: pl.Series, extent: Extent, table: Table) -> bool:
    """Whole numbers that crowd their range and yet never repeat, as no measurement does.

    Such a column predicts perfectly in a table that was numbered after it was sorted by the target. Where the rows
    show just that, the numbers may have wide gaps, or any step. Years and days are no counters.
    """
    rows = table.census.rows - extent.missing
    if extent.infinite or rows < _FEWEST_ROWS or (span := extent.highest - extent.lowest) + 1 < (1 - STRAY_TIES) * rows:
        return False
    values = sample.drop_nulls().drop_nans()
    if not (absent := absent_ties(values)) or _is_calendar(values):
        return False
    if span <= rows / COUNTER_DENSITY:
        return True
    target = table.survey.sample["target"]
    if follows_rows(values):
        return _is_sorted(target, table) and _chance_ties(values, rows) >= SURE_TIES
    return absent >= CERTAIN_TIES and _is_sorted(target[sample.arg_sort()], table)


def absent_ties(sample: pl.Series) -> float:
    """How many ties a measurement would have at least. 0 unless these are whole numbers with next to none."""
    numbers = sample.drop_nulls().drop_nans()
    floats = numbers.cast(pl.Float64)
    if len(numbers) < _FEWEST_ROWS or not (floats.floor() == floats).all():
        return 0.0
    by_chance = len(numbers) ** 2 / (2 * (cast(float, floats.max()) - cast(float, floats.min()) + 1))
    return by_chance if len(numbers) - numbers.n_unique() <= STRAY_TIES * min(by_chance, len(numbers)) else 0.0


def _is_calendar(numbers: pl.Series) -> bool:
    """Whether they read as 1987, 198706 or 19870621."""
    if not numbers.cast(pl.Float64).is_between(YEARS[0], 10**8).all():
        return False
    days = (numbers.cast(pl.Int32, strict=False).cast(pl.String) + "0101").str.slice(0, 8)
    years = days.str.to_date("%Y%m%d", strict=False).dt.year()
    return bool(years.is_between(*YEARS).all(ignore_nulls=False))


def follows_rows(values: pl.Series) -> bool:
    earlier, later = values[:-1], values[1:]
    steps = int((later > earlier).sum()), int((later < earlier).sum())
    return sum(steps) >= 10 and max(steps) >= IN_ORDER * sum(steps)


def _is_sorted(target: pl.Series, table: Table) -> bool:
    """Classes may come in any order. A rare one leaves few runs even in shuffled rows."""
    if table.census.task == "regression":
        return target.is_sorted() or target.is_sorted(descending=True) or follows_rows(target)
    runs_by_chance = len(target) * (1 - match_chance(target))
    return int(starts_run(target).sum()) <= len(table.census.classes) + 2 * (1 - IN_ORDER) * runs_by_chance


def _chance_ties(sample: pl.Series, rows: int) -> float:
    """How many equal pairs a measurement would have, if it came in the same steps and as thickly."""
    gaps = sample.cast(pl.Int128, strict=False).sort().diff().drop_nulls()
    if gaps.is_empty():
        return 0.0
    usual = gaps.sort()[len(gaps) // 2] * len(sample) / rows
    return float(rows / 2 * math.gcd(*gaps.head(1000)) / usual)


def _unfit_text(sample: pl.Series) -> tuple[str | None, bool]:
    if sample.n_unique() <= min(MANY_VALUES, 0.9 * len(sample)):
        return None, False
    counts = sample.alias("value").value_counts()
    # One common value, even "missing", could carry a signal, so that column is left to the pooling of rare values.
    id_like = counts.height > 0.9 * len(sample) and counts["count"].lt(max(5, 0.01 * len(sample))).all()
    texts = counts["value"].str.strip_chars()
    numbers = texts.cast(pl.Float64, strict=False)
    formatted = int(texts.filter(numbers.is_null()).str.contains(_FORMATTED).sum())
    found = numbers.count() + formatted
    is_numbers = found > 0.9 * counts.height
    # Whole numbers that repeat are as likely to be codes, so only fractions or a format prove a measurement.
    if is_numbers and (numbers % 1 != 0).sum() + formatted > found / 4:
        return "numbers stored as text", True
    return ("id-like, or numbers stored as text" if is_numbers else "id-like") if id_like else None, is_numbers
