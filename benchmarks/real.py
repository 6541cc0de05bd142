"""Real tables, with the target in `y`.

A data folder holds NAME.parquet for each table in its datasets.json, which maps NAME to
{"target": ..., "task": ..., "exclude": [id columns], "ordinal": {column: [levels]}}.
"""

import json
from pathlib import Path

import polars as pl

SHIPPED = Path(__file__).parent.parent / "data"
KNOWN_AFTER_LEAVING = ["dep_time", "dep_delay", "arr_time", "arr_delay", "air_time"]


def tables(folder):
    """Each table's name, with its rows and its task."""
    found = {}
    for name, about in json.loads((folder / "datasets.json").read_text()).items():
        rows = pl.read_parquet(folder / f"{name}.parquet").drop(about["exclude"])
        rows = rows.cast({column: pl.Enum(levels) for column, levels in about["ordinal"].items()})
        rows = rows.rename({"y": "y (a feature)"} if "y" in rows and about["target"] != "y" else {})
        found[name] = rows.rename({about["target"]: "y"}), about["task"]
    return found


def penguins():
    return pl.read_parquet(SHIPPED / "penguins.parquet").rename({"species": "y"})


def flights(folder=None):
    """Which arrive over 15 minutes late: of those in the folder if it has flights.parquet, or else of our sample."""
    folder = folder if folder and (folder / "flights.parquet").exists() else SHIPPED
    landed = pl.read_parquet(folder / "flights.parquet").drop_nulls("arr_delay")
    return landed.with_columns(y=pl.col("arr_delay") > 15).drop(KNOWN_AFTER_LEAVING)
