"""What each leaf answers, in the order of `model.leaves`, and the choice of the form that gives it to each row."""

import math
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import accumulate
from numbers import Real
from typing import Any, Literal, TypeVar, get_args

import polars as pl

from pltree.errors import PltreeError, listing, require_choice
from pltree.export.exact import guards, lookup
from pltree.export.nested import literals, question, when_then
from pltree.export.table import Table, steps, walk
from pltree.tree.classes import class_index, class_names, decide, positive_index, require_classes
from pltree.tree.model import TIE, Model, Node
from pltree.tree.values import to_series

Form = Literal["auto", "nested", "table", "fastest"]
T = TypeVar("T")

NESTED_LEAVES = 128  # up to here, a tree prints as it is
FASTEST_NESTED_LEAVES = 64  # up to here, nesting was measured to beat the walk
# Past these, Polars takes many seconds to plan the form.
MAX_NESTED_LEAVES = 30_000
MAX_STEPS = 2_000
# Measured costs, in comparisons of the nested form.
STEP_COST = 75
KEY_COST = 20
KEPT_PER_MODEL = 64

_built: dict[int, dict[Hashable, Any]] = {}


def leaf_ids(model: Model) -> pl.Series:
    return pl.Series([leaf.id for leaf in model.leaves], dtype=pl.Int64)


def probabilities(model: Model) -> pl.DataFrame:
    """A column for each class."""
    require_classes(model)
    columns = zip(*(leaf.estimate for leaf in model.leaves), strict=True)
    return pl.DataFrame(dict(zip(class_names(model), columns, strict=True))).cast(pl.Float64)


def quantiles(model: Model, level: float) -> pl.Series:
    at = quantile_index(model, level)
    return pl.Series([leaf.quantiles[at] for leaf in model.leaves], dtype=pl.Float64)


def quantile_index(model: Model, level: float) -> int:
    """The position of a level among those that the tree keeps. 1 - 0.95 finds 0.05."""
    levels = model.target.quantiles
    if not levels:
        raise PltreeError("This tree keeps no quantiles. Fit a regression with some, as in quantiles=[0.05, 0.95].")
    for at, kept in enumerate(levels):
        if isinstance(level, Real) and math.isclose(level, kept, rel_tol=TIE):
            return at
    raise PltreeError(f"This tree keeps the quantiles {listing(levels)}, not {level!r}. Choose one, or fit again.")


def node_predictions(model: Model, nodes: Sequence[Node]) -> pl.Series:
    dtype = pl.Float64() if model.target.task == "regression" else model.target.dtype
    return to_series([model.prediction(node) for node in nodes], dtype).alias("prediction")


def predictions(model: Model, positive: Any, threshold: float | None) -> pl.Series:
    """By the tree's own decision, or by this threshold in its place."""
    if threshold is not None:
        model = decide(model, threshold=threshold, positive=positive)
    elif positive is not None:
        positive_index(model, positive)
        raise PltreeError("positive= needs a threshold= too: the probability from which that class is predicted.")
    return node_predictions(model, model.leaves)


def prediction_expr(
    model: Model, *, positive: Any = None, threshold: float | None = None, form: str = "auto"
) -> pl.Expr:
    return _column(model, "prediction", form, predictions, positive, threshold)


def probability_expr(model: Model, label: Any = None, *, form: str = "auto") -> pl.Expr:
    return _column(model, "probability", form, _probability, label)


def quantile_expr(model: Model, level: float, *, form: str = "auto") -> pl.Expr:
    kept = model.target.quantiles[quantile_index(model, level)]
    return _column(model, f"quantile_{kept}", form, quantiles, kept)


def leaf_expr(model: Model, *, form: str = "auto") -> pl.Expr:
    return _column(model, "leaf", form, leaf_ids)


def node_filter(model: Model, node: int) -> pl.Expr:
    if node not in model.node:
        raise PltreeError(f"This tree has no node {node!r}. tree.nodes() lists them.")
    return _column(model, "reached", "auto", _is_below, node)


def _column(model: Model, name: str, form: str, answers: Callable[..., pl.Series], *options: Any) -> pl.Expr:
    def build() -> pl.Expr:
        return by_leaf(model, answers(model, *options), form).alias(name)

    return once(model, repr((name, form, options)), build)


def _probability(model: Model, label: Any) -> pl.Series:
    chances = probabilities(model)
    return chances.to_struct() if label is None else chances.to_series(class_index(model, label))


def _is_below(model: Model, node: int) -> pl.Series:
    return pl.Series([at in model.leaf_spans[node] for at in range(len(model.leaves))])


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
    if form != "fastest" and _is_nested(model, form) and not values.dtype.is_nested():
        return _nested(model, values)
    return lookup(values, once(model, form, partial(_leaf_position, model, form)))


def _is_nested(model: Model, form: str) -> bool:
    most = {"auto": NESTED_LEAVES, "nested": MAX_NESTED_LEAVES, "table": 0, "fastest": FASTEST_NESTED_LEAVES}[form]
    if form == "nested" and len(model.leaves) > most:
        raise PltreeError(f'form="nested" takes at most {most:,} leaves, not {len(model.leaves):,}. Use form="auto".')
    return 1 < len(model.leaves) <= most


def _nested(model: Model, values: pl.Series) -> pl.Expr:
    answers = dict(zip((leaf.id for leaf in model.leaves), literals(values), strict=True))
    guarded = pl.coalesce(when_then(model, answers, question), *guards(model.used_features))
    return guarded if values.dtype in (pl.Float64, pl.Boolean) else guarded.cast(values.dtype)


def _leaf_position(model: Model, form: str) -> pl.Expr:
    """The position of each row's leaf in `model.leaves`."""
    if model.root.split is None:
        return pl.row_index() * 0  # a literal would select a single row
    if _is_nested(model, form):
        return _nested(model, pl.int_range(len(model.leaves), eager=True))
    table = once(model, Table, partial(Table, model))
    if form == "fastest":
        return walk(model, table)
    times = table.root.steps if form == "table" else _cheapest_steps(model, table)
    if times > MAX_STEPS:
        raise PltreeError(f'form="table" takes at most {MAX_STEPS:,} steps, not {times:,}. Use form="auto".')
    return steps(model, table, times)


def _cheapest_steps(model: Model, table: Table) -> int:
    """How many steps to leave to the table. All rows take every step, so a few tall branches are better nested."""
    tests: Counter[int] = Counter()
    for node in model.nodes:
        if node.split:
            tests[table.entries[node.id].steps] += len(node.children) - 1
    within_reach = accumulate(tests[times] for times in range(min(max(tests), MAX_STEPS) + 1))
    total = tests.total()
    costs = [
        total - walked + (times and STEP_COST * times + KEY_COST * len(table.keys))
        for times, walked in enumerate(within_reach)
    ]
    return costs.index(min(costs))
