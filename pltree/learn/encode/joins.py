"""Copies that differ in some columns, as a customer's rows do after a join with the orders.

Such rows are likely to be neighbours: as the join left them, or once sorted by a column that tells customers apart.
The columns in which neighbours then agree, all at once and far beyond chance, are the customer's.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache, partial
from itertools import accumulate
from operator import and_
from typing import NamedTuple

import polars as pl

from pltree.learn.encode.chance import CHANCE_ROWS, match_chance
from pltree.learn.encode.table import Table
from pltree.learn.queries import indices, loaded, positions, starts_run
from pltree.learn.store.rows import Shard

LEAST_AGREEMENT = 0.25  # as Cohen's kappa, in a column that copies share
ALL_AT_ONCE = 0.8  # of the lowest such agreement
_SLIPS = 0.001  # the share of a customer's pairs of rows that may differ in one of its columns
LEVEL = 0.9  # a plateau starts at this share of its height
PLATEAU = 4  # columns. Fewer change together in many tables, as a route, its length and its airport do
WIDE = 6  # columns. A narrower block within another is rather a code and its traits
MOST_RETURNS = 3  # the stretches of rows that a customer has, on average
KEYS = 3  # columns to sort by
MANY_VALUES = 50  # in a column that may tell customers apart
_FEWEST_PAIRS, _LEAST_TIES = 50, 0.01


class Part(NamedTuple):
    rows: pl.DataFrame  # with only the columns that may have been copied, the `target` among them
    seen: float  # the chance that a given copy of one of them is there too


def copied_parts(table: Table, columns: list[str]) -> Iterator[Part]:
    """The likeliest first. After two joins, orders are copied too, and with more columns than their customers."""
    first_rows, sample = _first_rows(table, columns), table.survey.sample[columns]
    earlier = indices(first_rows.height - 1)
    for shared in _blocks(first_rows, earlier, earlier + 1):
        if _has_many_values(first_rows[shared]) or _come_once(first_rows[shared]):
            yield Part(first_rows[shared], 1.0)
    blocks = list[list[str]]()
    for key in _keys(sample):
        order = sample[key].arg_sort()
        tied = positions(~starts_run(sample[key][order]).fill_null(True))
        blocks += _blocks(sample, order[tied - 1], order[tied])
    for shared in sorted(blocks, key=lambda names: len(names) if len(names) >= WIDE else math.inf):
        yield Part(sample[shared], sample.height / table.census.rows)


def _blocks(rows: pl.DataFrame, first: pl.Series, second: pl.Series) -> Iterator[list[str]]:
    """Sets of columns that the pairs of rows at these positions share, other than none or all."""

    @cache
    def agrees(name: str) -> pl.Series:
        return rows[name][first].eq_missing(rows[name][second])

    @cache
    def kappa(name: str) -> float:
        chance = match_chance(rows[name])
        return (int(agrees(name).sum()) / len(first) - chance + 1e-9) / (1 - chance + 1e-9)

    if len(first) < _FEWEST_PAIRS or kappa("target") < LEAST_AGREEMENT:
        return
    steady = sorted((name for name in rows.columns if kappa(name) >= LEAST_AGREEMENT), key=kappa, reverse=True)
    is_same = list(accumulate(map(agrees, steady), and_))  # in the steadiest column, the two steadiest, and so on
    pairs = [int(same.sum()) for same in is_same]
    for last in sorted({_end_of_plateau([len(first) - count for count in pairs]), len(steady) - 1}):
        if pairs[last] >= ALL_AT_ONCE * kappa(steady[last]) * len(first):
            slips = {name: int((is_same[last] & ~agrees(name)).sum()) for name in rows.columns if name in steady}
            shared = [name for name in slips if slips[name] <= _SLIPS * pairs[last]]
            is_plain = last == len(steady) - 1 or _has_many_values(rows[shared])
            if is_plain and "target" in shared and 1 < len(shared) < rows.width:
                yield shared


def _end_of_plateau(changes: list[int]) -> int:
    """Of the longest stretch over which a rising count stays about level, or else of the list.

    The pairs that differ in any of the columns so far soon include all those of two customers. More of the customer's
    columns add none, but an order's year or total adds many.
    """
    lengths = [end + 1 - bisect_left(changes, LEVEL * count) for end, count in enumerate(changes)]
    return max(reversed(range(len(changes))), key=lambda end: lengths[end] * (lengths[end] >= PLATEAU))


def _has_many_values(rows: pl.DataFrame) -> bool:
    """A customer has some such trait. Small columns also change together where rows are sorted by their kind."""
    return any(values.n_unique() > MANY_VALUES for values in rows.drop("target", strict=False))


def _come_once(rows: pl.DataFrame) -> bool:
    """Customers do, or once for each of a few files. Kinds of row, such as species, come back again and again."""
    hashes = rows.hash_rows()
    return int(starts_run(hashes).sum()) <= MOST_RETURNS * hashes.n_unique()


def _keys(sample: pl.DataFrame) -> list[str]:
    """The features with the most values, among those that repeat any."""
    kinds = {values.name: values.n_unique() for values in sample.drop("target")}
    repeating = [name for name in kinds if MANY_VALUES < kinds[name] < (1 - _LEAST_TIES) * sample.height]
    return sorted(repeating, key=lambda name: -kinds[name])[:KEYS]


def _first_rows(table: Table, columns: list[str]) -> pl.DataFrame:
    """Since a sample of a large table holds no neighbours."""
    if table.survey.sample.height == table.census.rows:
        return table.survey.sample[columns].head(CHANCE_ROWS)
    return pl.concat(table.rows.ask(partial(_head, columns=columns, starts=table.census.starts)), rechunk=True)


def _head(shard: Shard, columns: list[str], starts: tuple[int, ...]) -> pl.DataFrame:
    return loaded(shard.table.select(columns).head(max(CHANCE_ROWS - starts[shard.number], 0)))
