"""Copies that differ in some columns, as a customer's rows do after a join with the orders.

Such rows are likely to be neighbours: as the join left them, or once sorted by a column that tells customers apart.
The columns in which neighbours then agree, all at once and far beyond chance, are the customer's.
"""

from collections.abc import Iterator
from functools import cache, partial, reduce
from operator import and_
from typing import NamedTuple

import polars as pl

from pltree.learn.encode.chance import CHANCE_ROWS, match_chance
from pltree.learn.encode.table import Table
from pltree.learn.queries import indices, loaded, positions, starts_run
from pltree.learn.store.shards import Shard

LEAST_AGREEMENT = 0.25  # as Cohen's kappa, in a column that copies share
ALL_AT_ONCE = 0.8  # of the lowest such agreement
KEYS = 3  # columns to sort by
_FEWEST_PAIRS, _LEAST_TIES = 50, 0.01


class Part(NamedTuple):
    rows: pl.DataFrame  # with only the columns that may have been copied, the `target` among them
    seen: float  # the chance that a given copy of one of them is there too


def copied_parts(table: Table, columns: list[str]) -> Iterator[Part]:
    first_rows, sample = _first_rows(table, columns), table.survey.sample[columns]
    earlier = indices(first_rows.height - 1)
    if shared := _shared(first_rows, earlier, earlier + 1):
        yield Part(first_rows[shared], 1.0)
    for key in _keys(sample):
        order = sample[key].arg_sort()
        tied = positions(~starts_run(sample[key][order]).fill_null(True))
        if shared := _shared(sample, order[tied - 1], order[tied]):
            yield Part(sample[shared], sample.height / table.census.rows)


def _shared(rows: pl.DataFrame, first: pl.Series, second: pl.Series) -> list[str]:
    """The columns that the pairs of rows at these positions share, unless that is none or all."""

    @cache
    def agrees(name: str) -> pl.Series:
        return rows[name][first].eq_missing(rows[name][second])

    @cache
    def kappa(name: str) -> float:
        chance = match_chance(rows[name])
        return (int(agrees(name).sum()) / len(first) - chance + 1e-9) / (1 - chance + 1e-9)

    if len(first) < _FEWEST_PAIRS or kappa("target") < LEAST_AGREEMENT:
        return []
    shared = [name for name in rows.columns if kappa(name) >= LEAST_AGREEMENT]
    agree_in_all = int(reduce(and_, map(agrees, shared)).sum()) / len(first)
    is_one_block = agree_in_all >= ALL_AT_ONCE * min(map(kappa, shared))
    return shared if is_one_block and 1 < len(shared) < rows.width else []


def _keys(sample: pl.DataFrame) -> list[str]:
    """The features with the most values, among those that repeat any."""
    kinds = {values.name: values.n_unique() for values in sample.drop("target")}
    repeating = [name for name in kinds if _FEWEST_PAIRS < kinds[name] < (1 - _LEAST_TIES) * sample.height]
    return sorted(repeating, key=lambda name: -kinds[name])[:KEYS]


def _first_rows(table: Table, columns: list[str]) -> pl.DataFrame:
    """Since a sample of a large table holds no neighbours."""
    if table.survey.sample.height == table.census.rows:
        return table.survey.sample[columns].head(CHANCE_ROWS)
    return pl.concat(table.rows.ask(partial(_head, columns=columns, starts=table.census.starts)), rechunk=True)


def _head(shard: Shard, columns: list[str], starts: tuple[int, ...]) -> pl.DataFrame:
    return loaded(shard.table.select(columns).head(max(CHANCE_ROWS - starts[shard.number], 0)))
