"""Reading from a constant table, row by row."""

import polars as pl


def lookup(table: pl.Series, index: pl.Expr) -> pl.Expr:
    """Each row's `table[index]`; a null index gives null. An Int64 index is the quickest.

    This is `gather` in a form that Polars knows to be row-wise. With `gather` itself, an eager query runs on one
    thread, and a streaming group-by cannot plan it inside a struct's fields.
    """
    return pl.lit([table]).list.first().list.get(index)
