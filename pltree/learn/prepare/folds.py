"""Which rows each validation tree holds out. That depends on a row's position, group or content, never on its shard."""

import math
from dataclasses import dataclass

import polars as pl
from polars import col

from pltree.columns import is_since, present
from pltree.errors import PltreeError
from pltree.learn.options import Options
from pltree.learn.prepare.profile import Profile
from pltree.learn.queries import scrambled
from pltree.tree.model import Training

FOLDS = 3
LATEST_SHARE = 0.25
LARGE_ROWS, LARGE_CELLS = 60_000, 5_000_000  # above either, one validation tree is enough


@dataclass(frozen=True)
class Folds:
    method: str  # in words
    held_out: list[pl.Expr]  # for each validation tree: whether a row is held out, or how much of its count
    count: str | None = None  # the column that is divided: "weight", or the events in "target"

    def divided(self, rows: pl.LazyFrame, fold: int) -> pl.LazyFrame:
        """The rows, which have their `position`, with whether that validation tree has `held` them out."""
        if self.count is None:
            return rows.with_columns(held=self.held_out[fold])
        parts = []
        for held, count in ((False, col(self.count) - self.held_out[fold]), (True, self.held_out[fold])):
            part = rows.with_columns(count.alias(self.count), held=held)
            share = 1 / FOLDS if held else 1 - 1 / FOLDS
            parts.append(
                part.filter(col("weight") > 0) if self.count == "weight" else part.with_columns(col("exposure") * share)
            )
        return pl.concat(parts)


def choose_folds(profile: Profile, options: Options, training: Training, may_be_copies: bool) -> Folds | None:
    is_large = profile.count > LARGE_ROWS or profile.count * len(profile.roles.features) > LARGE_CELLS
    trees, seed, name = 1 if is_large else FOLDS, options.seed or 0, profile.roles.fold_by
    at_random = "a random third of the {}" if is_large else f"{FOLDS} random folds of the {{}}"
    if options.folding == "latest":
        return _latest_rows(str(name), profile.sample["fold_by"])
    if options.folding == "groups":
        return _whole_groups(str(name), profile.sample["fold_by"], trees, seed)
    if options.folding != "random" or profile.count == 1:
        return None
    if training.weight_type == "frequency":
        column, what = ("target", "events") if training.weight is None else ("weight", "counts")
        return Folds(at_random.format(what), [_binomial_draw(col(column), tree, seed) for tree in range(trees)], column)
    if may_be_copies:
        fold = scrambled(pl.struct("target", *profile.roles.columns).hash(), seed) % FOLDS
        return Folds(at_random.format("rows") + ", with copies kept together", [fold == tree for tree in range(trees)])
    held_out = _dealt(col("position"), profile.count, seed)[:trees]
    return Folds(at_random.format("rows") if is_large else f"{len(held_out)} random folds", held_out)


def _dealt(number: pl.Expr, count: int, seed: int) -> list[pl.Expr]:
    """Deal each few in a row out to the folds from a random start, which balances them even on sorted rows."""
    folds = min(FOLDS, count)
    fold = (number.cast(pl.Int64) + scrambled(number // folds, seed)) % folds
    return [fold == tree for tree in range(folds)]


def _binomial_draw(count: pl.Expr, tree: int, seed: int) -> pl.Expr:
    """A random third of every row's count, with the mean and the variance of a binomial draw."""
    share, count = 1 / FOLDS, count.cast(pl.Float64)
    first, second = (scrambled((col("position") * FOLDS + tree) * 2 + draw, seed) / 2**32 for draw in range(2))
    noise = ((count - 1).clip(0) * share * (1 - share)).sqrt() * (first - 0.5) * math.sqrt(12)
    return (count * share + noise + second).floor().clip(0, count)


def _whole_groups(name: str, sample: pl.Series, trees: int, seed: int) -> Folds:
    """Groups are numbered by their place among the sampled ones, so one that the sample missed joins a neighbour."""
    group = col("fold_by").cast(pl.UInt8) if sample.dtype == pl.Boolean else col("fold_by").to_physical()
    groups = sample.to_frame().select(group.unique().sort()).to_series()
    if len(groups) < 2:
        raise PltreeError(f"group_by={name!r} has only one group, so none can be held out. Choose another column.")
    held_out = _dealt(pl.lit(groups).search_sorted(group), len(groups), seed)[:trees]
    return Folds(
        f"{len(held_out)} folds of whole groups by {name}" if trees > 1 else f"a third of the groups by {name}",
        held_out,
    )


def _latest_rows(name: str, sample: pl.Series) -> Folds:
    """Rows with equal times stay together, and rows without a time are trained on."""
    time = present(col("fold_by"), sample.dtype)
    times = sample.to_frame().select(time.drop_nulls().sort()).to_series()
    if times.n_unique() < 2:
        raise PltreeError(f"order_by={name!r} has fewer than two values, so no rows are later. Choose another column.")
    first_later = max(int(len(times) * (1 - LATEST_SHARE)), int((times == times[:1]).sum()))
    return Folds(f"the latest rows by {name}", [is_since(time, times, first_later)])
