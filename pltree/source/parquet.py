"""Parquet files as a single Polars scan, which pickles and reads any slice without the rows before it."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import polars as pl

from pltree.columns import column
from pltree.errors import PltreeError, listing
from pltree.source.arrow import ordered_columns, ordinals
from pltree.source.paths import File, naming, partition_of
from pltree.source.schema import common_schema, pandas_index

WIDENING = pl.ScanCastOptions(
    integer_cast=["upcast", "allow-float"],
    float_cast="upcast",
    datetime_cast=["upcast", "downcast"],
    categorical_to_string="allow",
)


def scan_files(files: Sequence[File], index: bool) -> pl.LazyFrame:
    described = [_describe(file) for file in files]
    stored = {name for _, names in described for name in names}
    # pandas stores an index only where it is no plain range, so some files may have one and others not.
    everywhere = stored.intersection(*(schema for schema, _ in described))
    hidden = stored - everywhere if index else stored
    schema = common_schema(files, [pl.Schema({n: t for n, t in s.items() if n not in hidden}) for s, _ in described])
    keys = [key for key in files[0].partition if key not in schema]
    frame = pl.scan_parquet(
        [file.path for file in files],
        glob=False,
        schema=schema,
        hive_partitioning=bool(keys),
        hive_schema=_hive_schema(files, schema) if keys else None,
        extra_columns="ignore",
        cast_options=WIDENING,
    )
    if keys:
        frame = frame.select(pl.selectors.by_name(*schema, *keys))
    if pl.Categorical in schema.dtypes():
        enums = ordinals(batch for file in files for batch in _dictionaries(file))
        frame = frame.with_columns(column(name).cast(dtype) for name, dtype in enums.items() if name in schema)
    return frame


def read_through(file: File) -> None:
    """Decode every page, in little memory, to see whether it can be done."""
    for _ in pl.scan_parquet(file.path, glob=False).collect_batches():
        pass


def _describe(file: File) -> tuple[pl.Schema, list[str]]:
    """A file's schema, and which of its columns are a pandas index."""
    with naming(file, ValueError):
        schema = pl.scan_parquet(file.path, glob=False).collect_schema()
        metadata = pl.read_parquet_metadata(file.path)
        if pl.Datetime("ns") in schema.dtypes() and "ARROW:schema" not in metadata:
            # Spark's INT96 holds microseconds. As nanoseconds, both 0001-01-01 and 9999-12-31 would turn into 2262.
            with _open(file) as opened:
                for field in opened.schema:
                    if field.physical_type == "INT96" and field.path in schema:
                        schema[field.path] = pl.Datetime("us")
        return schema, pandas_index(metadata.get("pandas"))


def _hive_schema(files: Sequence[File], schema: pl.Schema) -> pl.Schema:
    """Polars takes every key=value folder on the way to a file for a partition, those above the data too."""
    keys = partition_of(files[0].path.parent.parts)
    if clashes := [key for key in keys if key in schema and key not in files[0].partition]:
        raise PltreeError(f"A folder above {files[0]} would replace the column {listing(clashes)}. Rename the folder.")
    with naming(files[0]):
        inferred = pl.scan_parquet([file.path for file in files], glob=False, hive_partitioning=True).collect_schema()
    return pl.Schema({key: inferred[key] for key in keys if key in inferred})


def _dictionaries(file: File) -> Iterator[Any]:
    """A row from each row group, which carries the levels of the ordered columns. Polars drops their order."""
    with naming(file, ValueError), _open(file) as opened:
        if ordered := ordered_columns(opened.schema_arrow):
            for group in range(opened.num_row_groups):
                yield from islice(opened.iter_batches(1, row_groups=[group], columns=ordered), 1)


def _open(file: File) -> Any:
    import pyarrow.parquet

    return pyarrow.parquet.ParquetFile(file.path)
