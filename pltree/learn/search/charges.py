"""What the default charges a split for the number of candidates that it was picked from.

The best of many candidates gains something by luck alone: about half the log of their number, in nats.
"""

import math
from functools import cache

import polars as pl

from pltree.learn.queries import ends_run, positions, run, starts_run, table_of
from pltree.learn.search.batch import Batch, Steps

BASE_CHARGE = 0.5  # even a split that was not picked from many gains half a nat by luck
CLEAR_NATS = 4  # a split whose merit is this large is no fluke


def charges(bins: pl.DataFrame, batch: Batch) -> pl.Series:
    """For each bin, the `charge` of its pair."""
    plan, first = batch.plan, positions(starts_run(bins["pair"]))
    pairs = pl.DataFrame([bins[name][first] for name in ("pair", "node", "bin")])
    pairs = pairs.hstack([(positions(ends_run(bins["pair"])) - first).cast(pl.Float64).alias("cuts")])
    steps = _charging(plan.settings.multiway, len(plan.outcomes.classes), plan.even_cuts)
    return table_of(batch.pairs, pairs["pair"], run(steps.on(pairs, batch))["charge"])[bins["pair"]]


@cache
def _charging(multiway: bool, classes: int, even_cuts: bool) -> Steps:
    # Where bins may be opened, there is a threshold between any two rows.
    cuts = pl.when(pl.col("feature_stored").is_null()).then("cuts").otherwise(pl.col("node_rows") - 1)
    nats = pl.when("feature_ordered").then(cuts.clip(1).log() / 2).otherwise((cuts - 1) * (math.log(2) / 2))
    if multiway:  # nothing is picked, but each further branch has its own rates to fit
        nats = pl.when("feature_multiway").then((cuts - 1) * max(classes - 1, 1)).otherwise(nats)
    return Steps.of({"charge": (BASE_CHARGE if even_cuts else nats + BASE_CHARGE) * pl.col("node_nat")})
