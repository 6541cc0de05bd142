"""Effect trees beside causalml's, on generated experiments whose true effects are known.

python benchmarks/effects.py error      # needs causalml
python benchmarks/effects.py intervals
python benchmarks/effects.py even       # with --causalml, its trees too
python benchmarks/effects.py time
"""

import argparse
import time
from collections.abc import Callable
from statistics import fmean, geometric_mean, median
from typing import NamedTuple

import numpy as np
import polars as pl
from polars import col

import pltree

FRESH_ROWS, FRESH_SEED = 200_000, 10**6


class Design(NamedTuple):
    effect: pl.Expr
    is_binary: bool = True
    treated_share: float = 0.5
    noise: Callable = lambda random, rows: random.normal(size=rows)


DESIGNS = {
    "a step": Design(0.12 * (col("age") < 35)),
    "a corner": Design(0.2 * ((col("age") > 50) & (col("a") > 0))),
    "some regions": Design(0.1 * col("region").is_in(["b", "e", "f"])),
    "helps and harms": Design(pl.when(col("visits") > 3).then(-0.08).otherwise(0.08)),
    "one in ten held out": Design(0.15 * (col("b") > 0.5), treated_share=0.9),
    "weak": Design(0.02 + 0.03 * (col("age") < 35)),
    "a slope": Design(0.5 * col("a"), is_binary=False),
    "a product": Design(col("b").clip(0) * (col("age") < 50), is_binary=False),
    "skewed spend": Design(0.6 * (col("visits") > 2), False, noise=lambda random, rows: random.lognormal(size=rows)),
}
EVEN = {"even, a rate": Design(pl.lit(0.05)), "even, an amount": Design(pl.lit(0.3), is_binary=False)}


def experiment(design, rows, seed):
    """The rows, and each one's true effect."""
    random = np.random.default_rng(seed)
    table = pl.DataFrame({name: random.normal(size=rows) for name in "abcdef"}).with_columns(
        age=random.integers(18, 80, rows),
        visits=random.poisson(3, rows),
        region=random.choice(list("abcdefgh"), rows),
        treated=random.random(rows) < design.treated_share,
    )
    usual = col("a") + col("c").abs() + (col("visits") > 3) - (col("region") < "d")
    usual, truth = table.with_columns(usual=usual, truth=design.effect)["usual", "truth"].to_numpy().T
    lift = truth * table["treated"].to_numpy()
    if design.is_binary:
        return table.with_columns(y=random.random(rows) < 0.1 + 0.4 / (1 + np.exp(1 - usual)) + lift), truth
    return table.with_columns(y=usual + lift + design.noise(random, rows)), truth


def ours(rows):
    tree = pltree.fit(rows, "y", treatment="treated")
    return tree.n_leaves, lambda fresh: fresh.select(tree.expr()).to_series().to_numpy()


def matrix(rows):
    return rows.drop("y", "treated").to_dummies("region").cast(pl.Float64).to_numpy()


def causal_tree(rows):
    """causalml's honest causal tree, pruned by its own cross-validation."""
    from causalml.inference.tree import CausalTreeRegressor

    tree = CausalTreeRegressor(ccp_alpha="cv", random_state=0)
    tree.fit(matrix(rows), y=rows["y"].cast(pl.Float64).to_numpy(), treatment=rows["treated"].cast(pl.Int64).to_numpy())
    return tree.get_n_leaves(), lambda fresh: tree.predict(matrix(fresh)).ravel()


def uplift_tree(rows):
    """Its tree for rates, of the default depth of 3."""
    from causalml.inference.tree import UpliftTreeClassifier

    tree = UpliftTreeClassifier(control_name="false", random_state=0)
    tree.fit(matrix(rows), y=rows["y"].cast(pl.Int64).to_numpy(), treatment=rows["treated"].cast(pl.String).to_numpy())

    def predict(fresh):
        return np.diff(tree.predict(matrix(fresh))).ravel()  # the control's rate comes first

    return len(np.unique(predict(rows))), predict


def error(arguments):
    """The root mean squared error of the effect on fresh rows, with the median number of leaves."""
    print("| design | pltree | causal tree | uplift tree |")
    over_causal, over_better = [], []
    for name, design in (DESIGNS | EVEN).items():
        (fresh, truth), errors, cells = experiment(design, FRESH_ROWS, FRESH_SEED), [], []
        for learner in (ours, causal_tree, uplift_tree) if design.is_binary else (ours, causal_tree):
            fits = [learner(experiment(design, 20_000, seed)[0]) for seed in range(arguments.seeds)]
            errors.append(fmean(np.sqrt(np.mean((predict(fresh) - truth) ** 2)) for _, predict in fits))
            cells.append(f"{errors[-1]:.3f} ({median(leaves for leaves, _ in fits):g})")
        over_causal.append(errors[0] / errors[1])
        over_better.append(errors[0] / min(errors[1:]))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    print(f"Over the causal tree's error: {geometric_mean(over_causal):.2f} (geometric mean)")
    print(f"Over that of the better of the two: {geometric_mean(over_better):.2f}")


def intervals(arguments):
    covered = []
    for name, design in DESIGNS.items():
        (fresh, truth), own = experiment(design, FRESH_ROWS, FRESH_SEED), []
        for seed in range(arguments.seeds):
            tree = pltree.fit(experiment(design, 10_000, seed)[0], "y", treatment="treated")
            leaves = fresh.select(tree.leaf_expr(), truth=truth).group_by("leaf").mean().join(tree.rules(), on="leaf")
            own += leaves.select(col("truth").is_between("effect_low", "effect_high")).to_series().to_list()
        covered += own
        print(f"{name}: {sum(own)} of {len(own)}", flush=True)
    print(f"{fmean(covered):.1%} of {len(covered)} intervals cover their leaf's true effect")


def even(arguments):
    for name, design in EVEN.items():
        for learner in (ours, causal_tree) if arguments.causalml else (ours,):
            splits = sum(learner(experiment(design, 5_000, seed)[0])[0] > 1 for seed in range(arguments.seeds))
            print(f"{name}, {learner.__name__}: {splits} of {arguments.seeds} trees split", flush=True)


def timing(arguments):
    def seconds(rows, **options):
        start = time.perf_counter()
        pltree.fit(rows, "y", progress=False, **options)
        return time.perf_counter() - start

    for name in ("a step", "a slope", "a product"):
        rows = experiment(DESIGNS[name], 200_000, 0)[0]
        effect, plain = (
            median(seconds(rows, **options) for _ in range(arguments.seeds))
            for options in ({"treatment": "treated"}, {"task": "regression"})
        )
        print(f"{name}: {effect:.2f} s, and {plain:.2f} s for a default regression: {effect / plain:.1f} times")


def main():
    measures = {"error": error, "intervals": intervals, "even": even, "time": timing}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--seeds", type=int, default=3, help="how many fits of each design")
    parser.add_argument("--causalml", action="store_true")
    arguments = parser.parse_args()
    measures[arguments.measure](arguments)


if __name__ == "__main__":
    main()
