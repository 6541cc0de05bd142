"""The real values of the rows in a few bins."""

import polars as pl

from pltree.learn.encode.codebook import order_key
from pltree.learn.queries import look_up, run, spread
from pltree.learn.rows.store import Shard


def rows_in_windows(shard: Shard, places: pl.DataFrame, windows: pl.DataFrame, nodes: int) -> pl.DataFrame:
    """The places whose code lies in their node's window, with their `code` and `value`.

    A node has one window at most: a `feature`, and its codes from `low` to `high`.
    """

    def of_node(values: pl.Series, default: int) -> pl.Expr:
        return look_up(spread(nodes, windows["node"], values, default), "node")

    codes = shard.all_codes()
    first = of_node((windows["feature"] * shard.height).cast(pl.UInt32), 0)
    low, high = (windows[end].cast(codes.dtype) for end in ("low", "high"))
    rows = places.lazy().with_columns(code=look_up(codes, first + pl.col("row")))
    rows = rows.filter(pl.col("code").is_between(of_node(low, 1), of_node(high, 0)))
    return with_values(shard, run(rows.with_columns(feature=of_node(windows["feature"], 0)), places.height))


def with_values(shard: Shard, near: pl.DataFrame) -> pl.DataFrame:
    """Add the `value` of each `row` for its `feature`, as an order key."""
    parts = near.partition_by("feature", as_dict=True)
    found = [near.clear().with_columns(value=pl.lit(None, pl.Int128))]
    for (feature,), part in parts.items():
        values = shard.values.select(f"value{feature}")
        column = run(values).to_series()
        found.append(part.with_columns(value=order_key(pl.lit(column[part["row"]]), column.dtype)))
    return pl.concat(found)
