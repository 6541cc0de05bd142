"""The quickest way through a large tree: a walk through its table by gathers of Series, a batch at a time.

Unlike the steps of an expression, these stay in the cache, and stop for the rows that have reached a leaf.
"""

import math

import polars as pl

from pltree.columns import column
from pltree.export.table import SLOTS_PER_COMPARISON, Table

BATCH_ROWS = 100_000
STEPS_BETWEEN_CHECKS = 2
SHARE_WORTH_DROPPING = 0.2
ONE, TWO = pl.Series([1], dtype=pl.UInt32), pl.Series([2], dtype=pl.UInt32)


def leaf_position(table: Table) -> pl.Expr:
    walks: dict[tuple[pl.DataType, ...], _Walk] = {}

    def walk(columns: pl.Series) -> pl.Series:
        rows = columns.struct.unnest()
        if (dtypes := tuple(rows.dtypes)) not in walks:
            walks[dtypes] = _Walk(table, rows.schema)
        return pl.concat([ONE.clear(), *map(walks[dtypes].leaves, rows.iter_slices(BATCH_ROWS))])

    columns = pl.struct(column(key.feature.name) for key in table.keys.all)
    return columns.map_batches(walk, return_dtype=pl.UInt32, is_elementwise=True)


class _Walk:
    """For batches of one schema."""

    def __init__(self, table: Table, schema: pl.Schema) -> None:
        self._table = table
        self._columns, self._cuts, self._next = table.slots.get_columns()
        readings = [key.read(schema[key.feature.name]).alias(key.name) for key in table.keys.all]
        if pl.Float64 not in pl.LazyFrame(schema=schema).select(readings).collect_schema().dtypes():
            self._cuts = _float32_at_most(self._cuts)  # which spares a copy of every column
        self._readings = [reading.cast(self._cuts.dtype) for reading in readings]
        self._root = pl.Series([table.root.slot], dtype=pl.UInt32)
        self._rows = pl.int_range(BATCH_ROWS, dtype=pl.UInt32, eager=True)

    def leaves(self, batch: pl.DataFrame) -> pl.Series:
        keys = pl.concat(batch.select_seq(self._readings).get_columns(), rechunk=True)  # one column after another
        offsets, has_missing = self._columns * batch.height, math.isnan(keys.sum())
        rows, slots = self._rows.head(batch.height), self._root.new_from_index(0, batch.height)
        done_rows, done_slots = [], []
        while len(rows):
            for _ in range(STEPS_BETWEEN_CHECKS):
                slots = self._step(slots, keys[offsets[slots] + rows], has_missing)
            done = slots < self._table.leaves * SLOTS_PER_COMPARISON
            if done.sum() >= SHARE_WORTH_DROPPING * len(rows):
                done_rows.append(rows.filter(done))
                done_slots.append(slots.filter(done))
                rows, slots = rows.filter(~done), slots.filter(~done)
        in_order = self._root.new_from_index(0, batch.height).scatter(pl.concat(done_rows), pl.concat(done_slots))
        return in_order // SLOTS_PER_COMPARISON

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
