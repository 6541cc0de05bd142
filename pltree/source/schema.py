"""One schema, and one spelling of each category, for files that were not all written alike."""

import json
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

import polars as pl

from pltree.columns import column, present
from pltree.errors import PltreeError, listing
from pltree.source.paths import File

PREFIX = "unreadable "
STDERR = 2

_muting = threading.RLock()


def placeholder(stored_type: object) -> pl.DataType:
    """The dtype that stands for such a column in a schema. No tree can split on it."""
    return pl.Struct({f"{PREFIX}{stored_type}": pl.Null})


def unreadable_columns(schema: Mapping[str, pl.DataType]) -> dict[str, str]:
    """Each such column's type, as it is stored."""
    fields = {name: dtype.fields for name, dtype in schema.items() if isinstance(dtype, pl.Struct) and dtype.fields}
    return {
        name: first.name.removeprefix(PREFIX) for name, (first, *_) in fields.items() if first.name.startswith(PREFIX)
    }


def require_readable(names: Iterable[str], schema: Mapping[str, pl.DataType]) -> None:
    if unreadable := unreadable_columns({name: schema[name] for name in names}):
        described = ", ".join(f"{name!r} ({kind})" for name, kind in unreadable.items())
        raise PltreeError(f"Polars cannot read the column {described}. Leave it out, or store it as numbers or text.")


@contextmanager
def muted_panics() -> Iterator[None]:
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


def common_schema(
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
                common[name] = _widened(common[name], dtype, name, file) if real else dtype
                real.append(dtype)
        for blank, schema in zip(blanks, schemas, strict=True):
            if schema[name] not in (*real, common[name]):
                blank.append(name)
    return common, blanks


def has_values(rows: pl.LazyFrame, name: str) -> bool:
    values = present(column(name), rows.collect_schema()[name])
    return not rows.select(values).drop_nulls().head(1).collect().is_empty()


def require_same_columns(files: Sequence[File], names: Sequence[Sequence[str]]) -> None:
    for file, columns in zip(files, names, strict=True):
        if odd := sorted(set(columns) ^ set(names[0])):
            raise PltreeError(
                f"{files[0]} and {file} have different columns: only one of them has {listing(odd)}. "
                "Give files with the same columns."
            )


def merged_levels(name: str, orders: Iterable[Sequence[str]]) -> pl.Enum:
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


def pandas_index(metadata: str | bytes | None) -> list[str]:
    """The columns in which pandas stored a frame's index. A plain range is described, not stored."""
    return [column for column in json.loads(metadata or "{}").get("index_columns", []) if isinstance(column, str)]


def _widened(common: pl.DataType, dtype: pl.DataType, name: str, file: File) -> pl.DataType:
    if (wider := _wider(common, dtype)) is None:
        raise PltreeError(
            f"Column {name!r} is {dtype} in {file}, but {common} in the files before it. "
            "Write them with one dtype, or cast each and pass pl.concat of their scans."
        )
    return wider


def _wider(one: pl.DataType, other: pl.DataType) -> pl.DataType | None:
    pair = (one, other)
    if all(dtype in (pl.String, pl.Categorical) for dtype in pair):
        return pl.String()
    if isinstance(one, pl.Datetime) and isinstance(other, pl.Datetime) and one.time_zone == other.time_zone:
        return max(one, other, key=lambda dtype: ["ms", "us", "ns"].index(dtype.time_unit))
    if all(dtype.is_numeric() for dtype in pair):
        return pl.concat([pl.DataFrame(schema={"x": dtype}) for dtype in pair], how="vertical_relaxed").dtypes[0]
    return None


def respelled(values: pl.Expr, categories: pl.Series, decimal_mark: str = ".") -> pl.Expr:
    """The one category that each value stands for, if any: `Gold` for `gold` or ` Gold`, and `1` for `1.0`."""
    keys = pl.DataFrame({"category": categories}).with_columns(key=_plain_spelling(pl.col("category"), "."))
    keys = keys.filter(pl.col("key").is_unique())
    return _plain_spelling(values, decimal_mark).replace_strict(keys["key"], keys["category"], default=None)


def whole_number(decimal_mark: str) -> str:
    """The pattern of a code that was written as a float. `1.000` is none, since it may be a thousand."""
    return rf"^(-?\d+)[.{decimal_mark}]00?$"


def _plain_spelling(values: pl.Expr, decimal_mark: str) -> pl.Expr:
    bare = values.str.strip_chars().str.replace(r"^'(.*)'$", "$1")  # some writers put text in single quotes
    return bare.str.normalize("NFC").str.to_lowercase().str.replace(whole_number(decimal_mark), "$1")
