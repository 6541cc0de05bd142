"""Rows to train on and rows to test on, which never overlap."""

import random
from collections.abc import Sequence
from typing import Any

import polars as pl

from pltree.columns import column, present
from pltree.errors import PltreeError, require_columns
from pltree.source import Data, files_of, reading, require_order, scan
from pltree.source.plans import Origin, collect_with_origin, guard_files, has_fixed_order, origin_of, scan_frame

Key = str | pl.Expr | Sequence[str | pl.Expr]
Parts = tuple[pl.LazyFrame, pl.LazyFrame]


def train_test_split(
    frame: Data,
    *,
    test_size: float = 0.25,
    stratify: Key | None = None,
    group_by: Key | None = None,
    order_by: str | pl.Expr | None = None,
    seed: int = 0,
) -> tuple[Any, Any]:
    """Split rows into `(train, test)`: LazyFrames for a LazyFrame, files or a dataset, else DataFrames.

    Rows keep their order. The columns that decide the split are read at once. A random split of a query whose row
    order may change from run to run, such as a join or a group-by, also holds that query's rows in memory.

    Parameters
    ----------
    test_size
        The share of rows to test on. Whole groups and times come as near to it as they can.
    stratify
        Give each value of these columns or expressions the same share in both parts.
    group_by
        Keep the rows of a group, such as a customer, in one part.
    order_by
        Test on the latest rows by this column. Equal times stay together, and missing ones go to training.
        Text is refused unless the alphabet puts it in order, as it does 2024-01-31.

    Examples
    --------
    >>> train, test = train_test_split(pl.DataFrame({"day": [3, 1, 4, 2]}), order_by="day")
    >>> train["day"].to_list(), test["day"].to_list()
    ([3, 1, 2], [4])
    """
    if not isinstance(test_size, float) or not 0 < test_size < 1:
        raise PltreeError(f"test_size={test_size!r} must be a share between 0 and 1, such as 0.25.")
    if sum(key is not None for key in (stratify, group_by, order_by)) > 1:
        raise PltreeError("A split is made in one way. Give only one of stratify=, group_by= and order_by=.")
    rows = scan(frame)
    if not isinstance(frame, pl.LazyFrame) and origin_of(rows).streamed:
        rows = guard_files(rows, files_of(frame))
    with reading(frame):
        if order_by is not None:
            parts = _by_time(rows, _keys(rows, order_by, "order_by")[0], test_size)
        elif group_by is not None:
            parts = _by_group(rows, _keys(rows, group_by, "group_by"), test_size, seed)
        else:
            parts = _at_random(rows, [] if stratify is None else _keys(rows, stratify, "stratify"), test_size, seed)
        if hasattr(frame, "shape"):  # a table in memory: Polars, pandas or PyArrow
            return collect_with_origin(parts[0]), collect_with_origin(parts[1])
    return parts


def _by_time(rows: pl.LazyFrame, time: pl.Expr, share: float) -> Parts:
    require_order(rows, time)
    time = present(time, rows.select(time).collect_schema().dtypes()[0])
    counts = rows.group_by(time.alias("time")).len().collect()
    latest_first = counts.drop_nulls().sort("time", descending=True)
    held = _nearest(latest_first["len"], share * int(counts["len"].sum()), "values of order_by")
    is_test = (time >= pl.lit(latest_first["time"].slice(held - 1, 1)).first()).fill_null(False)
    return rows.filter(~is_test), rows.filter(is_test)


def _by_group(rows: pl.LazyFrame, keys: list[pl.Expr], share: float, seed: int) -> Parts:
    names = [f"key {at}" for at in range(len(keys))]
    groups = rows.group_by(map(pl.Expr.alias, keys, names)).len().sort(names).collect()
    groups = groups.sort(scrambled(pl.int_range(pl.len()), seed))
    held = _part_of(rows, groups.head(_nearest(groups["len"], share * int(groups["len"].sum()), "groups")))
    on: dict[str, Any] = {"left_on": keys, "right_on": names, "nulls_equal": True, "maintain_order": "left"}
    return rows.join(held, how="anti", **on), rows.join(held, how="semi", **on)


def _at_random(rows: pl.LazyFrame, keys: list[pl.Expr], share: float, seed: int) -> Parts:
    """Every row draws a different number, and those with the lowest draws in their stratum are tested on."""
    original = rows.collect_schema().names()
    position, limit, *strata = unused_names(original, 3 + len(keys))
    numbered = with_positions(rows, position).with_columns(**dict(zip(strata, [pl.lit(0), *keys], strict=True)))
    draw = scrambled(pl.col(position), seed)
    draws = numbered.group_by(strata).agg(draw.sort().alias(limit)).sort(strata).collect()
    total = int(draws[limit].list.len().cast(pl.Int64).sum())
    if not 0 < round(total * share) < total:
        raise PltreeError(f"With {total:,} rows, test_size={share!r} leaves one part empty. Give more rows.")
    # Rounding the running total, and not each stratum, keeps many small strata from all rounding the same way.
    quota = (pl.col(limit).list.len().cast(pl.Int64).cum_sum() * share).round().cast(pl.Int64)
    limits = draws.with_columns(pl.col(limit).list.get(quota - quota.shift(fill_value=0), null_on_oob=True))
    drawn = numbered.join(_part_of(rows, limits), on=strata, how="left", nulls_equal=True, maintain_order="left")
    is_test = (draw < pl.col(limit)).fill_null(True)
    return drawn.filter(~is_test).drop(position, limit, *strata), drawn.filter(is_test).drop(position, limit, *strata)


def with_positions(rows: pl.LazyFrame, position: str) -> pl.LazyFrame:
    """The rows with a number each, which is the same in every run."""
    if has_fixed_order(rows):
        return rows.with_row_index(position)
    # Run once, and numbered by value. Floats come last, because a sum's final digits also change from run to run.
    frame = rows.collect()
    sortable = sorted(frame.drop(pl.selectors.object()), key=lambda series: series.dtype.is_float())
    order = pl.arg_sort_by([column(series.name) for series in sortable])
    return scan_frame(frame.with_columns(order.arg_sort().alias(position)), origin_of(rows))


def _part_of(rows: pl.LazyFrame, keys: pl.DataFrame) -> pl.LazyFrame:
    """Keys that were taken from `rows`. A join with them brings in no other table, and so keeps the CSV options."""
    return scan_frame(keys, Origin(origin_of(rows).csv))


def scrambled(number: pl.Expr, seed: int) -> pl.Expr:
    """SplitMix64, which is one to one. Polars' own `hash` and `shuffle` change between versions."""
    mixed = number.cast(pl.UInt64) * _word(0x9E3779B97F4A7C15) + _word(int(random.Random(seed).random() * 2**64))
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)]:
        mixed = mixed.xor(mixed // _word(2**shift)) * _word(factor)
    return mixed


def _word(value: int) -> pl.Expr:
    return pl.lit(value, pl.UInt64)


def _nearest(sizes: pl.Series, rows: float, what: str) -> int:
    """How many of the first `sizes` add up nearest to `rows`, leaving at least one on each side."""
    if len(sizes) < 2:
        raise PltreeError(f"A split needs at least two {what}, but there are {len(sizes)}. Choose another column.")
    return 1 + ((sizes.head(-1).cast(pl.Int64).cum_sum() - rows).abs().arg_min() or 0)


def _keys(rows: pl.LazyFrame, key: Key, option: str) -> list[pl.Expr]:
    keys = [key] if isinstance(key, str | pl.Expr) else list(key)
    if not keys or (option == "order_by" and len(keys) > 1):
        raise PltreeError(f"{option}={key!r} must name one column{'' if option == 'order_by' else ' or more'}.")
    require_columns((name for name in keys if isinstance(name, str)), rows.collect_schema().names(), option)
    return [column(one) if isinstance(one, str) else one for one in keys]


def unused_names(taken: list[str], count: int) -> list[str]:
    prefix = "_" * (1 + max((len(name) - len(name.lstrip("_")) for name in taken), default=0))
    return [f"{prefix}{at}" for at in range(count)]
