"""From scored cuts to each contest's winner. Merits within a tolerance tie, and the first candidate wins a tie."""

from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from pltree.learn.queries import moved_down, positions, starts_run
from pltree.learn.search.batch import Batch


class Candidate(NamedTuple):
    """A split that is still in the running. Ties go by the order of the first fields: to the earlier column, the lower
    threshold, and missing values on the left."""

    pair: int
    low: int  # the last bin on the left
    below: int  # and its order key, where the feature's are stored
    missing_right: bool
    step: int  # the cut's row in its scan, or -1 for a multiway split
    node: int
    gain: float
    merit: float
    left_weight: float
    high: int = 0  # likewise the first bin on the right; 0 for "missing or not"
    above: int = 0
    information: float | None = None  # the split information of a multiway split


def leaders(cuts: pl.DataFrame, is_contender: pl.Series, bins: pl.DataFrame, batch: Batch) -> list[Candidate]:
    """The contenders as candidates. Of those that follow one another in a contest's order, only the first can win."""
    step = positions(is_contender)
    pairs = cuts["pair"][step]
    step = step.filter(
        starts_run(cuts[batch.contest][step]) | starts_run(cuts["missing_right"][step]) | (pairs < moved_down(pairs))
    )
    names = ("pair", "bin", "missing_right", "node", "gain", "merit", "left_weight")
    pair, low, missing_right, *scored = (cuts[name][step].to_list() for name in names)
    place = cuts["place"][step]
    following = place + (place + 1 < bins.height).cast(pl.UInt32)
    high = (bins["bin"][following] * ((bins["pair"][following] == bins["pair"][place]) & (following > place))).to_list()
    below, above = (
        (bins["value"][at].to_list() if batch.plan.opens_bins else [0] * len(at)) for at in (place, following)
    )
    if batch.plan.opens_bins and not (is_exact := batch.nodes["is_exact"][cuts["node"][step]]).all():
        above = (
            bins["value"][following]
            .zip_with(is_exact, batch.plan.layout.bins["first_key"][bins["bin"][following]])
            .to_list()
        )
    return list(map(Candidate, pair, low, below, missing_right, step.to_list(), *scored, high, above))


def winners(candidates: Iterable[Candidate], batch: Batch) -> list[Candidate]:
    """In order of contest."""
    tolerances, floors = batch.nodes["tolerance"].to_list(), batch.nodes["floor"].to_list()
    contests: dict[int, list[Candidate]] = {}
    for candidate in candidates:
        if candidate.merit >= floors[candidate.node]:
            contests.setdefault(getattr(candidate, batch.contest), []).append(candidate)
    won = []
    for rivals in contests.values():
        if len(rivals) > 1:
            enough = max(rival.merit for rival in rivals) - tolerances[rivals[0].node]
            rivals = [min(rival for rival in rivals if rival.merit >= enough)]
        won.append(rivals[0])
    return sorted(won)
