"""CSV files as a LazyFrame. A line or a column that is in doubt is refused, with the option that settles it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

import polars as pl

from pltree.columns import column, is_text
from pltree.errors import PltreeError, SpoiledColumnsError, listing, require_choice
from pltree.source.csv.table import BATCH_ROWS, WHERE_OPTIONS_GO, TextFile, connect, in_force
from pltree.source.csv.values import (
    DATE_LIKE,
    NUMBER_LIKE,
    Dtypes,
    Reading,
    as_number,
    cell,
    choose_reading,
    decimal_mark,
    profiles,
    text_reading,
)
from pltree.source.paths import File, Paths, find_files, naming, require_same_columns
from pltree.source.plans import guard_files, scan_batches
from pltree.tree.model import CsvOptions

__all__ = ["WHERE_OPTIONS_GO", "Others", "scan_csv", "scan_files"]

KEPT_CELLS = 2_000_000  # up to so many stay in memory, which spares small files a second reading
CACHED_CELLS = 50_000_000  # the same on request, which is about a gigabyte
EXAMPLES_KEPT = 1_000
EXAMPLES_SHOWN = 4
COLUMNS_SHOWN = 30
MOST_MARKS = 20
TWO_DIGIT_YEARS = "whose century is not written (%y reads 70 to 99 as 19xx, and the rest as 20xx)"
SPELLINGS = {
    "decimal_comma=True": CsvOptions(decimal_comma=True),
    "thousands=','": CsvOptions(thousands=","),
    "thousands=' '": CsvOptions(thousands=" "),
    'thousands="\'"': CsvOptions(thousands="'"),
    "decimal_comma=True thousands='.'": CsvOptions(decimal_comma=True, thousands="."),
    "decimal_comma=True thousands=' '": CsvOptions(decimal_comma=True, thousands=" "),
}

# What becomes of the columns that have no wanted dtype. Verbatim text keeps its spaces and marks too.
Others = Literal["detected", "text", "verbatim"]


def scan_csv(
    source: Paths,
    *,
    null_values: str | Sequence[str] = (),
    decimal_comma: bool = False,
    thousands: str | None = None,
    date_format: str | Sequence[str] = (),
    encoding: str | None = None,
    separator: str | None = None,
    skip_rows: int | None = None,
    has_header: bool | None = None,
    nominal: str | Sequence[str] = (),
    dtypes: Dtypes | None = None,
    infer_schema: bool = True,
    index: bool = False,
    cache: bool = False,
) -> pl.LazyFrame:
    """Scan CSV files, with separators, title rows and dates detected. Needs `pltree[csv]`.

    A query that reads a spoiled column, such as numbers with `?` among them, is refused with the option that
    fixes it. A query that leaves the column out is not. A tree that is fitted to the result records these options.

    Parameters
    ----------
    null_values
        Marks for a missing value, besides an empty field.
    decimal_comma, thousands
        How numbers are written: `1.234,5` needs `decimal_comma=True, thousands="."`.
    date_format
        Formats such as `"%d/%m/%Y"`, for dates that are ambiguous or not detected.
    encoding
        Any encoding that Python knows. The default is UTF-8.
    separator, skip_rows
        The field separator and the number of lines above the header, where detection gets them wrong.
    has_header
        If False, the first row is data, and the columns are `column_1`, `column_2` and so on. By default it is
        the header, and is refused if it looks like data.
    nominal
        Columns to read as categories, though they may look like numbers or dates.
    dtypes
        For scoring: the dtypes that a tree was trained on. These columns are read to match, and no other is refused.
        A dtype of None is detected, as in training.
    infer_schema
        If False, every column that is not in `dtypes` stays text.
    index
        Keep a first column that has no name, which is how pandas and R write row labels.
    cache
        Keep the text in memory, up to 50 million cells, so that queries need not parse it again.
    """
    marks, formats = _several(null_values), _several(date_format)
    options = CsvOptions(marks, bool(decimal_comma), thousands, formats, encoding, separator, skip_rows, has_header)
    others: Others = "detected" if infer_schema else "text"
    files = find_files(source)
    rows = scan_files(files, options, _several(nominal), None, dtypes, others, index, cache)
    return guard_files(rows, [str(file.path) for file in files])


def scan_files(
    files: Sequence[File],
    options: CsvOptions,
    nominal: Sequence[str],
    target: str | None,
    dtypes: Dtypes | None,
    others: Others,
    index: bool,
    cache: bool = False,
) -> pl.LazyFrame:
    """Read the files once, to check every line and see what each column holds. Each query then reads them again."""
    options = _checked(options)
    wanted = dict(dtypes or {})
    tables = [TextFile(file, options, {target or "", *wanted} - {""}) for file in files]
    require_same_columns(files, [table.names for table in tables])
    names = [name for name in tables[0].names if index or name != tables[0].index]
    text = _Text(tables, names, CACHED_CELLS if cache else KEPT_CELLS)
    in_question = [n for n in names if not is_text(wanted.get(n)) and (others == "detected" or n in wanted)]
    counted = profiles(text, in_question, options, dict.fromkeys(nominal, pl.String()) | wanted)

    def reading(name: str) -> Reading:
        if name in counted:
            chosen = choose_reading(name, counted[name], options, wanted.get(name), name in nominal)
            is_unused = dtypes is not None and name not in wanted  # by the model, so it need not be refused
            return text_reading(name, options) if chosen.spoiled and is_unused else chosen
        is_verbatim = others == "verbatim" and name not in wanted
        return Reading(column(name)) if is_verbatim else text_reading(name, options, wanted.get(name))

    def read(columns: list[str]) -> Iterator[pl.DataFrame]:
        if spoiled := {name: found[name] for name in columns if found[name].spoiled}:
            raise _refusal(tables, spoiled, options, text, scoring=dtypes is not None)
        for batch in text:
            yield batch.select(found[name].value for name in columns) if columns else pl.DataFrame(height=batch.height)

    found = {name: reading(name) for name in names}
    schema = pl.LazyFrame(schema=dict.fromkeys(names, pl.String)).select(found[n].value for n in names).collect_schema()
    # Formats that took this many rows to tell apart are recorded, since a later batch may be too small to tell.
    detected = [form for name in names if (form := found[name].date_format)]
    recorded = replace(options, date_format=tuple(dict.fromkeys([*options.date_format, *detected])))
    return scan_batches(read, schema, recorded, sum(table.layout.title_lines for table in tables))


class _Text:
    """The text of the files, in batches that are worth a query each. Up to `most_cells`, it is read only once."""

    def __init__(self, tables: Sequence[TextFile], names: list[str], most_cells: int) -> None:
        self._tables, self._names, self._most_cells = tables, names, most_cells
        self._versions = [_version(table.file) for table in tables]
        self._kept: list[pl.DataFrame] = []

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return iter(self._kept) if self._kept else self._read()

    def _read(self) -> Iterator[pl.DataFrame]:
        for table, version in zip(self._tables, self._versions, strict=True):
            if _version(table.file) != version:
                raise PltreeError(f"{table.file} has changed since its columns were checked. Scan it again.")
        kept: list[pl.DataFrame] = []
        room, self._most_cells = self._most_cells, 0  # what did not fit once never will
        with connect() as connection:
            for batch in _joined((rows for table in self._tables for rows in table.batches(connection)), self._names):
                room -= batch.height * batch.width
                kept = [*kept, batch] if room >= 0 else []
                yield batch
        self._kept = kept


def _joined(batches: Iterable[pl.DataFrame], names: list[str]) -> Iterator[pl.DataFrame]:
    """Small batches, as from small files, put together. Each file may have its columns in another order."""
    waiting, height = [], 0
    for batch in batches:
        waiting.append(batch if batch.columns == names else pl.DataFrame([batch[name] for name in names]))
        if (height := height + batch.height) >= BATCH_ROWS // 2:
            yield pl.concat(waiting, rechunk=len(waiting) > 1)
            waiting, height = [], 0
    if waiting:
        yield pl.concat(waiting, rechunk=True)


def _version(file: File) -> tuple[int, int]:
    with naming(file):
        status = file.path.stat()
    return status.st_size, status.st_mtime_ns


def _checked(options: CsvOptions) -> CsvOptions:
    thousands, separator, skip_rows = options.thousands, options.separator, options.skip_rows
    if thousands is not None and (len(thousands) != 1 or thousands == decimal_mark(options)):
        raise PltreeError(f"thousands={thousands!r} must be one character, and not the decimal mark.")
    if separator is not None and (not separator or set(separator) & set('"\r\n')):
        raise PltreeError(f"separator={separator!r} cannot separate fields. Give a mark such as ';'.")
    if skip_rows is not None and not (isinstance(skip_rows, int) and skip_rows >= 0):
        raise PltreeError(f"skip_rows={skip_rows!r} must be a number of lines.")
    require_choice("has_header", options.has_header, [None, True, False])
    return replace(options, separator="\t") if separator == "\\t" else options  # as a shell passes it on


def _several(values: str | Sequence[str]) -> tuple[str, ...]:
    return tuple(map(str, values if isinstance(values, list | tuple) else [values]))


def _refusal(
    tables: Sequence[TextFile],
    spoiled: Mapping[str, Reading],
    given: CsvOptions,
    batches: Iterable[pl.DataFrame],
    scoring: bool,
) -> SpoiledColumnsError:
    """Which columns are spoiled, the values at fault, and the options that mend them."""
    odd = _odd_values(spoiled, given, batches)
    places = _places(tables, {name: values[0] for name, values in odd.items()})
    faults, options, numbers, marks = [], [], [], list(given.null_values)
    for name, reading in spoiled.items():
        values = odd[name]
        dtype = pl.DataFrame(schema={name: pl.String}).select(reading.value).dtypes[0]
        kind = "numbers" if dtype.is_numeric() else "dates" if dtype.is_temporal() else "true or false"
        if reading.rival_formats:
            doubt = TWO_DIGIT_YEARS if "%y" in reading.rival_formats[0] else "which can be read in more than one way"
            faults.append(f"{name!r} holds dates such as {values[0]!r}, {doubt}")
            options.append(" or ".join(f"date_format={form!r}" for form in reading.rival_formats))
            continue
        if reading.may_hide_thousands:
            faults.append(f"{name!r} held whole numbers in training, so the point in {values[0]!r} may mark thousands")
            options.append("decimal_comma=True thousands='.' if it does, or else thousands=','")
            continue
        first, *more = values.head(EXAMPLES_SHOWN).str.head(40)
        examples = f"{first!r}{places.get(name, '')}" + (f", and {listing(more)}" if more else "")
        faults.append(f"{name!r} should hold {kind}, but has {examples}")
        miswritten = values.str.contains(DATE_LIKE if dtype.is_temporal() else NUMBER_LIKE)
        marks += values.filter(~miswritten).to_list()
        if dtype.is_numeric():
            numbers += values.filter(miswritten).to_list()
        elif dtype.is_temporal() and miswritten.any():
            options.append("the dates' format, such as date_format='%d %b %Y' or date_format='%m/%d/%Y %H:%M'")
    options += _number_options(numbers)
    if len(given.null_values) < len(marks := list(dict.fromkeys(marks))) <= MOST_MARKS:
        options.append(f"null_values={marks!r}")

    where = f"{tables[0].file}" + (f" and the {len(tables) - 1:,} files after it" if len(tables) > 1 else "")
    lines = [f"Some columns of {where} cannot be read safely:", *(f"  {fault}" for fault in faults[:COLUMNS_SHOWN])]
    if len(faults) > COLUMNS_SHOWN:
        lines.append(f"  and {len(faults) - COLUMNS_SHOWN:,} more")
    fix = "Correct these values, or make them missing with null_values="
    if options:
        fix = f"Read the file with {' and '.join(dict.fromkeys(options))}"
    if any(table.layout.has_units_in(marks) for table in tables):
        lines.append("If the line below the header is no row of data, such as units, remove it.")
        fix = "If it is data, empty these fields"  # with null_values=, units would be learned from, or scored
    elif len(places) > 1 and len(set(places.values())) == 1:
        lines.append(f"If what is{next(iter(places.values()))} is no row of data, such as a note, remove that line.")
    otherwise = "" if scoring else f" (or, for categories, use nominal={list(spoiled)[:EXAMPLES_SHOWN]!r})"
    advice = f"{fix}{otherwise}.{WHERE_OPTIONS_GO if '=' in fix + otherwise else ''}"
    return SpoiledColumnsError("\n".join([*lines, advice]) + in_force(given))


def _places(tables: Sequence[TextFile], values: Mapping[str, str]) -> dict[str, str]:
    """Where each column first has its value, in words."""
    places: dict[str, str] = {}
    for table in tables:
        lines = table.lines_of({name: value for name, value in values.items() if name not in places})
        of_file = f" of {table.file.path.name!r}" if len(tables) > 1 else ""
        places |= {name: f" on line {line:,}{of_file}" for name, line in lines.items()}
    return places


def _odd_values(
    spoiled: Mapping[str, Reading], options: CsvOptions, batches: Iterable[pl.DataFrame]
) -> dict[str, pl.Series]:
    odd = {name: pl.Series(name, [], pl.String) for name in spoiled}
    for batch in batches:
        for name, reading in spoiled.items():
            cells = cell(column(name), options)
            at_fault = cells if reading.rival_formats else cells.filter(reading.value.is_null())
            values = pl.concat([odd[name], batch.select(at_fault.drop_nulls()).to_series()])
            odd[name] = values.unique(maintain_order=True).head(EXAMPLES_KEPT)
    return odd


def _number_options(values: list[str]) -> list[str]:
    """The simplest spellings that read most of these values. 1,234 has two, and the user must choose."""
    texts = pl.DataFrame({"text": values}, schema={"text": pl.String})
    read = {fix: texts.select(as_number(pl.col("text"), s).count()).item() for fix, s in SPELLINGS.items()}
    best = [fix for fix, count in read.items() if count == max(read.values()) > 0]
    simplest = [fix for fix in best if fix.count("=") == best[0].count("=")]
    return [" or ".join(simplest)] if simplest else []
