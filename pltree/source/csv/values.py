"""From the text of a CSV's columns to their values. Numbers or dates that are spoiled must never pass for categories.

`profiles` counts how many of each column's values are numbers, dates and so on, in one pass. `choose_reading` then
gives the expression that reads a column.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import polars as pl

from pltree.columns import column, is_text
from pltree.tree.model import CsvOptions

# What a person would call a number, however it is written: 1.5, 1,5, 1 234, $12, (3.50), 40%, <0.1, 12 kg.
NUMBER_LIKE = (
    r"^[^\p{L}\d\s#]{0,3}\s?(\d+([.,'\u2019\s]\d{3})*([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?(\s?[%\p{Sc})-]|\s\p{L}{1,3})?$"
)
GROUPED = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"
MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE_LIKE = (
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    rf"|\d\d?[- ]{MONTH}[- ]\d\d(\d\d)?|{MONTH} \d\d?,? \d{{4}})($|[ T]\d)|^\d\d:\d\d:\d\d$"
)
ISO_FORMATS = (
    "%Y-%m-%d",
    *(f"%Y-%m-%d{gap}%H:%M{rest}" for gap in " T" for rest in (":%S%.f", "", ":%S%.f%#z")),
    "%H:%M:%S%.f",
)
# This may be a version, a time or a bank's code too, so it is a date only if every value of the column can be one.
SHORT_DATE_LIKE = r"^(\d\d?-\d\d?-|\d\d\.\d\d\.)\d\d($| \d)"
TRUTHS = dict.fromkeys(["true", "t", "yes", "1", "1.0"], True) | dict.fromkeys(["false", "f", "no", "0", "0.0"], False)

FEW_MARKS = 10
FIRST_ROWS = 2_000  # these show which shortcut each column can take
PLAIN_WORDS = r"^[A-Za-z]([ -~]*[!-~])?$"  # no number, and nothing to strip or normalise
FIRST_VALUES = 200  # a date format that reads none of these is not tried on the rest

Dtypes = Mapping[str, pl.DataType | None]


def decimal_mark(options: CsvOptions) -> str:
    return "," if options.decimal_comma else "."


def cell(typed: pl.Expr, options: CsvOptions, *, strip: bool = True) -> pl.Expr:
    """The text without spaces around it, and null if it is missing. Stripping is slow, and seldom needed."""
    # An empty field is null already. Empty text comes only from a Hive folder such as `code=`, and is a value.
    text = pl.when(typed.str.strip_chars().ne("") | typed.eq("")).then(typed.str.strip_chars()) if strip else typed
    return pl.when(~text.is_in(options.null_values)).then(text) if options.null_values else text


def as_number(text: pl.Expr, options: CsvOptions, dtype: pl.DataType | type[pl.DataType] = pl.Float64) -> pl.Expr:
    if options.thousands:
        mark = r"\s" if options.thousands.isspace() else pl.escape_regex(options.thousands)
        grouped = text.str.contains(rf"^[-+]?[1-9]\d{{0,2}}({mark}\d{{3}})+([{decimal_mark(options)}]\d*)?$")
        text = pl.when(grouped).then(text.str.replace_all(mark, "")).otherwise(text)
    if options.decimal_comma:
        text = text.str.replace_many({".": "?", ",": "."})
    return text.cast(dtype, strict=False)


def respelled(values: pl.Expr, categories: pl.Series, mark: str = ".") -> pl.Expr:
    """The one category that each value stands for, if any: `Gold` for `gold` or ` Gold`, and `1` for `1.0`."""
    keys = pl.DataFrame({"category": categories}).with_columns(key=_plain_spelling(pl.col("category"), "."))
    keys = keys.filter(pl.col("key").is_unique())
    return _plain_spelling(values, mark).replace_strict(keys["key"], keys["category"], default=None)


def _whole_number(mark: str) -> str:
    """The pattern of a code that was written as a float. `1.000` is none, since it may be a thousand."""
    return rf"^(-?\d+)[.{mark}]00?$"


def _plain_spelling(values: pl.Expr, mark: str) -> pl.Expr:
    bare = values.str.strip_chars().str.replace(r"^'(.*)'$", "$1")  # some writers put text in single quotes
    return bare.str.normalize("NFC").str.to_lowercase().str.replace(_whole_number(mark), "$1")


def _truth(text: pl.Expr) -> pl.Expr:
    return text.str.to_lowercase().replace_strict(TRUTHS, default=None)


def _moment(text: pl.Expr, form: str) -> pl.Expr:
    """A date, a time or both, according to the format."""
    if "%Y" in form:
        text = pl.when(text.str.contains(r"\d{4}")).then(text)  # or 24 would be read as the year 24
    return _checked_moment(text, form, "us")


def _checked_moment(text: pl.Expr, form: str, unit: Literal["ns", "us", "ms"]) -> pl.Expr:
    """The same in half the time, for text that `_moment` is known to read."""
    has_day, has_hour = re.search("%-?[YyFD]", form), re.search("%-?[HITR]", form)
    dtype = pl.Time() if not has_day else pl.Datetime(unit) if has_hour else pl.Date()
    return text.str.strptime(dtype, form.replace(".%f", "%.f"), strict=False)


def _usual_formats(example: str) -> list[str]:
    """The formats that a date of this shape may have, with its day, month and year in every order that people use."""
    if match := re.match(r"\d+([-/.])\d+\1\d+", example):
        orders = [
            order for year in ("%Y", "%y") for order in (("%d", "%m", year), ("%m", "%d", year), (year, "%m", "%d"))
        ]
        days = [match[1].join(order) for order in orders]
    elif match := re.match(r"\d+([- ])[^\W\d]+\1\d+", example):
        days = [match[1].join(("%d", "%B", year)) for year in ("%Y", "%y")]
    elif match := re.match(r"[^\W\d]+ \d+(,?) \d+", example):
        days = [f"%B %d{match[1]} %Y"]
    else:
        return []
    times = [""] if match.end() == len(example) else [" %H:%M", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p"]
    return [day + time for day in days for time in times]


@dataclass
class Profile:
    rows: int = 0  # that are not missing
    padded: int = 0  # with spaces around them, or only spaces
    numbers: int = 0
    integers: int = 0
    long_integers: int = 0
    pointed_integers: int = 0  # such as 12.0
    grouped: int = 0  # such as 12.345, which may be twelve thousand
    zero_led: int = 0
    fractions: int = 0
    number_like: int = 0
    bounds: int = 0  # such as <100, which names a band unless the column has other numbers
    date_like: int = 0
    short_date_like: int = 0
    booleans: int = 0  # true or false, in any letter case
    truths: int = 0  # those, and such as yes and 0
    composed: int = 0  # with an accented letter as one character
    decomposed: int = 0  # with the accent as a character of its own
    some_like: set[str] = field(default_factory=set)  # the first few distinct values that are number-like
    some_others: set[str] = field(default_factory=set)
    dates: Counter[str] = field(default_factory=Counter)  # how many values each likely format reads

    @property
    def is_code(self) -> bool:
        return (self.zero_led > 0 and not self.fractions) or self.integers < self.long_integers == self.rows

    @property
    def is_meant_as_numbers(self) -> bool:
        """Nearly all values are numbers of a sort, or the rest are a few marks such as `?`, however frequent."""
        if self.is_code or self.number_like == self.bounds:
            return False
        if self.numbers == self.rows or self.number_like >= 0.9 * self.rows:
            return True
        outnumbered = 2 * self.number_like >= self.rows or len(self.some_like) >= len(self.some_others)
        return outnumbered and len(self.some_others) <= FEW_MARKS

    @property
    def is_meant_as_dates(self) -> bool:
        return self.rows > 0 and (2 * self.date_like >= self.rows or bool(self.short_date_like and self.date_formats))

    @property
    def date_formats(self) -> list[str]:
        """Those that read every value."""
        return [form for form, count in self.dates.items() if count == self.rows]

    def may_hide_thousands(self, wanted: pl.DataType | None) -> bool:
        """Whether a column of whole numbers in training now has points, each before exactly three digits."""
        return wanted is not None and wanted.is_integer() and 0 < self.grouped == self.rows - self.integers

    def add(self, counts: Mapping[str, int]) -> None:
        for name, count in counts.items():
            setattr(self, name, getattr(self, name) + count)


def profiles(
    batches: Iterable[pl.DataFrame], names: Sequence[str], options: CsvOptions, wanted: Dtypes
) -> dict[str, Profile]:
    found = {name: Profile() for name in names}
    for batch in _with_a_short_first(batches):
        counted = _count_more_of_the_same(batch, found, options, wanted)
        _count(batch, {name: profile for name, profile in found.items() if name not in counted}, options)
    return found


def _with_a_short_first(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    for number, batch in enumerate(batches):
        yield from [batch[:FIRST_ROWS], batch[FIRST_ROWS:]] if number == 0 and batch.height > FIRST_ROWS else [batch]


def _count(batch: pl.DataFrame, found: Mapping[str, Profile], options: CsvOptions) -> None:
    """The plain way: ask every question of each distinct value."""
    if not found:
        return
    names = list(found)
    typed, value, integer, number, like = map(pl.col, ["typed", "value", "integer", "number", "like"])
    # Patterns are slow, so they see only the values that a cast has not already explained.
    no_integer, no_number = pl.when(integer.is_null()).then(value), pl.when(number.is_null()).then(value)
    not_ascii = pl.when(value.str.len_bytes() > value.str.len_chars()).then(value)
    short = pl.when(value.str.len_bytes() <= len("false")).then(value)
    in_given_format = [_moment(value, form).is_not_null() for form in options.date_format]
    kinds = {
        "rows": value.is_not_null(),
        "padded": typed.str.len_bytes() != typed.str.strip_chars().str.len_bytes(),
        "numbers": number.is_not_null(),
        "integers": integer.is_not_null(),
        "long_integers": integer.is_not_null() | as_number(no_integer, options, pl.Int128).is_not_null(),
        "pointed_integers": no_integer.str.contains(_whole_number(decimal_mark(options))),
        "grouped": no_integer.str.contains(GROUPED),
        "zero_led": integer.is_not_null() & _is_zero_led(value),
        "fractions": like & no_integer.str.contains("[.,]"),
        "number_like": like,
        "bounds": like & no_number.str.contains("^[<>≤≥]"),
        "date_like": pl.any_horizontal(no_number.str.contains(DATE_LIKE), *in_given_format),
        "short_date_like": no_number.str.contains(SHORT_DATE_LIKE),
        "booleans": short.str.to_lowercase().is_in(["true", "false"]),
        "truths": _truth(short).is_not_null(),
        "composed": not_ascii.str.normalize("NFD") != value,
        "decomposed": not_ascii.str.normalize("NFC") != value,
    }
    distinct = (
        batch.select(column(name).alias(str(at)) for at, name in enumerate(names))
        .unpivot(value_name="typed")
        .lazy()
        .drop_nulls()
        .group_by("variable", "typed")
        .len()
        .with_columns(value=cell(typed, options))
        .with_columns(integer=as_number(value, options, pl.Int64), number=as_number(value, options))
        .with_columns(like=pl.coalesce(number.is_finite(), no_number.str.contains(NUMBER_LIKE)))
        .with_columns(**kinds)
        .collect()
    )
    totals = distinct.group_by("variable").agg(
        *((pl.col(kind) * pl.col("len")).sum() for kind in kinds),
        some_like=value.filter(like).head(FEW_MARKS + 1),
        some_others=value.filter(~like).head(FEW_MARKS + 1),
    )
    for counts in totals.iter_rows(named=True):
        profile = found[names[int(at := counts.pop("variable"))]]
        for kind in ("some_like", "some_others"):
            some, more = getattr(profile, kind), counts.pop(kind)
            some.update(more if len(some) <= FEW_MARKS else [])
        if counts["date_like"] or counts["short_date_like"]:
            _count_dates(distinct.filter(pl.col("variable") == at), profile, options)
        profile.add(counts)


def _count_dates(distinct: pl.DataFrame, profile: Profile, options: CsvOptions) -> None:
    value = pl.col("value")
    forms = profile.date_formats or list(profile.dates)
    if not forms:
        first = distinct.filter(pl.col("date_like") | pl.col("short_date_like")).sort("value").head(FIRST_VALUES)
        forms = list(dict.fromkeys([*options.date_format, *ISO_FORMATS, *_usual_formats(first["value"][0])]))
        reads = first.select(_moment(value, form).count().alias(form) for form in forms).row(0, named=True)
        forms = [form for form in forms if reads[form]] or forms[:1]
    counts = [pl.col("len").filter(_moment(value, form).is_not_null()).sum().alias(form) for form in forms]
    profile.dates.update(distinct.select(counts).row(0, named=True))


def _count_more_of_the_same(
    batch: pl.DataFrame, found: Mapping[str, Profile], options: CsvOptions, wanted: Dtypes
) -> set[str]:
    """The shortcut: where a column has been integers, floats, dates or many words, one test shows that it still is.

    Returns the columns that it has counted.
    """
    shortcuts = {}
    for name, profile in found.items():
        cells = cell(column(name), options, strip=profile.padded > 0)
        if (
            profile.rows
            and wanted.get(name) not in (pl.Boolean, pl.String)
            and not profile.may_hide_thousands(wanted.get(name))
            and (shortcut := _shortcut(profile, cells, options))
        ):
            shortcuts[name] = (cells, *shortcut)
    if not shortcuts:
        return set()
    counts = batch.select(
        pl.struct(rows=cells.count(), same=test).alias(n) for n, (cells, test, _) in shortcuts.items()
    )
    counted = {name: count["rows"] for name, count in counts.row(0, named=True).items() if count["same"]}
    for name, rows in counted.items():
        found[name].dates.update(dict.fromkeys(found[name].date_formats, rows))
        found[name].add(dict.fromkeys(["rows", *shortcuts[name][2]], rows))
    return set(counted)


def _shortcut(profile: Profile, cells: pl.Expr, options: CsvOptions) -> tuple[pl.Expr, list[str]] | None:
    """A test of whether all values are like those so far, and the counts that such values add to."""
    if profile.date_like == profile.rows and (forms := profile.date_formats):
        distinct = cells.unique().drop_nulls()
        return pl.all_horizontal(_moment(distinct, form).null_count() == 0 for form in forms), ["date_like"]
    if profile.date_like:
        return None
    if profile.integers == profile.rows:
        are_integers = as_number(cells, options, pl.Int64).count() == cells.count()
        test = are_integers if profile.zero_led else are_integers & ~_is_zero_led(cells).any()
        return test, ["numbers", "number_like", "integers", "long_integers"]
    if profile.numbers == profile.rows and profile.fractions:
        return as_number(cells, options).count() == cells.count(), ["numbers", "number_like"]
    if len(profile.some_others) > FEW_MARKS and not profile.truths and not options.date_format:
        return (cells.str.contains(PLAIN_WORDS) & ~cells.str.contains(DATE_LIKE)).all(), []
    return None


def _is_zero_led(cells: pl.Expr) -> pl.Expr:
    return cells.str.starts_with("0") & (cells.str.len_bytes() > 1)


@dataclass(frozen=True)
class Reading:
    value: pl.Expr  # from the column's text, under its name, and null where that cannot be read
    spoiled: bool = False
    date_format: str | None = None
    rival_formats: tuple[str, ...] = ()  # if the dates can be read in more than one way
    may_hide_thousands: bool = False


def choose_reading(
    name: str, profile: Profile, options: CsvOptions, wanted: pl.DataType | None, is_nominal: bool = False
) -> Reading:
    """How to read a column: as its `wanted` dtype if it has one, else as what it holds."""
    cells = cell(column(name), options, strip=profile.padded > 0)
    if is_text(wanted):
        return text_reading(name, options, wanted)
    if wanted is not None and not profile.rows:
        return Reading(cells.cast(pl.Null).cast(wanted))
    if wanted == pl.Boolean or (wanted is None and profile.booleans == profile.rows > 0):
        return Reading(_truth(cells), spoiled=profile.truths < profile.rows)
    if wanted is None and is_nominal:
        return _categories(cells, profile, options)
    if profile.is_meant_as_dates if wanted is None else wanted.is_temporal():
        return _dates(cells, profile, options.date_format, wanted)
    if profile.is_meant_as_numbers if wanted is None else wanted.is_numeric():
        return _numbers(cells, profile, options, wanted)
    return _categories(cells, profile, options)


def text_reading(name: str, options: CsvOptions, wanted: pl.DataType | None = None) -> Reading:
    """Text, in which a near miss of one of an Enum's levels is that level."""
    typed, cells = column(name), cell(column(name), options)
    if not isinstance(wanted, pl.Enum):
        return Reading(cells)
    is_exact = typed.is_in(wanted.categories.implode()) & cells.is_not_null()
    near = respelled(pl.when(~is_exact).then(cells), wanted.categories, decimal_mark(options))
    return Reading(pl.coalesce(pl.when(is_exact).then(typed), near, cells))


def with_levels(dtype: pl.DataType, seen: Sequence[Any]) -> pl.DataType:
    """For `dtypes`: text as an Enum of the values that training saw, so that their near misses are matched."""
    return pl.Enum(seen) if seen and dtype in (pl.String, pl.Categorical) else dtype


def _categories(cells: pl.Expr, profile: Profile, options: CsvOptions) -> Reading:
    if profile.pointed_integers and profile.integers + profile.pointed_integers == profile.rows:
        # pandas writes codes as floats if some are missing.
        return Reading(cells.str.replace(_whole_number(decimal_mark(options)), "$1"))
    return Reading(cells.str.normalize("NFC") if profile.composed and profile.decomposed else cells)


def _numbers(cells: pl.Expr, profile: Profile, options: CsvOptions, wanted: pl.DataType | None) -> Reading:
    if profile.numbers < profile.rows:
        return Reading(as_number(cells, options), spoiled=True)
    if profile.may_hide_thousands(wanted) and not (options.thousands or options.decimal_comma):
        return Reading(as_number(cells, options, pl.Int64), spoiled=True, may_hide_thousands=True)
    dtype: pl.DataType = pl.Float64()
    if wanted is not None and wanted.is_float():
        dtype = wanted  # a Float32 that was written out must be rounded as before, or it may cross a threshold
    elif profile.long_integers == profile.rows:
        dtype = pl.Int64() if profile.integers == profile.rows else pl.Int128()
    number = as_number(cells, options, dtype)
    # If -200 marks a missing value, so does -200.0.
    marks = [float(mark) for mark in options.null_values if re.fullmatch(r"-?\d+(\.\d+)?", mark)]
    return Reading(pl.when(~number.cast(pl.Float64).is_in(marks)).then(number) if marks else number)


def _dates(cells: pl.Expr, profile: Profile, given: Sequence[str], wanted: pl.DataType | None) -> Reading:
    best = max(profile.dates, key=profile.dates.__getitem__, default=ISO_FORMATS[0])  # the first, so a given one wins
    if best not in (fitting := profile.date_formats):
        return Reading(_moment(cells, best), spoiled=True)
    value = _checked_moment(cells, best, wanted.time_unit if isinstance(wanted, pl.Datetime) else "us")
    if best in given:
        rivals = [form for form in fitting if form in given and sorted(form) == sorted(best)]  # in another order
    else:
        rivals = [best] if best in ISO_FORMATS else fitting
    if len(rivals) > 1 or ("%y" in best and best not in given):
        return Reading(value, spoiled=True, rival_formats=tuple(rivals))
    if isinstance(wanted, pl.Datetime) and wanted.time_zone is None and "z" not in best:
        value = value.cast(wanted)  # midnights are often written as bare dates
    return Reading(value, date_format=None if best in ISO_FORMATS else best)
