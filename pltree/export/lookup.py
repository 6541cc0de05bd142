"""Reading from a constant table of numbers, row by row."""

from collections.abc import Sequence

import polars as pl


def lookup(table: Sequence[float], dtype: pl.DataType | type[pl.DataType], index: pl.Expr) -> pl.Expr:
    """Each row's `table[index]`; a null index gives null.

    `gather` is a little quicker, but inside a struct's fields the streaming group-by cannot plan it.
    """
    return pl.lit(list(table), pl.List(dtype)).list.get(index)
