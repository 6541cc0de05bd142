"""Time from Parquet to a fitted tree, beside the peers: `uv run --group benchmarks benchmarks/training.py`."""

import argparse
import statistics
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import peers
import polars as pl
import synthetic

import pltree

BINNED = {"algorithm": "cart", "max_bins": 255, "max_depth": 8}
EXACT = {"algorithm": "cart"}
KNOWN_AFTER_LANDING = ["arr_time", "air_time", "time_hour"]
PEERS = {"LightGBM": peers.lightgbm, "XGBoost": peers.xgboost, "scikit-learn": peers.scikit_learn, "YDF": peers.ydf}


@dataclass
class Case:
    title: str
    rows: int | None  # of the generated table; None for the flights
    options: dict
    peers: list[str] = field(default_factory=list)
    features: int = 20


CASES = {
    "binned": Case("5M x 20, depth 8, 255 bins", 5_000_000, BINNED, ["LightGBM", "XGBoost"]),
    "exact": Case("1M x 20, depth 8, exact", 1_000_000, EXACT | {"max_depth": 8}, ["scikit-learn", "YDF"]),
    "pure": Case("100k x 20, exact, until pure", 100_000, EXACT, ["scikit-learn"]),
    "flights": Case("flights, depth 8, 255 bins", None, BINNED, ["LightGBM"]),
    "wide": Case("20k x 2,000, depth 6, exact", 20_000, EXACT | {"max_depth": 6}, ["scikit-learn"], features=2_000),
    "default-small": Case("1,000 x 20, no options", 1_000, {}),
    "default-large": Case("5M x 20, no options", 5_000_000, {}),
}


def contenders(case, rows):
    """For each library, a function that reads the rows and returns a predictor."""

    def ours():
        tree = pltree.fit(rows, "y", **case.options)
        return lambda frame: frame.select(tree.expr()).to_series().to_numpy()

    def theirs(name):
        table = rows.collect()
        return PEERS[name](table.drop("y"), table["y"], case.options.get("max_depth"))

    return {"pltree": ours} | {name: lambda name=name: theirs(name) for name in case.peers}


def measure(case, folder, flights, runs):
    if case.rows is None:
        late = pl.scan_parquet(flights).drop_nulls("arr_delay").with_columns(y=pl.col("arr_delay") > 15)
        rows, test = late.drop("arr_delay", *KNOWN_AFTER_LANDING), None
    else:
        files = synthetic.write(folder / f"{case.rows}x{case.features}", case.rows, case.features)
        rows, test = pl.scan_parquet(files), synthetic.table(4_000_000 // case.features, 10**6, case.features)
    fits = contenders(case, rows)
    times, predictors = {name: [] for name in fits}, {}
    # The libraries take turns, so that a slow spell on the machine falls on all of them. Quick fits run more often.
    while len(times["pltree"]) < runs or (sum(times["pltree"]) < 5 and len(times["pltree"]) < 15):
        for name, fit in fits.items():
            start = time.perf_counter()
            predictors[name] = fit()
            times[name].append(time.perf_counter() - start)
    for name, seconds in times.items():
        median = statistics.median(seconds)
        accuracy = None if test is None else (predictors[name](test.drop("y")) == test["y"].to_numpy()).mean()
        ratio = statistics.median(times["pltree"]) / median
        yield {"case": case.title, "library": name, "seconds": median, "pltree / this": ratio, "accuracy": accuracy}


def draw(results, path):
    import matplotlib.pyplot as plt

    cases = results.filter(pl.len().over("case") > 1).partition_by("case")
    figure, panels = plt.subplots(len(cases), figsize=(7, 1.15 * len(cases)), layout="constrained", squeeze=False)
    for axes, case in zip(panels[:, 0], cases, strict=True):
        colours = ["#0072B2" if name == "pltree" else "#B0B7BF" for name in case["library"]]
        axes.bar_label(axes.barh(case["library"], case["seconds"], color=colours), fmt="%.2f s", padding=3)
        axes.set_title(case["case"][0], loc="left", fontsize=10, fontweight="bold")
        axes.set(xticks=[], xlim=(0, case["seconds"].max() * 1.13), ylim=(case.height - 0.5, -0.5))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument(
        "--flights", default=Path(__file__).parent.parent / "data/flights.parquet", help="a Parquet file"
    )
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="where to save a picture of the times")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        chosen = [CASES[name] for name in arguments.cases or CASES]
        results = pl.DataFrame(
            [row for case in chosen for row in measure(case, Path(folder), arguments.flights, arguments.runs)]
        )
    with pl.Config(tbl_rows=-1, float_precision=4, tbl_formatting="MARKDOWN", tbl_hide_column_data_types=True):
        print(results)
    if arguments.chart:
        draw(results, arguments.chart)


if __name__ == "__main__":
    main()
