"""What the default charges a split for the number of candidates that it was picked from.

The best of many candidates gains something by luck alone: about half the log of their number, in nats.
"""

import polars as pl

from pltree.learn.queries import ends_run, filled, positions, run, starts_run, table_of
from pltree.learn.search.batch import Batch

BASE_CHARGE = 0.5  # even a split that was not picked from many gains half a nat by luck
# Half the log of the subsets would be 0.35 a value. But where each value has about one event, luck gains up to 0.48.
VALUE_CHARGE = 0.5
CLEAR_NATS = 4  # a split whose merit is this large is no fluke

_HALF_LOG = pl.first().clip(1).log() / 2


def charges(bins: pl.DataFrame, batch: Batch) -> pl.Series:
    """For each bin, the `charge` of its pair."""
    plan, first = batch.plan, positions(starts_run(bins["pair"]))
    pair, node, bin_ = (bins[name][first] for name in ("pair", "node", "bin"))
    nats = filled(len(pair), BASE_CHARGE, pl.Float64)
    if not plan.even_cuts:
        cuts, features = (positions(ends_run(bins["pair"])) - first).cast(pl.Float64), plan.layout.bins
        if plan.opens_bins:  # where bins may be opened, there is a threshold between any two rows
            cuts = cuts.zip_with(features["stored"][bin_].is_null(), batch.nodes["rows"][node].cast(pl.Float64) - 1)
        logs = run(cuts.to_frame().lazy().select_seq(_HALF_LOG)).to_series()
        picked = logs.zip_with(features["ordered"][bin_], (cuts - 1) * VALUE_CHARGE)
        if plan.settings.multiway:  # nothing is picked, but each further branch has its own rates to fit
            picked = ((cuts - 1) * max(len(plan.outcomes.classes) - 1, 1)).zip_with(features["multiway"][bin_], picked)
        nats += picked
    return table_of(batch.pairs, pair, nats * batch.nodes["nat"][node])[bins["pair"]].alias("charge")
