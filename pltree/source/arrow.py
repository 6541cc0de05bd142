"""Rows that come through PyArrow: pandas frames, tables, datasets and files. PyArrow is imported only for these."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, cast

import polars as pl

from pltree.columns import column
from pltree.errors import PltreeError, listing
from pltree.source.batches import scan_batches
from pltree.source.csv.columns import Dtypes
from pltree.source.partitions import key_texts, key_values
from pltree.source.paths import POLARS_FAILURES, File, naming
from pltree.source.schema import (
    common_schema,
    has_values,
    merged_levels,
    muted_panics,
    pandas_index,
    placeholder,
    require_readable,
    unreadable_columns,
)


class FileFormat(Protocol):
    def schema(self, file: File) -> Any: ...
    def batches(self, file: File, columns: list[str]) -> Iterator[Any]: ...


class Ipc:
    """Through PyArrow, because Polars' own reader fails on a pandas categorical with missing values."""

    def schema(self, file: File) -> Any:
        with naming(file, ValueError), self._open(file) as reader:
            return reader.schema

    def batches(self, file: File, columns: list[str]) -> Iterator[Any]:
        with naming(file, ValueError), self._open(file) as reader:
            is_stream = isinstance(reader, Iterable)
            for batch in reader if is_stream else map(reader.get_batch, range(reader.num_record_batches)):
                yield batch.select(columns)

    def _open(self, file: File) -> Any:
        """IPC comes as a file, which starts with its name, or as a stream, which has the same ending."""
        import pyarrow as pa

        source = pa.OSFile(str(file.path))
        is_stream = source.read(6) != b"ARROW1"
        source.seek(0)
        return pa.ipc.open_stream(source) if is_stream else pa.ipc.open_file(source)


def from_pandas(frame: Any, index: bool) -> pl.LazyFrame:
    import pandas as pd
    import pyarrow as pa

    if index and (named := [name for name in frame.index.names if name is not None and name not in frame.columns]):
        frame = frame.reset_index(named)
    frame = frame.set_axis([str(name) for name in frame.columns], axis="columns")
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()].unique()
        raise PltreeError(f"The frame has several columns named {listing(repeated)}. Give each its own name.")
    arrays = {}
    for name, values in frame.items():
        if isinstance(values.dtype, pd.CategoricalDtype) and isinstance(values.dtype.categories, pd.IntervalIndex):
            values = values.cat.rename_categories(str)  # the bands that pd.cut makes
        try:
            arrays[name] = pa.array(values, from_pandas=True)
        except (pa.ArrowException, TypeError, OverflowError):
            arrays[name] = pa.nulls(len(values), unreadable_type(f"pandas {pd.api.types.infer_dtype(values)}"))
    return from_table(pa.table(arrays), index=False)


def from_table(table: Any, index: bool) -> pl.LazyFrame:
    import pyarrow as pa

    table = pa.table(table).select(_columns(table.schema, index))
    schema = pl.Schema({**_schema(table.schema, table.schema.names), **ordinals(table.to_batches())})
    if not unreadable_columns(schema):
        return _to_polars(table, schema).lazy()

    def read(columns: list[str]) -> Iterator[pl.DataFrame]:
        require_readable(columns, schema)
        yield _to_polars(table.select(columns), schema)

    return scan_batches(read, schema)


def scan_dataset(dataset: Any, index: bool) -> pl.LazyFrame:
    import pyarrow as pa

    def batches(columns: list[str]) -> Iterator[Any]:
        try:
            yield from dataset.to_batches(columns=columns, batch_readahead=2, fragment_readahead=1)
        except (pa.ArrowException, OSError) as error:
            raise PltreeError(f"Cannot read the dataset: {error}") from error

    def read(columns: list[str]) -> Iterator[pl.DataFrame]:
        require_readable(columns, schema)
        return (_to_polars(batch, schema) for batch in batches(columns))

    names = _columns(dataset.schema, index)
    ordered = [name for name in ordered_columns(dataset.schema) if name in names]
    schema = pl.Schema({**_schema(dataset.schema, names), **ordinals(batches(ordered) if ordered else [])})
    return scan_batches(read, schema)


def scan_files(files: Sequence[File], kind: FileFormat, dtypes: Dtypes, index: bool) -> pl.LazyFrame:
    def holds_values(file: File, name: str) -> bool:
        return any(has_values(_to_polars(batch, {}).lazy(), name) for batch in kind.batches(file, [name]))

    stored = [kind.schema(file) for file in files]
    schema, _ = common_schema(files, [_schema(fields, _columns(fields, index)) for fields in stored], holds_values)
    if ordered := [name for name in ordered_columns(stored[0]) if schema.get(name) == pl.Categorical]:
        schema.update(ordinals(batch for file in files for batch in kind.batches(file, ordered)))
    partitions = key_values(key_texts(files, [key for key in files[0].partition if key not in schema]), dtypes)

    def read(columns: list[str]) -> Iterator[pl.DataFrame]:
        in_files = [name for name in columns if name in schema]
        require_readable(in_files, schema)
        for number, file in enumerate(files):
            for batch in kind.batches(file, in_files):
                rows = _to_polars(batch, schema)
                keys = [key.new_from_index(number, rows.height) for key in partitions if key.name in columns]
                yield rows.with_columns(keys).select(map(column, columns)) if keys else rows

    return scan_batches(read, pl.Schema({**schema, **partitions.schema}))


def unreadable_type(stored_type: str) -> Any:
    """The Arrow type that Polars turns into `placeholder(stored_type)`."""
    return pl.Series(dtype=placeholder(stored_type)).to_arrow().type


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
    """Found by trying the columns together and, if that fails, one by one."""
    import pyarrow as pa

    types = [schema.field(name).type for name in names]
    try:
        with muted_panics():  # some types fail only once they have a row
            return _to_polars(pa.table([pa.nulls(1, stored) for stored in types], names), {}).schema
    except (*POLARS_FAILURES, pa.ArrowException):
        if len(names) == 1:
            return pl.Schema({names[0]: placeholder(types[0])})
        return pl.Schema({name: _schema(schema, [name])[name] for name in names})


def _to_polars(rows: Any, dtypes: Mapping[str, pl.DataType]) -> pl.DataFrame:
    import pyarrow as pa

    if not rows.num_columns:
        return pl.DataFrame(height=rows.num_rows)
    for at, field in enumerate(rows.schema):
        if pa.types.is_timestamp(field.type) and _is_unnamed_zone(field.type.tz):
            rows = rows.set_column(at, field.name, rows.column(at).cast(pa.timestamp(field.type.unit, "UTC")))
    frame = cast(pl.DataFrame, pl.from_arrow(rows, rechunk=False))
    frame.columns = rows.schema.names  # Polars renames a column whose name is empty
    return frame.with_columns(
        # A column that is all missing may be stored in a type that does not cast to the common one.
        pl.lit(None, wanted).alias(name) if not has_values(frame.lazy(), name) else column(name).cast(wanted)
        for name, dtype in frame.schema.items()
        if (wanted := dtypes.get(name, dtype)) != dtype
    )


def _is_unnamed_zone(zone: str | None) -> bool:
    """Polars has names for whole hours, but none for an offset such as +05:30. The instants are the same in UTC."""
    return zone is not None and zone.startswith(("+", "-")) and not zone.endswith("00")
