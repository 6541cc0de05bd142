"""How many independent rows a table holds: whether equal rows are copies, and whether weights are counts.

Both follow from one question: how often would two independent rows be equal by chance?
"""

import math
from dataclasses import dataclass

import polars as pl

from pltree.learn.encode.codebook import Codebook
from pltree.learn.encode.table import Table
from pltree.learn.queries import run, unchecked

_FEW_REPEATS = 0.01  # a row, which no fold needs to mind
_BEYOND_CHANCE = 4  # times as many equal pairs as expected
_CHANCE_ROWS = 20_000
# So few distinct rows, seen so often on average, are all the kinds that there are, as with a code and its name.
_FEW_KINDS, _OFTEN = 50, 5


@dataclass(frozen=True)
class Repeats:
    may_be_copies: bool = False
    copies: float = 1.0  # of each distinct row, on average, as far as the sample shows
    weights_are_counts: bool = False


def find_repeats(whole: Table, codebooks: dict[str, Codebook]) -> Repeats:
    sample, rows, features = whole.survey.sample, whole.census.rows, list(_unrounded(codebooks))
    if not features or sample.height < 2:
        return Repeats()
    table, size = sample[[*features, "target"]], sample.height
    counts = _counts(table.hash_rows())
    pairs, distinct = _equal_pairs(counts), len(counts)
    if not pairs and "weight" in sample and _are_whole(sample["weight"]):
        # A group-by leaves no two rows equal, where rows drawn one by one would often be.
        return Repeats(weights_are_counts=_chance_pairs(table) >= min(3, size / 10))
    if pairs <= _FEW_REPEATS * size:  # but a sample of a larger table misses most copies
        return Repeats(may_be_copies=size < rows)
    if distinct <= min(_FEW_KINDS, size / _OFTEN):
        return Repeats()
    # No chance makes every count a multiple of one number. Folds by content suit only rows that seldom match otherwise.
    if (times := math.gcd(*counts.unique())) > 1 and _FEW_KINDS < distinct and size < 2 * times * distinct:
        return Repeats(may_be_copies=True, copies=size / distinct)
    # Copies agree on the target. Rows that match by chance often do not.
    alike = _match_chance(table["target"])
    unlike_pairs = _equal_pairs(_counts(sample[features].hash_rows())) - pairs
    if pairs <= _BEYOND_CHANCE * max(_chance_pairs(table), unlike_pairs * alike / (1 - alike + 1e-9)):
        return Repeats()
    return Repeats(may_be_copies=True, copies=size / distinct)


def content(codebooks: dict[str, Codebook], target: pl.Expr) -> pl.Expr:
    """A number that copies of a row share. Plain arithmetic, because `hash_rows` changes between versions."""
    parts = [target]
    for name, book in _unrounded(codebooks).items():
        is_text = book.highs.dtype == pl.String and book.feature.kind == "nominal"
        parts.append((pl.col(name).cast(pl.Enum(book.highs)) if is_text else pl.col(name)).to_physical())
    bits = (
        (unchecked(part, pl.Float64).fill_nan(None).fill_null(math.pi) * math.e + 0.0).reinterpret(dtype=pl.UInt64)
        for part in parts
    )
    return pl.sum_horizontal(
        part * pl.lit(pow(0x9E3779B97F4A7C15, at + 1, 2**64), pl.UInt64) for at, part in enumerate(bits)
    )


def _unrounded(codebooks: dict[str, Codebook]) -> dict[str, Codebook]:
    """By their columns as read, since a grid of thresholds makes rows look alike."""
    return {name.removeprefix("grid "): book for name, book in codebooks.items()}


def _are_whole(weights: pl.Series) -> bool:
    return bool(((weights % 1 == 0) & (weights < 2**53)).all() and (weights > 1).any())


def _counts(values: pl.Series) -> pl.Series:
    """Of each distinct value."""
    return run(values.to_frame().lazy().group_by(pl.first()).len("count"))["count"].cast(pl.Int64)


def _equal_pairs(counts: pl.Series) -> float:
    return float((counts * (counts - 1)).sum()) / 2


def _match_chance(values: pl.Series) -> float:
    values = values.gather_every(-(-len(values) // _CHANCE_ROWS))
    return _equal_pairs(_counts(values)) / math.comb(len(values), 2)


def _chance_pairs(table: pl.DataFrame) -> float:
    """If the columns were independent."""
    pairs = float(math.comb(table.height, 2))
    for values in table:
        pairs *= _match_chance(values) if pairs > 1e-3 else 0.0
    return pairs
