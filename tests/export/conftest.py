"""Each way to run an exported tree, as a function from a tree and a frame to a list of answers."""

import contextlib
import os
import pickle
import sqlite3
import subprocess

import duckdb
import polars as pl
import psycopg
import pytest

from pltree.export import routing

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

RUN_JOBS = """
import pickle, sys
import polars as pl
assert pl.__version__.startswith("1."), pl.__version__
answers = []
for source, data in pickle.load(sys.stdin.buffer):
    module = {}
    exec(source, module)
    rows = pl.read_ipc(data).lazy()
    answers.append(rows.select(module[name]() for name in ("leaf", "prediction", "probability")).collect().rows())
pickle.dump(answers, sys.stdout.buffer)
"""


def setting(name, purpose):
    return os.environ.get(name) or pytest.skip(f"Set {name} to {purpose}; .ci/run does.")


@pytest.fixture
def as_if_large(monkeypatch):
    """Makes "auto" and "fastest" route a small tree as they do a large one."""
    monkeypatch.setattr(routing, "PLAIN_LEAVES", 0)
    monkeypatch.setattr(routing, "WALK_COST", 0)


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def plain_rows(frame):
    columns = [frame.get_column(name).to_list() for name in frame.columns]
    return list(zip(range(frame.height), *columns, strict=True))


@pytest.fixture(scope="session")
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


@pytest.fixture(scope="session")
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

    return run


@pytest.fixture(scope="session")
def on_postgres():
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

    with psycopg.connect(
        setting("PLTREE_TEST_POSTGRES", "a PostgreSQL connection string"), autocommit=True
    ) as database:
        database.execute("SET TIME ZONE 'America/New_York'")  # no answer may depend on it
        yield run


@pytest.fixture(params=["duckdb", "sqlite", "postgres"])
def on_sql(request):
    execute = request.getfixturevalue(f"on_{request.param}")

    def run(tree, frame, **options):
        return execute(tree.to_sql(request.param, **options), frame)

    run.dialect = request.param
    return run


@pytest.fixture(scope="session")
def on_old_polars():
    """Takes pairs of a tree and a frame, and gives each pair's rows of leaf, prediction and probability."""
    python = setting("PLTREE_OLD_POLARS_PYTHON", "a Python that has Polars 1.x")

    def run(cases):
        oldest = pl.CompatLevel.oldest()
        jobs = [(tree.to_python(), frame.write_ipc(None, compat_level=oldest).getvalue()) for tree, frame in cases]
        done = subprocess.run([python, "-I", "-c", RUN_JOBS], input=pickle.dumps(jobs), capture_output=True)
        assert done.returncode == 0, done.stderr.decode()[-2000:]
        return pickle.loads(done.stdout)

    return run
