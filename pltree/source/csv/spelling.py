"""How a file writes its numbers and dates, and the expressions that read them. Each gives null where it cannot."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import polars as pl

# What a person would call a number, however it is written: 1.5, 1,5, 1 234, $12, (3.50), 40%, <0.1, 12 kg.
NUMBER_LIKE = (
    r"^[^\p{L}\d\s#]{0,3}\s?(\d+([.,'\u2019\s]\d{3})*([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?(\s?[%\p{Sc})-]|\s\p{L}{1,3})?$"
)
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
TRUTHS = {"true": True, "t": True, "yes": True, "1": True, "false": False, "f": False, "no": False, "0": False}


@dataclass(frozen=True)
class Spelling:
    decimal_comma: bool = False
    thousands: str | None = None
    null_values: tuple[str, ...] = ()
    date_formats: tuple[str, ...] = ()

    @property
    def decimal_mark(self) -> str:
        return "," if self.decimal_comma else "."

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


def truth(text: pl.Expr) -> pl.Expr:
    return text.str.to_lowercase().replace_strict(TRUTHS, default=None)


def moment(text: pl.Expr, form: str, unit: Literal["ns", "us", "ms"] = "us") -> pl.Expr:
    """A date, a time or both, according to the format."""
    form = form.replace(".%f", "%.f")
    has_day, has_hour = re.search("%-?[YyFD]", form), re.search("%-?[HITR]", form)
    if "%Y" in form:
        text = pl.when(text.str.contains(r"\d{4}")).then(text)  # or 24 would be read as the year 24
    dtype = pl.Time() if not has_day else pl.Datetime(unit) if has_hour else pl.Date()
    return text.str.strptime(dtype, form, strict=False)


def field_orders(forms: Iterable[str]) -> list[str]:
    """Each format with its day, month and year in every order that people use, so that a guess can be checked."""
    orders = []
    for form in forms:
        if match := re.match("%[dmyY](.)%[dm].%[dyY]", form):
            year = "%y" if "%y" in form else "%Y"
            fields = [("%d", "%m", year), ("%m", "%d", year), (year, "%m", "%d")]
            orders += [match[1].join(order) + form[match.end() :] for order in fields]
    return list(dict.fromkeys(orders))
