"""C4.5's way to choose a split: the best gain ratio among those of at least average gain (Quinlan, 1993 and 1996)."""

import math
from collections import Counter
from collections.abc import Iterable

import polars as pl

from pltree.learn.queries import run, table_of
from pltree.learn.search import choose
from pltree.learn.search.batch import Batch
from pltree.learn.search.choose import Candidate
from pltree.learn.search.constraints import NEVER
from pltree.learn.search.refine import Scanned
from pltree.learn.search.splits import BinSplit
from pltree.tree.model import TIE


def winners(multiway: list[Candidate], scans: Iterable[Scanned], batch: Batch) -> list[Candidate]:
    """Each pair's cut of the highest gain. Naming one of n thresholds takes log n nats, which come off that gain."""
    candidates, thresholds = list(multiway), Counter[int]()
    for bins, cuts, is_settled in scans:
        is_tried = is_settled & (cuts["merit"] > NEVER)
        by_pair = cuts.lazy().filter(is_tried).group_by("pair")
        pair, best, count = run(by_pair.agg(pl.col("merit").max(), pl.col("place").n_unique()))
        thresholds.update(dict(zip(pair, count, strict=True)))
        enough = table_of(batch.pairs, pair, best)[cuts["pair"]] - batch.nodes["tolerance"][cuts["node"]]
        candidates += choose.leaders(cuts, is_tried & (cuts["merit"] >= enough), bins, batch)

    features, nats = batch.plan.layout.features, (batch.nodes["mass"] / batch.nodes["rows"]).to_list()
    found = []
    for winner in choose.winners(candidates, batch):
        cost = (
            math.log(thresholds[winner.pair]) * nats[winner.node]
            if features[winner.pair % len(features)].ordered
            else 0.0
        )
        found.append(winner._replace(gain=winner.gain - cost, merit=winner.gain - cost))
    return found


def ranked(rivals: list[BinSplit], tolerance: float, min_gain: float) -> list[BinSplit]:
    """One node's splits, with the merit that ranks them. A tiny branch has a high ratio, but a gain below average."""
    gaining = [split for split in rivals if split.merit > tolerance]
    enough = math.fsum(split.merit for split in gaining) / max(len(gaining), 1) - tolerance
    rated = (split._replace(merit=split.merit / split.information * (split.merit >= enough)) for split in gaining)
    return [split for split in rated if split.gain >= min_gain * (1 - TIE)]
