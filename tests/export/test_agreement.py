"""On random trees and awkward rows, every export sends each row where a plain Python walk does."""

import pickle

import pytest
from random_models import NAMES, POOLS, enlarged, generated, random_case, walk

SEEDS = range(30)
# What an engine has no type for is refused, as test_sql.py shows.
BEYOND = {
    "duckdb": set(),
    "postgres": {"nanoseconds"},
    "sqlite": {"uint128", "wide decimal", "datetime", "zoned", "nanoseconds", "duration", "time"},
    "mysql": {"float", "float32", "zoned", "nanoseconds", "duration"},
    "clickhouse": {"datetime", "nanoseconds", "duration", "time"},
    "spark": {"uint128", "nanoseconds", "duration", "time"},
}


def cases(pools=tuple(POOLS), names=NAMES):
    """A small tree for each dtype alone, then mixed ones."""
    yield from (random_case(seed, [pool], names, depth=3) for seed, pool in enumerate(pools))
    yield from (random_case(seed, pools, names, depth=4) for seed in SEEDS)


def all_outputs(tree, rows):
    return rows.select(tree.leaf_expr(), tree.expr(), tree.proba_expr())


@pytest.mark.parametrize("form", ["nested", "auto", "table", "fastest"])
def test_expressions(form):
    for tree, rows in cases():
        if form in ("auto", "fastest"):
            tree, rows = enlarged(tree, rows)
        expected, leaf = walk(tree, rows), tree.leaf_expr(form=form)
        assert rows.select(leaf)["leaf"].to_list() == expected
        assert rows.lazy().select(leaf).collect(engine="streaming")["leaf"].to_list() == expected


def test_explain():
    for tree, rows in cases():
        assert [tree.explain(row)["node"][-1] for row in rows[:3].iter_slices(1)] == walk(tree, rows[:3])


def test_saved_model():
    for tree, rows in cases():
        assert rows.select(pickle.loads(pickle.dumps(tree)).leaf_expr())["leaf"].to_list() == walk(tree, rows)


def test_python():
    for tree, rows in cases():
        module = generated(tree)
        found = rows.select(module.leaf(), module.prediction(), module.probability())
        assert found["leaf"].to_list() == walk(tree, rows)
        assert found.equals(all_outputs(tree, rows))


def test_python_on_polars_1(on_old_polars):
    pairs = list(cases())
    for (tree, rows), found in zip(pairs, on_old_polars(pairs), strict=True):
        assert found == all_outputs(tree, rows).rows()


def test_sql(on_sql):
    pools = [pool for pool in POOLS if pool not in BEYOND[on_sql.dialect]]
    for tree, rows in cases(pools, [name for name in NAMES if name]):
        leaves = [tree.model.node[leaf] for leaf in walk(tree, rows)]
        assert on_sql(tree, rows, output="leaf") == [leaf.id for leaf in leaves]
        assert on_sql(tree, rows) == [tree.model.prediction(leaf) for leaf in leaves]
        assert on_sql(tree, rows, output="probability", positive="yes") == [leaf.estimate[2] for leaf in leaves]
