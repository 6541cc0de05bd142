"""The tree as a nested when/then on the user's own columns. Every row meets every test, so time follows the leaves.

It is first laid out as if / else-if / else chains, which Python and SQL are written from too. A node's largest branch
comes last and continues its chain, so chains nest only log2(leaves) deep, and recursion over them is safe.

A comparison is null for a null, and NaN is above every number, so `x <= cut` is never true for a missing value.
"""

import math
import operator
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

import polars as pl
import polars.selectors as cs

from pltree.columns import column, is_text
from pltree.export import exact
from pltree.tree.conditions import Categories, Condition, Interval, branch_condition
from pltree.tree.model import Feature, Model, Node
from pltree.tree.values import DECIMAL_DIGITS, Number

# Polars plans a when/then chain in quadratic time, so a long one is cut into pieces that `coalesce` joins.
LINKS_PER_PIECE = 32
NAN = pl.lit(math.nan, pl.Float32)  # in Polars it equals itself, and unlike `is_nan` that works on Decimals too
Comparison = Callable[[pl.Expr, Any], pl.Expr]


@dataclass(frozen=True, slots=True)
class Link:
    """One branch of a node. The rows that meet its test, and no earlier link's, go on to `then`."""

    node: int
    test: Condition
    then: "Chain"
    meets_missing: bool  # False if a split further up has sent the feature's missing values another way


@dataclass(frozen=True, slots=True)
class Chain:
    links: tuple[Link, ...]
    otherwise: Node


def to_chain(model: Model, stop_at: Container[int] = (), top: Node | None = None) -> Chain:
    """The whole tree, or the part from `top` down to the nodes in `stop_at`."""
    sizes: dict[int, int] = {}
    for node in reversed(model.nodes):
        sizes[node.id] = 1 if node.id in stop_at else sum(sizes[child] for child in node.children) or 1

    def chain(node: Node, present: frozenset[str]) -> Chain:
        links: list[Link] = []
        while (split := node.split) and node.id not in stop_at:
            below = [present if at == split.missing else present | {split.feature} for at in range(len(node.children))]
            last = max(reversed(range(len(node.children))), key=[sizes[child] for child in node.children].__getitem__)
            for at, child in enumerate(node.children):
                if at != last:
                    then = chain(model.node[child], below[at])
                    links.append(Link(node.id, branch_condition(split, at), then, split.feature not in present))
            node, present = model.node[node.children[last]], below[last]
        return Chain(tuple(links), node)

    return chain(top or model.root, frozenset())


class Question(NamedTuple):
    """A condition for `when`. A row that gives null counts as false, so some tests are shorter the other way round."""

    condition: pl.Expr
    opposite: bool = False  # the rows that take the branch are those for which the condition is not true


def when_then(
    model: Model, answers: Mapping[int, pl.Expr], ask: Callable[[Feature, Link], Question], top: Node | None = None
) -> pl.Expr:
    """The answer of the first node that has one, on the row's path from `top` or the root."""

    def nest(chain: Chain) -> pl.Expr:
        pieces, rest = [], answers[chain.otherwise.id]
        for start in reversed(range(0, len(chain.links), LINKS_PER_PIECE)):
            for link in reversed(chain.links[start : start + LINKS_PER_PIECE]):
                condition, opposite = ask(model.feature[link.test.feature], link)
                yes, no = (rest, nest(link.then)) if opposite else (nest(link.then), rest)
                rest = pl.when(condition).then(yes).otherwise(no)
            pieces.append(rest)
            rest = pl.lit(None)
        return pl.coalesce(reversed(pieces)) if len(pieces) > 1 else next(iter(pieces), rest)

    return nest(to_chain(model, answers, top))


def literals(values: pl.Series) -> list[pl.Expr]:
    """Each test copies its rows' answers, so these take the narrowest dtype that prints as the values do."""
    if values.dtype.base_type() in (pl.String, pl.Categorical):
        values = values.cast(pl.String).cast(pl.Enum(values.cast(pl.String).unique(maintain_order=True)))
    elif values.dtype.is_integer() or values.dtype.is_temporal():
        values = values.to_physical().shrink_dtype()
    return [pl.lit(value, values.dtype) for value in values]


def question(feature: Feature, link: Link) -> Question:
    """A branch's test as a person would write it, and exact for any dtype that may arrive."""
    if isinstance(link.test, Interval):
        return _within(feature, link.test, link.meets_missing)
    return _among(feature, link.test, link.meets_missing)


def _within(feature: Feature, test: Interval, meets_missing: bool) -> Question:
    def at_most(cut: Number) -> pl.Expr:
        return _compare(feature, operator.le, cut)

    def above(cut: Number) -> pl.Expr:
        greater = _compare(feature, operator.gt, cut)
        return greater & (column(feature.name) != NAN) if feature.dtype.is_numeric() else greater

    low, high, takes_missing = test.low, test.high, test.missing and meets_missing
    if low is not None and high is not None:
        if takes_missing:
            return Question(at_most(low) | above(high), opposite=True)
        return Question(_compare(feature, operator.gt, low) & at_most(high))
    if high is not None:
        return Question(above(high), opposite=True) if takes_missing else Question(at_most(high))
    if low is not None:
        return Question(at_most(low), opposite=True) if takes_missing or not meets_missing else Question(above(low))
    return Question(_is_missing(feature), opposite=not test.empty)


def _among(feature: Feature, test: Categories, meets_missing: bool) -> Question:
    if not test.values:
        return Question(_is_missing(feature) & (test.missing != test.negated), opposite=test.negated)
    listed = _is_in(feature, sorted(test.values))
    if meets_missing and test.missing != test.negated:
        listed |= _is_missing(feature)
    return Question(listed, opposite=test.negated)


def _is_missing(feature: Feature) -> pl.Expr:
    values = column(feature.name)
    return values.is_null() | (values == NAN) if feature.dtype.is_numeric() else values.is_null()


def _compare(feature: Feature, compare: Comparison, cut: Number) -> pl.Expr:
    """Polars would round a Decimal, a huge integer or another unit of time, so these get a comparison of their own."""
    name, dtype = feature.name, feature.dtype
    if dtype.is_temporal():
        special = [
            compare(exact.if_dtype(name, other_unit).to_physical(), exact.floor(cut, factor))
            for other_unit, _, factor in exact.integer_dtypes(dtype)
            if factor != 1
        ]
        values = column(name).cast(dtype, strict=False) if special else column(name)
        usual = compare(values, pl.lit(cut, dtype))
    elif 0 <= cut < 2**32 and cut == int(cut):  # Polars compares a UInt32 exactly with every kind of number
        special, usual = [], compare(column(name), pl.lit(int(cut), pl.UInt32))
    else:
        special = [*_compare_decimals(name, compare, cut), *_compare_integers(name, compare, cut)]
        limit = pl.lit(exact.float_at_most(cut), pl.Float64)  # typed, or a Float32 column would narrow it
        usual = compare(column(name), limit)
    return pl.coalesce(*special, usual) if special else usual


def _compare_decimals(name: str, compare: Comparison, cut: Number) -> list[pl.Expr]:
    if not -(10**DECIMAL_DIGITS) < cut < 10**DECIMAL_DIGITS:
        return []
    number = exact.spelled(cut)
    if -int(number.as_tuple().exponent) > DECIMAL_DIGITS:  # no column is so fine
        number = Decimal(f"{exact.floor(number, 10**DECIMAL_DIGITS)}e-{DECIMAL_DIGITS}")
    # From text, because Polars imports NumPy to convert a Decimal, which would be a quarter of a short command's time.
    literal = pl.lit(f"{number:f}").cast(pl.Decimal(DECIMAL_DIGITS, max(-int(number.as_tuple().exponent), 0)))
    return [compare(exact.if_dtype(name, cs.decimal()), literal)]


def _compare_integers(name: str, compare: Comparison, cut: Number) -> list[pl.Expr]:
    if math.isinf(cut) or abs(float(cut)) < exact.FLOATS_HOLD_INTEGERS_BELOW:
        return []
    whole, ways = exact.floor(cut), []
    for selector, physical, _ in exact.integer_dtypes(pl.Int64()):
        values, room = exact.if_dtype(name, selector).cast(physical), exact.RANGES[physical]
        if whole >= room.start:
            ways.append(compare(values, pl.lit(min(whole, room.stop - 1), physical)))
    return ways


def _is_in(feature: Feature, values: Sequence[Any]) -> pl.Expr:
    name, dtype = feature.name, feature.dtype
    if is_text(dtype) and len(values) > 1:
        return column(name).cast(pl.String).is_in(values)  # Polars 1 refuses values that an Enum lacks
    if is_text(dtype) or dtype == pl.Boolean:
        return column(name).eq(values[0]) if len(values) == 1 else column(name).is_not_null()
    if dtype.is_numeric() and all(-(2**53) < value < 2**53 and value == int(value) for value in values):
        whole = column(name).cast(pl.Int64, strict=False)
        return whole.is_in([int(value) for value in values]) & (whole == column(name))
    return exact.read(feature, exact.position_readers(dtype, values)).is_not_null()
