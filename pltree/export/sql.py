"""The tree as one SQL CASE expression."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from itertools import groupby
from typing import Any

import polars as pl

from pltree.errors import PltreeError, require_choice
from pltree.export.chains import Chain, Link, to_chain
from pltree.export.dtypes import is_text
from pltree.export.outputs import leaf_ids, predictions, probabilities
from pltree.export.sql_terms import Terms
from pltree.tree.classes import positive_index
from pltree.tree.conditions import Categories, Condition, Interval
from pltree.tree.model import Model
from pltree.tree.values import DECIMAL_DIGITS, Number, to_values

Lines = list[str]  # never split from text, since a value may hold a line break


def to_sql(
    model: Model, dialect: str, *, output: str = "prediction", positive: Any = None, threshold: float | None = None
) -> str:
    terms = Terms(dialect)
    answers = _answers(model, output, positive, threshold)
    literals = [terms.value(answer, answers.dtype) for answer in to_values(answers)]
    writer = _Writer(model, terms, {leaf.id: literal for leaf, literal in zip(model.leaves, literals, strict=True)})

    lines = writer.case(to_chain(model), depth=1)
    if len(lines) == 1:
        lines = ["CASE", f"  WHEN 1 = 1 THEN {lines[0]}", f"  ELSE {lines[0]}", "END"]
    if answers.dtype.is_float():  # one double makes the whole CASE a double, and not a DECIMAL
        lines[-2] = f"  ELSE {terms.as_double(lines[-2].removeprefix('  ELSE '))}"
    if not terms.dialect.executed:
        lines[-1] += f" /* Generated for {dialect}, and not executed there by pltree's tests. */"
    return "\n".join(lines)


def _answers(model: Model, output: str, positive: Any, threshold: float | None) -> pl.Series:
    require_choice("output", output, ["prediction", "probability", "leaf"])
    if output == "prediction":
        return predictions(model, positive, threshold)
    if threshold is not None or (output == "leaf" and positive is not None):
        unused = "positive" if threshold is None else "threshold"
        raise PltreeError(f'{unused}= has no effect on output={output!r}. Leave it out, or use output="prediction".')
    return leaf_ids(model) if output == "leaf" else probabilities(model).to_series(positive_index(model, positive))


class _Writer:
    def __init__(self, model: Model, terms: Terms, answers: dict[int, str]) -> None:
        self._model, self._terms, self._answers = model, terms, answers
        self._columns = {feature.name: terms.column(feature.name) for feature in model.used_features}
        spellings = Counter(feature.name.lower() for feature in model.features)
        for name in self._columns:
            if spellings[name.lower()] > 1 and not terms.dialect.case_in_names:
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
        for test, (first, *rest) in _merged(arms):
            lines += [f"  WHEN {self._condition(test)} THEN {first}", *(f"  {line}" for line in rest)]
        return [*lines, f"  ELSE {otherwise}", "END"]

    def _condition(self, test: Condition) -> str:
        """A comparison with NULL is never true, but one with NaN may be."""
        column, dtype = self._columns[test.feature], self._model.feature[test.feature].dtype
        template = self._terms.dialect.is_nan
        is_nan = template.format(column) if template and dtype.is_numeric() else None

        if isinstance(test, Interval):
            parts, nothing, open_ended = self._bounds(column, dtype, test), test.empty, test.high is None
        else:
            parts, open_ended = self._membership(column, dtype, test), test.negated
            nothing = not test.values and not test.negated
        present = [] if nothing else parts or [f"{column} IS NOT NULL"]
        if present and open_ended and is_nan and not test.missing:
            present.append(f"NOT {is_nan}")
        ways = [" AND ".join(present), *([f"{column} IS NULL", is_nan] if test.missing else [])]
        return " OR ".join(filter(None, ways)) or "1 = 0"

    def _bounds(self, column: str, dtype: pl.DataType, test: Interval) -> list[str]:
        bounds = [(">", test.low), ("<=", test.high)]
        return [
            self._compare(self._operand(column, dtype), sign, cut, dtype) for sign, cut in bounds if cut is not None
        ]

    def _compare(self, operand: str, sign: str, cut: Number, dtype: pl.DataType) -> str:
        comparison, attempt = f"{operand} {sign} {self._terms.value(cut, dtype)}", self._terms.dialect.attempt
        # The largest values of the widest Decimal have no room for a cut's extra digit. They are far from the cut.
        places = -int(Decimal(cut).as_tuple().exponent) if dtype.is_decimal() else 0
        if attempt and isinstance(dtype, pl.Decimal) and dtype.precision == DECIMAL_DIGITS and places > dtype.scale:
            return f"COALESCE({attempt.format(comparison)}, {operand} {sign} 0)"
        return comparison

    def _membership(self, column: str, dtype: pl.DataType, test: Categories) -> list[str]:
        values: list[Any] = sorted(test.values)
        dialect, operand = self._terms.dialect, self._operand(column, dtype)
        if not values:
            return []
        if len(values) > (dialect.longest_list or len(values)):
            self._terms.refuse(f"a list of {len(values):,} values of {test.feature!r}")
        if is_text(dtype) and dialect.pads_text:
            operand, values = f"{operand} + '|'", [f"{value}|" for value in values]
        listed = ", ".join(self._terms.value(value, dtype) for value in values)
        if len(values) == 1:
            return [f"{operand} {'<>' if test.negated else '='} {listed}"]
        return [f"{operand} {'NOT IN' if test.negated else 'IN'} ({listed})"]

    def _operand(self, column: str, dtype: pl.DataType) -> str:
        kind = pl.String if is_text(dtype) else dtype.base_type()
        return self._terms.dialect.operands.get(kind, "{}").format(column)


def _merged(arms: list[tuple[Link, Lines]]) -> Iterator[tuple[Condition, Lines]]:
    """Join the branches of a multiway split that lead to the same answer, so that a wide split is a few lists."""
    for _, of_node in groupby(arms, lambda arm: arm[0].node):
        alike: dict[tuple[str, ...], list[Categories]] = {}
        for link, lines in of_node:
            if isinstance(link.test, Categories) and not link.test.negated:
                alike.setdefault(tuple(lines), []).append(link.test)
            else:
                yield link.test, lines
        for answer, tests in alike.items():
            values = frozenset(value for test in tests for value in test.values)
            yield replace(tests[0], values=values, missing=any(test.missing for test in tests)), list(answer)
