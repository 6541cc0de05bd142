"""The tree as one SQL CASE expression."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

import polars as pl

from pltree.errors import PltreeError, require_choice
from pltree.export import outputs
from pltree.export.chains import Chain, Link, to_chain
from pltree.export.dtypes import is_text
from pltree.export.sql_terms import Terms
from pltree.report.rules import leaf_rules
from pltree.tree.classes import positive_index
from pltree.tree.conditions import Categories, Interval
from pltree.tree.model import Feature, Model
from pltree.tree.values import to_values

Lines = list[str]  # never split from text, since a value may hold a line break

# The options that mean something for each output. Any other is refused, not ignored.
OPTIONS = {
    "prediction": {"positive", "threshold"},
    "probability": {"positive"},
    "quantile": {"quantile"},
    "leaf": set(),
    "rule": set(),
}
ROOM_FOR_THE_QUERY = 1024  # bytes


def to_sql(
    model: Model,
    dialect: str,
    *,
    output: str = "prediction",
    positive: Any = None,
    threshold: float | None = None,
    quantile: float | None = None,
    max_bytes: int | None = None,
) -> str:
    terms = Terms(dialect)
    answers = _answers(model, output, positive=positive, threshold=threshold, quantile=quantile)
    literals = [terms.value(answer, answers.dtype) for answer in to_values(answers)]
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
    return _within_size("\n".join(lines), dialect, max_bytes or terms.dialect.max_bytes)


def _answers(model: Model, output: str, **options: Any) -> pl.Series:
    require_choice("output", output, list(OPTIONS))
    given = {name for name, value in options.items() if value is not None}
    if output == "prediction" and "quantile" in given:
        output = "quantile"
    if idle := sorted(given - OPTIONS[output]):
        fitting = next(other for other, names in OPTIONS.items() if idle[0] in names)
        raise PltreeError(f"{idle[0]}= has no effect on output={output!r}. Leave it out, or use output={fitting!r}.")
    match output:
        case "prediction":
            return outputs.predictions(model, options["positive"], options["threshold"])
        case "probability":
            return outputs.probabilities(model).to_series(positive_index(model, options["positive"]))
        case "quantile":
            return outputs.quantiles(model, options["quantile"])
        case "rule":
            return leaf_rules(model)["rule"]
    return outputs.leaf_ids(model)


def _within_size(sql: str, dialect: str, max_bytes: int | None) -> str:
    if max_bytes and (size := len(sql.encode()) + ROOM_FOR_THE_QUERY) > max_bytes:
        raise PltreeError(
            f"A query with this SQL takes about {size:,} bytes, and {dialect} accepts {max_bytes:,}. Prune the tree, "
            "or raise the server's limit (ClickHouse's max_query_size and max_ast_elements) and give it as max_bytes=."
        )
    return sql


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
        operand, bounds = self._operand(feature), [(">", test.low), ("<=", test.high)]
        return [f"{operand} {sign} {self._terms.cut(feature, cut)}" for sign, cut in bounds if cut is not None]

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
