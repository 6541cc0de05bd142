"""CSV files as a LazyFrame. DuckDB finds the table in the text; a column that it leaves in doubt is refused."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from pltree.columns import column
from pltree.errors import PltreeError
from pltree.source.batches import scan_batches
from pltree.source.csv.columns import Dtypes, Reading, readings, with_levels
from pltree.source.csv.refusal import refusal
from pltree.source.csv.spelling import Spelling
from pltree.source.csv.text import WHERE_OPTIONS_GO, TextFile
from pltree.source.paths import Paths, find_files
from pltree.source.schema import require_same_columns

__all__ = ["WHERE_OPTIONS_GO", "Dtypes", "read_csv", "scan_csv", "with_levels"]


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
    nominal: str | Sequence[str] = (),
    dtypes: Dtypes | None = None,
    infer_schema: bool = True,
    index: bool = False,
) -> pl.LazyFrame:
    """Scan CSV files, with separators, title rows and dates detected. Needs `pltree[csv]`.

    A query that reads a spoiled column, such as numbers with `?` among them, is refused with the option that
    fixes it. A query that leaves the column out is not.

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
    nominal
        Columns to keep as text.
    dtypes
        For scoring: the dtypes that a tree was trained on. These columns are read to match, and no other is refused.
        A dtype of None is detected, as in training.
    infer_schema
        If False, every column that is not in `dtypes` stays text.
    index
        Keep a first column that has no name, which is how pandas and R write row labels.
    """
    spelling = Spelling(decimal_comma, thousands, _several(null_values), _several(date_format))
    if thousands is not None and (len(thousands) != 1 or thousands == spelling.decimal_mark):
        raise PltreeError(f"thousands={thousands!r} must be one character, and not the decimal mark.")
    files = find_files(source)
    tables = [TextFile(file, encoding, separator, skip_rows) for file in files]
    require_same_columns(files, [table.names for table in tables])
    names = [name for name in tables[0].names if index or name != tables[0].index]

    def texts(columns: list[str]) -> Iterator[pl.DataFrame]:
        for table in tables:
            for batch in table.batches():
                yield _select(batch, [column(name).replace([*spelling.null_values, ""], None) for name in columns])

    text = scan_batches(texts, pl.Schema(dict.fromkeys(names, pl.String)))
    wanted = {**dict.fromkeys(_several(nominal) if infer_schema else names, pl.String()), **(dtypes or {})}
    found = readings(text, spelling, wanted, [form for table in tables for form in table.date_formats])
    if dtypes is not None:
        found |= {name: Reading(column(name)) for name in names if found[name].spoiled and name not in dtypes}

    def read(columns: list[str]) -> Iterator[pl.DataFrame]:
        if spoiled := {name: found[name] for name in columns if found[name].spoiled}:
            raise refusal(files, spoiled, spelling, texts(list(spoiled)), scoring=dtypes is not None)
        return (_select(batch, [found[name].value for name in columns]) for batch in texts(columns))

    return scan_batches(read, text.select(reading.value for reading in found.values()).collect_schema())


def read_csv(source: Paths, **options: Any) -> pl.DataFrame:
    """Read CSV files into memory, with the options of `scan_csv`. Needs `pltree[csv]`."""
    return scan_csv(source, **options).collect()


def _several(values: str | Sequence[str]) -> tuple[str, ...]:
    return tuple(map(str, values if isinstance(values, list | tuple) else [values]))


def _select(batch: pl.DataFrame, columns: list[pl.Expr]) -> pl.DataFrame:
    return batch.select(columns) if columns else pl.DataFrame(height=batch.height)
