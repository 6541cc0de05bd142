"""How each column of text is read. Numbers or dates that are spoiled must never pass for categories."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from pltree.columns import column, is_text
from pltree.source.categories import respelled, whole_number
from pltree.source.csv.profile import Profile
from pltree.source.csv.spelling import ISO_FORMATS, Spelling, checked_moment, moment, truth

Dtypes = Mapping[str, pl.DataType | None]


@dataclass(frozen=True)
class Reading:
    value: pl.Expr  # from the column's text, and null where that cannot be read
    spoiled: bool = False
    date_format: str | None = None
    rival_formats: tuple[str, ...] = ()  # if the dates can be read in more than one way
    may_hide_thousands: bool = False


def readings(
    profiles: Mapping[str, Profile], spelling: Spelling, wanted: Dtypes, nominal: Collection[str] = ()
) -> dict[str, Reading]:
    """How to read each column: as its `wanted` dtype if it has one, else as what it holds."""
    found = {}
    for name, profile in profiles.items():
        dtype, cells = wanted.get(name), spelling.cell(column(name), strip=profile.padded > 0)
        if is_text(dtype):
            found[name] = text_reading(name, dtype, spelling)
        elif dtype is not None and not profile.rows:
            found[name] = Reading(cells.cast(pl.Null).cast(dtype))
        elif dtype == pl.Boolean or (dtype is None and profile.booleans == profile.rows > 0):
            found[name] = Reading(truth(cells), spoiled=profile.truths < profile.rows)
        elif dtype is None and name in nominal:
            found[name] = _categories(cells, profile, spelling)
        elif dtype.is_temporal() if dtype is not None else profile.is_meant_as_dates:
            found[name] = _dates(cells, profile, spelling.date_formats, dtype)
        elif dtype.is_numeric() if dtype is not None else profile.is_meant_as_numbers:
            found[name] = _numbers(cells, profile, spelling, dtype)
        else:
            found[name] = _categories(cells, profile, spelling)
    return {name: replace(reading, value=reading.value.alias(name)) for name, reading in found.items()}


def text_reading(name: str, wanted: pl.DataType | None, spelling: Spelling) -> Reading:
    """Text, in which a near miss of one of an Enum's levels is that level."""
    typed, cells = column(name), spelling.cell(column(name))
    if not isinstance(wanted, pl.Enum):
        return Reading(cells.alias(name))
    levels = wanted.categories
    is_exact = typed.is_in(levels.implode()) & cells.is_not_null()
    unknown = pl.when(~is_exact).then(cells)
    level = pl.coalesce(pl.when(is_exact).then(typed), respelled(unknown, levels, spelling.decimal_mark), cells)
    return Reading(level.alias(name))


def with_levels(dtype: pl.DataType, seen: Sequence[Any]) -> pl.DataType:
    """For `dtypes`: text as an Enum of the values that training saw, so that their near misses are matched."""
    return pl.Enum(seen) if seen and dtype in (pl.String, pl.Categorical) else dtype


def _categories(cells: pl.Expr, profile: Profile, spelling: Spelling) -> Reading:
    if profile.pointed_integers and profile.integers + profile.pointed_integers == profile.rows:
        return Reading(cells.str.replace(whole_number(spelling.decimal_mark), "$1"))  # as pandas writes codes with gaps
    return Reading(cells.str.normalize("NFC") if profile.composed and profile.decomposed else cells)


def _numbers(cells: pl.Expr, profile: Profile, spelling: Spelling, wanted: pl.DataType | None) -> Reading:
    if profile.numbers < profile.rows:
        return Reading(spelling.number(cells, pl.Float64()), spoiled=True)
    if profile.may_hide_thousands(wanted) and not (spelling.thousands or spelling.decimal_comma):
        return Reading(spelling.number(cells, pl.Int64()), spoiled=True, may_hide_thousands=True)
    dtype: pl.DataType = pl.Float64()
    if wanted is not None and wanted.is_float():
        dtype = wanted  # a Float32 that was written out must be rounded as before, or it may cross a threshold
    elif profile.long_integers == profile.rows:
        dtype = pl.Int64() if profile.integers == profile.rows else pl.Int128()
    return Reading(spelling.without_marks(spelling.number(cells, dtype)))


def _dates(cells: pl.Expr, profile: Profile, given: Sequence[str], wanted: pl.DataType | None) -> Reading:
    best = max(profile.dates, key=profile.dates.__getitem__, default=ISO_FORMATS[0])  # the first, so a given one wins
    if best not in (fitting := profile.date_formats):
        return Reading(moment(cells, best), spoiled=True)
    value = checked_moment(cells, best, wanted.time_unit if isinstance(wanted, pl.Datetime) else "us")
    if best in given:
        rivals = [form for form in fitting if form in given and sorted(form) == sorted(best)]  # in another order
    else:
        rivals = [best] if best in ISO_FORMATS else fitting
    if len(rivals) > 1 or ("%y" in best and best not in given):
        return Reading(value, spoiled=True, rival_formats=tuple(rivals))
    if isinstance(wanted, pl.Datetime) and wanted.time_zone is None and "z" not in best:
        value = value.cast(wanted)  # midnights are often written as bare dates
    return Reading(value, date_format=None if best in ISO_FORMATS else best)
