"""Generated tables and small readers that the learning tests share."""

import numpy as np
import polars as pl


def mixed_table(rows, seed=0):
    """Every kind of feature, with missing values, and three targets: `flag`, `kind` and `amount`."""
    rng = np.random.default_rng(seed)
    x, count, shop = rng.normal(size=rows), rng.integers(0, 40, rows), rng.integers(0, 30, rows)
    size = rng.integers(0, 3, rows)
    signal = x + (count > 25) + 1.5 * (shop % 3 == 0) - 0.5 * size + rng.normal(size=rows) * 0.7
    table = pl.DataFrame(
        {
            "x": np.where(rng.random(rows) < 0.05, np.nan, x),
            "count": count,
            "shop": [f"shop {number}" if number else None for number in shop],
            "size": pl.Series(
                np.array(["small", "medium", "large"])[size], dtype=pl.Enum(["small", "medium", "large"])
            ),
            "day": pl.Series(rng.integers(19_000, 19_400, rows)).cast(pl.Date),
            "w": rng.random(rows) + 0.1,
        }
    )
    kind = pl.Series(np.array(["a", "b", "c"])[np.digitize(signal, [-0.3, 1.0])])
    return table.with_columns(flag=pl.Series(signal > 0.5), kind=kind, amount=pl.Series(signal))


FEATURES = ["x", "count", "shop", "size", "day"]


def predictions(tree, data):
    return data.select(tree.expr()).to_series()


def assert_counts_match_scoring(tree, data):
    reached = dict(data.select(tree.leaf_expr()).to_series().value_counts().rows())
    assert reached == dict(tree.nodes().filter(pl.col("feature").is_null()).select("node", "rows").rows())
