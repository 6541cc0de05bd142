"""What the default charges a split for the number of candidates that it was picked from.

The best of many candidates gains something by luck alone: about half the log of their number, in nats.
"""

import math

import polars as pl

from pltree.learn.queries import ends_run, positions, starts_run, table_of
from pltree.learn.search.batch import Batch

BASE_CHARGE = 0.5  # even a split that was not picked from many gains half a nat by luck
LEAF_NATS = 0.2  # of the root's, that each leaf must save on the held-out rows
CLEAR_NATS = 4  # a split whose merit is this large is no fluke


def charges(bins: pl.DataFrame, batch: Batch) -> pl.Series:
    """For each bin, the `charge` of its pair."""
    plan, pair = batch.plan, bins["pair"]
    first = positions(starts_run(pair))
    pairs, cuts = bins[["node", "bin"]][first], (positions(ends_run(pair)) - first).cast(pl.Float64)
    nats = ((cuts + 1e-9).log() / 2).zip_with(batch.of_features("ordered", pairs), (cuts - 1) * (math.log(2) / 2))
    if plan.settings.multiway:  # nothing is picked, but each further branch has its own rates to fit
        nats = ((cuts - 1) * max(len(plan.outcomes.classes) - 1, 1)).zip_with(
            batch.of_features("multiway", pairs), nats
        )
    charge = (nats * (not plan.even_cuts) + BASE_CHARGE) * batch.nodes["nat"][pairs["node"]]
    return table_of(batch.pairs, pair[first], charge)[pair].alias("charge")
