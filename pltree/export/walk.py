"""The quickest way through a large tree: a walk through its table by gathers of Series, a batch at a time.

Unlike the steps of an expression, these stay in the cache, and stop for the rows that have reached a leaf.
"""

import heapq
import math
from functools import partial

import polars as pl

from pltree.columns import column
from pltree.export import plain
from pltree.export.chains import to_chain
from pltree.export.nested import literals, when_then
from pltree.export.table import SLOTS_PER_COMPARISON, Table
from pltree.tree.model import Model, ThresholdSplit

BATCH_ROWS = 100_000
NESTED_TESTS = 7
STEPS_BETWEEN_CHECKS = 2
SHARE_WORTH_DROPPING = 0.2
ONE, TWO = pl.Series([1], dtype=pl.UInt32), pl.Series([2], dtype=pl.UInt32)


def leaf_position(model: Model, table: Table) -> pl.Expr:
    walks: dict[tuple[pl.DataType, ...], _Walk] = {}
    names = [key.feature.name for key in table.keys.all]
    start = max(names, key=len) + " start"  # a name that no column has

    def walk(columns: pl.Series) -> pl.Series:
        rows = columns.struct.unnest()
        if (dtypes := tuple(rows.dtypes)) not in walks:
            walks[dtypes] = _Walk(table, rows.schema)
        leaves = (walks[dtypes].leaves(batch, batch.get_column(start)) for batch in rows.iter_slices(BATCH_ROWS))
        return pl.concat([ONE.clear(), *leaves])

    columns = pl.struct(*map(column, names), _first_slot(model, table).alias(start))
    return columns.map_batches(walk, return_dtype=pl.UInt32, is_elementwise=True)


def _first_slot(model: Model, table: Table) -> pl.Expr:
    """Where the walk starts. A step costs as much as several nested comparisons, so the busiest ones are nested."""
    waiting, starts, nested = [(0, model.root.id)], [], 0
    while waiting:
        node = model.node[heapq.heappop(waiting)[1]]
        if isinstance(node.split, ThresholdSplit) and (nested := nested + len(node.children) - 1) <= NESTED_TESTS:
            for child in node.children:
                heapq.heappush(waiting, (-model.node[child].rows, child))
        else:
            starts.append(node.id)
    slots = literals(pl.Series([table.entries[node].slot for node in starts]))
    answers = dict(zip(starts, slots, strict=True))
    return when_then(to_chain(model, answers), partial(plain.question, model), answers).cast(pl.UInt32)


class _Walk:
    """For batches of one schema."""

    def __init__(self, table: Table, schema: pl.Schema) -> None:
        self._table = table
        self._columns, self._cuts, self._next = table.slots.get_columns()
        floats: type[pl.DataType] = pl.Float64
        if all(key.fits_float32(schema[name]) for name, key in table.keys.numbers.items()):
            floats, self._cuts = pl.Float32, _float32_at_most(self._cuts)  # half as much to copy
        self._readings = [key.read(schema[name], floats).alias(key.name) for name, key in table.keys.numbers.items()]
        self._readings += [
            key.read(schema[name]).cast(floats).alias(key.name) for name, key in table.keys.categories.items()
        ]
        self._rows = pl.int_range(BATCH_ROWS, dtype=pl.UInt32, eager=True)

    def leaves(self, batch: pl.DataFrame, slots: pl.Series) -> pl.Series:
        keys = pl.concat(batch.select_seq(self._readings).get_columns(), rechunk=True)  # one column after another
        offsets, has_missing = self._columns * batch.height, math.isnan(keys.sum())
        rows, reached = self._rows.head(batch.height), slots.clone()
        while True:
            done = slots < self._table.leaves * SLOTS_PER_COMPARISON
            if done.sum() >= SHARE_WORTH_DROPPING * len(rows):
                is_first = len(rows) == batch.height
                reached = slots.clone() if is_first else reached.scatter(rows.filter(done), slots.filter(done))
                rows, slots = rows.filter(~done), slots.filter(~done)
            if not len(rows):
                return reached // SLOTS_PER_COMPARISON
            for _ in range(STEPS_BETWEEN_CHECKS):
                slots = self._step(slots, keys[offsets[slots] + rows], has_missing)

    def _step(self, slots: pl.Series, values: pl.Series, has_missing: bool) -> pl.Series:
        cuts = self._cuts[slots]
        taken = (slots + ONE).zip_with(values > cuts, slots)
        if has_missing:
            taken = (slots + TWO).zip_with(values == math.nan, taken)
        if self._table.keys.categories:
            taken = (slots + values.cast(pl.UInt32, wrap_numerical=True)).zip_with(cuts == math.nan, taken)
        return self._next[taken]


def _float32_at_most(values: pl.Series) -> pl.Series:
    nearest = values.cast(pl.Float32)
    bits = nearest.reinterpret(dtype=pl.Int32)
    # Floats are ordered as their bits, but backwards below zero.
    previous = (bits + 2 * (bits < 0).cast(pl.Int32) - 1).reinterpret(dtype=pl.Float32)
    return previous.zip_with(nearest.cast(pl.Float64) > values, nearest)
