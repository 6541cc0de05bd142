"""LazyFrames over our own readers, and what `explain` tells about any query: its sources, and the order of its rows."""

import re
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass

import polars as pl
from polars.io.plugins import register_io_source

from pltree.tree.model import CsvOptions

# How the lines of a plan start if it only reads, filters, stacks and computes columns.
ORDERLY_STEPS = {"Parquet", "Ipc", "Csv", "NDJson", "Lines", "DF", "PROJECT", "SELECTION", "ESTIMATED", "CACHE"}
ORDERLY_STEPS |= {"SELECT", "simple", "WITH_COLUMNS", "UNNEST", "ROW", "ROW_INDEX", "FILTER", "FROM", "SLICE"}
ORDERLY_STEPS |= {"UNION", "SLICED", "PLAN", "END"}
DISORDERLY = r"unique|shuffle|sample|random|rank\(|value_counts|mode\(|_k\b|_k_by|sort|explode|udf|order: false"


@dataclass(frozen=True)
class Origin:
    """How rows were read, for a model to record."""

    csv: CsvOptions | None = None
    title_lines: int = 0
    streamed: bool = False  # through `scan_batches`: in a fixed order, and from the first row in every query


_readers_in_plan: ContextVar[list[Origin]] = ContextVar("readers_in_plan")
_origins_of_frames: dict[int, Origin] = {}


def scan_batches(
    read: Callable[[list[str]], Iterator[pl.DataFrame]],
    schema: pl.Schema,
    csv: CsvOptions | None = None,
    title_lines: int = 0,
) -> pl.LazyFrame:
    """`read(columns)` yields frames with those columns. It runs again for every query."""

    def source(
        columns: list[str] | None, predicate: pl.Expr | None, n_rows: int | None, _batch_size: int | None
    ) -> Iterator[pl.DataFrame]:
        for batch in read(schema.names() if columns is None else columns):
            if n_rows is not None:
                batch = batch.head(n_rows)
                n_rows -= batch.height
            yield batch if predicate is None else batch.filter(predicate)
            if n_rows == 0:
                return

    def report_schema() -> pl.Schema:
        _readers_in_plan.get([]).append(Origin(csv, title_lines, streamed=True))  # for `origin_of`
        return schema

    return register_io_source(source, schema=report_schema)


def guard_files(rows: pl.LazyFrame, files: list[str]) -> pl.LazyFrame:
    """A sink empties its file first. Polars refuses one to a file that the query scans, even if for no rows."""
    if not (files and (schema := rows.collect_schema())):
        return rows
    no_rows = pl.scan_lines(files, name=schema.names()[0], n_rows=0, glob=False)
    return pl.concat([rows, no_rows.with_columns(pl.lit(None, dtype).alias(name) for name, dtype in schema.items())])


def scan_frame(frame: pl.DataFrame, origin: Origin) -> pl.LazyFrame:
    """`frame.lazy()`, for rows that were taken from a CSV and should still count as its own."""
    if origin.csv is None:
        return frame.lazy()

    def read(columns: list[str]) -> Iterator[pl.DataFrame]:
        yield frame[:, columns] if columns else pl.DataFrame(height=frame.height)

    return scan_batches(read, frame.schema, origin.csv, origin.title_lines)


def collect_with_origin(rows: pl.LazyFrame) -> pl.DataFrame:
    """A DataFrame has no plan, so its origin is known only for this very object."""
    frame = rows.collect()
    _origins_of_frames[id(frame)] = origin_of(rows)
    weakref.finalize(frame, _origins_of_frames.pop, id(frame), None)
    return frame


def origin_of(rows: pl.DataFrame | pl.LazyFrame) -> Origin:
    """A query has CSV options only if it reads nothing but CSV files that share them, and so no other table."""
    if isinstance(rows, pl.DataFrame):
        return _origins_of_frames.get(id(rows), Origin())
    readers: list[Origin] = []
    asking = _readers_in_plan.set(readers)
    try:
        sources = sources_of(rows)  # to make the plan, Polars asks each reader for its schema
    finally:
        _readers_in_plan.reset(asking)
    options = {reader.csv for reader in readers}
    all_ours = len(readers) == sum(kind != "Lines" for kind, _ in sources)  # those come from `guard_files`
    csv = options.pop() if all_ours and len(options) == 1 else None
    return Origin(csv, sum(reader.title_lines for reader in readers), streamed=all_ours)


def sources_of(rows: pl.LazyFrame) -> list[tuple[str, str]]:
    """Each source's kind and files, such as `("Parquet", "a.parquet, ... 3 other sources")`."""
    found = re.findall(r"^ *(?:(\S+) SCAN \[(.*)\]|(DF) \[)", rows.explain(optimized=False), re.MULTILINE)
    return [(kind or in_memory, files) for kind, files, in_memory in found]


def has_fixed_order(rows: pl.LazyFrame) -> bool:
    """Whether every run gives the same rows in the same order. A step that is not known is taken not to."""
    known_steps = ORDERLY_STEPS | {"PYTHON"} if origin_of(rows).streamed else ORDERLY_STEPS
    plan = re.sub(r'"(\\.|[^"\\\n])*"|SCAN \[.*', "", rows.explain())  # without the names of columns and files
    return set(re.findall(r"^ *(\w+)", plan, re.MULTILINE)) <= known_steps and not re.search(DISORDERLY, plan)
