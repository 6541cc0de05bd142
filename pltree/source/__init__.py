"""Whatever a user hands over, as one LazyFrame."""

import errno
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import polars as pl

from pltree.errors import PltreeError, SpoiledColumnsError, is_disk_full, listing
from pltree.source import columnar
from pltree.source import csv as csv_files
from pltree.source.csv import scan_csv
from pltree.source.csv.values import Dtypes, with_levels
from pltree.source.paths import UNREADABLE, Paths, find_files, first_line, format_of, naming
from pltree.source.plans import collect_with_origin, origin_of, scan_frame, sources_of
from pltree.tree.model import CsvOptions

__all__ = ["Data", "Dtypes", "origin_of", "read_csv", "reading", "scan", "scan_csv", "with_levels"]

# A Polars or pandas frame, a PyArrow table or dataset, a dict, or a path, glob or folder, or a list of paths.
Data = Any

# Polars 1 passes on what one of our readers raised as text, inside an error of its own.
OUR_ERROR = re.compile(r"Python source, exception: (PltreeError|SpoiledColumnsError): (.*)", re.DOTALL)

YEAR_FIRST = r"^\D*(1[6-9]|2[01])\d\d(\D|\d\d|$)"  # 2024-01-31, 2024Q1, FY2024, 20240131
ONE_SHORT_NUMBER = r"^\D*\d{1,3}\D*$"  # wave 07
UTC_OFFSET = r":\d\d(?:\.\d+)? ?([-+][\d:]+)$"


def scan(
    data: Data,
    *,
    nominal: Sequence[str] = (),
    target: str | None = None,
    dtypes: Dtypes | None = None,
    verbatim: bool = False,
    csv: CsvOptions | None = None,
    index: bool = False,
) -> pl.LazyFrame:
    """The rows of `data`. A pandas index is left out unless `index` is set.

    CSV has no dtypes of its own, so `nominal` (in training) and `dtypes` (in scoring) say how to read it, and with
    `verbatim` all its other columns stay exactly as they were typed. A first row that names `target` is a header.
    """
    if isinstance(data, pl.LazyFrame):
        return data
    if isinstance(data, pl.DataFrame):
        return scan_frame(data, origin_of(data))
    if _is_paths(data):
        files = find_files(data)
        match format_of(files):
            case "Parquet":
                return columnar.scan_parquet(files, dtypes or {}, index)
            case "Arrow":
                return columnar.scan_through_arrow(files, columnar.Ipc(), dtypes or {}, index)
            case "CSV":
                others: csv_files.Others = "verbatim" if verbatim else "detected"
                return csv_files.scan_files(files, csv or CsvOptions(), nominal, target, dtypes, others, index)
    if _is_instance(data, "pandas", "DataFrame"):
        return columnar.from_pandas(data, index)
    if _is_instance(data, "pyarrow", "Table") or _is_instance(data, "pyarrow", "RecordBatch"):
        return columnar.from_table(data, index)
    if _is_instance(data, "pyarrow.dataset", "Dataset"):
        return columnar.scan_dataset(data, index)
    if isinstance(data, Mapping) or (isinstance(data, list) and all(isinstance(row, dict) for row in data)):
        return _from_dicts(data).lazy()
    raise PltreeError(
        f"Cannot use this {type(data).__name__} as data. Give a Polars or pandas frame, a PyArrow table or dataset, "
        "a dict, or a path, glob or folder, or a list of paths. Join several frames with pl.concat."
    )


def read_csv(source: Paths, **options: Any) -> pl.DataFrame:
    """Read CSV files into memory, with the options of `scan_csv`. Needs `pltree[csv]`."""
    rows = scan_csv(source, **{"cache": True, **options})
    with reading(rows):
        return collect_with_origin(rows)


def is_files(data: Data) -> bool:
    """Whether `data` is Parquet files, which any process that sees them can read."""
    return _is_paths(data) and format_of(find_files(data)) == "Parquet"


def files_of(data: Data) -> list[str]:
    """The files that `data` is read from, as far as they are known. A plan names only the first of many."""
    if isinstance(data, pl.LazyFrame):
        return [file.removeprefix("file://") for _, files in sources_of(data) for file in files.split(", ")]
    if _is_instance(data, "pyarrow.dataset", "FileSystemDataset"):
        return list(data.files)
    return [str(file.path) for file in find_files(data)] if _is_paths(data) else []


@contextmanager
def reading(data: Data) -> Iterator[None]:
    """Turn a failure to read or compute `data` into an error that names the cause.

    Polars' errors do not say whose step failed. So put this around the query that runs `data`, and no work on its rows.
    """
    try:
        yield
    except UNREADABLE as error:
        if ours := OUR_ERROR.search(str(error)):
            raise (PltreeError if ours[1] == "PltreeError" else SpoiledColumnsError)(ours[2]) from error
        if is_disk_full(error):  # the code that was writing knows where
            raise OSError(errno.ENOSPC, first_line(getattr(error, "strerror", None) or error)) from error
        if is_files(data):
            # Polars does not say which file held a damaged page, so try them one at a time.
            for file in find_files(data):
                with naming(file):
                    columnar.read_through(file)
        if isinstance(error, OSError) and not isinstance(error, FileNotFoundError):
            raise
        raise PltreeError(f"Cannot read the data: {first_line(error)}") from error


def require_order(rows: pl.LazyFrame, key: pl.Expr) -> None:
    """Refuse a text `order_by`, unless its values differ only in digits, and the weightiest of those come first."""
    [(name, dtype)] = rows.select(key).collect_schema().items()
    if dtype not in (pl.String, pl.Categorical):
        return
    text = pl.col("text")
    shape = text.str.replace(r"(:\d\d)\.\d+", "$1").str.replace_all(r"\d", "0")
    is_ordered, examples = (
        rows.select(text=key.cast(pl.String))
        .drop_nulls()
        .unique()
        .select(
            is_ordered=(shape.n_unique() <= 1)
            & (text.str.extract(UTC_OFFSET).n_unique() <= 1)
            & (text.str.contains(YEAR_FIRST).all() | text.str.contains(ONE_SHORT_NUMBER).all()),
            examples=text.sort().head(3).implode(),
        )
        .collect()
        .row(0)
    )
    if not is_ordered:
        raise PltreeError(
            f"order_by is {name!r}, which is text such as {listing(examples)}, and the alphabet may not put that in "
            f"the order of time. Make it a date, as with pl.col({name!r}).str.to_date('%m/%d/%Y') or, in a CSV, "
            "date_format=. A number or an Enum works too."
        )


def _from_dicts(data: Any) -> pl.DataFrame:
    """A dict of values is one row, a dict of lists holds columns, and a list of dicts holds rows."""
    try:
        return pl.DataFrame(dict(data) if isinstance(data, Mapping) else data, strict=False, infer_schema_length=None)
    except (pl.exceptions.PolarsError, TypeError, ValueError, OverflowError) as error:
        raise PltreeError(
            f"Cannot make a table of this {type(data).__name__}: {first_line(error)}. "
            "Give each column's name with one value, or with a list as long as the others."
        ) from error


def _is_paths(data: Data) -> bool:
    return all(isinstance(item, str | os.PathLike) for item in (data if isinstance(data, list | tuple) else [data]))


def _is_instance(data: Data, module: str, name: str) -> bool:
    # A library that nobody has imported cannot have made `data`, so there is no need to import it.
    return module in sys.modules and isinstance(data, getattr(sys.modules[module], name))
