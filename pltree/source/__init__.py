"""Whatever a user hands over, as one LazyFrame."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from pltree.errors import PltreeError

Data = Any


def scan(data: Data) -> pl.LazyFrame:
    return pl.scan_parquet(data) if is_files(data) else data.lazy()


def is_files(data: Data) -> bool:
    """Whether any slice of `scan(data)` can be read alone, by any process that sees the files."""
    return isinstance(data, str | Path | list)


@contextmanager
def reading(data: Data) -> Iterator[None]:
    """Turn a failure while `scan(data)` runs into an error that names the cause."""
    try:
        yield
    except pl.exceptions.PolarsError as error:
        raise PltreeError(f"Cannot read the data: {error}") from error
