"""Text that is a known category in all but spelling: `gold` or ` Gold` for `Gold`, and `1.0` for the code `1`."""

import polars as pl


def respelled(values: pl.Expr, categories: pl.Series, decimal_mark: str = ".") -> pl.Expr:
    """The category that each value stands for, or null unless there is exactly one."""
    keys = pl.DataFrame({"category": categories}).with_columns(key=_key(pl.col("category"), "."))
    keys = keys.filter(pl.col("key").is_unique())
    return _key(values, decimal_mark).replace_strict(keys["key"], keys["category"], default=None)


def whole_number(decimal_mark: str) -> str:
    """The pattern of a code that was written as a float. `1.000` is none, since it may be a thousand."""
    return rf"^(-?\d+)[.{decimal_mark}]00?$"


def _key(values: pl.Expr, decimal_mark: str) -> pl.Expr:
    bare = values.str.strip_chars().str.replace(r"^'(.*)'$", "$1")  # some writers put text in single quotes
    return bare.str.normalize("NFC").str.to_lowercase().str.replace(whole_number(decimal_mark), "$1")
