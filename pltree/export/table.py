"""Routing by a walk through a table. A step takes every row one level down, whatever the size of the tree.

Each test owns a run of slots that hold the next states. A comparison has three: low, high and missing.
A category test has one for each code. A state packs the first slot and the key to read into one integer.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from pltree.export.keys import CategoryKey, Keys
from pltree.export.lookup import lookup
from pltree.tree.model import CategorySplit, Model, ThresholdSplit

SLOTS_PER_COMPARISON = 3
# Polars plans a run of steps in cubic time, so long runs are nested in blocks.
STEPS_PER_BLOCK = 3


class Entry(NamedTuple):
    state: int
    steps: int  # to the farthest leaf


class Table:
    def __init__(self, model: Model, keys: Keys) -> None:
        self._keys = keys
        self._column = {key.name: at for at, key in enumerate(keys.all)}
        self._floats = pl.Float64 if any(key.dtype == pl.Float64 for key in keys.numbers.values()) else pl.Float32
        self._cuts: list[float] = []  # NaN marks a category test
        self._next: list[int] = []
        self.entries: dict[int, Entry] = {}
        for leaf in model.leaves:  # first, so that a final state tells the leaf's position
            self.entries[leaf.id] = stay = Entry(len(self._next) * len(self._column), 0)
            self._add(0, 0.0, [stay] * SLOTS_PER_COMPARISON)
        for node in reversed(model.nodes):
            children = [self.entries[child] for child in node.children]
            if isinstance(node.split, ThresholdSplit):
                self.entries[node.id] = self._add_thresholds(node.split, children)
            elif node.split:
                self.entries[node.id] = self._add_categories(node.split, keys.categories[node.split.feature], children)

    def key_array(self) -> pl.Expr:
        """A field that holds all of a row's keys, so that a step can read any one of them."""
        return pl.concat_arr(pl.field(key.name).cast(self._floats) for key in self._keys.all).alias("keys")

    def walk(self, rows: pl.Expr, starts: Sequence[Entry]) -> pl.Expr:
        """The position of each row's leaf. The struct `rows` has the `key_array`, and `at`, which indexes `starts`."""
        width = len(self._column)
        state, value, cut = pl.field("state"), pl.field("value"), pl.field("cut")
        first_slot = state // width
        test = pl.struct(
            state,
            value=pl.field("keys").arr.get(state % width),
            cut=lookup(pl.Series(self._cuts, dtype=self._floats), first_slot),
        )
        slot = (value > cut).cast(pl.UInt8) + value.is_nan().cast(pl.UInt8)  # NaN is above every cut, so it gets 2
        if self._keys.categories:
            slot += pl.when(cut.is_nan()).then(value).otherwise(0).cast(pl.Int64)
        step = test.struct.with_fields(state=lookup(pl.Series(self._next), first_slot + slot)).struct.field("state")

        start = pl.struct(pl.field("keys"), state=lookup(pl.Series([entry.state for entry in starts]), pl.field("at")))
        steps = max(entry.steps for entry in starts)
        leaf = _repeat(step, steps, start) // (width * SLOTS_PER_COMPARISON)
        return rows.struct.with_fields(at=leaf).struct.field("at")

    def _add_thresholds(self, split: ThresholdSplit, children: list[Entry]) -> Entry:
        key = self._keys.numbers[split.feature]
        cuts = [key.cuts[cut] for cut in split.cuts] or [math.inf]
        return self._add_search(self._column[key.name], cuts, children[: len(cuts) + 1], children[split.missing])

    def _add_categories(self, split: CategorySplit, key: CategoryKey, children: list[Entry]) -> Entry:
        column, other = self._column[key.name], children[split.other]
        by_code = {key.codes[value]: children[at] for at, group in enumerate(split.groups) for value in group}
        by_code[key.missing] = children[split.missing]
        if key.missing < 128 + 8 * len(by_code):
            return self._add(column, math.nan, [by_code.get(code, other) for code in range(key.missing + 1)])
        # A slot for every code would be mostly waste, so search among the codes at which the branch changes.
        edges = sorted({edge for code, child in by_code.items() if child != other for edge in (code - 1, code)})
        return self._add_search(column, edges, [*(by_code.get(edge, other) for edge in edges), other], other)

    def _add_search(self, column: int, cuts: Sequence[float], intervals: Sequence[Entry], missing: Entry) -> Entry:
        if not cuts:
            return intervals[0]
        half = len(cuts) // 2
        low = self._add_search(column, cuts[:half], intervals[: half + 1], missing)
        high = self._add_search(column, cuts[half + 1 :], intervals[half + 1 :], missing)
        return self._add(column, cuts[half], [low, high, missing])

    def _add(self, column: int, cut: float, slots: list[Entry]) -> Entry:
        entry = Entry(len(self._next) * len(self._column) + column, 1 + max(slot.steps for slot in slots))
        self._cuts += [cut] * len(slots)
        self._next += [slot.state for slot in slots]
        return entry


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
