"""A LazyFrame over a reader that is not Polars' own."""

from collections.abc import Callable, Iterator

import polars as pl
from polars.io.plugins import register_io_source

from pltree.source.origin import Origin, marked
from pltree.tree.model import CsvOptions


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

    return marked(register_io_source(source, schema=schema), Origin(csv, title_lines, streamed=True))
