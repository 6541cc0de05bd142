"""Hive keys, as in `month=01/`. They are text in a path, so they are read as the cells of a CSV are."""

from collections.abc import Sequence

import polars as pl

from pltree.columns import column
from pltree.source.csv.columns import Dtypes, readings
from pltree.source.csv.profile import profiles
from pltree.source.csv.spelling import Spelling
from pltree.source.paths import File


def key_texts(files: Sequence[File], keys: Sequence[str]) -> pl.DataFrame:
    """A row for each file."""
    return pl.DataFrame({key: pl.Series([file.partition[key] for file in files], dtype=pl.String) for key in keys})


def key_values(texts: pl.DataFrame, wanted: Dtypes) -> pl.DataFrame:
    """Each key in its `wanted` dtype, or else as what it holds. One that fits neither stays text."""
    spelling = Spelling()
    found = readings(profiles([texts], texts.columns, spelling, wanted), spelling, wanted)
    return texts.select(column(key) if found[key].spoiled else found[key].value for key in texts.columns)
