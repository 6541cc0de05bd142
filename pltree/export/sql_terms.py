"""Columns and values as SQL. What a dialect cannot hold exactly is refused."""

import datetime as dt
import math
import re
from decimal import Decimal
from fractions import Fraction
from typing import NoReturn

import polars as pl

from pltree.errors import PltreeError, import_extra, require_choice
from pltree.export.dialects import DIALECTS
from pltree.export.numbers import TICKS_PER_SECOND, floats_suffice
from pltree.tree.values import Value

EPOCH = dt.datetime(1970, 1, 1)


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
        return str(self._sqlglot.exp.to_identifier(name, quoted=True).sql(quoting))

    def as_double(self, number: str) -> str:
        return f"CAST({number} AS {self._sqlglot.exp.DataType.build('DOUBLE').sql(self.name)})"

    def value(self, value: Value, dtype: pl.DataType) -> str:
        if isinstance(value, bool):
            return self.dialect.booleans[value]
        if isinstance(value, str):
            if re.search(self.dialect.unwritable, value):
                self.refuse(f"the text {value!r}")
            return self.dialect.text_prefix + str(self._generator.sql(self._sqlglot.exp.Literal.string(value)))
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
        return self.dialect.decimal.format(f"{Decimal(value):f}")

    def _float(self, value: float, dtype: pl.DataType) -> str:
        if math.isinf(value):
            return (self.dialect.infinity or self.refuse("an infinity")).format("-" if value < 0 else "")
        # Without an exponent a number is a DECIMAL, which engines convert to the column's type, with rounding
        # or overflow. Small halves come to no harm, and read better so.
        if abs(value) < 2**20 and (2 * value).is_integer() and dtype not in (pl.Int128, pl.UInt128):
            return repr(value)
        if self.name == "sqlite" and not _is_easy_to_parse(value):
            return _from_integers(value)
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
    return 1e-20 < abs(value) < 1e20 and abs(Fraction(repr(value)) - Fraction(value)) < 0.49 * math.ulp(value)


def _from_integers(value: float) -> str:
    """An integer times or over powers of two, which floating point computes without rounding."""
    fraction, exponent = math.frexp(value)
    full, rest = divmod(abs(exponent - 53), 62)
    operator = " * " if exponent > 53 else " / "
    return f"({operator.join([f'CAST({int(fraction * 2**53)} AS REAL)', *[str(2**62)] * full, str(2**rest)])})"
