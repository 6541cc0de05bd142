"""What each column of text holds. Numbers or dates that are spoiled must never pass for categories."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from pltree.columns import column
from pltree.source.csv.spelling import DATE_LIKE, ISO_FORMATS, NUMBER_LIKE, Spelling, field_orders, moment, truth

Dtypes = Mapping[str, pl.DataType | None]

FEW_MARKS = 10
FIRST_VALUES = 1_000  # a date format that reads none of these is not tried on the rest


@dataclass(frozen=True)
class Reading:
    value: pl.Expr  # from the column's text, and null where that cannot be read
    spoiled: bool = False
    rival_formats: tuple[str, ...] = ()  # if the dates can be read in more than one way


@dataclass(frozen=True)
class Profile:
    """How many of a column's values are of each kind."""

    rows: int = 0
    numbers: int = 0
    integers: int = 0
    long_integers: int = 0
    number_like: int = 0
    date_like: int = 0
    zero_led: int = 0
    fractions: int = 0
    distinct_like: int = 0
    distinct_others: int = 0

    @property
    def is_code(self) -> bool:
        return (self.zero_led > 0 and not self.fractions) or self.integers < self.long_integers == self.rows

    @property
    def is_meant_as_numbers(self) -> bool:
        """Nearly all values are numbers of a sort, or the rest are a few marks such as `?`, however frequent."""
        if self.is_code or not self.number_like:
            return False
        if self.numbers == self.rows or self.number_like >= 0.9 * self.rows:
            return True
        outnumbered = 2 * self.number_like >= self.rows or self.distinct_like >= self.distinct_others
        return outnumbered and self.distinct_others <= FEW_MARKS

    @property
    def is_meant_as_dates(self) -> bool:
        return 2 * self.date_like >= self.rows > 0


def readings(
    text: pl.LazyFrame, spelling: Spelling, wanted: Dtypes, detected_formats: Sequence[str]
) -> dict[str, Reading]:
    """How to read each column: as its `wanted` dtype if it has one, else as what it holds."""
    found = {name: Reading(_as_spelled(column(name), wanted.get(name))) for name in text.collect_schema()}
    in_question = [name for name in found if wanted.get(name) not in (pl.String, pl.Categorical, pl.Enum)]
    for name, profile in _profiles(text, in_question, spelling).items():
        dtype, cells = wanted.get(name), column(name)
        if dtype is not None and not profile.rows:
            found[name] = Reading(cells.cast(pl.Null).cast(dtype))
        elif dtype == pl.Boolean:
            truths = text.select(truth(cells).count()).collect().item()
            found[name] = Reading(truth(cells), spoiled=truths < profile.rows)
        elif dtype.is_temporal() if dtype is not None else profile.is_meant_as_dates:
            found[name] = _dates(text, cells, profile, spelling.date_formats, detected_formats, dtype)
        elif dtype.is_numeric() if dtype is not None else profile.is_meant_as_numbers:
            found[name] = _numbers(cells, profile, spelling, dtype)
    return found


def with_levels(dtype: pl.DataType, seen: Sequence[Any]) -> pl.DataType:
    """Text as an Enum of the values seen, for `dtypes`, if some have spaces around them."""
    is_padded = dtype in (pl.String, pl.Categorical) and any(value != value.strip() for value in seen)
    return pl.Enum(seen) if is_padded else dtype


def _as_spelled(cells: pl.Expr, wanted: pl.DataType | None) -> pl.Expr:
    """Cells have lost the spaces around them. A level that has such spaces gets them back, or it would not match."""
    if not isinstance(wanted, pl.Enum):
        return cells
    levels = pl.DataFrame({"level": wanted.categories}).with_columns(bare=pl.col("level").str.strip_chars())
    padded = levels.filter(pl.col("bare").is_unique(), pl.col("bare") != pl.col("level"))
    return cells.replace(padded["bare"], padded["level"]) if padded.height else cells


def _profiles(text: pl.LazyFrame, names: list[str], spelling: Spelling) -> dict[str, Profile]:
    if not names:
        return {}
    value, integer, number, like = pl.col("value"), pl.col("integer"), pl.col("number"), pl.col("like")
    # Patterns are slow, so they see only the values that a cast has not already explained.
    no_integer, no_number = pl.when(integer.is_null()).then(value), pl.when(number.is_null()).then(value)
    cells = (
        text.select(column(name).alias(str(at)) for at, name in enumerate(names))
        .unpivot()
        .drop_nulls()
        .with_columns(integer=spelling.number(value, pl.Int64()), number=spelling.number(value, pl.Float64()))
        .with_columns(like=pl.coalesce(number.is_finite(), no_number.str.contains(NUMBER_LIKE)))
    )
    in_given_format = [moment(value, form).is_not_null() for form in spelling.date_formats]
    counts = cells.group_by("variable").agg(
        rows=pl.len(),
        numbers=number.count(),
        integers=integer.count(),
        long_integers=integer.count() + spelling.number(no_integer, pl.Int128()).count(),
        number_like=like.sum(),
        date_like=pl.any_horizontal(no_number.str.contains(DATE_LIKE), *in_given_format).sum(),
        zero_led=(integer.is_not_null() & value.str.starts_with("0") & (value != "0")).sum(),
        fractions=(like & no_integer.str.contains("[.,]")).sum(),
        # Where a column has both kinds, the only case that matters, null is one of the distinct values of each.
        distinct_like=pl.when(like).then(value).approx_n_unique() - 1,
        distinct_others=pl.when(~like).then(value).approx_n_unique() - 1,
    )
    counted = {int(row.pop("variable")): Profile(**row) for row in counts.collect().iter_rows(named=True)}
    return {name: counted.get(at, Profile()) for at, name in enumerate(names)}


def _numbers(cells: pl.Expr, profile: Profile, spelling: Spelling, wanted: pl.DataType | None) -> Reading:
    if profile.numbers < profile.rows:
        return Reading(spelling.number(cells, pl.Float64()), spoiled=True)
    dtype: pl.DataType = pl.Float64()
    if wanted is not None and wanted.is_float():
        dtype = wanted  # a Float32 that was written out must be rounded as before, or it may cross a threshold
    elif profile.long_integers == profile.rows:
        dtype = pl.Int64() if profile.integers == profile.rows else pl.Int128()
    return Reading(spelling.without_marks(spelling.number(cells, dtype)))


def _dates(
    text: pl.LazyFrame,
    cells: pl.Expr,
    profile: Profile,
    given: Sequence[str],
    detected: Sequence[str],
    wanted: pl.DataType | None,
) -> Reading:
    forms = list(dict.fromkeys([*given, *ISO_FORMATS, *field_orders(detected)]))
    first = text.select(cells).drop_nulls().head(FIRST_VALUES).collect()
    forms = [form for form in forms if first.select(moment(cells, form).count()).item()] or forms[:1]
    counts = text.select(moment(cells, form).count().alias(form) for form in forms).collect().row(0, named=True)
    best = max(forms, key=counts.__getitem__)
    value = moment(cells, best, wanted.time_unit if isinstance(wanted, pl.Datetime) else "us")
    if counts[best] < profile.rows:
        return Reading(value, spoiled=True)
    rivals = tuple(form for form in forms if counts[form] == profile.rows)
    if len(rivals) > 1 and best not in (*given, *ISO_FORMATS):
        return Reading(value, spoiled=True, rival_formats=rivals)
    if isinstance(wanted, pl.Datetime) and wanted.time_zone is None and "z" not in best:
        value = value.cast(wanted)  # midnights are often written as bare dates
    return Reading(value)
