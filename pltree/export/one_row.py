"""The leaf of a single row, found in plain Python. It needs nothing built, so its time follows the depth alone."""

from bisect import bisect_left
from fractions import Fraction
from typing import Any

import polars as pl

from pltree.export.numbers import TICKS_PER_SECOND, spelled
from pltree.tree.model import Model, Node, Split, ThresholdSplit
from pltree.tree.values import to_values


def leaf_of(model: Model, row: pl.DataFrame) -> Node:
    """The row's dtypes must have been checked."""
    node, values = model.root, {}
    while split := node.split:
        if split.feature not in values:
            values[split.feature] = _value(row.get_column(split.feature), model.feature[split.feature].dtype)
        node = model.node[node.children[_branch(split, values[split.feature])]]
    return node


def _value(column: pl.Series, trained: pl.DataType) -> Any:
    """None if it is missing. A time is counted in the unit of training."""
    value: Any = to_values(column)[0]
    if value is None or value != value:
        return None
    if isinstance(trained, pl.Datetime | pl.Duration) and isinstance(column.dtype, pl.Datetime | pl.Duration):
        return Fraction(value * TICKS_PER_SECOND[trained.time_unit], TICKS_PER_SECOND[column.dtype.time_unit])
    return _comparable(value)


def _branch(split: Split, value: Any) -> int:
    if value is None:
        return split.missing
    if isinstance(split, ThresholdSplit):
        return bisect_left(split.cuts, value, key=_comparable)
    return next((at for at, group in enumerate(split.groups) if value in map(_comparable, group)), split.other)


def _comparable(value: Any) -> Any:
    return spelled(value) if isinstance(value, float) else value
