"""One CSV file's table, as text, from DuckDB. Each line is a row, the header, a title or blank, or is refused."""

import csv
import glob
import math
import re
import shutil
import tempfile
import weakref
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import polars as pl

from pltree.atomic import private_folder
from pltree.errors import PltreeError, import_extra, is_disk_full, listing
from pltree.source.csv.layout import (
    BrokenQuoteError,
    Dialect,
    LayoutError,
    find_layout,
    first_fault,
    is_blank,
    looks_like_data,
    opened,
    records,
)
from pltree.source.csv.values import as_number
from pltree.source.paths import File, naming
from pltree.tree.model import CsvOptions

BATCH_ROWS = 100_000
CONFIG = {
    # DuckDB would otherwise fetch extensions from the network, and spill into the working folder.
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
    # Polars takes over text in this layout without a copy.
    "produce_arrow_string_view": True,
    "arrow_output_version": "1.4",
}
WHERE_OPTIONS_GO = " These are options of pltree.scan_csv."
HEAD_LINES = 150
LONGEST_LINE = 2_000_000  # which is DuckDB's limit too
TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|summe|gesamt|totale|totaal|合计|合計|합계|итого)\W*")

Connection = Any  # DuckDB's


class ParseError(Exception):
    """DuckDB could not read the text as it was told to."""


def connect() -> Connection:
    """One serves many files, since it takes longer to open than ten small ones take to read."""
    connection = import_extra("duckdb", "csv").connect(config=CONFIG)
    return connection.execute("SET enable_progress_bar = false; SET streaming_buffer_size = '32MB'")


def _read_csv(connection: Connection, path: Path, skip: int, dialect: Dialect, width: int) -> Iterator[pl.DataFrame]:
    """All rows after the first `skip`, with nothing detected. One that does not have `width` fields is an error."""
    import duckdb

    # Written into the query, because with parameters DuckDB holds the whole result before it gives the first row.
    texts = glob.escape(str(path)), dialect.separator, dialect.quote, "\\" if dialect.backslashes else dialect.quote
    file, separator, quote, escape = ("'" + text.replace("'", "''") + "'" for text in texts)
    columns = {f"c{at}": "VARCHAR" for at in range(width)}
    query = f"""FROM read_csv(
        {file}, delim = {separator}, quote = {quote}, escape = {escape}, skip = {skip}, columns = {columns},
        auto_detect = false, header = false, hive_partitioning = false,
        comment = ''  -- a row that starts with # is data
    )"""
    try:
        yield from map(pl.DataFrame, connection.sql(query).to_arrow_reader(BATCH_ROWS))
    except (duckdb.Error, OSError) as error:
        raise ParseError(str(error)) from error


class TextFile:
    def __init__(self, file: File, options: CsvOptions, expected: Collection[str]) -> None:
        """A first row that has one of the `expected` names is surely a header. They match in any letter case."""
        self.file, self._path, self._options = file, file.path, options
        if options.encoding is not None:
            self._path = self._decoded(options.encoding)
        with naming(file), opened(self._path) as text:
            head = list(islice(iter(partial(text.readline, LONGEST_LINE), ""), (options.skip_rows or 0) + HEAD_LINES))
        try:
            self.layout = find_layout(head, options)
        except LayoutError as error:
            raise self._refusal(str(error)) from None
        self._tidy_copy: Path | None = None
        first_row = [name.strip() for name in self.layout.first_row]
        self._header = None if options.has_header is False else first_row
        names = [""] * len(first_row) if self._header is None else _as_expected(self._header, expected)
        if self._header is not None:
            self._check_header(self._header, options.has_header or any(name in expected for name in names))
        self._columns = [name or f"column_{at + 1}" for at, name in enumerate(names)]
        self.index = self._columns[0] if self._header and not self._header[0] else None
        self._keys = {key: value for key, value in file.partition.items() if key not in self._columns}
        self.names = [*self._columns, *self._keys]

    def batches(self, connection: Connection) -> Iterator[pl.DataFrame]:
        """The rows as they were typed, with null for an empty field."""
        keys = [pl.lit(value, pl.String).alias(key) for key, value in self._keys.items()]
        for number, rows in enumerate(self._cells(connection)):
            if number == 0 and rows.height < BATCH_ROWS // 2 and (label := _ends_in_totals(rows, self._options)):
                raise self._refusal(f"its last row, {label!r}, holds the sums of the rows above. Remove that row")
            rows = rows if self._header is None else _without_repeats(rows, self._header)
            rows.columns = self._columns
            yield rows.with_columns(keys) if keys else rows

    def lines_of(self, values: Mapping[str, str]) -> dict[str, int]:
        """The first line on which each of these columns has its value."""
        sought = {at: name for at, name in enumerate(self._columns) if name in values}
        found: dict[str, int] = {}
        with self._table_lines() as lines, suppress(BrokenQuoteError):
            for before, fields in islice(records(lines, self.layout.dialect), self._header is not None, None):
                for at, name in list(sought.items()):
                    if at < len(fields) and fields[at].strip() == values[name]:
                        found[sought.pop(at)] = self.layout.lines_above + before + 1
                if not sought:
                    break
        return found

    def _cells(self, connection: Connection, done: int = 0) -> Iterator[pl.DataFrame]:
        """The rows after the first `done`."""
        seen = 0
        try:
            for rows in self._parsed(connection):
                seen += rows.height
                if seen > done:
                    yield rows.tail(seen - done)
                    done = seen
        except ParseError as error:
            with self._table_lines() as lines:
                fault = first_fault(lines, self.layout.dialect, len(self._columns))
            if fault:
                raise self._refusal(f"line {self.layout.lines_above + fault[0] + 1:,} {fault[1]}") from error
            if self._tidy_copy:
                raise self._refusal(" ".join(str(error).partition("Possible")[0].split())[:300]) from error
            self._tidy_copy = self._tidied()
            yield from self._cells(connection, done)

    def _parsed(self, connection: Connection) -> Iterator[pl.DataFrame]:
        """DuckDB's rows, checked. If a title's line ends unlike the rest, it would skip them all without a word."""
        path, skip, dialect = self._path, self.layout.records_above, self.layout.dialect
        if self._tidy_copy:
            path, skip, dialect = self._tidy_copy, 0, Dialect(",")
        batches = _read_csv(connection, path, skip, dialect, len(self._columns))
        first = next(batches, pl.DataFrame())
        found = [(cell or "").strip() for cell in first.row(0)] if first.height else None
        if found != [cell.strip() for cell in self.layout.first_row]:
            raise ParseError(f"its table does not start where it seems to, on line {self.layout.lines_above + 1}")
        for rows in chain([first if self._header is None else first[1:]], batches):
            if dialect.quote == "'" and _has_line_breaks(rows):
                raise ParseError("two apostrophes enclose rows")
            yield rows

    def _check_header(self, header: list[str], is_sure: bool) -> None:
        named, line = [name for name in header if name], self.layout.lines_above + 1
        if len(named) <= (len(header) - 1) / 2 and self._options.has_header is None:
            raise self._refusal(
                f"its header, {listing(named) or 'an empty row'}, leaves most columns without a name. If that is "
                f"a title, skip the lines above the real header, as with skip_rows={line}"
            )
        if not is_sure and looks_like_data(header, self.layout.rows[1:], self._options.null_values):
            raise self._refusal(
                f"line {line} should name the columns, but {listing(header, 5)} look like values. If they are, "
                "give has_header=False, and the columns are called column_1, column_2 and so on. "
                "If they are names, give has_header=True"
            )
        if repeated := [name for name, count in Counter(named).items() if count > 1]:
            raise self._refusal(
                f"its header has {listing(repeated)} more than once. Rename the columns, give the number of lines "
                "above the real header with skip_rows= or, if there is none, give has_header=False"
            )

    def _decoded(self, encoding: str) -> Path:
        """DuckDB has to download a decoder for most encodings."""
        try:
            with self._copy() as copy, opened(self._path, encoding) as text:
                shutil.copyfileobj(text, copy)
        except (LookupError, UnicodeError) as error:
            raise self._refusal(f"{error}. Give another encoding=") from error
        return Path(copy.name)

    def _tidied(self) -> Path:
        """DuckDB stops at a short header, a line of spaces or another kind of line end, though no row is in doubt."""
        with self._copy() as copy, self._table_lines() as lines:
            rows = (fields for _, fields in records(lines, self.layout.dialect))
            csv.writer(copy).writerows(row for row in rows if len(self._columns) == 1 or not is_blank(row))
        return Path(copy.name)

    @contextmanager
    def _table_lines(self) -> Iterator[Iterator[str]]:
        with naming(self.file), opened(self._path) as text:
            lines = islice(text, self.layout.lines_above, None)
            yield chain([self.layout.header_prefix + next(lines, "")], lines)

    @contextmanager
    def _copy(self) -> Iterator[TextIO]:
        """A private file to write, which lasts as long as any query on this one."""
        with ExitStack() as stack, naming(self.file):
            try:
                path = Path(stack.enter_context(private_folder()), "copy.csv")
                with path.open("w", encoding="utf-8", newline="") as copy:
                    yield copy
            except OSError as error:
                if not is_disk_full(error):
                    raise
                raise PltreeError(
                    f"Cannot write a temporary copy of {self.file} in {tempfile.gettempdir()!r}: {error.strerror}. "
                    "Free some space there, or set TMPDIR to another folder."
                ) from error
            weakref.finalize(self, stack.pop_all().close)

    def _refusal(self, cause: str) -> PltreeError:
        where = WHERE_OPTIONS_GO if "=" in cause else ""
        return PltreeError(f"Cannot read {self.file} as CSV: {cause}.{where}{in_force(self._options)}")


def in_force(options: CsvOptions) -> str:
    """For the end of a message, since options that a model has recorded are easily forgotten."""
    given = {name: value for name, value in asdict(options).items() if value != getattr(CsvOptions(), name)}
    words = [f"{name}={list(value) if isinstance(value, tuple) else value!r}" for name, value in given.items()]
    return f"\nIt was read with {' '.join(words)}." if words else ""


def _without_repeats(rows: pl.DataFrame, header: Sequence[str]) -> pl.DataFrame:
    """Files that were joined end to end repeat the header. In a single column, that may as well be a value."""
    named = [(at, name) for at, name in enumerate(header) if name]
    if len(header) == 1 or not named or not rows.to_series(named[-1][0]).str.contains(named[-1][1], literal=True).any():
        return rows
    cells = {at: pl.nth(at).str.strip_chars().str.strip_prefix("\ufeff") for at, _ in named}
    return rows.remove(pl.all_horizontal(cells[at].eq_missing(name) for at, name in named))


def _ends_in_totals(rows: pl.DataFrame, options: CsvOptions) -> str | None:
    """The label of the last row, if that is such as "Total" and some column does add up to it."""
    last = rows.row(-1) if rows.height > 2 else ()
    if not (labels := [cell for cell in last if cell and TOTAL.fullmatch(cell.strip())]):
        return None
    numbers = rows.select(as_number(pl.all().str.strip_chars(), options))
    sums = zip(numbers.head(-1).sum().row(0), numbers.row(-1), strict=True)
    return labels[0] if any(total and math.isclose(added, total, rel_tol=1e-3) for added, total in sums) else None


def _as_expected(header: list[str], expected: Collection[str]) -> list[str]:
    """A name becomes an expected one that it differs from only in case or spaces, unless either has a rival."""
    absent = [name for name in expected if name not in header]
    spare = [name for name in header if name not in expected]
    absences, spares = (Counter(name.strip().lower() for name in names) for names in (absent, spare))
    spelling = {key: name for name in absent if absences[key := name.strip().lower()] == spares[key] == 1}
    return [name if name in expected else spelling.get(name.lower(), name) for name in header]


def _has_line_breaks(rows: pl.DataFrame) -> bool:
    return any(rows.select(pl.all().str.contains("[\r\n]").any()).row(0))
