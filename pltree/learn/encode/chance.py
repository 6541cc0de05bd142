"""How often rows are equal, and how often they would be by chance."""

import math

import polars as pl

CHANCE_ROWS = 20_000  # are enough to tell


def occurrences(values: pl.Series) -> pl.Series:
    """Of each distinct value."""
    return values.unique_counts().cast(pl.Int64)


def equal_pairs(counts: pl.Series) -> float:
    return float((counts * (counts - 1)).sum()) / 2


def match_chance(values: pl.Series) -> float:
    if len(values) > CHANCE_ROWS:
        values = values.gather_every(-(-len(values) // CHANCE_ROWS))
    return equal_pairs(occurrences(values)) / math.comb(len(values), 2)


def chance_pairs(rows: pl.DataFrame, least: float) -> float:
    """If the columns were independent. Any figure below `least` will do."""
    pairs = float(math.comb(rows.height, 2))
    for values in rows:
        pairs *= match_chance(values) if pairs >= least else 0.0
    return pairs
