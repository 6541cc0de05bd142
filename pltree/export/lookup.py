"""Reading from a constant table, row by row."""

import polars as pl


def lookup(table: pl.Series, index: pl.Expr) -> pl.Expr:
    """Each row's `table[index]`; a null index gives null."""
    return pl.lit(table).gather(index)
