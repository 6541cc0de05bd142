"""How many of each column's values are numbers, dates and so on, counted in one pass over the text."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from pltree.columns import column
from pltree.source.categories import whole_number
from pltree.source.csv.spelling import (
    DATE_LIKE,
    GROUPED,
    ISO_FORMATS,
    NUMBER_LIKE,
    SHORT_DATE_LIKE,
    Spelling,
    moment,
    truth,
    usual_formats,
)

FEW_MARKS = 10
FIRST_ROWS = 2_000  # these show which shortcut each column can take
PLAIN_WORDS = r"^[A-Za-z]([ -~]*[!-~])?$"  # no number, and nothing to strip or normalise
FIRST_VALUES = 200  # a date format that reads none of these is not tried on the rest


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
        if self.is_code or not self.number_like:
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
    batches: Iterable[pl.DataFrame], names: Sequence[str], spelling: Spelling, wanted: Mapping[str, pl.DataType | None]
) -> dict[str, Profile]:
    found = {name: Profile() for name in names}
    for batch in _with_a_short_first(batches):
        counted = _count_more_of_the_same(batch, found, spelling, wanted)
        _count(batch, {name: profile for name, profile in found.items() if name not in counted}, spelling)
    return found


def _with_a_short_first(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    for number, batch in enumerate(batches):
        yield from [batch[:FIRST_ROWS], batch[FIRST_ROWS:]] if number == 0 and batch.height > FIRST_ROWS else [batch]


def _count(batch: pl.DataFrame, found: Mapping[str, Profile], spelling: Spelling) -> None:
    """The plain way: ask every question of each distinct value."""
    if not found:
        return
    names = list(found)
    typed, value, integer, number, like = map(pl.col, ["typed", "value", "integer", "number", "like"])
    # Patterns are slow, so they see only the values that a cast has not already explained.
    no_integer, no_number = pl.when(integer.is_null()).then(value), pl.when(number.is_null()).then(value)
    not_ascii = pl.when(value.str.len_bytes() > value.str.len_chars()).then(value)
    short = pl.when(value.str.len_bytes() <= len("false")).then(value)
    in_given_format = [moment(value, form).is_not_null() for form in spelling.date_formats]
    kinds = {
        "rows": value.is_not_null(),
        "padded": typed.str.len_bytes() != typed.str.strip_chars().str.len_bytes(),
        "numbers": number.is_not_null(),
        "integers": integer.is_not_null(),
        "long_integers": integer.is_not_null() | spelling.number(no_integer, pl.Int128()).is_not_null(),
        "pointed_integers": no_integer.str.contains(whole_number(spelling.decimal_mark)),
        "grouped": no_integer.str.contains(GROUPED),
        "zero_led": integer.is_not_null() & _is_zero_led(value),
        "fractions": like & no_integer.str.contains("[.,]"),
        "number_like": like,
        "date_like": pl.any_horizontal(no_number.str.contains(DATE_LIKE), *in_given_format),
        "short_date_like": no_number.str.contains(SHORT_DATE_LIKE),
        "booleans": short.str.to_lowercase().is_in(["true", "false"]),
        "truths": truth(short).is_not_null(),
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
        .with_columns(value=spelling.cell(typed))
        .with_columns(integer=spelling.number(value, pl.Int64()), number=spelling.number(value, pl.Float64()))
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
        name = names[int(at := counts.pop("variable"))]
        profile = found[name]
        for some, more in (
            (profile.some_like, counts.pop("some_like")),
            (profile.some_others, counts.pop("some_others")),
        ):
            some.update(more if len(some) <= FEW_MARKS else [])
        if counts["date_like"] or counts["short_date_like"]:
            _count_dates(distinct.filter(pl.col("variable") == at), profile, spelling)
        profile.add(counts)


def _count_dates(distinct: pl.DataFrame, profile: Profile, spelling: Spelling) -> None:
    value = pl.col("value")
    forms = profile.date_formats or list(profile.dates)
    if not forms:
        first = distinct.filter(pl.col("date_like") | pl.col("short_date_like")).sort("value").head(FIRST_VALUES)
        forms = list(dict.fromkeys([*spelling.date_formats, *ISO_FORMATS, *usual_formats(first["value"][0])]))
        reads = first.select(moment(value, form).count().alias(form) for form in forms).row(0, named=True)
        forms = [form for form in forms if reads[form]] or forms[:1]
    counts = [pl.col("len").filter(moment(value, form).is_not_null()).sum().alias(form) for form in forms]
    profile.dates.update(distinct.select(counts).row(0, named=True))


def _count_more_of_the_same(
    batch: pl.DataFrame, found: Mapping[str, Profile], spelling: Spelling, wanted: Mapping[str, pl.DataType | None]
) -> set[str]:
    """The shortcut: where a column has been integers, floats, dates or many words, one test shows that it still is.

    Returns the columns that it has counted.
    """
    shortcuts = {}
    for name, profile in found.items():
        cells = spelling.cell(column(name), strip=profile.padded > 0)
        if (
            profile.rows
            and wanted.get(name) not in (pl.Boolean, pl.String)
            and not profile.may_hide_thousands(wanted.get(name))
            and (shortcut := _shortcut(profile, cells, spelling))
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


def _shortcut(profile: Profile, cells: pl.Expr, spelling: Spelling) -> tuple[pl.Expr, list[str]] | None:
    """A test of whether all values are like those so far, and the counts that such values add to."""
    if profile.date_like == profile.rows and (forms := profile.date_formats):
        distinct = cells.unique().drop_nulls()
        return pl.all_horizontal(moment(distinct, form).null_count() == 0 for form in forms), ["date_like"]
    if profile.date_like:
        return None
    if profile.integers == profile.rows:
        are_integers = spelling.number(cells, pl.Int64()).count() == cells.count()
        test = are_integers if profile.zero_led else are_integers & ~_is_zero_led(cells).any()
        return test, ["numbers", "number_like", "integers", "long_integers"]
    if profile.numbers == profile.rows and profile.fractions:
        return spelling.number(cells, pl.Float64()).count() == cells.count(), ["numbers", "number_like"]
    if len(profile.some_others) > FEW_MARKS and not profile.truths and not spelling.date_formats:
        return (cells.str.contains(PLAIN_WORDS) & ~cells.str.contains(DATE_LIKE)).all(), []
    return None


def _is_zero_led(cells: pl.Expr) -> pl.Expr:
    return cells.str.starts_with("0") & (cells.str.len_bytes() > 1)
