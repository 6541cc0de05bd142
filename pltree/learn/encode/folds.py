"""Which rows each validation tree holds out. Folds depend on a row's position or group, never on its shard."""

from dataclasses import dataclass

import polars as pl

from pltree.columns import present
from pltree.errors import PltreeError
from pltree.learn.queries import scrambled

FOLDS = 5
LATEST_SHARE = 0.25

_BY = pl.col("fold_by")


@dataclass(frozen=True)
class Folds:
    method: str
    held_out: tuple[pl.Expr, ...]  # one for each validation tree


def random_folds(rows: int, single: bool, seed: int) -> Folds:
    return _dealt(pl.col("position"), rows, single, seed, "random folds", "a random fifth of the rows")


def group_folds(name: str, sample: pl.Series, single: bool, seed: int) -> Folds:
    """Groups are numbered by their place among the sampled ones, so one that the sample missed joins a neighbour."""
    by = _BY.cast(pl.UInt8) if sample.dtype == pl.Boolean else _BY.to_physical()
    groups = sample.to_frame().select(by.unique().sort()).to_series()
    if len(groups) < 2:
        raise PltreeError(f"group_by={name!r} has only one group, so none can be held out. Choose another column.")
    number = pl.lit(groups).search_sorted(by)
    return _dealt(
        number, len(groups), single, seed, f"folds of whole groups by {name}", f"a fifth of the groups by {name}"
    )


def latest_rows(name: str, sample: pl.Series) -> Folds:
    """Rows with equal times stay together, and rows without a time are trained on."""
    times = sample.to_frame().select(present(_BY, sample.dtype).drop_nulls().sort()).to_series()
    if times.n_unique() < 2:
        raise PltreeError(f"order_by={name!r} has fewer than two values, so no rows are later. Choose another column.")
    first_later = max(int(len(times) * (1 - LATEST_SHARE)), (times == times[:1]).sum())
    held = present(_BY, sample.dtype) >= pl.lit(times.slice(int(first_later), 1)).first()
    return Folds(f"the latest rows by {name}", (held.fill_null(False),))


def _dealt(number: pl.Expr, count: int, single: bool, seed: int, folds_text: str, single_text: str) -> Folds:
    """Deal each run of five out to the folds from a random start, which balances them even on sorted rows."""
    folds = min(FOLDS, count)
    fold = (number.cast(pl.Int64) + scrambled(number // folds, seed)) % folds
    if single:
        return Folds(single_text, (fold == 0,))
    return Folds(f"{folds} {folds_text}", tuple(fold == index for index in range(folds)))
