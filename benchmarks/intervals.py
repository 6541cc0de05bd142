"""The share of new rows inside the 90% interval, on each regression table of a folder as real.py describes it."""

import argparse
from pathlib import Path

import polars as pl
import real

import pltree

LOW, HIGH = 0.05, 0.95
SMALL_ROWS, SMALL_DRAWS = 150, 5


def fit(rows, **options):
    return pltree.fit(rows, "y", task="regression", quantiles=[LOW, HIGH], **options)


def covered(tree, rows):
    return rows.select(pl.col("y").is_between(tree.quantile_expr(LOW), tree.quantile_expr(HIGH)).mean()).item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    for name, (rows, task) in real.tables(parser.parse_args().folder).items():
        if task != "regression":
            continue
        train, test = pltree.train_test_split(rows)
        tree = fit(train)
        trees = {
            "default": [tree],
            "pruned to 8": [tree.prune(max_leaves=8)],
            "unpruned cart": [fit(train.sample(2_000, seed=0), algorithm="cart")],
            f"{SMALL_ROWS} rows": [fit(train.sample(SMALL_ROWS, seed=seed)) for seed in range(SMALL_DRAWS)],
        }
        shares = {kind: sum(covered(each, test) for each in own) / len(own) for kind, own in trees.items()}
        print(f"{name:20}", *(f"{kind} {share:.3f}" for kind, share in shares.items()), sep="  ", flush=True)


if __name__ == "__main__":
    main()
