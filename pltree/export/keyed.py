"""A large tree as an expression over its keys: the top as nested when/then, and the rest as a walk through the table.

An expression has no variables, so the keys and the walk's state are the fields of a struct.
"""

import math
import operator
from collections.abc import Sequence
from functools import reduce

import polars as pl

from pltree.export.chains import LINKS_PER_PIECE, Link, to_chain
from pltree.export.keys import Keys
from pltree.export.lookup import lookup
from pltree.export.nested import Question, literals, when_then
from pltree.export.table import SLOTS_PER_COMPARISON, Table
from pltree.tree.conditions import Categories, Interval
from pltree.tree.model import Model

# Polars plans a run of steps in cubic time, so long runs are nested in blocks.
STEPS_PER_BLOCK = 3


def leaf_position(model: Model, table: Table, steps: int) -> pl.Expr:
    """Nodes that are at most so many steps above their farthest leaf are walked, and the others are nested."""
    walked = {node for node, entry in table.entries.items() if entry.steps <= steps}
    starts = [node.id for node in model.nodes if node.id in walked and model.parent.get(node.id) not in walked]
    answers = dict(zip(starts, literals(pl.int_range(len(starts), eager=True)), strict=True))
    chain, tests = to_chain(model, walked), _Tests(table.keys)
    # Polars computes a struct's fields in parallel, so the first subtrees become fields.
    subtrees = {at: link.then for at, link in enumerate(chain.links[:LINKS_PER_PIECE]) if link.then.links}
    parts = [when_then(subtree, tests.ask, answers).alias(f"subtree {at}") for at, subtree in subtrees.items()]
    at = when_then(chain, tests.ask, answers, ready={at: pl.field(f"subtree {at}") for at in subtrees})
    stages = [list(tests.copies.values()), parts, [at.alias("at")]]
    if steps:
        stages.append([_walk(table, [table.entries[node].slot for node in starts], steps).alias("at")])

    rows = pl.struct(key.read().alias(key.name) for key in table.keys.all)
    for fields in filter(None, stages):
        rows = rows.struct.with_fields(fields)
    return rows.struct.field("at")


class _Tests:
    """Branches' tests on the keys. `copies` collects the further fields that they read."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self.copies: dict[str, pl.Expr] = {}

    def ask(self, link: Link) -> Question:
        return self._within(link.test) if isinstance(link.test, Interval) else self._among(link.test)

    def _within(self, test: Interval) -> Question:
        key = self._keys.numbers[test.feature]
        if test.low is None and test.high is None:
            return Question(pl.field(key.name).is_nan(), opposite=not test.empty)
        bounds = []
        if test.low is not None:
            bounds.append(self._number(key.name, missing_is_low=not test.missing) > key.cuts[test.low])
        if test.high is not None:
            bounds.append(self._number(key.name, missing_is_low=test.missing) <= key.cuts[test.high])
        return Question(reduce(operator.and_, bounds))

    def _number(self, name: str, *, missing_is_low: bool) -> pl.Expr:
        """NaN is above every cut. A copy that has it below every cut spares each test a second step."""
        if not missing_is_low:
            return pl.field(name)
        if name not in self.copies:
            self.copies[name] = pl.field(name).fill_nan(-math.inf).alias(f"low {name}")
        return pl.field(f"low {name}")

    def _among(self, test: Categories) -> Question:
        key = self._keys.categories[test.feature]
        codes = sorted(key.codes[value] for value in test.values)
        if test.missing != test.negated:
            codes.append(key.missing)
        code = pl.field(key.name)
        listed = code == codes[0] if len(codes) == 1 else code.is_in(pl.lit(codes, pl.List(pl.UInt32)))
        return Question(listed, opposite=test.negated)


def _walk(table: Table, starts: Sequence[int], steps: int) -> pl.Expr:
    """The position of the leaf, from the slot `starts[at]`. A state packs a test's first slot and its column."""
    width, slots = len(table.keys.all), table.slots
    states = pl.int_range(slots.height, eager=True) * width + slots["column"]
    state, value, cut = pl.field("state"), pl.field("value"), pl.field("cut")
    first_slot = state // width
    test = pl.struct(state, value=pl.field("keys").arr.get(state % width), cut=lookup(slots["cut"], first_slot))
    branch = (value > cut).cast(pl.UInt8) + value.is_nan().cast(pl.UInt8)  # NaN is above every cut, so it gets 2
    if table.keys.categories:
        branch += pl.when(cut.is_nan()).then(value).otherwise(0).cast(pl.Int64)
    step = test.struct.with_fields(state=lookup(states[slots["next"]], first_slot + branch)).struct.field("state")

    keys = pl.concat_arr(pl.field(key.name).cast(pl.Float64) for key in table.keys.all)
    start = pl.struct(keys=keys, state=lookup(states[starts], pl.field("at")))
    return _repeat(step, steps, start) // (width * SLOTS_PER_COMPARISON)


def _repeat(step: pl.Expr, times: int, walker: pl.Expr) -> pl.Expr:
    """The field `state` after `step` has replaced it so many times."""
    if times > STEPS_PER_BLOCK:
        per_block, times = divmod(times, STEPS_PER_BLOCK)
        block = _repeat(step, per_block, pl.struct(pl.field("keys"), pl.field("state")))
        for _ in range(STEPS_PER_BLOCK):
            walker = walker.struct.with_fields(state=block)
    for _ in range(times):
        walker = walker.struct.with_fields(state=step)
    return walker.struct.field("state")
