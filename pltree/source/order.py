"""Text can say which rows are the latest only if the alphabet puts it in the order of time."""

import polars as pl

from pltree.errors import PltreeError, listing

YEAR_FIRST = r"^\D*(1[6-9]|2[01])\d\d(\D|\d\d|$)"  # 2024-01-31, 2024Q1, FY2024, 20240131
ONE_SHORT_NUMBER = r"^\D*\d{1,3}\D*$"  # wave 07
UTC_OFFSET = r":\d\d(?:\.\d+)? ?([-+][\d:]+)$"


def require_order(rows: pl.LazyFrame, key: pl.Expr) -> None:
    """Refuse a text `order_by`, unless its values differ only in digits, and the weightiest of those come first."""
    [(name, dtype)] = rows.select(key).collect_schema().items()
    if dtype not in (pl.String, pl.Categorical):
        return
    text = pl.col("text")
    shape = text.str.replace(r"(:\d\d)\.\d+", "$1").str.replace_all(r"\d", "0")
    is_ordered, examples = (
        rows.select(text=key.cast(pl.String))
        .drop_nulls()
        .unique()
        .select(
            is_ordered=(shape.n_unique() <= 1)
            & (text.str.extract(UTC_OFFSET).n_unique() <= 1)
            & (text.str.contains(YEAR_FIRST).all() | text.str.contains(ONE_SHORT_NUMBER).all()),
            examples=text.sort().head(3).implode(),
        )
        .collect()
        .row(0)
    )
    if not is_ordered:
        raise PltreeError(
            f"order_by is {name!r}, which is text such as {listing(examples)}, and the alphabet may not put that in "
            f"the order of time. Make it a date, as with pl.col({name!r}).str.to_date('%m/%d/%Y') or, in a CSV, "
            "date_format=. A number or an Enum works too."
        )
