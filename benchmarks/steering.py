"""Time each kind of steered fit as a multiple of the plain fit of the same table, in the same run."""

import argparse
import time

import numpy as np
import synthetic

import pltree

FEATURES = [f"x{number}" for number in range(10)]
PLAIN = {"y": {}, "claims": {"task": "regression"}, "size": {}, "cost": {}}
MONOTONE = {"monotone": {"x3": 1, "x7": 1}}  # as the rows have it, so the tree stays as large
ROUND = {"round_to": {"x0": 0.1, "x1": 0.25, "x3": 0.1}, "cuts": {"x4": [-1, -0.5, 0.5, 1]}}
STEERED = {
    "monotone": ("y", MONOTONE),
    "round_to, cuts": ("y", ROUND),
    "start at a threshold": ("y", {"start": ("x3", 0)}),
    "start at the best": ("y", {"start": "x3"}),
    "all of those": ("y", MONOTONE | ROUND | {"start": ("x3", 0)}),
    "monotone regression": ("claims", MONOTONE | {"task": "regression"}),
    "exposure": ("claims", {"exposure": "years"}),
    "gamma": ("size", {"criterion": "gamma"}),
    "tweedie": ("cost", {"criterion": "tweedie"}),
    "quantiles": ("claims", {"quantiles": [0.05, 0.5, 0.95], "task": "regression"}),
}


def policies(rows):
    table, generator = synthetic.table(rows, features=len(FEATURES)), np.random.default_rng(1)
    years = generator.uniform(0.05, 1, rows)
    claims = generator.poisson(years * np.where(table["y"], 1.5, 0.3))
    size = generator.gamma(2, np.where(table["y"], 2_000, 800))
    return table.with_columns(years=years, claims=claims, size=size, cost=claims * size)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000, 1_000_000])
    parser.add_argument("--algorithm", choices=["auto", "cart"], default="auto")
    parser.add_argument("--max-depth", type=int)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    shared = {"features": FEATURES, "algorithm": arguments.algorithm, "max_depth": arguments.max_depth}
    fits = {target: (target, options) for target, options in PLAIN.items()} | STEERED
    for rows in arguments.rows:
        table, seconds = policies(rows), {name: [] for name in fits}
        for _ in range(arguments.repeats):  # in turns, so that a busy moment slows no one fit every time
            for name, (target, options) in fits.items():
                started = time.perf_counter()
                pltree.fit(table, target, **shared, **options)
                seconds[name].append(time.perf_counter() - started)
        print(f"{rows:,} rows: plain fits take", ", ".join(f"{min(seconds[name]):.3f} s for {name}" for name in PLAIN))
        for name, (target, _) in STEERED.items():
            print(f"  {name:22} {min(seconds[name]) / min(seconds[target]):.2f}", flush=True)


if __name__ == "__main__":
    main()
