"""Columns and values as SQL. What a dialect cannot hold exactly is refused."""

import datetime as dt
import math
import re
import struct
from decimal import Decimal
from fractions import Fraction
from typing import NoReturn

import polars as pl

from pltree.errors import PltreeError, import_extra, require_choice
from pltree.export.dialects import DIALECTS
from pltree.export.numbers import TICKS_PER_SECOND, float_at_most, floats_suffice, floor, whole_below_half
from pltree.tree.model import Feature
from pltree.tree.values import Number, Value

EPOCH = dt.datetime(1970, 1, 1)
SMALL = 2**20  # every kind of number has room for the halves below this


class Terms:
    def __init__(self, name: str) -> None:
        require_choice("dialect", name, list(DIALECTS))
        self.name, self.dialect = name, DIALECTS[name]
        self._sqlglot = import_extra("sqlglot", "sql")
        self._generator = self._sqlglot.Dialect.get_or_raise(name).generator()

    def refuse(self, what: str, fix: str = "Fit without that column or value") -> NoReturn:
        raise PltreeError(f"The SQL dialect {self.name!r} cannot express {what} exactly. {fix}, or use to_python().")

    def column(self, name: str) -> str:
        # Engines differ in how they escape these inside a name, so they are left to those that are tested.
        risky = not self.dialect.executed and (re.search(r'[\\`"]', name) or not name.isprintable())
        if not name or risky or re.search(self.dialect.unwritable, name):
            self.refuse(f"the column name {name!r}", "Rename it and fit again")
        # SQLite reads an unknown name in double quotes as text, but refuses one in MySQL's backticks.
        quoting = "mysql" if self.name == "sqlite" else self.name
        return str(self._sqlglot.exp.to_identifier(self.stored_name(name), quoted=True).sql(quoting))

    def stored_name(self, name: str) -> str:
        """A plain lower-case name is taken for one that was created without quotes."""
        return name.upper() if self.dialect.upper_case_names and re.fullmatch("[a-z_][a-z0-9_$]*", name) else name

    def cut(self, feature: Feature, cut: Number) -> str:
        """A threshold as the rule shows it, in a form that the engine compares exactly with any kind of number."""
        dtype = feature.dtype
        if dtype.is_temporal() or math.isinf(cut):
            return self.value(cut, dtype)
        if isinstance(dtype, pl.Decimal):
            return self._decimal_cut(cut, dtype)
        if (whole := whole_below_half(feature, cut)) is not None and abs(whole) < SMALL:
            return f"{whole} + {self._float(0.5, dtype)}"
        if cut == int(cut) and abs(int(cut)) < 2**53:
            # Against a 4-byte float, some engines round an integer to one.
            survives = self.dialect.bare_fractions == "all" or struct.unpack("f", struct.pack("f", cut)) == (cut,)
            return str(int(cut)) if survives else self.dialect.double.format(f"{int(cut)}e0")
        return self.value(float_at_most(cut) if dtype.is_float() else cut, dtype)

    def category(self, value: Value, dtype: pl.DataType) -> str:
        literal = self.value(value, dtype)
        return self.dialect.unicode_text.format(literal) if isinstance(value, str) and not value.isascii() else literal

    def as_double(self, number: str) -> str:
        return f"CAST({number} AS {self._sqlglot.exp.DataType.build('DOUBLE').sql(self.name)})"

    def value(self, value: Value, dtype: pl.DataType) -> str:
        if isinstance(value, bool):
            return self.dialect.booleans[value]
        if isinstance(value, str):
            return self._text(value)
        if dtype.is_temporal():
            return self._temporal(int(value), dtype)
        if isinstance(value, float):
            return self._float(value, dtype)
        if isinstance(value, int) and -(2**63) <= value < 2**63:
            return str(value)
        if self.name == "sqlite":  # which holds a Decimal as a float
            if not floats_suffice([value], dtype):
                self.refuse(f"the number {value}")
            return self._float(float(value), dtype)
        if not -(10**38) < value < 10**38 and not self.dialect.executed:
            self.refuse(f"the number {value}")
        template = isinstance(value, int) and self.dialect.wide_integer
        return (template or self.dialect.decimal).format(f"{Decimal(value):f}")

    def _text(self, text: str) -> str:
        if re.search(self.dialect.unwritable, text):
            self.refuse(f"the text {text!r}")
        if (template := self.dialect.hex_text) and len(parts := re.split(r"([\\\x00-\x1f]+)", text)) > 1:
            spelled = (
                template.format(x.encode().hex()) if at % 2 else self._text(x) for at, x in enumerate(parts) if x
            )
            return f"CONCAT({', '.join(spelled)})"
        return self.dialect.text_prefix + str(self._generator.sql(self._sqlglot.exp.Literal.string(text)))

    def _decimal_cut(self, cut: Number, dtype: pl.Decimal) -> str:
        """A cut midway between two Decimals has one digit more than they do, for which the engine may have no room."""
        floored = Decimal(f"{floor(cut, 10**dtype.scale)}e-{dtype.scale}")
        if self.dialect.exact_decimals:
            return self.value(cut, dtype)
        if floored != cut and floats_suffice([cut], dtype):
            return self._double(float(cut))
        return self.value(cut if -int(Decimal(cut).as_tuple().exponent) <= dtype.scale else floored, dtype)

    def _float(self, value: float, dtype: pl.DataType) -> str:
        if math.isinf(value):
            return (self.dialect.infinity or self.refuse("an infinity")).format("-" if value < 0 else "")
        if self.name == "sqlite" and not _is_easy_to_parse(value):
            return _from_integers(value)
        is_small_half = abs(value) < SMALL and (2 * value).is_integer() and dtype not in (pl.Int128, pl.UInt128)
        bare = {"all": True, "halves": is_small_half, "none": False}[self.dialect.bare_fractions]
        return repr(value) if bare else self._double(value)

    def _double(self, value: float) -> str:
        return self.dialect.double.format(repr(value) if "e" in repr(value) else f"{value!r}e0")

    def _temporal(self, ticks: int, dtype: pl.DataType) -> str:
        dialect = self.dialect
        if dtype == pl.Date:
            return dialect.date.format(self._moment(ticks * 86_400 * 10**6).date())
        microseconds, finer = divmod(ticks * 10**9 // TICKS_PER_SECOND[getattr(dtype, "time_unit", "ns")], 1000)
        if isinstance(dtype, pl.Datetime):
            if dtype.time_unit == "ns" and not dtype.time_zone and dialect.nanoseconds:
                text = self._moment(microseconds).isoformat(" ", "microseconds")
                return dialect.nanoseconds.format(f"{text}{finer:03}")
            template, shown = dialect.instant if dtype.time_zone else dialect.datetime, str(self._moment(microseconds))
        elif dtype == pl.Time:
            template, shown = dialect.time, str(self._moment(microseconds).time())
        else:
            template, shown = dialect.duration, str(microseconds)
        if template is None:
            self.refuse(f"a {dtype} value", "Turn the column into numbers and fit again")
        if finer:
            self.refuse("a time finer than microseconds", "Round the column and fit again")
        return template.format(shown)

    def _moment(self, microseconds: int) -> dt.datetime:
        try:
            return EPOCH + dt.timedelta(microseconds=microseconds)
        except OverflowError:
            self.refuse("a date outside the years 1 to 9999")


def _is_easy_to_parse(value: float) -> bool:
    """SQLite can misread a number by one bit if it is extreme, or lies nearly midway between two floats."""
    error = abs(Fraction(repr(value)) - Fraction(value))
    return not value or (1e-20 < abs(value) < 1e20 and error < 0.49 * math.ulp(value))


def _from_integers(value: float) -> str:
    """An integer times or over powers of two, which floating point computes without rounding."""
    fraction, exponent = math.frexp(value)
    full, rest = divmod(abs(exponent - 53), 62)
    operator = " * " if exponent > 53 else " / "
    return f"({operator.join([f'CAST({int(fraction * 2**53)} AS REAL)', *[str(2**62)] * full, str(2**rest)])})"
