"""Each way to run an exported tree, as a function from a tree and a frame to a list of answers."""

import os
import pickle
import subprocess

import polars as pl
import pytest
import sql_engines

ENGINES_SCRIPT = "tests/export/engines.sh"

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


def setting(name, purpose, script=".ci/run"):
    return os.environ.get(name) or pytest.skip(f"Set {name} to {purpose}; {script} does.")


@pytest.fixture(scope="session")
def on_duckdb():
    with sql_engines.on_duckdb() as run:
        yield run


@pytest.fixture(scope="session")
def on_sqlite():
    with sql_engines.on_sqlite() as run:
        yield run


@pytest.fixture(scope="session")
def on_postgres():
    with sql_engines.on_postgres(setting("PLTREE_TEST_POSTGRES", "a PostgreSQL connection string")) as run:
        yield run


@pytest.fixture(scope="session")
def mysql_address():
    return setting("PLTREE_TEST_MYSQL", "mysql://user:password@host:port/database", ENGINES_SCRIPT)


@pytest.fixture(scope="session")
def on_mysql(mysql_address):
    with sql_engines.on_mysql(mysql_address) as run:
        yield run


@pytest.fixture(scope="session")
def on_clickhouse():
    setting("PLTREE_TEST_CLICKHOUSE", "1", ENGINES_SCRIPT)
    with sql_engines.on_clickhouse() as run:
        yield run


@pytest.fixture(scope="session")
def on_spark():
    setting("PLTREE_TEST_SPARK", "1", ENGINES_SCRIPT)
    with sql_engines.on_spark() as run:
        yield run


@pytest.fixture(params=["duckdb", "postgres", "sqlite", "clickhouse", "mysql", "spark"])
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
