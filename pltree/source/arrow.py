"""pandas frames, PyArrow tables and datasets, and Arrow IPC files. PyArrow is imported only for these."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

import polars as pl

from pltree.columns import column
from pltree.errors import PltreeError, listing
from pltree.source.batches import scan_batches
from pltree.source.paths import File, naming
from pltree.source.schema import common_schema, merged_levels, pandas_index


def from_pandas(frame: Any, index: bool) -> pl.LazyFrame:
    import pandas as pd
    import pyarrow as pa

    if index and (named := [name for name in frame.index.names if name is not None and name not in frame.columns]):
        frame = frame.reset_index(named)
    frame = frame.set_axis([str(name) for name in frame.columns], axis="columns")
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()].unique()
        raise PltreeError(f"The frame has several columns named {listing(repeated)}. Give each its own name.")
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype) and isinstance(dtype.categories, pd.IntervalIndex):
            frame[name] = frame[name].cat.rename_categories(str)  # the bands that pd.cut makes
    try:
        return from_table(pa.Table.from_pandas(frame, preserve_index=False), index=False)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        cause = "; ".join(map(str, error.args))
        raise PltreeError(f"Cannot read the pandas frame: {cause}. Give that column one dtype with astype.") from error


def from_table(table: Any, index: bool) -> pl.LazyFrame:
    import pyarrow as pa

    table = pa.table(table).select(_columns(table.schema, index))
    return _to_polars(table, ordinals(table.to_batches())).lazy()


def scan_dataset(dataset: Any, index: bool) -> pl.LazyFrame:
    import pyarrow as pa

    def batches(columns: list[str]) -> Iterator[Any]:
        try:
            yield from dataset.to_batches(columns=columns, batch_readahead=2, fragment_readahead=1)
        except (pa.ArrowException, OSError) as error:
            raise PltreeError(f"Cannot read the dataset: {error}") from error

    names = _columns(dataset.schema, index)
    ordered = [name for name in ordered_columns(dataset.schema) if name in names]
    schema = pl.Schema({**_schema(dataset.schema, names), **ordinals(batches(ordered) if ordered else [])})
    return scan_batches(lambda columns: (_to_polars(batch, schema) for batch in batches(columns)), schema)


def scan_files(files: Sequence[File], index: bool) -> pl.LazyFrame:
    """Through PyArrow, because Polars' own reader fails on a pandas categorical with missing values."""
    stored = []
    for file in files:
        with naming(file, ValueError), _open(file) as reader:
            stored.append(reader.schema)
    schema = common_schema(files, [_schema(fields, _columns(fields, index)) for fields in stored])
    if ordered := [name for name in ordered_columns(stored[0]) if schema.get(name) == pl.Categorical]:
        schema.update(ordinals(batch.select(ordered) for file in files for batch in _batches(file)))
    partitions = _partitions(files, [key for key in files[0].partition if key not in schema])

    def read(columns: list[str]) -> Iterator[pl.DataFrame]:
        for number, file in enumerate(files):
            for batch in _batches(file):
                rows = _to_polars(batch.select([name for name in columns if name in schema]), schema)
                keys = [key.new_from_index(number, rows.height) for key in partitions if key.name in columns]
                yield rows.with_columns(keys).select(map(column, columns)) if keys else rows

    return scan_batches(read, pl.Schema({**schema, **{key.name: key.dtype for key in partitions}}))


def ordered_columns(schema: Any) -> list[str]:
    """The ordered dictionaries of text, such as ordered pandas categoricals. Numbers have an order already."""
    import pyarrow as pa

    texts = (pa.string(), pa.large_string(), pa.string_view())
    return [f.name for f in schema if pa.types.is_dictionary(f.type) and f.type.ordered and f.type.value_type in texts]


def ordinals(batches: Iterable[Any]) -> dict[str, pl.Enum]:
    orders: dict[str, list[list[str]]] = {}
    for batch in batches:
        for name in ordered_columns(batch.schema):
            orders.setdefault(name, []).append(batch[name].dictionary.drop_null().to_pylist())
    return {name: merged_levels(name, levels) for name, levels in orders.items()}


def _columns(schema: Any, index: bool) -> list[str]:
    if len(set(schema.names)) < len(schema.names):
        raise PltreeError(f"Some columns share a name: {listing(schema.names)}. Give each its own name.")
    hidden = [] if index else pandas_index((schema.metadata or {}).get(b"pandas"))
    return [name for name in schema.names if name not in hidden]


def _schema(schema: Any, names: list[str]) -> pl.Schema:
    return _to_polars(schema.empty_table().select(names), {}).schema


def _to_polars(rows: Any, dtypes: Mapping[str, pl.DataType]) -> pl.DataFrame:
    if not rows.num_columns:
        return pl.DataFrame(height=rows.num_rows)
    frame = cast(pl.DataFrame, pl.from_arrow(rows, rechunk=False))
    frame.columns = rows.schema.names  # Polars renames a column whose name is empty
    return frame.with_columns(column(name).cast(dtypes[name]) for name in frame.columns if name in dtypes)


def _partitions(files: Sequence[File], keys: list[str]) -> list[pl.Series]:
    """Each Hive key's value in each file, as an integer if all are."""
    texts = [pl.Series(key, [file.partition[key] for file in files], pl.String) for key in keys]
    numbers = [text.cast(pl.Int64, strict=False) for text in texts]
    return [n if n.null_count() == text.null_count() else text for n, text in zip(numbers, texts, strict=True)]


def _open(file: File) -> Any:
    """IPC comes as a file, which starts with its name, or as a stream, which has the same ending."""
    import pyarrow as pa

    source = pa.OSFile(str(file.path))
    is_stream = source.read(6) != b"ARROW1"
    source.seek(0)
    return pa.ipc.open_stream(source) if is_stream else pa.ipc.open_file(source)


def _batches(file: File) -> Iterator[Any]:
    with naming(file, ValueError), _open(file) as reader:
        yield from reader if isinstance(reader, Iterable) else map(reader.get_batch, range(reader.num_record_batches))
