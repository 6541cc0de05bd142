"""The tree as a table, in which a step takes every row one level down, whatever the size of the tree.

Each used column is read once, into a number called its key, which tests compare without a thought for its dtype. Each
test owns some slots in a row, which point to the first slots of the tests that come next. A comparison has three: low,
high and missing. A category test has one for each code. A leaf is a comparison that points to itself.

`steps` goes through the table in a pure expression, and `walk` more quickly in a Python callback.
"""

import math
import operator
from collections.abc import Callable, Collection, Sequence
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import polars as pl
import polars.selectors as cs

from pltree.columns import column
from pltree.export import exact
from pltree.export.exact import lookup
from pltree.export.nested import Link, Question, literals, question, when_then
from pltree.tree.conditions import Categories
from pltree.tree.model import CategorySplit, Feature, Model, ThresholdSplit
from pltree.tree.values import Number, Value

SLOTS_PER_COMPARISON = 3
STEPS_PER_BLOCK = 3  # Polars plans consecutive steps in cubic time, so they are nested in blocks
NESTED_LEVELS = 3  # a step costs as much as several nested tests, so a walk starts below these
SUBTREE_DEPTH, MOST_SUBTREES = 3, 32
BATCH_ROWS = 100_000  # whose keys stay in the cache
STEPS_BETWEEN_CHECKS = 2
SHARE_WORTH_DROPPING = 0.2  # of the rows in a walk, once they have reached a leaf


class Key(NamedTuple):
    read: Callable[[pl.DataType | None], pl.Expr]  # from a column of that dtype, or of any
    stands_for: dict[Any, float]  # the key of each of the feature's cuts or categories
    is_code: bool = False

    def floats(self, dtype: pl.DataType | None = None, width: type[pl.DataType] = pl.Float64) -> pl.Expr:
        return self.read(dtype).cast(width).fill_null(math.nan)

    def fits_float32(self, dtype: pl.DataType) -> bool:
        """Whether no value of `dtype` crosses a cut when its key is a Float32."""
        is_whole = dtype.is_integer() or not (dtype.is_numeric() or dtype.is_temporal())
        return dtype == pl.Float32 or (is_whole and all(abs(key) < 2**24 for key in self.stands_for.values()))


def _number_key(feature: Feature, cuts: Sequence[Number]) -> Key:
    """At most a cut's key exactly where the column is at most the cut, and missing where that is.

    A column that a float holds well enough is its own key. Any other gets the key of the next cut above it.
    """
    keys = [exact.float_at_most(cut) for cut in cuts]
    as_they_are = cs.float() if feature.dtype.is_numeric() else cs.empty()
    if len(set(keys)) < len(keys):
        keys, as_they_are = [float(rank) for rank in range(len(cuts))], cs.empty()
    elif all(abs(key) < exact.FLOATS_HOLD_INTEGERS_BELOW or math.isinf(key) for key in keys):
        for dtypes, _, factor in exact.integer_dtypes(feature.dtype):
            if factor == 1:  # rounding moves no integer across such cuts
                as_they_are |= dtypes

    def next_cut(rank: exact.Reader, values: pl.Expr) -> pl.Expr:
        return lookup(pl.Series([*keys, math.inf], dtype=pl.Float64), rank(values))

    ranks = exact.rank_readers(feature.dtype, cuts)
    readers: exact.Readers = [(dtypes - as_they_are, partial(next_cut, rank)) for dtypes, rank in ranks]
    readers.insert(0, (as_they_are, pl.Expr.to_physical))
    stands_for = dict(zip(cuts, keys, strict=True))
    return Key(partial(exact.read, feature, readers), stands_for)


def _category_key(feature: Feature, categories: Sequence[Value]) -> Key:
    """A code: the value's position among the categories. The next code is for any other, and the last for missing."""
    missing = pl.coalesce(exact.if_dtype(feature.name, cs.float()).is_nan(), column(feature.name).is_null())
    readers = exact.position_readers(feature.dtype, categories)

    def read(dtype: pl.DataType | None) -> pl.Expr:
        return exact.read(feature, readers, dtype).cast(pl.UInt32).fill_null(missing.cast(pl.UInt32) + len(categories))

    return Key(read, {value: code for code, value in enumerate(categories)}, is_code=True)


def _keys(model: Model) -> dict[str, Key]:
    cuts: dict[str, set[Number]] = {}
    categories: dict[str, dict[Value, None]] = {}
    for node in model.nodes:
        if isinstance(split := node.split, ThresholdSplit):
            cuts.setdefault(split.feature, set()).update(split.cuts)
        elif isinstance(split, CategorySplit):
            categories.setdefault(split.feature, {}).update((value, None) for group in split.groups for value in group)
    keys = {name: _number_key(model.feature[name], sorted(found)) for name, found in cuts.items()}
    return keys | {name: _category_key(model.feature[name], list(found)) for name, found in categories.items()}


class Entry(NamedTuple):
    slot: int
    steps: int  # to the farthest leaf


class Table:
    """`slots` has each test's `key`, by its position, its `cut` (NaN for categories), and the slot's `next`."""

    def __init__(self, model: Model) -> None:
        self.keys = _keys(model)
        self.leaves = len(model.leaves)
        self.entries: dict[int, Entry] = {}
        self._place = {name: at for at, name in enumerate(self.keys)}
        self._key_of_slot: list[int] = []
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
        slots = {"key": self._key_of_slot, "cut": self._cuts, "next": self._next}
        self.slots = pl.DataFrame(slots, {"key": pl.UInt32, "cut": pl.Float64, "next": pl.UInt32})
        self.has_categories = self.slots["cut"].is_nan().any()

    def _add_thresholds(self, split: ThresholdSplit, children: list[Entry]) -> Entry:
        cuts = [self.keys[split.feature].stands_for[cut] for cut in split.cuts] or [math.inf]
        return self._add_search(self._place[split.feature], cuts, children[: len(cuts) + 1], children[split.missing])

    def _add_categories(self, split: CategorySplit, children: list[Entry]) -> Entry:
        codes = self.keys[split.feature].stands_for
        missing = len(codes) + 1
        key, other = self._place[split.feature], children[split.other]
        by_code = {codes[value]: children[at] for at, group in enumerate(split.groups) for value in group}
        by_code[missing] = children[split.missing]
        if missing < 128 + 8 * len(by_code):
            return self._add(key, math.nan, [by_code.get(code, other) for code in range(missing + 1)])
        # A slot for every code would be mostly waste, so search among the codes at which the branch changes.
        edges = sorted({edge for code, child in by_code.items() if child != other for edge in (code - 1, code)})
        return self._add_search(key, edges, [*(by_code.get(edge, other) for edge in edges), other], other)

    def _add_search(self, key: int, cuts: Sequence[float], intervals: Sequence[Entry], missing: Entry) -> Entry:
        if not cuts:
            return intervals[0]
        half = len(cuts) // 2
        low = self._add_search(key, cuts[:half], intervals[: half + 1], missing)
        high = self._add_search(key, cuts[half + 1 :], intervals[half + 1 :], missing)
        return self._add(key, cuts[half], [low, high, missing])

    def _add(self, key: int, cut: float, slots: list[Entry]) -> Entry:
        entry = Entry(len(self._next), 1 + max([slot.steps for slot in slots]))
        self._key_of_slot += [key] * len(slots)
        self._cuts += [cut] * len(slots)
        self._next += [slot.slot for slot in slots]
        return entry


def steps(model: Model, table: Table, times: int) -> pl.Expr:
    """The position of each row's leaf. All rows take so many steps, from where when/then has brought them.

    An expression has no variables, so the keys and the row's place are fields of a struct.
    """
    lowered: dict[str, pl.Expr] = {}

    def ask(feature: Feature, link: Link) -> Question:
        test, name, keys = link.test, f"key {feature.name}", table.keys[feature.name].stands_for
        if isinstance(test, Categories):
            codes = [keys[value] for value in test.values] + [len(keys) + 1] * (test.missing != test.negated)
            code = pl.field(name)
            listed = code == codes[0] if len(codes) == 1 else code.is_in(pl.lit(sorted(codes), pl.List(pl.UInt32)))
            return Question(listed, opposite=test.negated)
        if test.low is None and test.high is None:
            return Question(pl.field(name).is_nan(), opposite=not test.empty)
        # NaN is above every cut. A copy that has it below every cut spares each test a second look at the key.
        lowered[name] = pl.field(name).fill_nan(-math.inf).alias(f"low {name}")
        high, low = pl.field(name), pl.field(f"low {name}")
        bounds = [] if test.low is None else [(high if test.missing else low) > keys[test.low]]
        bounds += [] if test.high is None else [(low if test.missing else high) <= keys[test.high]]
        return Question(reduce(operator.and_, bounds))

    too_tall = {node for node, entry in table.entries.items() if entry.steps > times}
    starts = _first_slots(model, table, too_tall)
    # Polars computes a struct's fields in parallel, so some subtrees become fields.
    subtrees = [node for node in model.nodes if node.id in too_tall and model.depths[node.id] == SUBTREE_DEPTH]
    subtrees = subtrees[:MOST_SUBTREES]
    parts = [when_then(model, starts, ask, node).alias(f"node {node.id}") for node in subtrees]
    slot = when_then(model, starts | {node.id: pl.field(f"node {node.id}") for node in subtrees}, ask)
    rows = pl.struct(
        (key.read(None) if key.is_code else key.floats()).alias(f"key {name}") for name, key in table.keys.items()
    )
    for fields in filter(None, [list(lowered.values()), parts]):
        rows = rows.struct.with_fields(fields)
    slot = _stepped(table, slot, times) if times else slot
    return rows.struct.with_fields(slot=slot).struct.field("slot") // SLOTS_PER_COMPARISON


def _first_slots(model: Model, table: Table, nested: Collection[int]) -> dict[int, pl.Expr]:
    """Of the nodes just below the `nested` ones."""
    below = [child for node in nested for child in model.node[node].children]
    starts = [node for node in (model.root.id, *below) if node not in nested]
    return dict(zip(starts, literals(pl.Series([table.entries[node].slot for node in starts])), strict=True))


def _stepped(table: Table, start: pl.Expr, times: int) -> pl.Expr:
    """The slot that so many steps reach. A `state` packs a slot with the position of its key."""
    width, slots = len(table.keys), table.slots
    states = pl.int_range(slots.height, eager=True) * width + slots["key"]
    state, value, cut = pl.field("state"), pl.field("value"), pl.field("cut")
    first_slot = state // width
    test = pl.struct(state, value=pl.field("keys").arr.get(state % width), cut=lookup(slots["cut"], first_slot))
    branch = (value > cut).cast(pl.UInt8) + value.is_nan().cast(pl.UInt8)  # NaN is above every cut, so it gets 2
    if table.has_categories:
        branch += pl.when(cut.is_nan()).then(value).otherwise(0).cast(pl.Int64)
    step = test.struct.with_fields(state=lookup(states[slots["next"]], first_slot + branch)).struct.field("state")
    keys = pl.concat_arr(pl.field(f"key {name}").cast(pl.Float64) for name in table.keys)
    return _repeat(step, times, pl.struct(keys=keys, state=lookup(states, start))) // width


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


def walk(model: Model, table: Table) -> pl.Expr:
    """As `steps`, by gathers of Series. These stay in the cache, and stop for the rows that have reached a leaf."""

    @cache
    def keys(*dtypes: pl.DataType) -> list[pl.Expr]:
        pairs = list(zip(table.keys.values(), dtypes, strict=False))
        width = pl.Float32 if all(key.fits_float32(dtype) for key, dtype in pairs) else pl.Float64  # half to copy
        return [key.floats(dtype, width).alias(str(at)) for at, (key, dtype) in enumerate(pairs)]

    def in_batches(columns: pl.Series) -> pl.Series:
        rows = columns.struct.unnest()
        batches = rows.iter_slices(BATCH_ROWS)
        leaves = (_walk_batch(table, batch.select_seq(keys(*rows.dtypes)), batch[start]) for batch in batches)
        return pl.concat([pl.Series(dtype=pl.UInt32), *leaves])

    top, level = [], [model.root]
    for _ in range(NESTED_LEVELS):
        level = [node for node in level if isinstance(node.split, ThresholdSplit) and len(node.children) == 2]
        top += [node.id for node in level]
        level = [model.node[child] for node in level for child in node.children]
    start = max(table.keys, key=len) + " start"  # a name that no column has
    slot = pl.coalesce(when_then(model, _first_slots(model, table, top), question), *exact.guards(model.used_features))
    columns = pl.struct(*map(column, table.keys), slot.cast(pl.UInt32).alias(start))
    return columns.map_batches(in_batches, return_dtype=pl.UInt32, is_elementwise=True)


def _walk_batch(table: Table, batch: pl.DataFrame, slots: pl.Series) -> pl.Series:
    keys = pl.concat(batch.get_columns(), rechunk=True)  # one column after another
    offsets, cuts, nexts = table.slots["key"] * batch.height, table.slots["cut"], table.slots["next"]
    cuts = _float32_at_most(cuts) if keys.dtype == pl.Float32 else cuts
    one, has_missing = pl.Series([1], dtype=pl.UInt32), math.isnan(keys.sum())
    rows, reached = pl.int_range(batch.height, dtype=pl.UInt32, eager=True), slots.clone()
    while len(rows):
        for _ in range(STEPS_BETWEEN_CHECKS):
            value, cut = keys[offsets[slots] + rows], cuts[slots]
            taken = (slots + one).zip_with(value > cut, slots)
            if has_missing:  # NaN is above every cut, and goes one slot further
                taken = (taken + one).zip_with(value == math.nan, taken)
            if table.has_categories:
                taken = (slots + value.cast(pl.UInt32, wrap_numerical=True)).zip_with(cut == math.nan, taken)
            slots = nexts[taken]
        done = slots < table.leaves * SLOTS_PER_COMPARISON
        if done.sum() >= SHARE_WORTH_DROPPING * len(rows):
            reached.scatter(rows.filter(done), slots.filter(done))
            rows, slots = rows.filter(~done), slots.filter(~done)
    return reached // SLOTS_PER_COMPARISON


def _float32_at_most(values: pl.Series) -> pl.Series:
    nearest = values.cast(pl.Float32)
    bits = nearest.reinterpret(dtype=pl.Int32)
    # Floats are ordered as their bits, but backwards below zero.
    previous = (bits + 2 * (bits < 0).cast(pl.Int32) - 1).reinterpret(dtype=pl.Float32)
    return previous.zip_with(nearest.cast(pl.Float64) > values, nearest)
