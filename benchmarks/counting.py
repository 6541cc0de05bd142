"""What each accelerator is worth, as a whole fit's time without it over that with it: `uv run benchmarks/counting.py`.

Without histograms there is nothing to subtract, so that column is without both. With none, a group-by does all the
counting and a binary search all the binning. Every fit must give the same tree.
"""

import argparse
import math
import time
from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

import real
import synthetic

import pltree

COUNTING = "pltree.learn.accelerate.counting"
SWITCHES = {
    "histograms": (f"{COUNTING}._WORTH_HISTOGRAMS", math.inf),
    "subtraction": (f"{COUNTING}.by_subtraction", lambda wanted, _family, _rows, _above, count: count(wanted)),
    "runs": (f"{COUNTING}.FEW_VALUES", math.inf),
    "binning": ("pltree.learn.encode.features.WORTH_A_TABLE", math.inf),
}
WITHOUT = {f"no {name}": [switch] for name, switch in SWITCHES.items()} | {"none": list(SWITCHES.values())}


def cases(scale):
    two, amounts, many = round(500_000 * scale), round(250_000 * scale), round(20_000 * scale)
    return {
        f"two classes, {6 * two:,} rows": (partial(synthetic.table, 6 * two), 8),
        f"two classes, {two:,} rows": (partial(synthetic.table, two), 8),
        f"regression, {amounts:,} rows": (partial(synthetic.regression, amounts), 8),
        f"100 classes, {many:,} rows": (partial(synthetic.classes, many, 100), 8),
        f"two classes until pure, {many:,} rows": (partial(synthetic.table, many), None),
        f"regression until pure, {2 * many:,} rows": (partial(synthetic.regression, 2 * many), None),
        "the flights in data/": (real.flights, 8),
    }


def timed_fit(rows, depth, switches):
    with ExitStack() as stack:
        for name, replacement in switches:
            stack.enter_context(patch(name, replacement))
        start = time.perf_counter()
        tree = pltree.fit(rows, "y", algorithm="cart", max_depth=depth, progress=False)
        return time.perf_counter() - start, tree


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the rows of the generated tables")
    parser.add_argument("--runs", type=int, default=2, help="of which the best counts")
    arguments = parser.parse_args()
    print(f"| table | with all | {' | '.join(WITHOUT)} |\n{'| --- ' * (len(WITHOUT) + 2)}|")
    for name, (make, depth) in cases(arguments.scale).items():
        rows, variants = make(), [[], *WITHOUT.values()]
        runs = [[timed_fit(rows, depth, switches) for switches in variants] for _ in range(arguments.runs)]
        (_, expected), *others = runs[0]
        assert all(tree.model == expected.model for _, tree in others), f"An accelerator changed the tree of {name}."
        with_all, *without = (min(seconds for seconds, _ in fits) for fits in zip(*runs, strict=True))
        ratios = " | ".join(f"{seconds / with_all:.2f}" for seconds in without)
        print(f"| {name} | {with_all:.2f} s | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
