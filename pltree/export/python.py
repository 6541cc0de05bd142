"""The tree as the source of a module that needs only Polars."""

from collections.abc import Iterator
from decimal import Decimal
from itertools import groupby
from typing import Any

import polars as pl

from pltree.export.chains import LINKS_PER_PIECE, Chain, Link, to_chain
from pltree.export.dtypes import is_text
from pltree.export.outputs import predictions, quantiles
from pltree.export.python_conditions import Conditions
from pltree.export.python_helpers import helpers_for
from pltree.export.source_code import Brackets, Calls, Code, Names, lay_out, literal
from pltree.tree.classes import class_names
from pltree.tree.conditions import Categories
from pltree.tree.model import Model
from pltree.tree.values import Value, to_values

RESERVED = ["pl", "cs", "float", "node", "leaf", "prediction", "probability", "quantile"]
RESERVED += ["PREDICTIONS", "PROBABILITIES", "CLASSES", "QUANTILES", "TARGET"]

HEADER = '''"""A decision tree as Polars expressions, written by pltree. It needs only Polars.

Score a frame with `frame.with_columns(prediction())`.
"""

import polars as pl'''

PATTERN_GUARD = """if [int(part) for part in pl.__version__.split(".")[:2]] < [1, 44]:
    raise ImportError("Upgrade Polars: this one reads a column's name as a pattern.")"""

PROBABILITY = '''def probability() -> pl.Expr:
    """A struct with the probability of each class."""
    schema = dict.fromkeys(CLASSES, pl.Float64)
    table = pl.DataFrame(list(PROBABILITIES.values()), schema, orient="row").to_struct()
    return leaf().replace_strict(list(PROBABILITIES), table).alias("probability")'''

NO_PROBABILITY = """def probability() -> pl.Expr:
    raise ValueError("A regression tree has no probabilities. Use prediction().")"""

QUANTILE = '''def quantile(level: float) -> pl.Expr:
    """The leaf's quantile at one of the levels in `QUANTILES`."""
    if level not in QUANTILES:
        raise ValueError(f"This tree keeps the quantiles {list(QUANTILES)}.")
    values = leaf().replace_strict(QUANTILES[level], return_dtype=pl.Float64)
    return values.alias(f"quantile_{level}")'''

ABOUT_HALVES = "A cut such as `22 + 0.5` is the rule's 22. The half matters only for floats."


def to_python(model: Model, *, positive: Any = None, threshold: float | None = None) -> str:
    answers = predictions(model, positive, threshold)
    conditions = Conditions(model, Names(RESERVED))
    classifies = model.target.task == "classification"
    functions = [
        _prediction(model, answers.dtype),
        PROBABILITY if classifies else NO_PROBABILITY,
        *[QUANTILE] * bool(model.target.quantiles),
        _leaf(model, conditions),
    ]
    helpers = helpers_for(functions[-1])

    opening = [HEADER + ("\nfrom polars import selectors as cs" if helpers else "")]
    if any(feature.name.startswith("^") and feature.name.endswith("$") for feature in model.used_features):
        opening.append(PATTERN_GUARD)
    opening.append(f"TARGET = {literal(model.target.name)}")
    tables = [*conditions.constants, *[""] * bool(conditions.constants), *_tables(model, answers)]
    return "\n\n\n".join(["\n\n".join(opening), *functions, *helpers, "\n".join(tables)]) + "\n"


def _prediction(model: Model, dtype: pl.DataType) -> str:
    """Values that Python cannot write as they are go through a plainer dtype."""
    plain = pl.Int64 if dtype.is_temporal() else pl.String if is_text(dtype) or dtype.is_decimal() else dtype
    lines = [
        "def prediction() -> pl.Expr:",
        *['    """The expected count for one unit of exposure."""'] * (model.training.exposure is not None),
        f"    values = leaf().replace_strict(PREDICTIONS, return_dtype=pl.{plain})",
    ]
    if plain != dtype:
        lines += lay_out(Brackets("values.cast(", [_dtype(dtype)]), 1, "values = ")
    return "\n".join([*lines, '    return values.alias("prediction")'])


def _dtype(dtype: pl.DataType) -> Code:
    match dtype:
        case pl.Enum():
            return Brackets("pl.Enum(", [Brackets("[", [literal(level) for level in dtype.categories], "]")])
        case pl.Datetime():
            return f"pl.Datetime({literal(dtype.time_unit)}, {literal(dtype.time_zone)})"
        case pl.Duration():
            return f"pl.Duration({literal(dtype.time_unit)})"
    return f"pl.{dtype if dtype.is_decimal() else dtype.base_type()}"


def _tables(model: Model, answers: pl.Series) -> Iterator[str]:
    ids = [leaf.id for leaf in model.leaves]
    entries = _by_leaf(ids, answers)
    yield from lay_out(Brackets("{", entries, "}"), before="PREDICTIONS = ")
    if model.target.task == "classification":
        yield ""
        yield from lay_out(Brackets("[", [literal(name) for name in class_names(model)], "]"), before="CLASSES = ")
        entries = [Brackets(f"{leaf.id}: [", [literal(x) for x in leaf.estimate], "]") for leaf in model.leaves]
        yield from lay_out(Brackets("{", entries, "}"), before="PROBABILITIES = ")
    if levels := model.target.quantiles:
        yield ""
        entries = [Brackets(f"{level}: {{", _by_leaf(ids, quantiles(model, level)), "}") for level in levels]
        yield from lay_out(Brackets("{", entries, "}"), before="QUANTILES = ")


def _by_leaf(ids: list[int], answers: pl.Series) -> list[Code]:
    texts = (literal(f"{answer:f}" if isinstance(answer, Decimal) else answer) for answer in to_values(answers))
    return [f"{leaf}: {text}" for leaf, text in zip(ids, texts, strict=True)]


def _leaf(model: Model, conditions: Conditions) -> str:
    chain = to_chain(model)
    # A literal alone would select a single row.
    route = _route(chain, conditions) if chain.links else f"pl.int_range(pl.len()) * 0 + {chain.otherwise.id}"
    return "\n".join(
        [
            "def leaf() -> pl.Expr:",
            '    """The id of the row\'s leaf. Each test\'s `fill_null` answers for a missing value."""',
            *conditions.variables,
            *[f"    # {ABOUT_HALVES}"] * conditions.has_halves,
            *lay_out(route, 1, "node = "),
            '    return node.cast(pl.Int64).alias("leaf")',
        ]
    )


def _route(chain: Chain, conditions: Conditions) -> Code:
    """The pieces of a long chain give null for the rows that they leave to later pieces."""
    pieces: list[Code] = []
    calls: list[Brackets] = []
    for _, of_node in groupby(chain.links, lambda link: link.node):
        links = list(of_node)
        if len(links) > LINKS_PER_PIECE and (results := {x: leaf for link in links for x, leaf in _entries(link)}):
            pieces += [*([Calls(calls)] if calls else []), conditions.look_up(links[0].test.feature, results)]
            calls, links = [], [link for link in links if not _entries(link)]
        for link in links:
            if len(calls) == 2 * LINKS_PER_PIECE:
                pieces.append(Calls(calls))
                calls = []
            calls.append(Brackets(".when(" if calls else "pl.when(", [conditions.test(link.test)]))
            calls.append(Brackets(".then(", [_route(link.then, conditions)]))
    otherwise = str(chain.otherwise.id)
    last = Calls([*calls, Brackets(".otherwise(", [otherwise])]) if calls else otherwise
    return Brackets("pl.coalesce(", [*pieces, last]) if pieces else last


def _entries(link: Link) -> list[tuple[Value, int]]:
    """Pairs of a value and its leaf, if they say all that the link does."""
    test = link.test
    if not isinstance(test, Categories) or test.negated or test.missing or link.then.links:
        return []
    return [(value, link.then.otherwise.id) for value in sorted(test.values)]
