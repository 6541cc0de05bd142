"""One schema for files that were not all written alike."""

import json
from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

import polars as pl

from pltree.errors import PltreeError, listing
from pltree.source.paths import File


def common_schema(files: Sequence[File], schemas: Sequence[pl.Schema]) -> pl.Schema:
    """The first file's columns, each wide enough for every file."""
    require_same_columns(files, [schema.names() for schema in schemas])
    common = pl.Schema(schemas[0])
    for file, schema in zip(files, schemas, strict=True):
        for name, dtype in schema.items():
            if dtype == common[name]:
                continue
            wider = _wider(common[name], dtype)
            if wider is None:
                raise PltreeError(
                    f"Column {name!r} is {dtype} in {file}, but {common[name]} in the files before it. "
                    "Write them with one dtype, or cast each and pass pl.concat of their scans."
                )
            common[name] = wider
    return common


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


def _wider(one: pl.DataType, other: pl.DataType) -> pl.DataType | None:
    pair = (one, other)
    if pl.Null in pair:
        return other if one == pl.Null else one
    if all(dtype in (pl.String, pl.Categorical) for dtype in pair):
        return pl.String()
    if isinstance(one, pl.Datetime) and isinstance(other, pl.Datetime) and one.time_zone == other.time_zone:
        return max(one, other, key=lambda dtype: ["ms", "us", "ns"].index(dtype.time_unit))
    if all(dtype.is_numeric() for dtype in pair):
        return pl.concat([pl.DataFrame(schema={"x": dtype}) for dtype in pair], how="vertical_relaxed").dtypes[0]
    return None
