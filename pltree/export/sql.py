"""The tree as one SQL CASE expression. What a dialect cannot hold exactly is refused."""

import datetime as dt
import math
import re
import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from itertools import groupby
from typing import Any, NoReturn

import polars as pl

from pltree.columns import is_text
from pltree.errors import PltreeError, import_extra, require_choice
from pltree.export import expression
from pltree.export.dialects import DIALECTS
from pltree.export.exact import FLOATS_HOLD_INTEGERS_BELOW, float_at_most, floats_suffice, floor, whole_below_half
from pltree.export.nested import Chain, Link, to_chain
from pltree.report.rules import BETWEEN_REASONS, TOP_REASONS, leaf_reasons, leaf_rules
from pltree.tree.classes import positive_index
from pltree.tree.conditions import Categories, Interval
from pltree.tree.model import Feature, Model
from pltree.tree.values import TICKS_PER_SECOND, Number, Value, to_values
from pltree.tree.wording import Wording

EPOCH = dt.datetime(1970, 1, 1)
SMALL = 2**20  # every kind of number has room for the halves below this
ROOM_FOR_THE_QUERY = 1024  # bytes
Lines = list[str]  # never split from text, since a value may hold a line break
# The options that mean something for each output. Any other is refused, not ignored.
OPTIONS = {
    "prediction": {"positive", "threshold"},
    "probability": {"positive"},
    "quantile": {"quantile"},
    "leaf": set(),
    "rule": set(),
    "reasons": {"positive", "top"},
}


def to_sql(model: Model, dialect: str, output: str, options: dict[str, Any], max_bytes: int | None) -> str:
    terms = Terms(dialect)
    answers = _answers(model, output, options)
    blank = {"": "NULL"} if (output, dialect) == ("reasons", "oracle") else {}  # which has no empty text
    literals = [blank.get(str(answer)) or terms.value(answer, answers.dtype) for answer in to_values(answers)]
    writer = _Writer(model, terms, {leaf.id: literal for leaf, literal in zip(model.leaves, literals, strict=True)})

    lines = writer.case(to_chain(model), depth=1)
    if len(lines) == 1:
        lines = ["CASE", f"  WHEN 1 = 1 THEN {lines[0]}", f"  ELSE {lines[0]}", "END"]
    if answers.dtype.is_float():  # one double makes the whole CASE a double, and not a DECIMAL
        lines[-2] = f"  ELSE {terms.as_double(lines[-2].removeprefix('  ELSE '))}"
    if model.training.exposure is not None and output == "prediction":
        lines[-1] += " /* For one unit of exposure. */"
    if not terms.dialect.executed:
        lines[-1] += f" /* Generated for {dialect}, and not executed there by pltree's tests. */"
    sql, limit = "\n".join(lines), max_bytes or terms.dialect.max_bytes
    if limit and (size := len(sql.encode()) + ROOM_FOR_THE_QUERY) > limit:
        raise PltreeError(
            f"A query with this SQL takes about {size:,} bytes, and {dialect} accepts {limit:,}. Prune the tree, "
            "or if the server's limit has been raised, give it as max_bytes=."
        )
    return sql


def _answers(model: Model, output: str, options: dict[str, Any]) -> pl.Series:
    require_choice("output", output, list(OPTIONS))
    given = {name for name, value in options.items() if value is not None}
    if output == "prediction" and "quantile" in given:
        output = "quantile"
    if idle := sorted(given - OPTIONS[output]):
        fitting = next(other for other, names in OPTIONS.items() if idle[0] in names)
        raise PltreeError(f"{idle[0]}= has no effect on output={output!r}. Leave it out, or use output={fitting!r}.")
    match output:
        case "prediction":
            return expression.predictions(model, options["positive"], options["threshold"])
        case "probability":
            return expression.probabilities(model).to_series(positive_index(model, options["positive"]))
        case "quantile":
            return expression.quantiles(model, options["quantile"])
        case "rule":
            return leaf_rules(model)["rule"]
        case "reasons":
            top = TOP_REASONS if options["top"] is None else options["top"]
            return leaf_reasons(Wording(model), top, options["positive"]).list.join(BETWEEN_REASONS)
    return expression.leaf_ids(model)


class Terms:
    """Columns and values in one dialect."""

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
        if cut == int(cut) and abs(int(cut)) < FLOATS_HOLD_INTEGERS_BELOW:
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
        if (longest := self.dialect.longest_text) and len(text.encode()) > longest:
            self.refuse(f"text of over {longest:,} bytes, as in {text[:40]!r},", 'For rules, join on output="leaf"')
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


class _Writer:
    def __init__(self, model: Model, terms: Terms, answers: dict[int, str]) -> None:
        self._model, self._terms, self._answers = model, terms, answers
        self._columns = {feature.name: terms.column(feature.name) for feature in model.used_features}
        spelling = terms.stored_name if terms.dialect.case_in_names else str.lower
        spellings = Counter(spelling(feature.name) for feature in model.features)
        for name in self._columns:
            if spellings[spelling(name)] > 1:
                terms.refuse(f"names that differ only in case, such as {name!r},", "Rename them and fit again")

    def case(self, chain: Chain, depth: int) -> Lines:
        """A CASE, or a value alone if all the leaves agree."""
        otherwise = self._answers[chain.otherwise.id]
        arms = [(link, self.case(link.then, depth + 1)) for link in chain.links]
        while arms and arms[-1][1] == [otherwise]:
            arms.pop()
        if not arms:
            return [otherwise]
        if depth > (deepest := self._terms.dialect.deepest_case):
            self._terms.refuse(f"a CASE nested more than {deepest} deep", "Prune the tree")
        lines = ["CASE"]
        for link, (first, *rest) in _merged(arms):
            lines += [f"  WHEN {self._condition(link)} THEN {first}", *(f"  {line}" for line in rest)]
        return [*lines, f"  ELSE {otherwise}", "END"]

    def _condition(self, link: Link) -> str:
        """A comparison with NULL is never true, but one with NaN may be."""
        test, feature = link.test, self._model.feature[link.test.feature]
        column, template = self._columns[feature.name], self._terms.dialect.is_nan
        is_nan = template.format(column) if template and feature.dtype.is_numeric() else None

        if isinstance(test, Interval):
            parts, nothing, open_ended = self._bounds(feature, test), test.empty, test.high is None
        else:
            parts, open_ended = self._membership(feature, test), test.negated
            nothing = not test.values and not test.negated
        present = [] if nothing else parts or [f"{column} IS NOT NULL"]
        if present and open_ended and is_nan and link.meets_missing and not test.missing:
            present.append(f"NOT {is_nan}")
        ways = [" AND ".join(present), *([f"{column} IS NULL", is_nan] if link.meets_missing and test.missing else [])]
        return " OR ".join(filter(None, ways)) or "1 = 0"

    def _bounds(self, feature: Feature, test: Interval) -> list[str]:
        bounds = []
        for cut, sign, sign_for_next in ((test.low, ">", ">="), (test.high, "<=", "<")):
            if cut is not None and getattr(feature.dtype, "time_unit", None) == "ns" and int(cut) % 1000 == 999:
                cut, sign = cut + 1, sign_for_next  # the same test, in the microseconds that every engine has
            if cut is not None:
                bounds.append(f"{self._operand(feature)} {sign} {self._terms.cut(feature, cut)}")
        return bounds

    def _membership(self, feature: Feature, test: Categories) -> list[str]:
        values: list[Any] = sorted(test.values)
        dialect, operand = self._terms.dialect, self._operand(feature)
        if not values:
            return []
        if len(values) > (dialect.longest_list or len(values)):
            self._terms.refuse(f"a list of {len(values):,} values of {feature.name!r}")
        if is_text(feature.dtype) and dialect.pads_text:
            operand, values = f"{operand} + '|'", [f"{value}|" for value in values]
        literals = [self._terms.category(value, feature.dtype) for value in values]
        if len(values) > 1 and (dialect.lists_times or feature.dtype != pl.Time):
            return [f"{operand} {'NOT IN' if test.negated else 'IN'} ({', '.join(literals)})"]
        if test.negated:
            return [f"{operand} <> {literal}" for literal in literals]
        return [" OR ".join(f"{operand} = {literal}" for literal in literals)]

    def _operand(self, feature: Feature) -> str:
        kind = pl.String if is_text(feature.dtype) else feature.dtype.base_type()
        return self._terms.dialect.operands.get(kind, "{}").format(self._columns[feature.name])


def _merged(arms: list[tuple[Link, Lines]]) -> Iterator[tuple[Link, Lines]]:
    """Join the branches of a multiway split that lead to the same answer, so that a wide split is a few lists."""
    for _, of_node in groupby(arms, lambda arm: arm[0].node):
        alike: dict[tuple[str, ...], list[Categories]] = {}
        for link, lines in of_node:
            if isinstance(link.test, Categories) and not link.test.negated:
                alike.setdefault(tuple(lines), []).append(link.test)
            else:
                yield link, lines
        for answer, tests in alike.items():
            values = frozenset(value for test in tests for value in test.values)
            joined = replace(tests[0], values=values, missing=any(test.missing for test in tests))
            yield replace(link, test=joined), list(answer)
