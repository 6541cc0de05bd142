"""Parquet files as a single Polars scan, which pickles and reads any slice without the rows before it."""

import datetime as dt
import io
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby, islice
from operator import itemgetter
from typing import Any

import polars as pl

from pltree.columns import column
from pltree.errors import PltreeError, listing
from pltree.source import arrow
from pltree.source.csv.columns import Dtypes
from pltree.source.partitions import key_texts, key_values
from pltree.source.paths import UNREADABLE, File, naming, partition_of
from pltree.source.schema import common_schema, has_values, muted_panics, pandas_index, unreadable_columns
from pltree.tree.values import DECIMAL_DIGITS

WIDENING = pl.ScanCastOptions(
    integer_cast=["upcast", "allow-float"],
    float_cast="upcast",
    datetime_cast=["upcast", "downcast"],
    categorical_to_string="allow",
)


class ThroughArrow:
    """For files that Polars cannot open, because of the type of one column."""

    def schema(self, file: File) -> Any:
        with naming(file, ValueError), _open(file) as opened:
            schema = opened.schema_arrow
            for field in opened.schema:
                if field.converted_type == "INTERVAL" and field.path in schema.names:  # PyArrow gives its raw bytes
                    at = schema.get_field_index(field.path)
                    schema = schema.set(at, schema.field(at).with_type(arrow.unreadable_type("interval")))
            return schema

    def batches(self, file: File, columns: list[str]) -> Iterator[Any]:
        with naming(file, ValueError), _open(file) as opened:
            yield from opened.iter_batches(columns=columns)


def scan_files(files: Sequence[File], dtypes: Dtypes, index: bool) -> pl.LazyFrame:
    try:
        described = [_describe(file) for file in files]
    except UNREADABLE:
        return arrow.scan_files(files, ThroughArrow(), dtypes, index)  # which also names a file that is damaged
    stored = {name for _, names in described for name in names}
    # pandas stores an index only where it is no plain range, so some files may have one and others not.
    everywhere = stored.intersection(*(schema for schema, _ in described))
    hidden = stored - everywhere if index else stored
    schemas = [pl.Schema({n: t for n, t in s.items() if n not in hidden}) if hidden else s for s, _ in described]
    schema, blanks = common_schema(files, schemas, _holds_values)
    keys = [key for key in files[0].partition if key not in schema]
    runs = groupby(zip(files, blanks, strict=True), key=itemgetter(1))
    frame = pl.concat(_scan([file for file, _ in run], schema, blank, keys) for blank, run in runs)
    if keys:
        texts = key_texts(files, keys)
        values = key_values(texts, dtypes)
        frame = frame.with_columns(_looked_up(texts[key], values[key]) for key in keys)
    if pl.Categorical in schema.dtypes():
        enums = arrow.ordinals(batch for file in files for batch in _dictionaries(file))
        frame = frame.with_columns(column(name).cast(dtype) for name, dtype in enums.items() if name in schema)
    return frame


def read_through(file: File) -> None:
    """Decode every page, in little memory, to see whether it can be done."""
    rows = scan_files([file], {}, index=True)
    for _ in rows.drop(pl.selectors.by_name(unreadable_columns(rows.collect_schema()))).collect_batches():
        pass


def _scan(files: Sequence[File], schema: pl.Schema, blank: list[str], keys: list[str]) -> pl.LazyFrame:
    """Files in which the same columns are `blank`, with their Hive `keys` as text."""
    frame = pl.scan_parquet(
        [file.path for file in files],
        glob=False,
        schema={name: dtype for name, dtype in schema.items() if name not in blank},
        hive_partitioning=bool(keys),
        hive_schema=_hive_schema(files[0], schema) if keys else None,
        extra_columns="ignore",
        cast_options=WIDENING,
    )
    if blank or keys:
        nulls = [pl.lit(None, schema[name]).alias(name) for name in blank]
        frame = frame.with_columns(nulls).select(map(column, [*schema, *keys]))
    return frame


def _describe(file: File) -> tuple[pl.Schema, list[str]]:
    """A file's schema, and which of its columns are a pandas index. Fails if Polars cannot read all its types."""
    with muted_panics():
        schema = pl.scan_parquet(file.path, glob=False).collect_schema()
    if any(isinstance(dtype, pl.Decimal) and (dtype.precision or 0) > DECIMAL_DIGITS for dtype in schema.dtypes()):
        raise pl.exceptions.SchemaError("a Decimal has too many digits")
    metadata = pl.read_parquet_metadata(file.path)
    if pl.Datetime("ns") in schema.dtypes() and "ARROW:schema" not in metadata:
        with naming(file, ValueError), _open(file) as opened:
            int96 = [field.path for field in opened.schema if field.physical_type == "INT96" and field.path in schema]
        if int96 and not _reads_int96():
            raise pl.exceptions.SchemaError("INT96 would be clipped to the range of nanoseconds")
        schema.update(dict.fromkeys(int96, pl.Datetime("us")))  # as in `_open`
    return schema, pandas_index(metadata.get("pandas"))


@cache
def _reads_int96() -> bool:
    """Whether Polars can read Spark's timestamps in microseconds, which Polars 1 cannot."""
    import pyarrow.parquet

    first, content = dt.datetime.min, io.BytesIO()
    table = pyarrow.table({"at": [first]})
    pyarrow.parquet.write_table(table, content, use_deprecated_int96_timestamps=True, store_schema=False)
    rows = pl.scan_parquet(content.getvalue(), schema={"at": pl.Datetime("us")}, cast_options=WIDENING)
    return bool(rows.collect().item() == first)


def _holds_values(file: File, name: str) -> bool:
    with naming(file):
        return has_values(pl.scan_parquet(file.path, glob=False), name)


def _hive_schema(file: File, schema: pl.Schema) -> pl.Schema:
    """Polars takes every key=value folder on the way to a file for a partition, those above the data too."""
    keys = partition_of(file.path.parent.parts)
    if clashes := [key for key in keys if key in schema and key not in file.partition]:
        raise PltreeError(f"A folder above {file} would replace the column {listing(clashes)}. Rename the folder.")
    return pl.Schema({key: schema.get(key, pl.String()) for key in keys})


def _looked_up(texts: pl.Series, values: pl.Series) -> pl.Expr:
    first = texts.is_first_distinct()
    return column(texts.name).replace_strict(texts.filter(first), values.filter(first), default=None)


def _dictionaries(file: File) -> Iterator[Any]:
    """A row from each row group, which carries the levels of the ordered columns. Polars drops their order."""
    with naming(file, ValueError), _open(file) as opened:
        if ordered := arrow.ordered_columns(opened.schema_arrow):
            for group in range(opened.num_row_groups):
                yield from islice(opened.iter_batches(1, row_groups=[group], columns=ordered), 1)


def _open(file: File) -> Any:
    import pyarrow.parquet

    # Spark's INT96 holds microseconds. As nanoseconds, both 0001-01-01 and 9999-12-31 would turn into 2262.
    return pyarrow.parquet.ParquetFile(file.path, coerce_int96_timestamp_unit="us")
