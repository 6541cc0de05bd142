"""A value as text, the same in rules, pictures and generated code."""

import re
from decimal import Decimal

import polars as pl

from pltree.tree.values import Value, to_series

# Text that would read as part of the sentence around it, or as nothing.
_NEEDS_QUOTES = re.compile(r"""^$|^\s|\s$|^['"<>=]|[,{}…]| (and|or) |^(missing|unseen|any other|null)$""")


def value_text(value: Value, dtype: pl.DataType) -> str:
    """A category, class or cut, exactly."""
    if isinstance(value, str):
        return repr(value) if _NEEDS_QUOTES.search(value) or not value.isprintable() else value
    if isinstance(value, bool):
        return str(value).lower()
    if dtype.is_temporal():
        return _temporal_text(value, dtype)
    if isinstance(value, Decimal):
        return f"{value:f}"
    return repr(value).removesuffix(".0")


def _temporal_text(value: Value, dtype: pl.DataType) -> str:
    if isinstance(dtype, pl.Datetime):
        pattern = "%F %T%.f %Z" if dtype.time_zone else "%F %T%.f"
    else:
        pattern = "polars" if isinstance(dtype, pl.Duration) else "iso"
    return str(to_series([value], dtype).dt.to_string(pattern).item())
