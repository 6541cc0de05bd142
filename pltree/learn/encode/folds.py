"""Which rows each validation tree holds out. Folds depend on a row's position, group or content, never on its shard."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from pltree.columns import present
from pltree.errors import PltreeError, listing
from pltree.learn.queries import run, scrambled

FOLDS = 3
LATEST_SHARE = 0.25

_BY, _POSITION = pl.col("fold_by"), pl.col("position")


@dataclass(frozen=True)
class Folds:
    method: str  # in words
    fold: pl.Expr  # of a row, by its `position` and its columns
    held_out: tuple[pl.Expr, ...]  # for each validation tree: whether a row is held out, or how many of its count
    splits_counts: bool = False

    def marks(self, table: pl.DataFrame, positions: pl.Series) -> pl.DataFrame:
        """`held_out`, for the rows at these positions."""
        rows = table.hstack([positions.alias("position")]).lazy().with_columns(fold=self.fold)
        return run(rows.select(held.alias(str(tree)) for tree, held in enumerate(self.held_out)))

    def parts(self, table: pl.DataFrame, start: int) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        """For each validation tree, the outcomes and `row` numbers of its training rows and of its held-out rows."""
        rows = table[[name for name in ("target", "weight", "exposure") if name in table]].with_row_index("row")
        for held in self.marks(table, pl.int_range(start, start + table.height, eager=True)):
            yield self.divided(rows, held)

    def divided(self, rows: pl.DataFrame, held: pl.Series) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The training rows and the held-out rows, by one tree's `marks`."""
        if not self.splits_counts:
            return rows.filter(~held), rows.filter(held)
        kept, out = (rows.with_columns(weight=count) for count in (rows["weight"] - held, held))
        return kept.filter(kept["weight"] > 0), out.filter(out["weight"] > 0)


def random_folds(rows: int, single: bool, seed: int) -> Folds:
    return _dealt(_POSITION, rows, single, seed, "random folds", "a random third of the rows")


def content_folds(content: pl.Expr, differing: list[str], single: bool, seed: int) -> Folds:
    """Copies of a row have the same `content`, and so share a fold."""
    fold = scrambled(content, seed) % FOLDS
    method = "a random third of the rows" if single else f"{FOLDS} random folds"
    copies = f"rows that differ only in {listing(differing, 3)}" if differing else "copies"
    return Folds(f"{method}, with {copies} kept together", fold, _in_turn(1 if single else FOLDS))


def count_folds(single: bool, seed: int) -> Folds:
    """Each tree holds out a random part of every row's count, with the mean and variance of a binomial draw."""
    share, count = 1 / FOLDS, pl.col("weight")

    def held(tree: int) -> pl.Expr:
        first, second = (scrambled(_POSITION * 2 * FOLDS + 2 * tree + draw, seed) / 2**32 for draw in range(2))
        noise = ((count - 1) * share * (1 - share)).sqrt() * (first - 0.5) * math.sqrt(12)
        return (count * share + noise + second).floor().clip(0, count)

    method = "a random third of the counts" if single else f"{FOLDS} random folds of the counts"
    return Folds(method, _POSITION, tuple(map(held, range(1 if single else FOLDS))), splits_counts=True)


def group_folds(name: str, sample: pl.Series, single: bool, seed: int) -> Folds:
    """Groups are numbered by their place among the sampled ones, so one that the sample missed joins a neighbour."""
    by = _BY.cast(pl.UInt8) if sample.dtype == pl.Boolean else _BY.to_physical()
    groups = sample.to_frame().select(by.unique().sort()).to_series()
    if len(groups) < 2:
        raise PltreeError(f"group_by={name!r} has only one group, so none can be held out. Choose another column.")
    number = pl.lit(groups).search_sorted(by)
    return _dealt(
        number, len(groups), single, seed, f"folds of whole groups by {name}", f"a third of the groups by {name}"
    )


def latest_rows(name: str, sample: pl.Series) -> Folds:
    """Rows with equal times stay together, and rows without a time are trained on."""
    times = sample.to_frame().select(present(_BY, sample.dtype).drop_nulls().sort()).to_series()
    if times.n_unique() < 2:
        raise PltreeError(f"order_by={name!r} has fewer than two values, so no rows are later. Choose another column.")
    first_later = max(int(len(times) * (1 - LATEST_SHARE)), (times == times[:1]).sum())
    held = present(_BY, sample.dtype) >= pl.lit(times.slice(int(first_later), 1)).first()
    return Folds(f"the latest rows by {name}", ~held.fill_null(False), _in_turn(1))


def _dealt(number: pl.Expr, count: int, single: bool, seed: int, folds_text: str, single_text: str) -> Folds:
    """Deal each few in a row out to the folds from a random start, which balances them even on sorted rows."""
    folds = min(FOLDS, count)
    fold = (number.cast(pl.Int64) + scrambled(number // folds, seed)) % folds
    if single:
        return Folds(single_text, fold, _in_turn(1))
    return Folds(f"{folds} {folds_text}", fold, _in_turn(folds))


def _in_turn(trees: int) -> tuple[pl.Expr, ...]:
    return tuple(pl.col("fold").cast(pl.Int64) == tree for tree in range(trees))
