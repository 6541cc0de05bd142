"""How many real days of flights does `check` stop, untouched and broken? Trees learn from January to June."""

from pathlib import Path

import polars as pl

import pltree

FLIGHTS = Path(__file__).parent.parent / "data" / "flights.parquet"
SCHEDULE = ["carrier", "origin", "dest", "distance", "hour", "time_hour"]
JOBS = {
    "the schedule": (SCHEDULE, []),
    "with dep_delay": ([*SCHEDULE, "dep_delay"], []),
    "with dep_delay, seasonal": ([*SCHEDULE, "dep_delay"], ["dep_delay"]),
}
HOUR, FIFTH = pl.col("hour"), pl.int_range(pl.len()) % 5 == 0
FAULTS = {
    "untouched": HOUR,
    "hour times 100": HOUR * 100,
    "a fifth of hours 0": pl.when(~FIFTH).then(HOUR).otherwise(0),
    "a fifth of hours missing": pl.when(~FIFTH).then(HOUR),
}


def main():
    flights, late = pl.read_parquet(FLIGHTS), (pl.col("arr_delay") > 15).alias("late")
    training, days = (
        flights.filter(pl.col("month") <= 6),
        flights.filter(pl.col("month") > 6).partition_by("month", "day"),
    )
    print(f"Days that fail, of {len(days)} with {sum(map(len, days)) / len(days):.0f} flights on average")
    for job, (features, seasonal) in JOBS.items():
        tree = pltree.fit(training, late, features=features, algorithm="cart", max_leaves=64, progress=False)
        print(f"{job}: uses {', '.join(tree.used_features)}")
        for fault, change in FAULTS.items():
            verdicts = [tree.check(day.with_columns(change), seasonal=seasonal) for day in days]
            checks = pl.concat(verdict.problems for verdict in verdicts).group_by("check").len().sort("check")
            print(f"  {fault:26}{sum(not verdict.ok for verdict in verdicts):4}  {dict(checks.rows())}")


if __name__ == "__main__":
    main()
