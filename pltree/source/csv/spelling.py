"""How a file writes its numbers and dates, and the expressions that read them. Each gives null where it cannot."""

import re
from dataclasses import asdict, dataclass
from typing import Literal

import polars as pl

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


@dataclass(frozen=True)
class Spelling:
    decimal_comma: bool = False
    thousands: str | None = None
    null_values: tuple[str, ...] = ()
    date_formats: tuple[str, ...] = ()

    @classmethod
    def of(cls, options: CsvOptions) -> "Spelling":
        return cls(options.decimal_comma, options.thousands, options.null_values, options.date_format)

    @property
    def decimal_mark(self) -> str:
        return "," if self.decimal_comma else "."

    def cell(self, typed: pl.Expr, *, strip: bool = True) -> pl.Expr:
        """The text without spaces around it, and null if it is missing. Stripping is slow, and seldom needed."""
        text, marks = (typed.str.strip_chars(), (*self.null_values, "")) if strip else (typed, self.null_values)
        return pl.when(~text.is_in(marks)).then(text) if marks else text

    def number(self, text: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        if self.thousands:
            mark = r"\s" if self.thousands.isspace() else pl.escape_regex(self.thousands)
            grouped = text.str.contains(rf"^[-+]?[1-9]\d{{0,2}}({mark}\d{{3}})+([{self.decimal_mark}]\d*)?$")
            text = pl.when(grouped).then(text.str.replace_all(mark, "")).otherwise(text)
        if self.decimal_comma:
            text = text.str.replace_many({".": "?", ",": "."})
        return text.cast(dtype, strict=False)

    def without_marks(self, number: pl.Expr) -> pl.Expr:
        """If -200 marks a missing value, so does -200.0."""
        marks = [float(mark) for mark in self.null_values if re.fullmatch(r"-?\d+(\.\d+)?", mark)]
        return pl.when(~number.cast(pl.Float64).is_in(marks)).then(number) if marks else number


def in_force(options: CsvOptions) -> str:
    """For the end of a message, since options that a model has recorded are easily forgotten."""
    given = {name: value for name, value in asdict(options).items() if value != getattr(CsvOptions(), name)}
    words = [f"{name}={list(value) if isinstance(value, tuple) else value!r}" for name, value in given.items()]
    return f"\nIt was read with {' '.join(words)}." if words else ""


def truth(text: pl.Expr) -> pl.Expr:
    return text.str.to_lowercase().replace_strict(TRUTHS, default=None)


def moment(text: pl.Expr, form: str) -> pl.Expr:
    """A date, a time or both, according to the format."""
    if "%Y" in form:
        text = pl.when(text.str.contains(r"\d{4}")).then(text)  # or 24 would be read as the year 24
    return checked_moment(text, form, "us")


def checked_moment(text: pl.Expr, form: str, unit: Literal["ns", "us", "ms"]) -> pl.Expr:
    """The same in half the time, for text that `moment` is known to read."""
    has_day, has_hour = re.search("%-?[YyFD]", form), re.search("%-?[HITR]", form)
    dtype = pl.Time() if not has_day else pl.Datetime(unit) if has_hour else pl.Date()
    return text.str.strptime(dtype, form.replace(".%f", "%.f"), strict=False)


def usual_formats(example: str) -> list[str]:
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
