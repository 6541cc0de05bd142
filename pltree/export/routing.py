"""Which leaf does a row reach? The top of a tree is routed by nested when/then, and the rest by a table walk."""

import weakref
from collections import Counter
from itertools import accumulate

import polars as pl

from pltree.errors import PltreeError, require_choice
from pltree.export import nested
from pltree.export.chains import to_chain
from pltree.export.keys import Keys
from pltree.export.table import Table
from pltree.tree.model import Model

# Past these, Polars takes many seconds to plan the form.
MAX_NESTED_LEAVES = 30_000
MAX_STEPS = 2_000
# Measured costs, in tests of the nested form.
STEP_COST = 75
KEY_COST = 20

# Building can take longer than scoring, so it is done once for each living model. Hashing a model would be as slow.
_built: dict[tuple[int, str], pl.Expr] = {}


def leaf_position(model: Model, form: str) -> pl.Expr:
    """The position of each row's leaf in `model.leaves`."""
    require_choice("form", form, ["auto", "nested", "table"])
    key = id(model), form
    if key not in _built:
        _built[key] = _build(model, form)
        weakref.finalize(model, _built.pop, key, None)
    return _built[key]


def _build(model: Model, form: str) -> pl.Expr:
    if model.root.split is None:
        return pl.row_index() * 0  # a literal would select a single row
    if form == "nested" and len(model.leaves) > MAX_NESTED_LEAVES:
        raise PltreeError(
            f'form="nested" takes at most {MAX_NESTED_LEAVES:,} leaves, and this tree has {len(model.leaves):,}. '
            'Use form="auto".'
        )
    keys = Keys(model)
    if form != "nested":
        table = Table(model, keys)
        steps = table.entries[model.root.id].steps if form == "table" else _cheapest_steps(model, keys, table)
        if steps > MAX_STEPS:
            raise PltreeError(
                f'form="table" takes at most {MAX_STEPS:,} steps, and this tree needs {steps:,}. Use form="auto".'
            )
        if steps:
            return _walk(model, keys, table, steps)
    positions = {leaf.id: at for at, leaf in enumerate(model.leaves)}
    return nested.route(keys, to_chain(model), positions).struct.field("at")


def _cheapest_steps(model: Model, keys: Keys, table: Table) -> int:
    """How many steps to leave to the walk. All rows take every step, so a few tall branches are better nested."""
    tests: Counter[int] = Counter()
    for node in model.nodes:
        if node.split:
            tests[table.entries[node.id].steps] += len(node.children) - 1
    within_reach = accumulate(tests[steps] for steps in range(min(max(tests), MAX_STEPS) + 1))
    total = tests.total()
    costs = [
        total - walked + (steps and STEP_COST * steps + KEY_COST * len(keys.all))
        for steps, walked in enumerate(within_reach)
    ]
    return costs.index(min(costs))


def _walk(model: Model, keys: Keys, table: Table, steps: int) -> pl.Expr:
    walked = {node for node, entry in table.entries.items() if entry.steps <= steps}
    starts = [node.id for node in model.nodes if node.id in walked and model.parent.get(node.id) not in walked]
    top = nested.route(keys, to_chain(model, walked), {node: at for at, node in enumerate(starts)}, table.key_array())
    return table.walk(top, [table.entries[node] for node in starts])
