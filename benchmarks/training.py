"""Time from Parquet to a fitted tree, over a peer's: `uv run --group benchmarks benchmarks/training.py [GROUP ...]`.

Run nothing else meanwhile. LightGBM's threads wait for each other, so a busy core slows it many times over.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import peers
import polars as pl
import real
import synthetic

import pltree

PURE = {"algorithm": "cart"}
EXACT = PURE | {"max_depth": 8}
BINNED = EXACT | {"max_bins": 255}
SMALL_ROWS = 4_000
MOST_RUNS = 7


class Table(NamedTuple):
    name: str
    make: Callable[[], pl.DataFrame]
    task: str = "classification"


class Group(NamedTuple):
    title: str
    peer: str
    options: dict
    tables: list[Table]


class Timing(NamedTuple):
    table: str
    ours: float
    theirs: float

    @property
    def ratio(self):
        return self.ours / self.theirs


def groups(folder, scale):
    def generated(name, make, rows, task="classification", **shape):
        rows = round(rows * scale)
        return Table(f"{name}, {rows:,} rows", partial(make, rows, **shape), task)

    found = real.tables(folder) if folder else {"penguins": (real.penguins(), "classification")}
    small, larger = [], []
    for name, (rows, task) in found.items():
        (small if rows.height < SMALL_ROWS else larger).append(Table(name, rows.clone, task))
    larger.append(flights := Table("flights", partial(real.flights, folder)))
    million = [
        generated("two classes", synthetic.table, 10**6),
        generated("regression", synthetic.regression, 10**6, "regression"),
        generated("Float64 with nulls", synthetic.with_nulls, 10**6),
        generated("weighted", synthetic.weighted, 10**6),
        flights,
    ]
    awkward = [
        generated("sorted by time", synthetic.by_time, 10**6),
        generated("skewed", synthetic.skewed, 10**6, "regression"),
        generated("mostly zero", synthetic.mostly_zero, 10**6),
        generated("text of many values", synthetic.with_text, 10**6),
        generated("pure noise", synthetic.noise, 10**6),
    ]
    huge = [generated("two classes", synthetic.table, 5 * 10**6)]
    shapes = [
        generated("10 classes", synthetic.classes, 200_000, count=10),
        generated("100 classes", synthetic.classes, 50_000, count=100),
        generated("1,000 columns", synthetic.table, 8_000, features=1_000),
    ]
    pure = [
        generated("two classes", synthetic.table, 100_000),
        generated("regression", synthetic.regression, 50_000, "regression"),
    ]
    return {
        "small": Group(f"real tables under {SMALL_ROWS:,} rows", "scikit-learn", EXACT, small),
        "real": Group("larger real tables", "scikit-learn", EXACT, larger),
        "million": Group("1M rows, and the flights", "LightGBM", EXACT, million),
        "awkward": Group("1M awkward rows", "LightGBM", EXACT, awkward),
        "5M": Group("5M rows", "LightGBM", EXACT, huge),
        "5M-binned": Group("5M rows, 255 bins", "LightGBM", BINNED, huge),
        "shapes": Group("many classes or columns", "scikit-learn", EXACT, shapes),
        "pure": Group("grown until pure", "scikit-learn", PURE, pure),
        "default": Group("no options, against one unpruned tree", "scikit-learn", {}, larger + pure),
    }


def measure(table, group, path, patience):
    """The best time of each. They take turns, so that a slow spell on the machine falls on both."""
    rows = table.make()
    rows.write_parquet(path)
    weight, depth = "weight" if "weight" in rows else None, group.options.get("max_depth")
    del rows
    ours, theirs = [], []
    while not ours or (len(ours) < MOST_RUNS and sum(ours + theirs) < patience):
        start = time.perf_counter()
        pltree.fit(path, "y", task=table.task, weight=weight, progress=False, **group.options)
        middle = time.perf_counter()
        peers.PEERS[group.peer](peers.read(path, table.task), table.task, depth)
        ours.append(middle - start)
        theirs.append(time.perf_counter() - middle)
    return Timing(table.name, min(ours), min(theirs))


def markdown(results):
    lines = ["| tables | how many | pltree, seconds | peer | mean ratio | worst ratio |", "| --- " * 6 + "|"]
    for group, timings in results:
        seconds = dict.fromkeys(f"{end(timing.ours for timing in timings):.2f}" for end in (min, max))
        mean, worst = geometric_mean(timing.ratio for timing in timings), max(timings, key=lambda timing: timing.ratio)
        culprit = f"{worst.ratio:.2f} ({worst.table.split(', ')[0]})" if len(timings) > 1 else ""
        cells = [group.title, str(len(timings)), " to ".join(seconds), group.peer, f"{mean:.2f}", culprit]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def draw(results, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(8, 1.1 + 0.45 * len(results)), layout="constrained")
    for line, (_, timings) in enumerate(results):
        ratios = [timing.ratio for timing in timings]
        mean = geometric_mean(ratios)
        each = axes.scatter(ratios, [line] * len(ratios), s=28, color="#0072B2", alpha=0.55, linewidths=0, zorder=3)
        middle = axes.scatter(mean, line, s=200, color="#222222", marker="|", zorder=4)
        axes.annotate(f"{mean:.2f}", (mean, line), (0, 9), textcoords="offset points", ha="center", fontsize=8)
    axes.axvline(1, color="#888888", linewidth=1)
    axes.set(xscale="log", ylim=(len(results) - 0.5, -0.7), xlabel="pltree's time over the peer's: below 1 is quicker")
    low, high = axes.get_xlim()
    ticks = [tick for tick in (0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50) if low <= tick <= high]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.set_yticks(range(len(results)), [f"{group.title}\n{group.peer}" for group, _ in results], fontsize=9)
    axes.minorticks_off()
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="y", color="#EEEEEE")
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.legend([each, middle], ["one table", "geometric mean"], loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(path, dpi=110)


def main():
    names = list(groups(None, 1))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(names)}; all by default")
    parser.add_argument("--data", type=Path, help="a folder of real tables, as real.py describes; else those in data/")
    parser.add_argument("--peer", choices=peers.PEERS, help="another peer, for groups with a depth and two classes")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the rows of the generated tables")
    parser.add_argument("--patience", type=float, default=4, help="repeat a table's fits until so many seconds are up")
    parser.add_argument("--chart", type=Path, help="where to save a picture of the ratios")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(names):
        parser.error(f"no such group: {', '.join(unknown)}")

    offered, results = groups(arguments.data, arguments.scale), []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.parquet")
        for name in arguments.groups or names:
            group, timings = offered[name]._replace(peer=arguments.peer or offered[name].peer), []
            measure(Table("imports", partial(synthetic.table, 200)), group, path, patience=0)
            print(f"{name:40}{'pltree':>10}{group.peer:>14}{'ratio':>8}")
            for table in group.tables:
                timings.append(timing := measure(table, group, path, arguments.patience))
                print(f"  {table.name:38}{timing.ours:8.3f} s{timing.theirs:12.3f} s{timing.ratio:8.2f}", flush=True)
            results += [(group, timings)] if timings else []
    print(f"\n{markdown(results)}")
    if arguments.chart:
        draw(results, arguments.chart)


if __name__ == "__main__":
    main()
