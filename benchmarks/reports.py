"""Time each report on a small and a large tree and table, beside scikit-learn's metrics on the same predictions."""

import argparse
import tempfile
import timeit
from pathlib import Path

import polars as pl
from sklearn import metrics

import pltree

FLIGHTS = Path(__file__).parent.parent / "data" / "flights.parquet"
FEATURES = ["carrier", "origin", "hour", "distance", "month", "day", "dep_time"]


def best(call, *arguments):
    """In milliseconds. The first run also builds the expression and loads modules, so it is seldom the best."""
    return 1000 * min(timeit.repeat(lambda: call(*arguments), number=1, repeat=3))


def peer(tree, rows):
    """Three of the figures that `evaluate` gives."""
    truth, chance = rows.select("late", tree.proba_expr(True, form="fastest"))
    for metric in (metrics.roc_auc_score, metrics.average_precision_score, metrics.log_loss):
        metric(truth, chance)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    size = parser.parse_args().rows
    flights = pl.read_parquet(FLIGHTS).select(*FEATURES, late=pl.col("arr_delay") > 15).drop_nulls("late")
    tables = [flights.sample(rows, with_replacement=True, seed=0) for rows in (200, size)]
    large = pltree.fit(flights, "late", algorithm="cart", max_depth=20)
    small = large.prune(max_leaves=10)
    for tree in (small, large):
        print(f"{tree.n_leaves:,} leaves, in ms (and as a multiple of the peer) on 200 and {size:,} rows")
        peers = [best(peer, tree, rows) for rows in tables]
        calls = {name: getattr(tree, name) for name in ("evaluate", "gains", "leaf_report", "feature_report", "check")}
        calls["compare"] = lambda rows, tree=tree: small.compare(tree, rows)
        calls["to_html"] = lambda rows, tree=tree: tree.to_html(test=rows)
        for name, call in calls.items():
            times = [best(call, rows) for rows in tables]
            print(
                f"  {name:18}", *(f"{own:8.0f} ({own / other:6.2f})" for own, other in zip(times, peers, strict=True))
            )
        for name in ("__repr__", "rules", "nodes", "to_text", "to_dot"):
            print(f"  {name:18} {best(getattr(tree, name)):8.0f}")
        with tempfile.TemporaryDirectory() as folder:
            for name in ("plot", "plot_importances", "plot_pruning"):
                print(f"  {name:18} {best(getattr(tree, name), Path(folder) / 'picture.png'):8.0f}")


if __name__ == "__main__":
    main()
