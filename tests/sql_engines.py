"""Real SQL engines. Each yields a function that selects an expression from a frame's rows, in their order."""

import contextlib
import os
import sqlite3
import tempfile
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import duckdb
import polars as pl
import psycopg

POSTGRES_TYPES = {
    pl.Float64: "double precision",
    pl.Float32: "real",
    pl.Int32: "integer",
    pl.Int64: "bigint",
    pl.UInt128: "numeric",
    pl.Decimal: "numeric",
    pl.Boolean: "boolean",
    pl.Date: "date",
    pl.Time: "time",
    pl.Duration: "interval",
}
MYSQL_TYPES = {
    pl.Float64: "DOUBLE",
    pl.Float32: "FLOAT",
    pl.Int32: "INT",
    pl.Int64: "BIGINT",
    pl.UInt128: "DECIMAL(39, 0)",
    pl.Boolean: "BOOLEAN",
    pl.Date: "DATE",
    pl.Time: "TIME(6)",
    pl.Datetime: "DATETIME(6)",
}


def quoted(name, mark='"'):
    return mark + name.replace(mark, mark * 2) + mark


def plain_rows(frame):
    columns = [frame.get_column(name).to_list() for name in frame.columns]
    return list(zip(range(frame.height), *columns, strict=True))


@contextlib.contextmanager
def on_duckdb():
    def run(sql, frame):
        # DuckDB takes no 128-bit integers from Arrow, so those travel as text.
        wide = [name for name, dtype in frame.schema.items() if dtype == pl.UInt128]
        sent = {f"c{at}": column.alias("c") for at, column in enumerate(frame)}
        sent = pl.DataFrame(sent).cast({pl.UInt128: pl.String}).to_arrow()
        columns = (f"c{at}{'::UHUGEINT' * (name in wide)} AS {quoted(name)}" for at, name in enumerate(frame.columns))
        database.register("sent", sent)
        return [x for (x,) in database.execute(f"SELECT {sql} FROM (SELECT {', '.join(columns)} FROM sent)").fetchall()]

    with duckdb.connect() as database:
        yield run


@contextlib.contextmanager
def on_sqlite():
    def run(sql, frame):
        stored = [float if dtype.is_decimal() else str if dtype == pl.Date else None for dtype in frame.dtypes]
        rows = [
            [store(x) if store and x is not None else x for x, store in zip(row[1:], stored, strict=True)]
            for row in plain_rows(frame)
        ]
        with contextlib.closing(sqlite3.connect(":memory:")) as database:
            database.execute(f"CREATE TABLE t ({', '.join(map(quoted, frame.columns))})")
            database.executemany(f"INSERT INTO t VALUES ({', '.join('?' * frame.width)})", rows)
            return [x for (x,) in database.execute(f"SELECT {sql} FROM t ORDER BY rowid")]

    yield run


@contextlib.contextmanager
def on_postgres(address):
    def column_type(dtype):
        if dtype == pl.Datetime:
            return "timestamptz" if dtype.time_zone else "timestamp"
        return POSTGRES_TYPES.get(dtype.base_type(), "text")

    def run(sql, frame):
        columns = ", ".join(f"{quoted(name)} {column_type(dtype)}" for name, dtype in frame.schema.items())
        with database.transaction(force_rollback=True):
            database.execute(f"CREATE TEMPORARY TABLE t (position integer, {columns})")
            with database.cursor().copy("COPY t FROM STDIN") as copy:
                for row in plain_rows(frame):
                    copy.write_row(row)
            return [x for (x,) in database.execute(f"SELECT {sql} FROM t ORDER BY position")]

    with psycopg.connect(address, autocommit=True) as database:
        database.execute("SET TIME ZONE 'America/New_York'")  # no answer may depend on it
        yield run


@contextlib.contextmanager
def on_mysql(address, connection="utf8mb4", column="utf8mb4", mode=""):
    """MySQL has no NaN, so one is stored as NULL. `connection` and `column` are character sets."""
    import pymysql

    def column_type(dtype):
        if dtype.is_decimal():
            return f"DECIMAL({dtype.precision}, {dtype.scale})"
        return MYSQL_TYPES.get(dtype.base_type(), f"VARCHAR(200) CHARACTER SET {column}")

    def run(sql, frame):
        columns = ", ".join(f"{quoted(name, '`')} {column_type(dtype)}" for name, dtype in frame.schema.items())
        cursor.execute("DROP TEMPORARY TABLE IF EXISTS t")
        cursor.execute(f"CREATE TEMPORARY TABLE t (position INT, {columns})")
        rows = [[x if x == x else None for x in row] for row in plain_rows(frame)]
        cursor.executemany(f"INSERT INTO t VALUES ({', '.join(['%s'] * (frame.width + 1))})", rows)
        cursor.execute(f"SELECT {sql} FROM t ORDER BY position")
        return [x for (x,) in cursor.fetchall()]

    url = urlsplit(address)
    login = {"host": url.hostname, "port": url.port, "user": url.username, "password": url.password}
    with pymysql.connect(**login, database=url.path[1:], charset=connection) as database, database.cursor() as cursor:
        cursor.execute(f"SET sql_mode = 'STRICT_ALL_TABLES,{mode}'")
        yield run


@contextlib.contextmanager
def on_clickhouse():
    from chdb.session import Session

    def run(sql, frame, settings=()):
        path = _write_numbered(frame, folder)
        columns = (
            f"{'toUInt128' * (dtype == pl.UInt128)}(c{at}) AS {quoted(name.replace(chr(92), chr(92) * 2))}"
            for at, (name, dtype) in enumerate(frame.schema.items())
        )
        table = f"SELECT position, {', '.join(columns)} FROM file('{path}', Parquet)"
        session.query(f"CREATE OR REPLACE TABLE t ENGINE = Memory AS {table}")
        for name, value in dict(settings).items():
            session.query(f"SET {name} = {value}")
        try:
            found = session.query(f"SELECT {sql} AS answer FROM t ORDER BY position", "ArrowStream")
        finally:
            for name in settings:
                session.query(f"SET {name} = DEFAULT")
        return pl.read_ipc_stream(found.bytes())["answer"].to_list()

    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Session()) as session:
        session.query("SET session_timezone = 'America/New_York', use_cache_for_count_from_files = 0")
        yield run


@contextlib.contextmanager
def on_spark():
    """In local mode, bound to loopback, with no UI."""
    from pyspark.sql import SparkSession

    def run(sql, frame):
        rows = spark.read.parquet(str(_write_numbered(frame, folder))).toDF(*frame.columns, "position")
        rows.createOrReplaceTempView("t")
        return [answer for _, answer in sorted(spark.sql(f"SELECT position, {sql} FROM t").collect())]

    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.host": "127.0.0.1",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.log.level": "OFF",
            "spark.sql.session.timeZone": "America/New_York",
            "spark.sql.warehouse.dir": folder,
        }
        with mock.patch.dict(os.environ, SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="localhost"):
            spark = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
        with spark:
            yield run


def _write_numbered(frame, folder):
    """A new Parquet file with the columns c0, c1... and position, and with text for what not every engine reads."""
    numbered = pl.DataFrame({f"c{at}": column.alias("c") for at, column in enumerate(frame)})
    path = Path(folder, f"{len(list(Path(folder).iterdir()))}.parquet")
    plain = numbered.cast({pl.UInt128: pl.String, pl.Enum: pl.String})
    plain.with_columns(position=pl.int_range(pl.len())).write_parquet(path)
    return path
