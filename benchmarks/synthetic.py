"""A generated table: normal Float32 features, the first 8 of which decide a noisy two-class target."""

from pathlib import Path

import numpy as np
import polars as pl

FILE_ROWS = 1_000_000


def table(rows, seed=0, features=20):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(features, rows)).astype(np.float32)
    terms = [x[0] * x[1], np.sin(2 * x[2]), 0.8 * x[3], -0.6 * np.abs(x[4]), 0.5 * (x[5] > 0.3) * x[6], 0.3 * x[7]]
    noise = 0.5 * generator.normal(size=rows)
    return pl.DataFrame(x.T, [f"x{i}" for i in range(features)], orient="row").with_columns(
        y=pl.Series(sum(terms) + noise > -0.4)
    )


def write(folder, rows, features=20):
    """Write the table as Parquet files of a million rows, and return the folder."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for seed, done in enumerate(range(0, rows, FILE_ROWS)):
        table(min(FILE_ROWS, rows - done), seed, features).write_parquet(Path(folder, f"{seed:04}.parquet"))
    return folder
