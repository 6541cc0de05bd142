"""Time the scoring of a Polars frame: pltree beside scikit-learn with its conversion to NumPy.

    uv run benchmarks/scoring.py [--rows 1000000] [--repeats 7] [--forms] [--leaves 16 10000]

Both libraries score the very same tree, which scikit-learn grows. pltree builds what it scores with once for each
tree. The medians leave that out, and `build` reports it. `explain` and `prune` are first calls on a fresh tree.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl
from sklearn.tree import DecisionTreeClassifier
from synthetic import table

from pltree import Tree
from pltree.tree.model import Feature, Model, Node, Target, ThresholdSplit, Training

TRAINING_ROWS = 200_000
LEAVES = [16, 64, 256, 2_000, 10_000]


def convert(peer: DecisionTreeClassifier, schema: pl.Schema) -> Tree:
    grown, names = peer.tree_, schema.names()
    nodes, todo = [], [0]
    while todo:
        at = todo.pop()
        children = tuple(int(child) for child in (grown.children_left[at], grown.children_right[at]) if child >= 0)
        missing = 0 if grown.missing_go_to_left[at] else 1
        split = ThresholdSplit(names[grown.feature[at]], (float(grown.threshold[at]),), missing) if children else None
        rows, shares = int(grown.n_node_samples[at]), tuple(grown.value[at, 0].tolist())
        nodes.append(
            Node(at, rows, float(rows), shares, shares, float(grown.impurity[at]), split=split, children=children)
        )
        todo += reversed(children)
    features = tuple(Feature(name, "continuous", dtype) for name, dtype in schema.items())
    target = Target("y", "classification", pl.Boolean(), (False, True))
    return Tree(Model(target, features, tuple(nodes), Training("cart", "gini")))


def ways_to_score(peer: DecisionTreeClassifier, frame: pl.DataFrame, forms: bool) -> dict[str, Callable[[], object]]:
    tree = convert(peer, frame.schema)

    def select(form: str) -> pl.Series:
        return frame.select(tree.expr(form=form)).to_series()

    return {
        "scikit-learn": lambda: peer.predict(frame.to_numpy()),
        "predict": lambda: tree.predict(frame)["prediction"],
        "select": partial(select, "auto"),
        **{form: partial(select, form) for form in ("nested", "table") if forms},
    }


def milliseconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - start)


def first_calls(peer: DecisionTreeClassifier, row: pl.DataFrame) -> dict[str, float]:
    calls: dict[str, Callable[[Tree], object]] = {
        "build": lambda tree: tree.predict(row),
        "explain": lambda tree: tree.explain(row),
        "prune": lambda tree: tree.prune(max_leaves=tree.n_leaves // 2),
    }
    return {
        name: statistics.median(milliseconds(partial(call, convert(peer, row.schema))) for _ in range(3))
        for name, call in calls.items()
    }


def median_milliseconds(ways: dict[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """The ways take turns, so that a slow spell of the machine falls on all of them."""
    expected = ways["scikit-learn"]()
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(repeats):
        for name, score in ways.items():
            start = time.perf_counter()
            found = score()
            times[name].append(1000 * (time.perf_counter() - start))
            np.testing.assert_array_equal(found, expected, err_msg=name)
    return {name: statistics.median(taken) for name, taken in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--forms", action="store_true", help="also time each form when it is forced")
    parser.add_argument("--leaves", type=int, nargs="+", default=LEAVES)
    options = parser.parse_args()

    training, frame = table(TRAINING_ROWS, seed=0), table(options.rows, seed=1).drop("y")
    results = []
    for leaves in options.leaves:
        peer = DecisionTreeClassifier(max_leaf_nodes=leaves, random_state=0)
        peer.fit(training.drop("y").to_numpy(), training["y"].to_numpy())
        times = median_milliseconds(ways_to_score(peer, frame, options.forms), options.repeats)
        ratios = {f"{name} ratio": times[name] / times["scikit-learn"] for name in ("predict", "select")}
        size = {"leaves": peer.get_n_leaves(), "depth": peer.get_depth()}
        results.append(size | times | ratios | first_calls(peer, frame[0]))

    print(f"Median milliseconds to score {options.rows:,} rows, on {pl.thread_pool_size()} threads")
    print("predict is tree.predict(frame), and select is frame.select(tree.expr())\n")
    with pl.Config(tbl_formatting="MARKDOWN", tbl_cols=-1, tbl_width_chars=200, float_precision=2) as config:
        config.set_tbl_hide_column_data_types().set_tbl_hide_dataframe_shape()
        print(pl.DataFrame(results))


if __name__ == "__main__":
    main()
