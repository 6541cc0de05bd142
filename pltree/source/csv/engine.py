"""The two calls to DuckDB: one that finds a file's separator, and one that reads its cells as text."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from pltree.errors import import_extra

BATCH_ROWS = 100_000
SAMPLE_ROWS = 2_048
CONFIG = {
    # DuckDB would otherwise fetch extensions from the network, and spill into the working folder.
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
    # Polars takes over text in this layout without a copy.
    "produce_arrow_string_view": True,
    "arrow_output_version": "1.4",
}


class ParseError(Exception):
    """DuckDB could not read the text as it was told to."""


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str = '"'
    backslashes: bool = False  # whether a quote inside a value is written \" and not ""


class Engine:
    """One connection, which takes longer to open than ten small files take to read."""

    def __init__(self) -> None:
        self._duckdb = import_extra("duckdb", "csv")
        self._connection = self._duckdb.connect(config=CONFIG)
        self._connection.execute("SET enable_progress_bar = false; SET streaming_buffer_size = '32MB'")

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def sniff(self, path: Path, skip: int, separator: str | None, quote: str) -> Dialect | None:
        """The dialect of a table whose first row comes after `skip` rows, if DuckDB finds one.

        Left free, the sniffer would take an apostrophe for a quote, or skip rows until the rest fit.
        """
        fixed = {"skip": skip, "quote": quote} | ({} if separator is None else {"delim": separator})
        try:
            with self._call("sniff_csv", path, **fixed, all_varchar=True, sample_size=SAMPLE_ROWS) as result:
                [(found, escape)] = result.select("Delimiter", "Escape").fetchall()
        except ParseError:
            return None
        return Dialect(separator or found, quote, escape == "\\")

    def cells(self, path: Path, skip: int, dialect: Dialect, width: int) -> Iterator[pl.DataFrame]:
        """All rows after the first `skip`. One that does not have `width` fields is an error."""
        options = {"delim": dialect.separator, "quote": dialect.quote}
        options["escape"] = "\\" if dialect.backslashes else dialect.quote
        columns = {f"c{at}": "VARCHAR" for at in range(width)}
        with self._call("read_csv", path, auto_detect=False, skip=skip, columns=columns, **options) as result:
            yield from map(pl.DataFrame, result.to_arrow_reader(BATCH_ROWS))

    @contextmanager
    def _call(self, function: str, path: Path, **options: object) -> Iterator[Any]:
        # A row that starts with # is data: DuckDB would drop it as a comment.
        options |= {"header": False, "comment": "", "hive_partitioning": False}
        arguments = [_literal(glob.escape(str(path))), *(f"{n} = {_literal(v)}" for n, v in options.items())]
        try:
            yield self._connection.sql(f"FROM {function}({', '.join(arguments)})")
        except (self._duckdb.Error, OSError) as error:
            raise ParseError(str(error)) from error


def _literal(value: object) -> str:
    """Written into the query, because with parameters DuckDB holds the whole result before it gives the first row."""
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return str(value)
