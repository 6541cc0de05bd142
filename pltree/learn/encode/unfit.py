"""Columns that the default does not learn from, because they would win for the wrong reason."""

import polars as pl

from pltree.learn.encode.survey import Extent
from pltree.learn.encode.table import Table
from pltree.tree.model import Feature

_FEWEST_ROWS = 20
COUNTER_DENSITY = 0.25  # the least share of the numbers in its range that a counter takes
MANY_VALUES = 100


def unfit_columns(offered: dict[str, Feature], table: Table) -> tuple[dict[str, str], list[str]]:
    """The reason for each column to leave out, and the features that stay although their text is all numbers."""
    roles, survey, rows = table.roles, table.survey, table.census.rows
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
            reason = "id-like" if not is_meant and _is_counter(sample, survey.extents[name], rows) else None
        if reason:
            reasons[name] = reason
    return reasons, codes


def _is_counter(sample: pl.Series, extent: Extent, rows: int) -> bool:
    """Whole numbers that crowd their range and yet never repeat, as no measurement does.

    Such a column predicts perfectly in a table that was numbered after it was sorted by the target.
    """
    if extent.missing or extent.infinite or not rows - 1 <= extent.highest - extent.lowest <= rows / COUNTER_DENSITY:
        return False
    return sample.n_unique() == len(sample) and bool((sample % 1 == 0).all())


def _unfit_text(sample: pl.Series) -> tuple[str | None, bool]:
    if sample.n_unique() <= min(MANY_VALUES, 0.9 * len(sample)):
        return None, False
    counts = sample.alias("value").value_counts()
    # One common value, even "missing", could carry a signal, so that column is left to the pooling of rare values.
    id_like = counts.height > 0.9 * len(sample) and counts["count"].lt(max(5, 0.01 * len(sample))).all()
    numbers = counts["value"].str.strip_chars().cast(pl.Float64, strict=False).drop_nulls()
    is_numbers = len(numbers) > 0.9 * counts.height
    # Whole numbers that repeat are as likely to be codes, so only fractions prove a measurement.
    if is_numbers and (numbers % 1 != 0).sum() > len(numbers) / 4:
        return "numbers stored as text", True
    return ("id-like, or numbers stored as text" if is_numbers else "id-like") if id_like else None, is_numbers
