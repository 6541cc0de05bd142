"""The tree as the source of a module that needs only Polars, laid out as Ruff would.

No test in it is ever null, since some versions of Polars mishandle that.
"""

import keyword
import math
import re
import textwrap
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from decimal import Decimal
from itertools import groupby
from typing import Any

import polars as pl

from pltree.columns import is_text
from pltree.export import exact
from pltree.export.expression import predictions, quantiles
from pltree.export.nested import LINKS_PER_PIECE, Chain, Link, to_chain
from pltree.tree.classes import class_names
from pltree.tree.conditions import Categories, Condition, Interval
from pltree.tree.model import Feature, Model
from pltree.tree.values import Number, Value, to_values, value_text

WIDTH = 88
INDENT = "    "
LONGEST_INLINE_LIST = 24  # characters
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


def _bracketed(opening: str, items: list[str], closing: str = ")", level: int = 0) -> str:
    """A call, list or dict: on one line if that fits at this level of indentation, else with a line for each item."""
    if _fits(line := opening + ", ".join(items) + closing, level):
        return line
    comma = "" if len(items) == 1 and closing == ")" else ","
    return "\n".join([opening, *(textwrap.indent(item + comma, INDENT) for item in items), closing])


def _chained(calls: list[str], level: int) -> str:
    """Method calls: on one line if that fits, else with a line for each."""
    return line if _fits(line := "".join(calls), level) else "\n".join(calls)


def _fits(code: str, level: int) -> bool:
    return len(INDENT * level + code) <= WIDTH and "\n" not in code


def literal(value: object) -> str:
    if isinstance(value, float) and math.isinf(value):
        return f'float("{value}")'
    text = repr(value)
    if isinstance(value, str):
        return text if '"' in value else f'"{text[1:-1]}"'
    return text.replace("e+", "e")


class Names:
    """Hands out identifiers that resemble any text, each of them once."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._uses = dict.fromkeys([*reserved, *keyword.kwlist], 1)

    def new(self, text: str, fallback: str) -> str:
        words = re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", text))[:40].strip("_")
        stem = next(name for name in (words, f"{fallback}_{words}".rstrip("_"), fallback) if name.isidentifier())
        name = stem
        while name in self._uses:
            self._uses[stem] += 1
            name = f"{stem}_{self._uses[stem]}"
        self._uses[name] = 1
        return name


def helpers_for(source: str) -> list[str]:
    """Each helper calls only later ones, so one pass finds all that are needed."""
    needed = []
    for name, helper in HELPERS.items():
        if f"{name}(" in source:
            needed.append(helper.strip())
            source += helper
    return needed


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

    def look_up(self, name: str, results: Mapping[Any, int], level: int) -> list[str]:
        """Operands of a `coalesce`, which give the result for each row's value, or null."""
        ways = []
        for column, spelled in self._spellings(name, results):
            entries = [f"{text}: {results[value]}" for value, text in spelled.items()]
            table = self._constant(f"{self._column(name)}_leaves", "{", entries, "}")
            options = [table, "default=None", "return_dtype=pl.Int64"]
            ways.append(_bracketed(f"{column}.replace_strict(", options, level=level))
        return ways

    def _within(self, test: Interval) -> str:
        bounds = [
            self._bound(test.feature, *side) for side in ((">", test.low), ("<=", test.high)) if side[1] is not None
        ]
        return f"({' & '.join(bounds)})" if len(bounds) == 2 else "".join(bounds)

    def _bound(self, name: str, sign: str, cut: Any) -> str:
        if self._is_plain(name, [cut]) or not -(2**127) <= cut < 2**128:
            return f"({self._column(name)} {sign} {self._cut(name, cut)})"
        whole = exact.floor(cut)
        integer = str(whole) if whole < 2**127 else f"pl.lit({whole}, pl.UInt128)"
        forms = [literal(name), integer, literal(f"{exact.spelled(cut):f}"), literal(exact.float_at_most(cut))]
        return f"_at_most({', '.join(forms)}){'.not_()' if sign == '>' else ''}"

    def _among(self, test: Categories) -> str:
        if not test.values:
            return ""
        ways = []
        equals, negation = ("!=", ".not_()") if test.negated else ("==", "")
        for column, spelled in self._spellings(test.feature, sorted(test.values)):
            texts = list(spelled.values())
            if len(texts) == 1:
                ways.append(f"({column} {equals} {texts[0]})")
                continue
            if len(group := f"[{', '.join(texts)}]") > LONGEST_INLINE_LIST:
                group = self._constant(f"{self._column(test.feature)}_group", "[", texts, "]")
            ways.append(f"{column}.is_in({group}){negation}")
        return ways[0] if len(ways) == 1 else f"pl.coalesce({', '.join(ways)})"

    def _spellings(self, name: str, values: Collection[Any]) -> list[tuple[str, dict[Any, str]]]:
        """Forms of a column, of which the first that is not null counts, each with the values in that form."""
        if self._is_plain(name, values):
            return [(self._column(name), {value: self._value(name, value) for value in values})]
        digits = {value: literal(_digits(value)) for value in values if abs(value) < 2**128}
        floats = {value: literal(float(value)) for value in values if exact.is_float(value)}
        return [(f"_digits({literal(name)})", digits), (f"_floats({literal(name)}, {self._column(name)})", floats)]

    def _is_plain(self, name: str, values: Collection[Any]) -> bool:
        dtype = self._features[name].dtype
        return not dtype.is_numeric() or exact.floats_suffice(values, dtype)

    def _column(self, name: str) -> str:
        if name not in self._columns:
            self._columns[name] = self._names.new(name.lower(), "column")
            self.variables.append(_reading(self._columns[name], self._features[name]))
        return self._columns[name]

    def _cut(self, name: str, cut: Number) -> str:
        """As the rule shows it."""
        if (whole := exact.whole_below_half(self._features[name], cut)) is not None:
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
            self._times[dtype, value] = self._constant(words, "", [f"{value:_}"], "")
        return self._times[dtype, value]

    def _constant(self, words: str, opening: str, items: list[str], closing: str) -> str:
        name = self._names.new(words.upper(), "CONSTANT")
        self.constants.append(_bracketed(f"{name} = {opening}", items, closing))
        return name


def _reading(variable: str, feature: Feature) -> str:
    """The statement that reads a feature's column into a variable."""
    name, dtype = literal(feature.name), feature.dtype
    if dtype.is_numeric() or is_text(dtype):
        return _bracketed(f"{variable} = {'_text' if is_text(dtype) else '_number'}(", [name], level=1)
    if isinstance(dtype, pl.Datetime | pl.Duration):
        zone = literal("*") if getattr(dtype, "time_zone", None) else None
        dtypes = f"lambda unit: cs.datetime(unit, {zone})" if dtype == pl.Datetime else "cs.duration"
        no_category = ["between=-(2**63)"] if feature.kind == "nominal" else []
        return _bracketed(f"{variable} = _ticks(", [name, dtypes, literal(dtype.time_unit), *no_category], level=1)
    column = f"{variable} = _column({name}, cs.by_dtype(pl.{dtype}))"
    return f"{column}.cast(pl.Boolean)" if dtype == pl.Boolean else f"{column}.to_physical().cast(pl.Int64)"


def _digits(value: Number) -> str:
    """As the generated `_digits` writes it."""
    text = f"{exact.spelled(value):zf}"
    return text.rstrip("0").removesuffix(".") if "." in text else text


def _prediction(model: Model, dtype: pl.DataType) -> str:
    """Values that Python cannot write as they are go through a plainer dtype."""
    plain = pl.Int64 if dtype.is_temporal() else pl.String if is_text(dtype) or dtype.is_decimal() else dtype
    unit = "count" if model.training.criterion == "poisson" else "amount"
    body = [
        *[f'"""The expected {unit} for one unit of exposure."""'] * (model.training.exposure is not None),
        f"values = leaf().replace_strict(PREDICTIONS, return_dtype=pl.{plain})",
        *[_bracketed("values = values.cast(", [_dtype(dtype)], level=1)] * (plain != dtype),
        'return values.alias("prediction")',
    ]
    return _function("prediction", body)


def _function(name: str, body: list[str]) -> str:
    return f"def {name}() -> pl.Expr:\n" + textwrap.indent("\n".join(body), INDENT)


def _dtype(dtype: pl.DataType) -> str:
    match dtype:
        case pl.Enum():
            return _bracketed("pl.Enum([", [literal(level) for level in dtype.categories], "])", level=2)
        case pl.Datetime():
            return f"pl.Datetime({literal(dtype.time_unit)}, {literal(dtype.time_zone)})"
        case pl.Duration():
            return f"pl.Duration({literal(dtype.time_unit)})"
    return f"pl.{dtype if dtype.is_decimal() else dtype.base_type()}"


def _tables(model: Model, answers: pl.Series) -> Iterator[str]:
    yield _bracketed("PREDICTIONS = {", _by_leaf(model, answers), "}")
    if model.target.task == "classification":
        yield ""
        yield _bracketed("CLASSES = [", [literal(name) for name in class_names(model)], "]")
        entries = [_bracketed(f"{leaf.id}: [", [*map(literal, leaf.estimate)], "]", 1) for leaf in model.leaves]
        yield _bracketed("PROBABILITIES = {", entries, "}")
    if levels := model.target.quantiles:
        yield ""
        entries = [_bracketed(f"{level}: {{", _by_leaf(model, quantiles(model, level)), "}", 1) for level in levels]
        yield _bracketed("QUANTILES = {", entries, "}")


def _by_leaf(model: Model, answers: pl.Series) -> list[str]:
    texts = (literal(f"{answer:f}" if isinstance(answer, Decimal) else answer) for answer in to_values(answers))
    return [f"{leaf.id}: {text}" for leaf, text in zip(model.leaves, texts, strict=True)]


def _leaf(model: Model, conditions: Conditions) -> str:
    chain = to_chain(model)
    # A literal alone would select a single row.
    pieces = _pieces(chain, conditions, 2) if chain.links else [f"pl.int_range(pl.len()) * 0 + {chain.otherwise.id}"]
    if len(pieces) > 1 or not _fits(route := f"node = {pieces[0]}", 1):
        route = _bracketed("node = pl.coalesce(" if len(pieces) > 1 else "node = (", pieces, level=1)
    body = [
        '"""The id of the row\'s leaf. Each test\'s `fill_null` answers for a missing value."""',
        *conditions.variables,
        *[f"# {ABOUT_HALVES}"] * conditions.has_halves,
        route,
        'return node.cast(pl.Int64).alias("leaf")',
    ]
    return _function("leaf", body)


def _route(chain: Chain, conditions: Conditions, level: int) -> str:
    pieces = _pieces(chain, conditions, level + (len(chain.links) > LINKS_PER_PIECE))
    return _bracketed("pl.coalesce(", pieces, level=level) if len(pieces) > 1 else pieces[0]


def _pieces(chain: Chain, conditions: Conditions, level: int) -> list[str]:
    """One for a short chain. Those of a long one give null for the rows that they leave to later pieces."""
    pieces: list[str] = []
    calls: list[str] = []
    for _, of_node in groupby(chain.links, lambda link: link.node):
        links = list(of_node)
        if len(links) > LINKS_PER_PIECE and (results := {x: leaf for link in links for x, leaf in _entries(link)}):
            pieces += [_chained(calls, level)] if calls else []
            pieces += conditions.look_up(links[0].test.feature, results, level)
            calls, links = [], [link for link in links if not _entries(link)]
        for link in links:
            if len(calls) == 2 * LINKS_PER_PIECE:
                pieces.append(_chained(calls, level))
                calls = []
            calls.append(_bracketed(".when(" if calls else "pl.when(", [conditions.test(link.test)], level=level))
            calls.append(_bracketed(".then(", [_route(link.then, conditions, level + 1)], level=level))
    last = _chained([*calls, f".otherwise({chain.otherwise.id})"], level) if calls else str(chain.otherwise.id)
    return [*pieces, last]


def _entries(link: Link) -> list[tuple[Value, int]]:
    """Pairs of a value and its leaf, if they say all that the link does."""
    test = link.test
    if not isinstance(test, Categories) or test.negated or test.missing or link.then.links:
        return []
    return [(value, link.then.otherwise.id) for value in sorted(test.values)]


# How a generated module reads its columns, in terms that every Polars from 1.0 on knows. It gets those that it calls.
HELPERS = {
    "_at_most": '''
def _at_most(name, integer, decimal, floating):
    """`<=` past the precision of floats, with the cut given for each kind of number."""
    dtype = pl.Decimal(38, len(decimal.partition(".")[2]))
    return pl.coalesce(
        _if(name, cs.integer()) <= integer,
        _if(name, cs.decimal()) <= pl.lit(decimal).cast(dtype, strict=False),
        _number(name) <= floating,
    )
''',
    "_floats": '''
def _floats(name, numbers):
    """Null for integers and decimals, which as floats might pass for a neighbour."""
    digits = pl.coalesce(_digits(name), pl.lit(None, pl.String))
    return pl.when(digits.is_null()).then(numbers)
''',
    "_number": '''
def _number(name):
    """A column of any numeric dtype as floats, with null for NaN."""
    decimals = _if(name, cs.decimal()).cast(pl.String).cast(pl.Float64)  # rounds once
    numbers = _column(name, cs.numeric()).cast(pl.Float64)
    return pl.coalesce(decimals, numbers).fill_nan(None)
''',
    "_digits": '''
def _digits(name):
    """A column of integers or decimals as text, with no zeros to end a fraction."""
    digits = _if(name, cs.integer() | cs.decimal()).cast(pl.String)
    return digits.str.replace(r"\\.0*$|(\\.[0-9]*[1-9])0*$", "${1}")
''',
    "_text": """
def _text(name):
    dtypes = cs.by_dtype(pl.String, pl.Categorical, pl.Enum)
    return _column(name, dtypes).cast(pl.String)
""",
    "_ticks": '''
def _ticks(name, dtypes, unit, between=None):
    """Times as counts of `unit`. A finer time is rounded up, or becomes `between`."""
    per_second = {"ms": 10**3, "us": 10**6, "ns": 10**9}
    wanted, readings = per_second[unit], []
    for other_unit, given in per_second.items():
        ticks = _if(name, dtypes(other_unit)).to_physical()
        if given < wanted:
            most = (2**63 - 1) // (wanted // given)
            readings.append(ticks.clip(-most, most) * (wanted // given))
        elif given > wanted:
            whole, rest = ticks // (given // wanted), ticks % (given // wanted)
            inexact = whole + 1 if between is None else between
            readings.append(pl.when(rest == 0).then(whole).when(rest > 0).then(inexact))
    as_it_is = _column(name, dtypes(list(per_second))).to_physical().cast(pl.Int64)
    return pl.coalesce(*readings, as_it_is)
''',
    "_column": '''
def _column(name, dtypes):
    """A column, or an error if it has a dtype that the tree would misread."""
    dtypes |= cs.by_dtype(pl.Null)
    error = _if(name, ~dtypes).struct.field(f"column {name!r} has the wrong dtype")
    return pl.coalesce(_if(name, dtypes), error)
''',
    "_if": '''
def _if(name, dtypes):
    """A column if it has one of these dtypes. If not, `pl.coalesce` skips it."""
    return (cs.by_name(name) & dtypes).as_expr()
''',
}
