"""The tree as a table, in which a step takes every row one level down, whatever the size of the tree.

Each test owns a run of slots, which point to the first slots of the tests that come next. A comparison has three:
low, high and missing. A category test has one for each code. A leaf is a comparison that points to itself.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from pltree.export.keys import Keys
from pltree.tree.model import CategorySplit, Model, ThresholdSplit

SLOTS_PER_COMPARISON = 3


class Entry(NamedTuple):
    slot: int
    steps: int  # to the farthest leaf


class Table:
    """`slots` has the test's `column` in `keys.all`, its `cut` (NaN for a category test), and the slot's `next`."""

    def __init__(self, model: Model) -> None:
        self.keys = keys = Keys(model)
        self.leaves = len(model.leaves)
        self.entries: dict[int, Entry] = {}
        self._column = {key.feature.name: at for at, key in enumerate(keys.all)}
        self._columns: list[int] = []
        self._cuts: list[float] = []
        self._next: list[int] = []
        for leaf in model.leaves:  # first, so that a final slot tells the leaf's position
            self.entries[leaf.id] = stay = Entry(len(self._next), 0)
            self._add(0, 0.0, [stay] * SLOTS_PER_COMPARISON)
        for node in reversed(model.nodes):
            if node.split:
                children = [self.entries[child] for child in node.children]
                if isinstance(node.split, ThresholdSplit):
                    self.entries[node.id] = self._add_thresholds(node.split, children)
                else:
                    self.entries[node.id] = self._add_categories(node.split, children)
        self.root = self.entries[model.root.id]
        slots = {"column": self._columns, "cut": self._cuts, "next": self._next}
        self.slots = pl.DataFrame(slots, {"column": pl.UInt32, "cut": pl.Float64, "next": pl.UInt32})

    def _add_thresholds(self, split: ThresholdSplit, children: list[Entry]) -> Entry:
        key = self.keys.numbers[split.feature]
        cuts = [key.cuts[cut] for cut in split.cuts] or [math.inf]
        return self._add_search(self._column[split.feature], cuts, children[: len(cuts) + 1], children[split.missing])

    def _add_categories(self, split: CategorySplit, children: list[Entry]) -> Entry:
        key = self.keys.categories[split.feature]
        column, other = self._column[split.feature], children[split.other]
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
        entry = Entry(len(self._next), 1 + max([slot.steps for slot in slots]))
        self._columns += [column] * len(slots)
        self._cuts += [cut] * len(slots)
        self._next += [slot.slot for slot in slots]
        return entry
