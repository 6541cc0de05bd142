"""Choose a tree's size and shrinkage together, from the totals of the held-out rows in each node."""

from dataclasses import dataclass

import polars as pl

from pltree.tree.pruning import collapse_points

SHRINKAGES = (0.0, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0)


@dataclass(frozen=True)
class Choice:
    price: float
    shrinkage: float
    loss: float


def prices(nodes: pl.DataFrame) -> pl.Series:
    loss = pl.col("mass") * pl.col("impurity")
    drop = (pl.col("mass") * pl.col("gain")).fill_null(0.0)
    t = nodes.select("parent", drop=drop, added=(pl.col("branches") - 1).fill_null(0))
    return pl.Series(collapse_points(t["parent"].to_list(), t["drop"].to_list(), t["added"].to_list()))
