"""A CSV file line by line: to check DuckDB's findings on its first lines, and to say which line is at fault."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from pltree.source.csv.engine import Dialect

NOT_UTF8 = re.compile("[\udc80-\udcff]")
NAME_THE_ENCODING = (
    "is not UTF-8 text. Name the encoding, such as encoding='cp1252' for a file from Western Windows, "
    "encoding='latin-1' or encoding='utf-16'"
)


@contextmanager
def opened(path: Path, encoding: str | None = None) -> Iterator[TextIO]:
    """The text, unpacked, with its line ends as they are. Bytes that are no UTF-8 come out as `NOT_UTF8`."""
    import pyarrow as pa

    errors = "surrogateescape" if encoding is None else "strict"
    with pa.input_stream(path) as content:
        yield io.TextIOWrapper(content, encoding or "utf-8-sig", errors, newline="")


def records(lines: Iterable[str], dialect: Dialect, *, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Each record's fields, with the number of lines before it."""
    if len(dialect.separator) > 1:  # which the csv module does not take
        lines, dialect = (line.replace(dialect.separator, "\x1f") for line in lines), Dialect("\x1f", dialect.quote)
    reader = csv.reader(
        lines,
        delimiter=dialect.separator,
        quotechar=dialect.quote,
        escapechar="\\" if dialect.backslashes else None,
        skipinitialspace=True,
        strict=strict,
    )
    before = 0
    try:
        for fields in reader:
            yield before, fields
            before = reader.line_num
    except csv.Error as error:
        raise BrokenQuoteError(before) from error


class BrokenQuoteError(Exception):
    def __init__(self, lines_before: int) -> None:
        self.lines_before = lines_before


def is_blank(fields: list[str]) -> bool:
    return len(fields) <= 1 and not "".join(fields).strip()


def fits(fields: list[str], width: int) -> bool:
    """As DuckDB has it: separators at the end of a line are harmless."""
    return len(fields) >= width and not any(fields[width:])


def first_fault(lines: Iterable[str], skipped: int, dialect: Dialect, width: int) -> str | None:
    """What is wrong with the first line that is no row, in words. `skipped` lines of the file come before `lines`."""
    try:
        for before, fields in records(lines, dialect, strict=True):
            text, number = dialect.separator.join(fields), skipped + before + 1
            if NOT_UTF8.search(text):
                return f"line {number:,} {NAME_THE_ENCODING}"
            if dialect.quote == "'" and re.search("[\r\n]", text):
                raise BrokenQuoteError(before)
            if not (is_blank(fields) or fits(fields, width)):
                return (
                    f"line {number:,} has {len(fields)} field{'s' * (len(fields) > 1)}, but the table has {width} "
                    f"column{'s' * (width > 1)}, separated by {dialect.separator!r}. It reads {text[:60]!r}. Every row "
                    "needs the same number: remove notes, complete short rows, quote values that hold the separator, "
                    "or give separator= or skip_rows="
                )
    except BrokenQuoteError as error:
        return (
            f"a value on line {skipped + error.lines_before + 1:,} starts with {dialect.quote} but does not end with "
            "it. Remove that quote, or quote the whole value and double the quotes inside"
        )
    return None
