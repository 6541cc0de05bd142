"""The first look at the rows: which are usable, and what the target and the weights hold."""

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

import polars as pl

from pltree.columns import present
from pltree.errors import PltreeError
from pltree.learn.queries import Frame, loaded, run
from pltree.learn.roles import Roles
from pltree.learn.store.rows import Rows, Shard
from pltree.tree.model import MAX_CLASSES, Task

MAX_TARGET = 1e150  # its square must be a Float64


@dataclass(frozen=True)
class Census:
    """The usable rows: those with a target, and a weight and an exposure above zero."""

    starts: tuple[int, ...]  # the position of each shard's first row among all rows
    rows: int
    without_target: int
    without_weight: int
    without_exposure: int
    task: Task
    classes: pl.Series  # empty for regression
    lowest: float  # of `amount`
    highest: float
    lightest: float  # of `mass`
    heaviest: float
    largest_weight: float


def amount(roles: Roles) -> pl.Expr:
    """What a regression predicts: the target, for one unit of any exposure."""
    target = pl.col("target").cast(pl.Float64)
    return target if roles.exposure is None else target / pl.col("exposure")


def mass(roles: Roles) -> pl.Expr | None:
    """What a row weighs, if rows differ."""
    if roles.exposure is None:
        return None if roles.weight is None else pl.col("weight")
    return pl.col("exposure") if roles.weight is None else pl.col("weight") * pl.col("exposure")


def take_census(rows: Rows, roles: Roles) -> tuple[Rows, Census]:
    """Check the target, the weights and the exposure, and drop the rows that cannot be used."""
    answers = list(rows.ask(partial(_count_shard, roles=roles)))
    total = {name: sum(counts[name] for counts, _, _ in answers) for name in answers[0][0]}
    _refuse_bad_rows(total, roles)
    classes = pl.concat(classes for _, _, classes in answers).unique().sort()
    task = roles.task or _task_of_integers(roles.target_name, classes)
    if len(classes) > MAX_CLASSES:
        raise PltreeError(
            f"The target {roles.target_name!r} has more than {MAX_CLASSES:,} classes, which is the limit. "
            'Group the rare ones or, for a number, pass task="regression".'
        )
    lows, highs, lights, heavies, _, weights = zip(
        *(ranges for counts, ranges, _ in answers if counts["rows"]), strict=True
    )
    if max(-min(lows), max(highs)) > MAX_TARGET:
        raise PltreeError(
            f"The target {roles.target_name!r} has infinite values, or values beyond {MAX_TARGET:g}. Filter them out."
        )
    left_out = {f"without_{role}": total[f"without_{role}"] for role in ("target", "weight", "exposure")}
    census = Census(
        starts=tuple(accumulate((counts["rows"] for counts, _, _ in answers[:-1]), initial=0)),
        rows=total["rows"],
        task=task,
        classes=classes,
        lowest=min(lows),
        highest=max(highs),
        lightest=min(lights),
        heaviest=max(heavies),
        largest_weight=max(weights),
        **left_out,
    )
    return rows.map(_drop_unusable) if any(left_out.values()) else rows, census


def _refuse_bad_rows(total: dict[str, int], roles: Roles) -> None:
    for role, name in (("weight", roles.weight), ("exposure", roles.exposure)):
        if total[f"bad_{role}"]:
            raise PltreeError(
                f"The {role} column {name!r} is negative, missing or infinite in {total[f'bad_{role}']:,} rows. "
                f"Fill or filter them; a row whose {role} is 0 is left out."
            )
    if total["unexposed_events"]:
        raise PltreeError(
            f"{total['unexposed_events']:,} rows have events in {roles.target_name!r} but no exposure in "
            f"{roles.exposure!r}, which would be an infinite rate. Give them their true exposure, or filter them out."
        )
    if not total["rows"]:
        raise PltreeError(
            f"There are no rows to use: {total['without_target']:,} lack the target {roles.target_name!r} and "
            f"{total['without_weight'] + total['without_exposure']:,} weigh nothing. Check the data and its filters."
        )


def _count_shard(shard: Shard, roles: Roles) -> tuple[dict[str, int], tuple[Any, ...], pl.Series]:
    names = [name for name in ("target", "weight", "exposure") if name in shard.table.collect_schema()]
    table = loaded(shard.table.select(names))
    rows = run(table.lazy().filter(present(pl.col("target"), table["target"].dtype).is_not_null()))
    counts = {"without_target": table.height - rows.height, "unexposed_events": 0}
    for role in ("weight", "exposure"):
        counts[f"bad_{role}"] = counts[f"without_{role}"] = 0
        if role in names:
            counts[f"bad_{role}"] = rows.height - int(rows[role].is_between(0, math.inf, "left").sum())
            counts[f"without_{role}"] = int((rows[role] == 0).sum())
            if role == "exposure":
                counts["unexposed_events"] = int(((rows[role] == 0) & (rows["target"].cast(pl.Float64) != 0)).sum())
            rows = rows.filter(rows[role] > 0)
    ranges: list[Any] = []
    for values, default in (
        (amount(roles) if roles.task == "regression" else None, 0.0),
        (mass(roles), 1.0),
        (pl.col("weight") if roles.weight is not None else None, 1.0),
    ):
        found = pl.Series([default]) if values is None else run(rows.lazy().select(values)).to_series()
        ranges += [found.min(), found.max()]
    classes = rows["target"].clear() if roles.task == "regression" else rows["target"].unique().head(MAX_CLASSES + 1)
    return counts | {"rows": rows.height}, tuple(ranges), classes


def _task_of_integers(name: str, classes: pl.Series) -> Task:
    if set(classes) <= {0, 1}:
        return "classification"
    raise PltreeError(
        f"The target {name!r} holds integers, which could be amounts or classes. "
        'Pass task="regression" or task="classification".'
    )


def usable(table: Frame) -> Frame:
    schema = table.collect_schema()
    weighs = [pl.col(role) > 0 for role in ("weight", "exposure") if role in schema]
    return table.filter(present(pl.col("target"), schema["target"]).is_not_null(), *weighs)


def _drop_unusable(shard: Shard) -> Shard:
    return replace(shard, table=usable(shard.table))
