"""Where a CSV file's table starts, and which line does not fit it.

Python's csv module tries each likely dialect on the first lines, from each line on which the table may start.
"""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TextIO

from pltree.errors import listing
from pltree.formats import count
from pltree.tree.model import CsvOptions

NOT_UTF8 = re.compile("[\udc80-\udcff]")
NAME_THE_ENCODING = (
    "is not UTF-8 text. Name the encoding, such as encoding='cp1252' for a file from Western Windows, "
    "encoding='latin-1' or encoding='utf-16'"
)
FIGURES = re.compile(r"[-+($€£]?[.,]?\d[\d.,:/ T+-]*([eE][-+]?\d+)?[%)Z]?")  # a number, a date or a time
USUAL_MARK = re.compile(r"(?i)[^\w%$€£°]*|#?n/?a|nan|null|none|\\N")
TRUTH = re.compile(r"(?i)true|false")
ORANGE_TYPES = {"c", "d", "s", "t", "continuous", "discrete", "string", "time"}
ORANGE_ROLES = {"class", "meta", "ignore", "weight"}
MOST_TITLE_LINES = 20
SAMPLE_RECORDS = 100
SEPARATORS = ",|;\t"  # in the order of preference
SINGLE_QUOTED_FIELD = re.compile(rf"(^|[{SEPARATORS}]) *'[^']+' *([{SEPARATORS}]|$)")
OTHER_FORMATS = {
    "(?s)PK\x03\x04.*(xl/|opendocument|Content_Types)|\udcd0\udccf\x11": (
        "it is a workbook, as Excel saves them. Save the sheet as CSV, or pass the frame from pl.read_excel"
    ),
    "PK\x03\x04": "it is a ZIP archive. Unpack it first",
    r"(?i)(\s|%.*\n)*@relation\b": "it is ARFF, the format of Weka and OpenML. Convert it to CSV or Parquet",
    r'\s*(\[\s*)?\{\s*"[^"]*"\s*:': "it is JSON. Pass the frame from pl.read_json or pl.scan_ndjson",
    "PAR1\x15": "it is Parquet. End its name in .parquet",
    "ARROW1\0": "it is Arrow IPC. End its name in .arrow",
}


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str = '"'
    backslashes: bool = False  # whether a quote inside a value is written \" and not ""


class BrokenQuoteError(Exception):
    def __init__(self, lines_before: int) -> None:
        self.lines_before = lines_before


class LayoutError(Exception):
    """The cause and the fix, without the file's name."""


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    lines_above: int
    records_above: int  # which DuckDB counts; fewer than the lines if a title has a line break in quotes
    title_lines: int  # those that are not blank
    rows: list[list[str]]  # the header or first row, and a sample of those below
    header_prefix: str = ""  # what the header lacks, if it has no field above the row labels

    @cached_property
    def first_row(self) -> list[str]:
        """Without separators at its end that the other rows lack."""
        first = self.rows[0]
        shortest = min(map(len, self.rows))
        return first[:shortest] if fits(first, shortest) else first

    @property
    def is_table(self) -> bool:
        """Whether most rows are as wide as the first."""
        width, below = len(self.first_row), self.rows[1:]
        return width > 1 and (not below or 2 * sum(fits(row, width) for row in below) > len(below))

    @property
    def quotes_left(self) -> int:
        """In the values. The wrong dialect leaves more of them."""
        return sum(field.count(self.dialect.quote) for row in self.rows for field in row)

    @property
    def fits_the_next_row(self) -> bool:
        return all(fits(row, len(self.first_row)) for row in self.rows[1:2])

    @property
    def starts_with_padded_title(self) -> bool:
        """A spreadsheet fills a title's line with separators."""
        return not any(self.first_row[1:]) and any(any(row[1:]) for row in self.rows[1:])

    def has_units_in(self, odd_values: Collection[str]) -> bool:
        """Whether the row below the header has no figure, and odd values that do not recur. One `?` is not enough."""
        rows = [[cell.strip() for cell in row] for row in self.rows[1:]]
        columns = zip(*rows, strict=False)
        units = [top for top, *below in columns if top and top not in below and any(map(_is_figure, below))]
        is_telling = len(units) > 1 or not all(map(USUAL_MARK.fullmatch, units))
        return is_telling and any(unit in odd_values for unit in units) and not any(map(_is_figure, rows[0]))


def find_layout(head: list[str], options: CsvOptions) -> Layout:
    """From the `head` of a file, as lines."""
    _require_text(head)
    starts = [at for at, line in enumerate(head) if at >= (options.skip_rows or 0) and line.strip()]
    if options.has_header is not False:  # else a line of bare separators may be a row
        starts = [at for at in starts if head[at].strip().strip(SEPARATORS)] or starts
    if not starts:
        raise LayoutError("it is empty" if not options.skip_rows else "skip_rows= leaves nothing of it")
    if options.has_header is None and _is_orange(head):
        raise LayoutError("lines 2 and 3 hold the columns' types and roles, as Orange writes them. Remove these lines")
    tried: list[Layout] = []
    # One start past the limit is tried too, or a long title would make the table below it a single column.
    later = [at for at in starts[MOST_TITLE_LINES + 1 :] if any(mark in head[at] for mark in SEPARATORS)]
    starts = starts[: MOST_TITLE_LINES + 1] + later[:1] if options.skip_rows is None else starts[:1]
    layouts = (_starting_at(start, head, options) for start in starts)
    for layout in layouts:
        if layout.is_table and not layout.fits_the_next_row:
            # A title's comma may seem to fit the decimal commas in the rows, but not the header between them.
            below = next(layouts, layout)
            if below.is_table and below.dialect.separator != layout.dialect.separator:
                tried.append(layout)
                layout = below
        is_title = options.has_header is not False and layout.starts_with_padded_title
        if layout.is_table and not is_title and (len(layout.rows) > 1 or not tried):
            _require_titles(tried, layout)
            return _with_sure_separator(layout, head, options)
        tried.append(layout)
    return tried[0]  # one column, or else reading it will show which line does not fit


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
        lines = (line.replace(dialect.separator, "\x1f") for line in lines)
    reader = csv.reader(
        lines,
        delimiter=dialect.separator if len(dialect.separator) == 1 else "\x1f",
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


def is_blank(fields: list[str]) -> bool:
    return len(fields) <= 1 and not "".join(fields).strip()


def fits(fields: list[str], width: int) -> bool:
    """As DuckDB has it: separators at the end of a line are harmless."""
    return len(fields) >= width and not any(fields[width:])


def first_fault(lines: Iterable[str], dialect: Dialect, width: int) -> tuple[int, str] | None:
    """How many lines come before the first that is no row, and what is wrong with that one, in words."""
    try:
        for before, fields in records(lines, dialect, strict=True):
            text = dialect.separator.join(fields)
            if NOT_UTF8.search(text):
                return before, NAME_THE_ENCODING
            if dialect.quote == "'" and re.search("[\r\n]", text):
                raise BrokenQuoteError(before)
            if not (is_blank(fields) or fits(fields, width)):
                return before, (
                    f"has {count(len(fields), 'field')}, but the table has {count(width, 'column')}, separated by "
                    f"{dialect.separator!r}. It reads {text[:60]!r}. Every row needs the same number: remove notes, "
                    "complete short rows, quote values that hold the separator, or give separator= or skip_rows="
                )
    except BrokenQuoteError as error:
        return error.lines_before, (
            f"has a value that starts with {dialect.quote} but does not end with it. "
            "Remove that quote, or quote the whole value and double the quotes inside"
        )
    return None


def looks_like_data(header: Sequence[str], rows: Sequence[Sequence[str]], null_values: Sequence[str]) -> bool:
    """Whether the names are of a kind with the values below them, and none is a word above a column of figures."""
    figures = recurring = 0
    below = [[cell.strip().lstrip("\ufeff") for cell in row[: len(header)]] for row in rows if len(row) >= len(header)]
    for name, *cells in zip(header, *(row for row in below if row != list(header)), strict=True):
        if name in null_values or USUAL_MARK.fullmatch(name):
            continue
        values = [cell for cell in cells if cell not in null_values and not USUAL_MARK.fullmatch(cell)]
        if _is_figure(name):
            figures += not values or any(map(_is_figure, values))
        elif name in values:
            recurring += 1
        elif values and all(map(_is_figure, values)):
            return False
    return figures > 0 or 2 * recurring >= len(header) > 1


def _is_figure(text: str) -> bool:
    return bool(FIGURES.fullmatch(text) or TRUTH.fullmatch(text))


def _starting_at(start: int, head: list[str], options: CsvOptions) -> Layout:
    line = head[start].rstrip("\r\n")
    quote = "'" if SINGLE_QUOTED_FIELD.search(line) and '"' not in line else '"'
    above = sum(1 for _ in _records(head[:start], Dialect(options.separator or ",", quote)))
    titles = sum(bool(line.strip().strip(SEPARATORS)) for line in head[:start])
    for separator in [options.separator] if options.separator else [*SEPARATORS, " "]:
        if options.has_header is not False and _lacks_a_name_above_labels(head[start:], separator):
            prefix, dialect = f'""{separator}', Dialect(separator)
            return Layout(dialect, start, above, titles, _rows([prefix + line, *head[start + 1 :]], dialect), prefix)
    marks = [options.separator] if options.separator else [mark for mark in SEPARATORS if mark in line]
    if options.decimal_comma and not options.separator and re.fullmatch(r"[-+]?[\d.]*,\d+", line):
        marks = []  # a column of numbers
    escapes = [False, True] if any(f"\\{quote}" in line for line in head) else [False]

    def reach(layout: Layout) -> int:
        fault = first_fault(head[start:], layout.dialect, len(layout.first_row))
        return len(head) if fault is None else fault[0]

    def separated_by(mark: str) -> Layout:
        dialects = (Dialect(mark, quote, backslashes) for backslashes in escapes)
        return max((Layout(d, start, above, titles, _rows(head[start:], d) or [[line]]) for d in dialects), key=reach)

    def rank(layout: Layout) -> tuple[bool, int, int, int]:
        """The best table goes on for longest, is then the widest, and then leaves the fewest quotes."""
        return layout.is_table, reach(layout), len(layout.first_row), -layout.quotes_left

    return max(map(separated_by, marks or [";" if options.decimal_comma else ","]), key=rank)


def _lacks_a_name_above_labels(lines: list[str], separator: str) -> bool:
    """As from R's write.table: each row starts with a label of its own, which is in quotes or counts from 1."""
    header, *rows = _rows(lines, Dialect(separator)) or [[]]
    if not any(row[-1] for row in rows) or any(len(row) != len(header) + 1 for row in rows):
        return False
    labels = [row[0] for row in rows]
    if lines[0].startswith('"') and lines[1].startswith('"'):
        return len(set(labels)) == len(labels) and any(map(_is_figure, rows[0]))  # so this row is no header
    # The extra field could as well come from a decimal comma, or a space in a value.
    return separator not in ", " and labels == [str(number + 1) for number in range(len(rows))]


def _is_orange(head: list[str]) -> bool:
    """Its second line has types, or lists of values. Its third has roles, which may be cut to a letter, or nothing."""
    types, roles = (re.split(r"[\t,]", line.strip("\r\n")) for line in [*head, "?", "?"][1:3])
    words = {word for role in roles for word in role.split() if "=" not in word}
    are_types = all(kind in ORANGE_TYPES or " " in kind or not kind for kind in types)
    is_telling = words & ORANGE_ROLES or (ORANGE_TYPES & set(types) and "" in roles)
    return len(types) > 1 and are_types and words <= ORANGE_ROLES | set("cmiw") and bool(is_telling)


def _with_sure_separator(layout: Layout, head: list[str], options: CsvOptions) -> Layout:
    """Decimal commas can make a file with another separator look as if commas separated it."""
    if options.separator is not None or layout.dialect.separator != ",":
        return layout
    for separator in SEPARATORS.replace(",", ""):
        dialect = replace(layout.dialect, separator=separator)
        rows = _rows(head[layout.lines_above :], dialect)
        rival = replace(layout, dialect=dialect, rows=rows)
        is_even = len(rows) > 1 and all(len(row) == len(rows[0]) > 1 for row in rows)
        if is_even and rival.quotes_left <= layout.quotes_left:
            if options.decimal_comma:
                return rival
            raise LayoutError(f"both ',' and {separator!r} split its lines evenly. Choose with separator=")
    return layout


def _require_titles(skipped: list[Layout], table: Layout) -> None:
    """Refuse to skip lines that may be the real header, or rows."""
    if table.title_lines > MOST_TITLE_LINES:
        raise LayoutError(
            f"its table seems to start on line {table.lines_above + 1}, which is too far down for a title. "
            f"If the lines above hold no rows, give skip_rows={table.lines_above}"
        )
    names, width = {name.strip() for name in table.first_row}, len(table.first_row)
    filled = {line.lines_above: [field.strip() for field in line.first_row if field.strip()] for line in skipped}
    for line in skipped:
        at, fields = line.lines_above, filled[line.lines_above]
        is_narrower_header = set(fields) <= names and (len(fields) > 1 or at + 1 in filled)
        is_like_the_next = len(fields) == len(filled.get(at + 1, [])) > 1
        is_nearly_as_wide = len(fields) >= width or (at + 1 == table.lines_above and 2 * len(fields) > width)
        is_of_the_table = is_nearly_as_wide and line.dialect.separator == table.dialect.separator
        if is_narrower_header or is_like_the_next or is_of_the_table or all(map(FIGURES.fullmatch, fields)):
            raise LayoutError(
                f"line {table.lines_above + 1} has {width} fields, but line {at + 1} has {listing(fields, 5)}. "
                "If that is the header or a row, give every line the same number of fields. "
                "A header with no name above the row labels, as from R, needs a separator at its start. "
                f"If the lines above line {table.lines_above + 1} are a title, give skip_rows={table.lines_above}"
            )


def _require_text(head: list[str]) -> None:
    text = "".join(head)
    for pattern, cause in OTHER_FORMATS.items():
        if re.match(pattern, text):
            raise LayoutError(cause)
    for number, line in enumerate(head, 1):
        if NOT_UTF8.search(line) or (number == 1 and line.count("\0") > len(line) / 3):
            raise LayoutError(f"line {number} {NAME_THE_ENCODING}")


def _rows(lines: list[str], dialect: Dialect) -> list[list[str]]:
    return list(islice((fields for fields in _records(lines, dialect) if not is_blank(fields)), SAMPLE_RECORDS))


def _records(lines: list[str], dialect: Dialect) -> Iterator[list[str]]:
    with suppress(BrokenQuoteError):
        yield from (fields for _, fields in records(lines, dialect))
