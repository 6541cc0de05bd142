"""`read_csv` and `scan_csv` against DuckDB's own reader, on generated files: `uv run benchmarks/csv_reading.py`."""

import sys
import tempfile
import time
from pathlib import Path

import duckdb
import polars as pl
import synthetic

import pltree

RUNS = 3
LIMIT = 3  # for `read_csv` on the large files, in times DuckDB's seconds
DATA = Path(__file__).parent.parent / "data"


def dated(rows, columns):
    """Ten columns, of which so many hold dates and the rest floats."""
    day = pl.date(2020, 1, 1) + pl.duration(days=pl.int_range(pl.len()) % 2000)
    dates = {f"day{at}": (day + pl.duration(days=at)).dt.strftime("%d/%m/%Y") for at in range(columns)}
    return synthetic.table(rows, features=10).drop("y", *(f"x{at}" for at in range(columns))).with_columns(**dates)


def flights(rows):
    table = pl.read_parquet(DATA / "flights.parquet")
    return pl.concat([table] * (rows // table.height + 1)).head(rows)


# Each case's files, and whether the limit applies.
CASES = {
    "20 floats, 1M rows": (lambda: [synthetic.table(1_000_000)], True),
    "flights, 2M rows": (lambda: [flights(2_000_000)], True),
    "1 date column of 10, 1M rows": (lambda: [dated(1_000_000, 1)], True),
    "8 date columns of 10, 1M rows": (lambda: [dated(1_000_000, 8)], True),
    "1 file of 100 rows": (lambda: [flights(100)], False),
    "300 files of 100 rows": (lambda: flights(30_000).iter_slices(100), False),
}


def seconds(read, pattern):
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        read(pattern)
        times.append(time.perf_counter() - start)
    return min(times)


def with_duckdb(pattern):
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        return connection.read_csv(pattern).to_arrow_table()


def scanned(pattern):
    return pltree.scan_csv(pattern).collect()


def main(words):
    print("| files | MB | DuckDB, s | `read_csv`, times that | `scan_csv` |\n| --- | --- | --- | --- | --- |")
    over = []
    for case, (tables, is_limited) in CASES.items():
        if not all(word in case for word in words):
            continue
        with tempfile.TemporaryDirectory() as folder:
            for number, table in enumerate(tables()):
                table.write_csv(Path(folder, f"{number}.csv"))
            size = sum(path.stat().st_size for path in Path(folder).iterdir()) / 1e6
            theirs, ours, lazy = (seconds(read, f"{folder}/*.csv") for read in (with_duckdb, pltree.read_csv, scanned))
        print(f"| {case} | {size:.3g} | {theirs:.2f} | {ours / theirs:.1f} | {lazy / theirs:.1f} |", flush=True)
        over += [case] if is_limited and ours > LIMIT * theirs else []
    if over:
        sys.exit(f"Over {LIMIT} times DuckDB's time: {'; '.join(over)}.")


if __name__ == "__main__":
    main(sys.argv[1:])
