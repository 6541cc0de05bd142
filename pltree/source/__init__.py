"""Whatever a user hands over, as one LazyFrame."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import polars as pl

from pltree.errors import PltreeError
from pltree.source import arrow, parquet
from pltree.source.csv import Dtypes, read_csv, scan_csv, with_levels
from pltree.source.paths import UNREADABLE, find_files, first_line, format_of, naming

__all__ = ["Data", "Dtypes", "is_files", "read_csv", "reading", "scan", "scan_csv", "with_levels"]

# A Polars or pandas frame, a PyArrow table or dataset, or a path, glob or folder, or a list of paths.
Data = Any


def scan(
    data: Data,
    *,
    nominal: Sequence[str] = (),
    dtypes: Dtypes | None = None,
    index: bool = False,
) -> pl.LazyFrame:
    """The rows of `data`. A pandas index is left out unless `index` is set.

    CSV has no dtypes of its own, so `nominal` (in training) and `dtypes` (in scoring) say how to read it.
    """
    if isinstance(data, pl.LazyFrame | pl.DataFrame):
        return data.lazy()
    if _is_paths(data):
        files = find_files(data)
        match format_of(files):
            case "Parquet":
                return parquet.scan_files(files, index)
            case "Arrow":
                return arrow.scan_files(files, index)
            case "CSV":
                return scan_csv(data, nominal=nominal, dtypes=dtypes, index=index)
    if _is_instance(data, "pandas", "DataFrame"):
        return arrow.from_pandas(data, index)
    if _is_instance(data, "pyarrow", "Table") or _is_instance(data, "pyarrow", "RecordBatch"):
        return arrow.from_table(data, index)
    if _is_instance(data, "pyarrow.dataset", "Dataset"):
        return arrow.scan_dataset(data, index)
    raise PltreeError(
        f"Cannot use this {type(data).__name__} as data. Give a Polars or pandas frame, a PyArrow table or dataset, "
        "or a path, glob or folder, or a list of paths. Join several frames with pl.concat."
    )


def is_files(data: Data) -> bool:
    """Whether any slice of `scan(data)` can be read alone, by any process that sees the files."""
    return _is_paths(data) and format_of(find_files(data)) == "Parquet"


@contextmanager
def reading(data: Data) -> Iterator[None]:
    """Turn a failure while `scan(data)` runs into an error that names the cause."""
    try:
        yield
    except UNREADABLE as error:
        if is_files(data):
            # Polars does not say which file held a damaged page, so try them one at a time.
            for file in find_files(data):
                with naming(file):
                    parquet.read_through(file)
        if isinstance(error, OSError) and not isinstance(error, FileNotFoundError):
            raise  # such as a full disk, which the code that was writing describes better
        raise PltreeError(f"Cannot read the data: {first_line(error)}") from error


def _is_paths(data: Data) -> bool:
    return all(isinstance(item, str | os.PathLike) for item in (data if isinstance(data, list | tuple) else [data]))


def _is_instance(data: Data, module: str, name: str) -> bool:
    # A library that nobody has imported cannot have made `data`, so there is no need to import it.
    return module in sys.modules and isinstance(data, getattr(sys.modules[module], name))
