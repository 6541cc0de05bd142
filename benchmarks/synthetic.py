"""Generated tables, with the target in `y`. Each varies one: normal features, of which the first 8 decide a score."""

from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs

FILE_ROWS = 1_000_000
FEATURES = cs.starts_with("x")
ABOVE = pl.col("y") > -0.4  # about half of the rows


def regression(rows, seed=0, features=20):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(features, rows)).astype(np.float32)
    terms = [x[0] * x[1], np.sin(2 * x[2]), 0.8 * x[3], -0.6 * np.abs(x[4]), 0.5 * (x[5] > 0.3) * x[6], 0.3 * x[7]]
    noise = 0.5 * generator.normal(size=rows)
    return pl.DataFrame({f"x{at}": values for at, values in enumerate(x)} | {"y": sum(terms) + noise})


def table(rows, seed=0, features=20):
    """Two classes."""
    return regression(rows, seed, features).with_columns(ABOVE)


def classes(rows, count):
    """Equally large bands of the score."""
    band = pl.col("y").arg_sort().arg_sort().cast(pl.Int64) * count // rows
    return regression(rows).with_columns(y=pl.format("band {}", band))


def with_nulls(rows):
    """Float64 features, of which every fourth lacks a tenth of its values."""
    generator, wide = np.random.default_rng(1), table(rows).with_columns(FEATURES.cast(pl.Float64) * np.pi)
    return wide.with_columns(
        wide[f"x{at}"].set(pl.Series(generator.random(rows) < 0.1), None) for at in range(0, 20, 4)
    )


def weighted(rows):
    return table(rows).with_columns(weight=np.random.default_rng(1).gamma(2, size=rows))


def by_time(rows):
    """In order of a timestamp. Half of the features drift with it, and so does the target."""
    trend = pl.int_range(pl.len()) / pl.len() * 4 - 2
    time = pl.lit(datetime(2020, 1, 1)) + pl.duration(seconds=pl.int_range(pl.len()) * 37)
    drifting = regression(rows).with_columns(pl.col("y", *(f"x{at}" for at in range(0, 20, 2))) + trend, time=time)
    return drifting.with_columns(ABOVE)


def skewed(rows):
    """Log-normal features that span many powers of ten, and a log-normal target."""
    return regression(rows).with_columns((FEATURES * 3).exp(), pl.col("y").exp())


def mostly_zero(rows):
    """Nine values in ten."""
    return table(rows).with_columns((FEATURES - 1.28).clip(lower_bound=0))


def with_text(rows):
    """Four of the deciding features are text, of about 50 to 30,000 values."""
    steps = {"x0": 6, "x2": 50, "x3": 500, "x7": 5_000}
    words = [pl.format("code {}", (pl.col(name) * per).cast(pl.Int32)).alias(name) for name, per in steps.items()]
    return table(rows).with_columns(words)


def noise(rows):
    return table(rows).with_columns(pl.col("y").shuffle(seed=1))


def write(folder, rows, features=20):
    """Write `table` as Parquet files of a million rows, and return the folder."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for seed, done in enumerate(range(0, rows, FILE_ROWS)):
        table(min(FILE_ROWS, rows - done), seed, features).write_parquet(Path(folder, f"{seed:04}.parquet"))
    return folder
