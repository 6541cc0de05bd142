"""CSV files as a LazyFrame. DuckDB finds the table in the text; a column that it leaves in doubt is refused."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

import polars as pl

from pltree.columns import column, is_text
from pltree.errors import PltreeError, require_choice
from pltree.source.batches import scan_batches
from pltree.source.csv.columns import Dtypes, Reading, readings, text_reading, with_levels
from pltree.source.csv.engine import Engine
from pltree.source.csv.passes import Passes
from pltree.source.csv.profile import profiles
from pltree.source.csv.refusal import refusal
from pltree.source.csv.spelling import Spelling
from pltree.source.csv.text import WHERE_OPTIONS_GO, TextFile
from pltree.source.paths import File, Paths, find_files
from pltree.source.schema import require_same_columns
from pltree.tree.model import CsvOptions

__all__ = ["WHERE_OPTIONS_GO", "Dtypes", "Others", "scan_csv", "scan_files", "with_levels"]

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
    return scan_files(find_files(source), options, _several(nominal), None, dtypes, others, index, cache)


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
    spelling, wanted = Spelling.of(options), dict(dtypes or {})
    with Engine() as engine:
        tables = [TextFile(file, options, engine, {target or "", *wanted} - {""}) for file in files]
        require_same_columns(files, [table.names for table in tables])
        names = [name for name in tables[0].names if index or name != tables[0].index]
        in_question = [n for n in names if not is_text(wanted.get(n)) and (others == "detected" or n in wanted)]
        text = Passes(tables, names, cache)
        counted = profiles(text.first_pass(engine), in_question, spelling, dict.fromkeys(nominal, pl.String()) | wanted)

    found = {name: text_reading(name, wanted.get(name), spelling) for name in names if name not in counted}
    found |= readings(counted, spelling, wanted, nominal)
    for name in set(names) - set(wanted):
        if others == "verbatim":
            found[name] = Reading(column(name))
        elif dtypes is not None and found[name].spoiled:
            found[name] = text_reading(name, None, spelling)

    def read(columns: list[str]) -> Iterator[pl.DataFrame]:
        if spoiled := {name: found[name] for name in columns if found[name].spoiled}:
            raise refusal(tables, spoiled, options, text.next_pass(), scoring=dtypes is not None)
        for batch in text.next_pass():
            yield batch.select(found[name].value for name in columns) if columns else pl.DataFrame(height=batch.height)

    schema = pl.LazyFrame(schema=dict.fromkeys(names, pl.String)).select(found[n].value for n in names).collect_schema()
    # Formats that took this many rows to tell apart are recorded, since a later batch may be too small to tell.
    detected = [form for name in names if (form := found[name].date_format)]
    recorded = replace(options, date_format=tuple(dict.fromkeys([*options.date_format, *detected])))
    return scan_batches(read, schema, recorded, sum(table.layout.title_lines for table in tables))


def _checked(options: CsvOptions) -> CsvOptions:
    thousands, separator, skip_rows = options.thousands, options.separator, options.skip_rows
    if thousands is not None and (len(thousands) != 1 or thousands == Spelling.of(options).decimal_mark):
        raise PltreeError(f"thousands={thousands!r} must be one character, and not the decimal mark.")
    if separator is not None and (not separator or set(separator) & set('"\r\n')):
        raise PltreeError(f"separator={separator!r} cannot separate fields. Give a mark such as ';'.")
    if skip_rows is not None and not (isinstance(skip_rows, int) and skip_rows >= 0):
        raise PltreeError(f"skip_rows={skip_rows!r} must be a number of lines.")
    require_choice("has_header", options.has_header, [None, True, False])
    return replace(options, separator="\t") if separator == "\\t" else options  # as a shell passes it on


def _several(values: str | Sequence[str]) -> tuple[str, ...]:
    return tuple(map(str, values if isinstance(values, list | tuple) else [values]))
