"""A branch's test as Python source. No test is ever null, since some versions of Polars mishandle that."""

from collections.abc import Collection, Mapping
from typing import Any

import polars as pl

from pltree.export import numbers
from pltree.export.dtypes import is_text
from pltree.export.source_code import Brackets, Code, Names, lay_out, literal
from pltree.tree.conditions import Categories, Condition, Interval
from pltree.tree.model import Feature, Model
from pltree.tree.values import Number, value_text

LONGEST_INLINE_LIST = 24  # characters


class Conditions:
    """Collects the `variables` and `constants` that the tests it has written refer to, as lines of source."""

    def __init__(self, model: Model, names: Names) -> None:
        self._features, self._names = model.feature, names
        self._columns: dict[str, str] = {}
        self._times: dict[tuple[pl.DataType, int], str] = {}
        self.variables: list[str] = []
        self.constants: list[str] = []
        self.has_halves = False

    def test(self, test: Condition) -> str:
        if isinstance(test, Interval):
            values, everything = self._within(test), not test.empty
        else:
            values, everything = self._among(test), test.negated
        if values:
            return f"{values}.fill_null({test.missing})"
        if everything == test.missing:
            return f"pl.lit({everything})"
        return f"{self._column(test.feature)}.{'is_null' if test.missing else 'is_not_null'}()"

    def look_up(self, name: str, results: Mapping[Any, int]) -> Code:
        """The result for each row's value, or null."""
        ways: list[Code] = []
        for column, spelled in self._spellings(name, results):
            entries: list[Code] = [f"{text}: {results[value]}" for value, text in spelled.items()]
            table = self._constant(f"{self._column(name)}_leaves", Brackets("{", entries, "}"))
            ways.append(Brackets(f"{column}.replace_strict(", [table, "default=None", "return_dtype=pl.Int64"]))
        return ways[0] if len(ways) == 1 else Brackets("pl.coalesce(", ways)

    def _within(self, test: Interval) -> str:
        bounds = [
            self._bound(test.feature, *side) for side in ((">", test.low), ("<=", test.high)) if side[1] is not None
        ]
        return f"({' & '.join(bounds)})" if len(bounds) == 2 else "".join(bounds)

    def _bound(self, name: str, sign: str, cut: Any) -> str:
        if self._is_plain(name, [cut]) or not -(2**127) <= cut < 2**128:
            return f"({self._column(name)} {sign} {self._cut(name, cut)})"
        whole = numbers.floor(cut)
        integer = str(whole) if whole < 2**127 else f"pl.lit({whole}, pl.UInt128)"
        forms = [literal(name), integer, literal(f"{numbers.spelled(cut):f}"), literal(numbers.float_at_most(cut))]
        return f"_at_most({', '.join(forms)}){'.not_()' if sign == '>' else ''}"

    def _among(self, test: Categories) -> str:
        if not test.values:
            return ""
        ways = []
        equals, negation = ("!=", ".not_()") if test.negated else ("==", "")
        for column, spelled in self._spellings(test.feature, sorted(test.values)):
            listed = Brackets("[", list(spelled.values()), "]")
            if len(spelled) == 1:
                ways.append(f"({column} {equals} {listed.items[0]})")
            else:
                short = len(listed.flat) <= LONGEST_INLINE_LIST
                group = listed.flat if short else self._constant(f"{self._column(test.feature)}_group", listed)
                ways.append(f"{column}.is_in({group}){negation}")
        return ways[0] if len(ways) == 1 else f"pl.coalesce({', '.join(ways)})"

    def _spellings(self, name: str, values: Collection[Any]) -> list[tuple[str, dict[Any, str]]]:
        """Forms of a column, of which the first that is not null counts, each with the values in that form."""
        if self._is_plain(name, values):
            return [(self._column(name), {value: self._value(name, value) for value in values})]
        digits = {value: literal(_digits(value)) for value in values if abs(value) < 2**128}
        floats = {value: literal(float(value)) for value in values if numbers.is_float(value)}
        return [(f"_digits({literal(name)})", digits), (self._column(name), floats)]

    def _is_plain(self, name: str, values: Collection[Any]) -> bool:
        dtype = self._features[name].dtype
        return not dtype.is_numeric() or numbers.floats_suffice(values, dtype)

    def _column(self, name: str) -> str:
        if name not in self._columns:
            self._columns[name] = self._names.new(name.lower(), "column")
            self.variables += lay_out(_reading(self._features[name]), 1, f"{self._columns[name]} = ")
        return self._columns[name]

    def _cut(self, name: str, cut: Number) -> str:
        """As the rule shows it."""
        if (whole := numbers.whole_below_half(self._features[name], cut)) is not None:
            self.has_halves = True
            return f"{whole} + 0.5"
        return self._value(name, cut).removesuffix(".0")

    def _value(self, name: str, value: Any) -> str:
        dtype = self._features[name].dtype
        if not dtype.is_temporal():
            return literal(float(value) if dtype.is_numeric() else value)
        if (dtype, value) not in self._times:
            shown = value_text(value, dtype)
            words = f"{dtype.base_type()} {'minus ' * shown.startswith('-')}{shown}"
            self._times[dtype, value] = self._constant(words, f"{value:_}")
        return self._times[dtype, value]

    def _constant(self, words: str, code: Code) -> str:
        name = self._names.new(words.upper(), "CONSTANT")
        self.constants += lay_out(code, before=f"{name} = ")
        return name


def _reading(feature: Feature) -> Code:
    name, dtype = literal(feature.name), feature.dtype
    if dtype.is_numeric() or is_text(dtype):
        return Brackets("_text(" if is_text(dtype) else "_number(", [name])
    if isinstance(dtype, pl.Datetime | pl.Duration):
        zone = literal("*") if getattr(dtype, "time_zone", None) else None
        dtypes = f"lambda unit: cs.datetime(unit, {zone})" if dtype == pl.Datetime else "cs.duration"
        no_category = ["between=-(2**63)"] if feature.kind == "nominal" else []
        return Brackets("_ticks(", [name, dtypes, literal(dtype.time_unit), *no_category])
    column = f"_column({name}, cs.by_dtype(pl.{dtype}))"
    return f"{column}.cast(pl.Boolean)" if dtype == pl.Boolean else f"{column}.to_physical().cast(pl.Int64)"


def _digits(value: Number) -> str:
    """As the generated `_digits` writes it."""
    text = f"{numbers.spelled(value):zf}"
    return text.rstrip("0").removesuffix(".") if "." in text else text
