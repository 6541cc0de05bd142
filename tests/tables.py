"""Generated tables and small readers that the learning tests share."""

import numpy as np
import polars as pl

A, B, ROW = pl.col("a"), pl.col("b"), pl.int_range(pl.len())
STUMP = {"prune": "none", "max_depth": 1}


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

# A column of each continuous dtype that rises with `step`, for steps up to 120,000.
STEP = pl.col("step")
RISING = {
    "float32": (STEP / 7 - 5000).cast(pl.Float32),
    "float64": (STEP - 60_000) * 1e-300,
    "past 2^53": STEP + 2**62,
    "uint128": STEP.cast(pl.UInt128) + pl.lit(2**127, pl.UInt128),
    "int16": (STEP // 4 - 20_000).cast(pl.Int16),
    "float16": (STEP / 100 - 600).cast(pl.Float16),
    "uint64": STEP.cast(pl.UInt64) + pl.lit(2**63, pl.UInt64),
    "int128": STEP.cast(pl.Int128) * pl.lit(-(2**100), pl.Int128) * -1,
    "nanoseconds": (STEP + 1_700_000_000 * 10**9).cast(pl.Datetime("ns", "Asia/Seoul")),
    "date": (STEP - 50_000).cast(pl.Date),
    "time": STEP.cast(pl.Time),
    "duration": (STEP - 70_000).cast(pl.Duration("ms")),
    "decimal": ((STEP - 80_000).cast(pl.String) + "e-3").cast(pl.Decimal(20, 3)),
}


def predictions(tree, data):
    return data.select(tree.expr()).to_series()


def assert_counts_match_scoring(tree, data):
    reached = dict(data.select(tree.leaf_expr()).to_series().value_counts().rows())
    assert reached == dict(tree.nodes().filter(pl.col("feature").is_null()).select("node", "rows").rows())


def awkward_table(rows, outcome, seed=0):
    """Numbers that are hard on a threshold search. `y` has `outcome` classes, or suits the criterion of that name."""
    rng = np.random.default_rng(seed)
    smooth, tied, wild = rng.normal(size=rows), rng.integers(-4, 5, rows) * 1000, rng.standard_cauchy(rows)
    rare = rng.normal(size=rows) * (rng.random(rows) < 0.25)
    signal = np.sin(3 * smooth) + (tied > 1000) + 2 * (rare > 0.3) + (abs(wild) < 0.4) + rng.normal(size=rows) * 0.6
    wild = np.where(rng.random(rows) < 0.3, rng.choice([np.nan, np.nan, np.inf, -np.inf, 0.0, -0.0], rows), wild)
    if isinstance(outcome, str):
        events, size = rng.poisson(np.exp(signal - 1)), rng.gamma(2, np.exp(signal / 2))
        y = {"squared_error": signal, "poisson": events, "gamma": size, "tweedie": events * size}[outcome]
    else:
        y = np.array([f"c{label}" for label in signal.argsort().argsort() * outcome // rows])
    table = pl.DataFrame({"smooth": smooth, "tied": tied, "rare": rare.astype(np.float32), "wild": wild, "y": y})
    return table.with_columns(tied=pl.when(pl.Series(rng.random(rows) > 0.1)).then("tied"))


def noise_table(rows, seed=0, columns=4):
    """Features `a`, `b` and so on, and a flag `y` that has nothing to do with them."""
    rng = np.random.default_rng(seed)
    features = pl.DataFrame(rng.normal(size=(rows, columns)), list("abcdefghij")[:columns], orient="row")
    return features.with_columns(y=rng.random(rows) < 0.5)


def small_columns(rows, columns, values, seed=0):
    numbers = np.random.default_rng(seed).integers(0, values, (rows, columns))
    return pl.DataFrame(numbers, list("abcdefghij")[:columns], orient="row")


def with_chance(data, rate, seed=0):
    return data.with_columns(y=pl.Series(np.random.default_rng(seed + 1000).random(data.height)) < rate)


def notes(tree):
    return " ".join(tree.model.training.notes)
