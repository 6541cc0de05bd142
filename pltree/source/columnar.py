"""Data that has dtypes of its own: Parquet and Arrow files, pandas frames, and PyArrow tables and datasets.

Parquet is a Polars scan, which pickles and reads any slice without the rows before it. The rest comes through PyArrow,
which is imported only when it is needed. Files that were not all written alike get one schema, and a column that
Polars cannot read does no harm until a query asks for it.
"""

import json
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from graphlib import CycleError, TopologicalSorter
from itertools import groupby, islice, pairwise
from operator import itemgetter
from typing import Any, cast

import polars as pl

from pltree.columns import column, has_values
from pltree.errors import PltreeError, listing
from pltree.source.csv.values import Dtypes, choose_reading, profiles
from pltree.source.paths import POLARS_FAILURES, UNREADABLE, File, naming, require_same_columns
from pltree.source.plans import scan_batches
from pltree.tree.model import CsvOptions
from pltree.tree.values import DECIMAL_DIGITS

PATH = "pltree file path"
WIDENING = pl.ScanCastOptions(
    integer_cast=["upcast", "allow-float"],
    float_cast="upcast",
    datetime_cast=["upcast", "downcast"],
    categorical_to_string="allow",
)
PLACEHOLDER = "unreadable "  # starts the field's name in the Struct that stands for such a column
STDERR = 2

_muting = threading.RLock()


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


class Parquet:
    """Through PyArrow, for files that Polars cannot open, because of the type of one column."""

    def schema(self, file: File) -> Any:
        with naming(file, ValueError), _open(file) as opened:
            schema = opened.schema_arrow
            for field in opened.schema:
                if field.converted_type == "INTERVAL" and field.path in schema.names:  # PyArrow gives its raw bytes
                    at = schema.get_field_index(field.path)
                    schema = schema.set(at, schema.field(at).with_type(_placeholder("interval")))
            return schema

    def batches(self, file: File, columns: list[str]) -> Iterator[Any]:
        with naming(file, ValueError), _open(file) as opened:
            yield from opened.iter_batches(columns=columns)


def scan_parquet(files: Sequence[File], dtypes: Dtypes, index: bool) -> pl.LazyFrame:
    try:
        described = [_describe(file) for file in files]
    except UNREADABLE:
        return scan_through_arrow(files, Parquet(), dtypes, index)  # which also names a file that is damaged
    stored = {name for _, names in described for name in names}
    # pandas stores an index only where it is no plain range, so some files may have one and others not.
    everywhere = stored.intersection(*(schema for schema, _ in described))
    hidden = stored - everywhere if index else stored
    schemas = [pl.Schema({n: t for n, t in s.items() if n not in hidden}) if hidden else s for s, _ in described]
    schema, blanks = _common_schema(files, schemas, _holds_values)
    keys = _hive_keys(files, schema, dtypes)
    runs = groupby(zip(files, blanks, strict=True), key=itemgetter(1))
    frame = pl.concat(_scan([file for file, _ in run], schema, blank, bool(keys.width)) for blank, run in runs)
    if keys.width:
        paths = pl.Series([file.path.as_posix() for file in files])
        first = paths.is_first_distinct()
        looked_up = (pl.col(PATH).replace_strict(paths.filter(first), k.filter(first)).alias(k.name) for k in keys)
        frame = frame.with_columns(looked_up).drop(PATH)
    if pl.Categorical in schema.dtypes():
        enums = _ordinals(batch for file in files for batch in _dictionaries(file))
        frame = frame.with_columns(column(name).cast(dtype) for name, dtype in enums.items() if name in schema)
    return frame


def read_through(file: File) -> None:
    """Decode every page, in little memory, to see whether it can be done."""
    rows = scan_parquet([file], {}, index=True)
    for _ in rows.drop(pl.selectors.by_name(unreadable_columns(rows.collect_schema()))).collect_batches():
        pass


def scan_through_arrow(files: Sequence[File], kind: Ipc | Parquet, dtypes: Dtypes, index: bool) -> pl.LazyFrame:
    def holds_values(file: File, name: str) -> bool:
        return any(has_values(_to_polars(batch, {}).lazy(), name) for batch in kind.batches(file, [name]))

    stored = [kind.schema(file) for file in files]
    schema, _ = _common_schema(files, [_schema(fields, _columns(fields, index)) for fields in stored], holds_values)
    if ordered := [name for name in _ordered_columns(stored[0]) if schema.get(name) == pl.Categorical]:
        schema.update(_ordinals(batch for file in files for batch in kind.batches(file, ordered)))
    partitions = _hive_keys(files, schema, dtypes)

    def read(columns: list[str]) -> Iterator[pl.DataFrame]:
        in_files = [name for name in columns if name in schema]
        require_readable(in_files, schema)
        for number, file in enumerate(files):
            for batch in kind.batches(file, in_files):
                rows = _to_polars(batch, schema)
                keys = [key.new_from_index(number, rows.height) for key in partitions if key.name in columns]
                yield rows.with_columns(keys).select(map(column, columns)) if keys else rows

    return scan_batches(read, pl.Schema({**schema, **partitions.schema}))


def from_pandas(frame: Any, index: bool) -> pl.LazyFrame:
    import pandas as pd
    import pyarrow as pa

    if index and (named := [name for name in frame.index.names if name is not None and name not in frame.columns]):
        frame = frame.reset_index(named)
    arrays = []
    for _, values in frame.items():
        if isinstance(values.dtype, pd.SparseDtype):
            values = values.sparse.to_dense()
        if isinstance(values.dtype, pd.CategoricalDtype) and isinstance(values.dtype.categories, pd.IntervalIndex):
            values = values.cat.rename_categories(str)  # the bands that pd.cut makes
        try:
            arrays.append(pa.array(values, from_pandas=True))
        except (pa.ArrowException, TypeError, OverflowError):
            arrays.append(pa.nulls(len(values), _placeholder(f"pandas {pd.api.types.infer_dtype(values)}")))
    return from_table(pa.table(arrays, names=[str(name) for name in frame.columns]), index=False)


def from_table(table: Any, index: bool) -> pl.LazyFrame:
    import pyarrow as pa

    table = pa.table(table).select(_columns(table.schema, index))
    schema = pl.Schema({**_schema(table.schema, table.schema.names), **_ordinals(table.to_batches())})
    if unreadable_columns(schema):
        return _scan_arrow(lambda columns: [table.select(columns)], schema)
    return _to_polars(table, schema).lazy()


def scan_dataset(dataset: Any, index: bool) -> pl.LazyFrame:
    import pyarrow as pa

    def batches(columns: list[str]) -> Iterator[Any]:
        try:
            yield from dataset.to_batches(columns=columns, batch_readahead=2, fragment_readahead=1)
        except (pa.ArrowException, OSError) as error:
            raise PltreeError(f"Cannot read the dataset: {error}") from error

    names = _columns(dataset.schema, index)
    ordered = [name for name in _ordered_columns(dataset.schema) if name in names]
    schema = pl.Schema({**_schema(dataset.schema, names), **_ordinals(batches(ordered) if ordered else [])})
    return _scan_arrow(batches, schema)


def _scan_arrow(batches: Callable[[list[str]], Iterable[Any]], schema: pl.Schema) -> pl.LazyFrame:
    def read(columns: list[str]) -> Iterator[pl.DataFrame]:
        require_readable(columns, schema)
        return (_to_polars(batch, schema) for batch in batches(columns))

    return scan_batches(read, schema)


def unreadable_columns(schema: Mapping[str, pl.DataType]) -> dict[str, str]:
    """The columns that Polars cannot read, each with its type as it is stored."""
    firsts = {name: t.fields[0].name for name, t in schema.items() if isinstance(t, pl.Struct) and t.fields}
    return {name: first.removeprefix(PLACEHOLDER) for name, first in firsts.items() if first.startswith(PLACEHOLDER)}


def require_readable(names: Iterable[str], schema: Mapping[str, pl.DataType]) -> None:
    if unreadable := unreadable_columns({name: schema[name] for name in names}):
        described = ", ".join(f"{name!r} ({kind})" for name, kind in unreadable.items())
        raise PltreeError(f"Polars cannot read the column {described}. Leave it out, or store it as numbers or text.")


def _placeholder(stored_type: object) -> Any:
    """The Arrow type that stands for an unreadable column. No tree can split on it."""
    import pyarrow as pa

    return pa.struct({f"{PLACEHOLDER}{stored_type}": pa.null()})


def _common_schema(
    files: Sequence[File], schemas: Sequence[pl.Schema], holds_values: Callable[[File, str], bool]
) -> tuple[pl.Schema, list[list[str]]]:
    """The first file's columns, each wide enough for every file, and each file's blank columns.

    A writer must make up a dtype for a column that is all missing. Such a column is blank, and has no say.
    """
    require_same_columns(files, [schema.names() for schema in schemas])
    common = pl.Schema(schemas[0])
    blanks: list[list[str]] = [[] for _ in files]
    for name in [name for name, dtype in common.items() if any(schema[name] != dtype for schema in schemas)]:
        real: list[pl.DataType] = []
        for file, schema in zip(files, schemas, strict=True):
            if (dtype := schema[name]) not in real and holds_values(file, name):
                if (wider := _wider(common[name], dtype) if real else dtype) is None:
                    raise PltreeError(
                        f"Column {name!r} is {dtype} in {file}, but {common[name]} in the files before it. "
                        "Write them with one dtype, or cast each and pass pl.concat of their scans."
                    )
                common[name] = wider
                real.append(dtype)
        for blank, schema in zip(blanks, schemas, strict=True):
            if schema[name] not in (*real, common[name]):
                blank.append(name)
    return common, blanks


def _wider(one: pl.DataType, other: pl.DataType) -> pl.DataType | None:
    pair = (one, other)
    if all(dtype in (pl.String, pl.Categorical) for dtype in pair):
        return pl.String()
    if isinstance(one, pl.Datetime) and isinstance(other, pl.Datetime) and one.time_zone == other.time_zone:
        return max(one, other, key=lambda dtype: ["ms", "us", "ns"].index(dtype.time_unit))
    if all(dtype.is_numeric() for dtype in pair):
        return pl.concat([pl.DataFrame(schema={"x": dtype}) for dtype in pair], how="vertical_relaxed").dtypes[0]
    return None


def _ordered_columns(schema: Any) -> list[str]:
    """The ordered dictionaries of text, such as ordered pandas categoricals. Numbers have an order already."""
    import pyarrow as pa

    texts = (pa.string(), pa.large_string(), pa.string_view())
    return [f.name for f in schema if pa.types.is_dictionary(f.type) and f.type.ordered and f.type.value_type in texts]


def _ordinals(batches: Iterable[Any]) -> dict[str, pl.Enum]:
    orders: dict[str, list[list[str]]] = {}
    for batch in batches:
        for name in _ordered_columns(batch.schema):
            orders.setdefault(name, []).append(batch[name].dictionary.drop_null().to_pylist())
    return {name: _merged_levels(name, levels) for name, levels in orders.items()}


def _merged_levels(name: str, orders: Iterable[Sequence[str]]) -> pl.Enum:
    """The Enum that keeps the order of each list of levels."""
    sorter: TopologicalSorter[str] = TopologicalSorter()
    for levels in dict.fromkeys(map(tuple, orders)):
        for level in levels:
            sorter.add(level)
        for lower, higher in pairwise(levels):
            sorter.add(higher, lower)
    try:
        return pl.Enum(list(sorter.static_order()))
    except CycleError as error:
        raise PltreeError(f"The levels of {name!r} come in different orders. Write them all in one order.") from error


def _pandas_index(metadata: str | bytes | None) -> list[str]:
    """The columns in which pandas stored a frame's index. A plain range is described, not stored."""
    return [column for column in json.loads(metadata or "{}").get("index_columns", []) if isinstance(column, str)]


def _columns(schema: Any, index: bool) -> list[str]:
    if repeated := [name for name, count in Counter(schema.names).items() if count > 1]:
        raise PltreeError(f"Several columns are named {listing(repeated)}. Give each its own name.")
    hidden = [] if index else _pandas_index((schema.metadata or {}).get(b"pandas"))
    return [name for name in schema.names if name not in hidden]


def _schema(schema: Any, names: list[str]) -> pl.Schema:
    """Found by trying the columns together and, if that fails, one by one."""
    import pyarrow as pa

    types = [schema.field(name).type for name in names]
    try:
        with _muted_panics():  # some types fail only once they have a row
            return _to_polars(pa.table([pa.nulls(1, stored) for stored in types], names), {}).schema
    except (*POLARS_FAILURES, pa.ArrowException):
        if len(names) == 1:
            return _schema(pa.schema({names[0]: _placeholder(types[0])}), names)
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


def _hive_keys(files: Sequence[File], stored: pl.Schema, wanted: Dtypes) -> pl.DataFrame:
    """A row for each file. Keys are text in a path, so they are typed as CSV cells are, or else stay text."""
    keys = [key for key in files[0].partition if key not in stored]
    texts = pl.DataFrame({key: pl.Series([file.partition[key] for file in files], dtype=pl.String) for key in keys})
    counted = profiles([texts], keys, CsvOptions(), wanted)
    found = {key: choose_reading(key, counted[key], CsvOptions(), wanted.get(key)) for key in keys}
    return texts.select(column(key) if found[key].spoiled else found[key].value for key in keys)


def _scan(files: Sequence[File], schema: pl.Schema, blank: list[str], with_path: bool) -> pl.LazyFrame:
    """Files in which the same columns are `blank`."""
    frame = pl.scan_parquet(
        [file.path.as_posix() for file in files],
        glob=False,
        schema={name: dtype for name, dtype in schema.items() if name not in blank},
        hive_partitioning=False,  # Polars would take in the folders above the data too, and empty text for missing
        include_file_paths=PATH if with_path else None,
        extra_columns="ignore",
        cast_options=WIDENING,
    )
    if not blank:
        return frame
    nulls = [pl.lit(None, schema[name]).alias(name) for name in blank]
    return frame.with_columns(nulls).select(map(column, [*schema, PATH] if with_path else schema))


def _describe(file: File) -> tuple[pl.Schema, list[str]]:
    """A file's schema, and which of its columns are a pandas index. Fails if Polars cannot read all its types."""
    with _muted_panics():
        schema = pl.scan_parquet(file.path, glob=False).collect_schema()
    if any(isinstance(dtype, pl.Decimal) and (dtype.precision or 0) > DECIMAL_DIGITS for dtype in schema.dtypes()):
        raise pl.exceptions.SchemaError("a Decimal has too many digits")
    metadata = pl.read_parquet_metadata(file.path)
    if pl.Datetime("ns") in schema.dtypes() and "ARROW:schema" not in metadata:
        with naming(file, ValueError), _open(file) as opened:
            int96 = [field.path for field in opened.schema if field.physical_type == "INT96" and field.path in schema]
        if int96 and pl.__version__.startswith("1."):
            raise pl.exceptions.SchemaError("Polars 1 would clip INT96 to the range of nanoseconds")
        schema.update(dict.fromkeys(int96, pl.Datetime("us")))  # as in `_open`
    return schema, _pandas_index(metadata.get("pandas"))


def _holds_values(file: File, name: str) -> bool:
    with naming(file):
        return has_values(pl.scan_parquet(file.path, glob=False), name)


def _dictionaries(file: File) -> Iterator[Any]:
    """A row from each row group, which carries the levels of the ordered columns. Polars drops their order."""
    with naming(file, ValueError), _open(file) as opened:
        if ordered := _ordered_columns(opened.schema_arrow):
            for group in range(opened.num_row_groups):
                yield from islice(opened.iter_batches(1, row_groups=[group], columns=ordered), 1)


def _open(file: File) -> Any:
    import pyarrow.parquet

    # Spark's INT96 holds microseconds. As nanoseconds, both 0001-01-01 and 9999-12-31 would turn into 2262.
    return pyarrow.parquet.ParquetFile(file.path, coerce_int96_timestamp_unit="us")


@contextmanager
def _muted_panics() -> Iterator[None]:
    """Polars panics at some types, and Rust prints that before Python can catch it. Keep the block short."""
    with _muting, ExitStack() as stack:
        with suppress(OSError):  # a process may have no stderr
            original = os.dup(STDERR)
            stack.callback(os.close, original)
            stack.callback(os.dup2, original, STDERR)
            nowhere = os.open(os.devnull, os.O_WRONLY)
            os.dup2(nowhere, STDERR)
            os.close(nowhere)
        yield
