"""One CSV file's table, as text. The separator, quotes, title rows and date formats are DuckDB's findings."""

import glob
import io
import re
import shutil
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from pltree.errors import PltreeError, import_extra, listing
from pltree.source.paths import File, naming

WHERE_OPTIONS_GO = " These are options of pltree.scan_csv."
BATCH_ROWS = 100_000
# DuckDB would otherwise fetch extensions from the network, and spill into the working folder.
CONFIG = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "temp_directory": ""}
NO_CHARACTER = "(empty)"


class TextFile:
    def __init__(self, file: File, encoding: str | None, separator: str | None, skip_rows: int | None) -> None:
        self.file = file
        self._path = file.path if encoding is None else self._as_utf8(encoding)
        given = {name: value for name, value in {"delim": separator, "skip": skip_rows}.items() if value is not None}
        # The whole file is sampled, or a quote that first appears late would be taken for data.
        with self._query("sniff_csv", header=True, sample_size=-1, **given) as result:
            [found] = result.to_dicts()
        self._dialect = {
            "auto_detect": False,
            "header": False,
            "skip": found["SkipRows"],
            "delim": found["Delimiter"],
            "quote": found["Quote"].replace(NO_CHARACTER, ""),
            "escape": found["Escape"].replace(NO_CHARACTER, ""),
            "columns": {f"c{at}": "VARCHAR" for at in range(len(found["Columns"]))},
        }
        self.date_formats: list[str] = [form for form in (found["DateFormat"], found["TimestampFormat"]) if form]
        with self._query("read_csv", **self._dialect) as result:
            self._header = [(name or "").strip() for name in result.limit(1).fetchall()[0]]
        self._check_header()
        self._columns = [name or f"column_{at + 1}" for at, name in enumerate(self._header)]
        self.index = None if self._header[0] else self._columns[0]
        self._keys = {key: value for key, value in file.partition.items() if key not in self._columns}
        self.names = [*self._columns, *self._keys]

    def batches(self) -> Iterator[pl.DataFrame]:
        """The rows, without spaces around values. Files that were joined end to end repeat the header; it is no row."""
        is_header = pl.all_horizontal(pl.nth(at).eq_missing(name) for at, name in enumerate(self._header) if name)
        keys = [pl.lit(value, pl.String).alias(key) for key, value in self._keys.items()]
        with self._query("read_csv", **self._dialect | {"header": True}) as result:
            for batch in result.to_arrow_reader(BATCH_ROWS):
                rows = pl.DataFrame(batch).select(pl.all().str.strip_chars())
                rows.columns = self._columns
                yield (rows.remove(is_header) if rows.width > 1 else rows).with_columns(keys)

    def _check_header(self) -> None:
        named = [name for name in self._header if name]
        if len(named) <= (len(self._header) - 1) / 2:
            raise self._refusal(
                f"its header, {listing(named) or 'an empty row'}, leaves most columns without a name. If that is "
                f"a title, skip the lines above the real header, as with skip_rows={self._dialect['skip'] + 1}"
            )
        if len(self._header) == 1 and (mark := re.search(r"[,;\t|]", named[0])) and mark[0] != self._dialect["delim"]:
            raise self._refusal(
                f"its lines do not all have the same number of {mark[0]!r} separators. Remove notes and lines of "
                "spaces, complete short rows, and quote values that hold the separator"
            )
        if repeated := [name for name, count in Counter(named).items() if count > 1]:
            raise self._refusal(
                f"its header has {listing(repeated)} more than once. Rename the columns or, if the header is "
                "on another line, give the number of lines above it with skip_rows="
            )

    @contextmanager
    def _query(self, function: str, **options: Any) -> Iterator[Any]:
        duckdb = import_extra("duckdb", "csv")
        # A row that starts with # is data: DuckDB would drop it as a comment.
        options |= {"comment": "", "hive_partitioning": False}
        call = f"FROM {function}($path, {', '.join(f'{name} = ${name}' for name in options)})"
        try:
            with duckdb.connect(config=CONFIG) as connection:
                connection.execute("SET enable_progress_bar = false")
                yield connection.sql(call, params={"path": glob.escape(str(self._path)), **options})
        except (duckdb.Error, OSError) as error:
            raise self._refusal(_explain(error)) from error

    def _as_utf8(self, encoding: str) -> Path:
        """A private copy, because DuckDB has to download a decoder for most encodings."""
        import pyarrow as pa

        folder = tempfile.mkdtemp(prefix="pltree-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        copy = Path(folder, "utf8.csv")
        try:
            with naming(self.file), pa.input_stream(self.file.path) as raw, copy.open("w", encoding="utf-8") as out:
                shutil.copyfileobj(io.TextIOWrapper(raw, encoding), out)
        except (LookupError, UnicodeError) as error:
            raise self._refusal(f"{error}. Give another encoding=") from error
        return copy

    def _refusal(self, cause: str) -> PltreeError:
        return PltreeError(f"Cannot read {self.file} as CSV: {cause}.{WHERE_OPTIONS_GO}")


def _explain(error: Exception) -> str:
    message = str(error)
    if "not utf-8 encoded" in message:
        return (
            "it is not UTF-8 text. Name its encoding, such as encoding='cp1252' for a file from Western Windows, "
            "encoding='latin-1' or encoding='utf-16'"
        )
    if "Sniffed: false" in message:
        return "it is empty, or skip_rows= leaves nothing of it"
    if "not possible to automatically detect" in message:
        return (
            "no separator fits every line. Look for an open quote, a note under the table or mixed line endings, "
            "which encoding='utf-8' evens out. Otherwise give separator=, skip_rows= or encoding="
        )
    return repr(" ".join(message.partition("Possible")[0].split())[:300])
