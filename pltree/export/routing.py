"""How an expression gives each row the answer of its leaf: the choice among the forms."""

import weakref
from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial
from itertools import accumulate
from typing import Any, Literal, TypeVar, get_args

import polars as pl

from pltree.errors import PltreeError, require_choice
from pltree.export import keyed, plain, walk
from pltree.export.chains import to_chain
from pltree.export.dtypes import guards
from pltree.export.lookup import lookup
from pltree.export.nested import literals, when_then
from pltree.export.table import Table
from pltree.tree.model import CategorySplit, Model

Form = Literal["auto", "nested", "table", "fastest"]
T = TypeVar("T")

PLAIN_LEAVES = 128
# Up to so many leaves, the plain form and then the nested one on keys were measured to beat the walk.
FASTEST_PLAIN_LEAVES = 48
FASTEST_NESTED_LEAVES = 200
# Past these, Polars takes many seconds to plan the form.
MAX_NESTED_LEAVES = 30_000
MAX_STEPS = 2_000
# Measured costs, in comparisons of the nested form.
STEP_COST = 75
KEY_COST = 20
KEPT_PER_MODEL = 64

_built: dict[int, dict[Hashable, Any]] = {}


def once(model: Model, key: Hashable, build: Callable[[], T]) -> T:
    """Building can take longer than scoring, so it is kept while the model lives. It may not refer to the model."""
    if id(model) not in _built:  # hashing a model would be as slow as building
        _built[id(model)] = {}
        weakref.finalize(model, _built.pop, id(model), None)
    kept = _built[id(model)]
    if (built := kept.get(key)) is None:
        if len(kept) >= KEPT_PER_MODEL:
            kept.clear()
        built = kept[key] = build()
    return built


def by_leaf(model: Model, values: pl.Series, form: str = "auto") -> pl.Expr:
    """Give each row the value of its leaf. `values` are in the order of `model.leaves`."""
    require_choice("form", form, get_args(Form))
    if _is_plain(model, form) and not values.dtype.is_nested():
        return _plain(model, values)
    return lookup(values, once(model, form, partial(_leaf_position, model, form)))


def _is_plain(model: Model, form: str) -> bool:
    return bool(model.root.split) and (form == "nested" or (form == "auto" and len(model.leaves) <= PLAIN_LEAVES))


def _plain(model: Model, values: pl.Series) -> pl.Expr:
    if len(model.leaves) > MAX_NESTED_LEAVES:
        raise PltreeError(
            f'form="nested" takes at most {MAX_NESTED_LEAVES:,} leaves, and this tree has {len(model.leaves):,}. '
            'Use form="auto".'
        )
    answers = dict(zip((leaf.id for leaf in model.leaves), literals(values), strict=True))
    tree = when_then(to_chain(model), partial(plain.question, model), answers)
    guarded = pl.coalesce(tree, *guards(model.used_features))
    return guarded if values.dtype in (pl.Float64, pl.Boolean) else guarded.cast(values.dtype)


def _leaf_position(model: Model, form: str) -> pl.Expr:
    """The position of each row's leaf in `model.leaves`."""
    if model.root.split is None:
        return pl.row_index() * 0  # a literal would select a single row
    if _is_plain(model, form) or (form == "fastest" and _plain_is_fastest(model)):
        return _plain(model, pl.int_range(len(model.leaves), eager=True))
    table = once(model, Table, partial(Table, model))
    if form == "fastest" and len(model.leaves) > FASTEST_NESTED_LEAVES:
        return pl.coalesce(walk.leaf_position(model, table), *guards(model.used_features))
    if form == "table" and table.root.steps > MAX_STEPS:
        raise PltreeError(
            f'form="table" takes at most {MAX_STEPS:,} steps, and this tree needs {table.root.steps:,}. '
            'Use form="auto".'
        )
    return keyed.leaf_position(model, table, table.root.steps if form == "table" else _cheapest_steps(model, table))


def _plain_is_fastest(model: Model) -> bool:
    """Keys take longer to plan, but they read a nominal column once, where the plain form reads it for each test."""
    if len(model.leaves) > FASTEST_PLAIN_LEAVES:
        return False
    nominals = [node.split.feature for node in model.nodes if isinstance(node.split, CategorySplit)]
    return len(nominals) <= 2 * len(set(nominals))


def _cheapest_steps(model: Model, table: Table) -> int:
    """How many steps to leave to the table. All rows take every step, so a few tall branches are better nested."""
    tests: Counter[int] = Counter()
    for node in model.nodes:
        if node.split:
            tests[table.entries[node.id].steps] += len(node.children) - 1
    within_reach = accumulate(tests[steps] for steps in range(min(max(tests), MAX_STEPS) + 1))
    total = tests.total()
    costs = [
        total - walked + (steps and STEP_COST * steps + KEY_COST * len(table.keys.all))
        for steps, walked in enumerate(within_reach)
    ]
    return costs.index(min(costs))
