"""How many independent rows a table holds: whether equal rows are copies, and whether weights are counts.

Both follow from one question: how often would two independent rows be equal by chance?
"""

import math
from collections import Counter
from dataclasses import dataclass
from typing import cast

import polars as pl

from pltree.learn.encode.chance import CHANCE_ROWS, chance_pairs, equal_pairs, match_chance, occurrences
from pltree.learn.encode.codebook import Codebook
from pltree.learn.encode.joins import copied_parts
from pltree.learn.encode.survey import Extent
from pltree.learn.encode.table import Table
from pltree.learn.queries import starts_run, unchecked
from pltree.tree.model import Task

_FEW_REPEATS = 0.01  # a row, which no fold needs to mind
_BEYOND_CHANCE = 4  # times as many equal pairs as expected
_MANY_REPEAT, _FEWEST_TRAITS = 0.4, 2  # the share of customers with several rows, and their columns besides names
# So few distinct rows, seen so often on average, are all the kinds that there are, as with a code and its name.
_FEW_KINDS, _OFTEN = 50, 5
_MANY_TRAITS, _FEWEST_KINDS = 5, 15  # with so many columns, they are rather the few subjects of a study
_MIXED_SHARE = 0.2  # of the combinations of features, that may come with a second target
_SMALL_COUNT = 10
_MOST_COPIES = 10  # rows that occur evenly and more often are rather a balanced design
_SORTED = 0.25  # columns in which neighbours agree, beyond chance


@dataclass(frozen=True)
class Repeats:
    may_be_copies: bool = False
    copies: float = 1.0  # of each distinct row, on average, as far as the sample shows
    weights_are_counts: bool = False
    differing: tuple[str, ...] = ()  # the columns, as read, in which copies may differ


def find_repeats(table: Table, codebooks: dict[str, Codebook], has_random_folds: bool) -> Repeats:
    sample, size = table.survey.sample, table.survey.sample.height
    if not codebooks or size < 2:
        return Repeats()
    rows = sample[[*_unrounded(codebooks), "target"]]
    counts = occurrences(rows.hash_rows())
    if len(counts) == size and "weight" in sample and _are_counts(rows, sample["weight"], table.census.task):
        return Repeats(weights_are_counts=True)
    if has_random_folds and (joined := _partial_copies(table, rows.columns)):
        return joined
    if equal_pairs(counts) <= _FEW_REPEATS * size:  # but a sample of a larger table misses most copies
        return Repeats(may_be_copies=size < table.census.rows)
    if len(counts) <= size / _OFTEN and _are_all_kinds(rows, len(counts)):
        return Repeats()
    alike = _of_equal_features(rows)
    if (_agree_on_target(rows, counts, alike) and _are_too_many(rows, counts)) or _are_too_even(counts, alike):
        return Repeats(may_be_copies=True, copies=size / len(counts))
    copied_share = _share_side_by_side(rows.head(CHANCE_ROWS)) if size == table.census.rows else 0.0
    seldom_match = size * (1 - copied_share) < _OFTEN * len(counts)  # only then do folds by content suit the rows
    return Repeats(may_be_copies=copied_share > 0 and seldom_match, copies=1 / (1 - copied_share))


def content(repeats: Repeats, codebooks: dict[str, Codebook], extents: dict[str, Extent], target: pl.Expr) -> pl.Expr:
    """A number that copies of a row share. Plain arithmetic, because `hash_rows` changes between versions."""
    parts = [target]
    for name, book in _unrounded(codebooks).items():
        if name in repeats.differing:
            continue
        is_text = book.highs.dtype == pl.String and book.feature.kind == "nominal"
        values = pl.col(name).cast(pl.Enum(book.highs)) if is_text else pl.col(name)
        parts.append(values.fill_nan(None) if extents[name].has_nans else values.to_physical())
    bits = (
        (unchecked(part, pl.Float64).fill_null(math.pi) * math.e + 0.0).reinterpret(dtype=pl.UInt64) for part in parts
    )
    return pl.sum_horizontal(
        part * pl.lit(pow(0x9E3779B97F4A7C15, at + 1, 2**64), pl.UInt64) for at, part in enumerate(bits)
    )


def _partial_copies(table: Table, columns: list[str]) -> Repeats | None:
    """Near misses are common in any table, so this asks for the plain signs of a one-to-many join."""
    for rows, seen in copied_parts(table, columns):
        counts, features = occurrences(rows.hash_rows()), rows.drop("target")
        if _are_all_kinds(rows, len(counts)) or int((counts > 1).sum()) < _MANY_REPEAT * seen * len(counts):
            continue
        # A code and its name are no customer, and the tree should look such codes up.
        names = [own for own in features if not own.dtype.is_numeric() and own.n_unique() > len(counts) / 2]
        if features.width - len(names) < _FEWEST_TRAITS:
            continue
        if not _are_too_many(features, counts):
            continue
        sample = table.survey.sample[rows.columns]  # since the first rows may share a target by being sorted
        if _agree_on_target(sample, occurrences(sample.hash_rows()), _of_equal_features(sample)):
            differing = tuple(name for name in columns if name not in rows)
            return Repeats(may_be_copies=True, copies=rows.height / len(counts), differing=differing)
    return None


def _are_all_kinds(rows: pl.DataFrame, kinds: int) -> bool:
    """Whether so many distinct rows may be all that there are. Flags are no traits, as they may be dummies."""
    if kinds > _FEW_KINDS or kinds <= _FEWEST_KINDS:
        return kinds <= _FEW_KINDS
    return sum(values.n_unique() > 2 for values in rows.drop("target")) < _MANY_TRAITS


def _unrounded(codebooks: dict[str, Codebook]) -> dict[str, Codebook]:
    """By their columns as read, since a grid of thresholds makes rows look alike."""
    return {name.removeprefix("grid "): book for name, book in codebooks.items()}


def _are_whole(weights: pl.Series) -> bool:
    return bool(((weights % 1 == 0) & (weights < 2**53)).all() and (weights > 1).any())


def _are_counts(rows: pl.DataFrame, weights: pl.Series, task: Task) -> bool:
    """A group-by leaves no two rows equal, where rows drawn one by one would often be."""
    size, least = rows.height, min(3, rows.height / 10)
    if not _are_whole(weights) or chance_pairs(rows, least) < least:
        return False
    if size <= _FEW_KINDS:
        return True
    combinations = rows.drop("target").hash_rows().n_unique()
    if combinations == size and task == "regression":  # each has its mean, and not a count of each amount
        return False
    # Where some kinds of row were never seen, others were seen only a few times. Survey weights are all large.
    unseen = combinations * rows["target"].n_unique() - size
    return min(unseen, size) <= size / 10 + 10 * int((weights <= _SMALL_COUNT).sum())


def _are_too_many(rows: pl.DataFrame, counts: pl.Series) -> bool:
    """Whether equal rows, of which these are the `counts`, make many more pairs than chance would."""
    most = equal_pairs(counts) / _BEYOND_CHANCE
    return chance_pairs(rows, most) < most


def _of_equal_features(rows: pl.DataFrame) -> pl.Series:
    """How many rows are `alike` in each combination of features."""
    return occurrences(rows.drop("target").hash_rows())


def _agree_on_target(rows: pl.DataFrame, counts: pl.Series, alike: pl.Series) -> bool:
    """Copies do. Rows that match by chance often do not, or at least now and then in many kinds."""
    pairs, same_target = equal_pairs(counts), match_chance(rows["target"])
    expected = (equal_pairs(alike) - pairs) * same_target / (1 - same_target + 1e-9)
    return expected <= pairs / _BEYOND_CHANCE and len(counts) <= (1 + _MIXED_SHARE) * len(alike)


def _are_too_even(counts: pl.Series, alike: pl.Series) -> bool:
    """Whether more rows occur k times than chance allows, given how many occur k - 1 and k + 1 times.

    Rows that are drawn one by one have counts from a mixture of Poisson laws, however their columns hang together.
    If f(k) kinds of row occur k times, that makes k f(k)² at most (k + 1) f(k - 1) f(k + 1).
    """
    if _scatter(alike) < _scatter(counts):
        return False  # in a panel or a designed experiment, it is the features that are even
    kinds = Counter(dict(counts.alias("k").value_counts().iter_rows()))
    least = max(math.ceil(int(counts.sum()) / len(counts) / 2), 2)  # so that most matches are copies

    def at_most(k: int) -> float:  # the root of a count is sure to within 1
        return (math.sqrt(kinds[k] + 1) + 1) ** 2

    return len(counts) > _FEW_KINDS and any(
        k * (math.sqrt(kinds[k]) - 1) ** 4 > (k + 1) * at_most(k - 1) * at_most(k + 1)
        for k in range(least, _MOST_COPIES + 1)
    )


def _share_side_by_side(rows: pl.DataFrame) -> float:
    """Of copies, as a join leaves them. Sorting brings equal rows together too, but also makes the others alike."""
    hashes, size = rows.hash_rows(), rows.height
    originals = rows.filter(starts_run(hashes))
    copies = size - originals.height
    if originals.height < _FEW_KINDS or copies <= _BEYOND_CHANCE * (size * match_chance(hashes) + 3):
        return 0.0
    likeness = (int(own.eq_missing(own.shift()).sum()) / len(own) - match_chance(own) for own in originals)
    # The last key of a sort now alternates, which must not cancel the first.
    return copies / size if sum(max(own, 0.0) for own in likeness) < _SORTED else 0.0


def _scatter(counts: pl.Series) -> float:
    return cast(float, counts.var(ddof=0))
