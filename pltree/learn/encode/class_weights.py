"""The `class_weight` option as one factor for each class."""

from collections.abc import Mapping
from functools import partial
from numbers import Real
from typing import Any, Literal

import polars as pl

from pltree.errors import PltreeError, listing
from pltree.learn.encode.census import Census, amount, mass
from pltree.learn.encode.outcomes import Outcomes, power_of_two
from pltree.learn.queries import table_of
from pltree.learn.roles import Roles
from pltree.learn.store.rows import Rows, Shard
from pltree.tree.classes import as_names

ClassWeight = Literal["balanced"] | Mapping[Any, float] | None


def class_factors(class_weight: ClassWeight, rows: Rows, roles: Roles, census: Census) -> tuple[float, ...]:
    if class_weight is None:
        return ()
    if census.task == "regression":
        raise PltreeError("class_weight is for classification, and this is regression. Use weight to weigh rows.")
    if isinstance(class_weight, str) and class_weight == "balanced":
        label, masses = Outcomes(census.classes, amount(roles), None).label(), mass(roles)
        share = pl.lit(1.0) if masses is None else masses * (1 / power_of_two(census.heaviest))
        totals = [
            sum(parts)
            for parts in zip(
                *rows.ask(partial(_class_totals, label=label, share=share, classes=len(census.classes))), strict=True
            )
        ]
        return tuple(sum(totals) / len(totals) / max(total, 1) for total in totals)
    if not isinstance(class_weight, Mapping):
        raise PltreeError(f'class_weight must be "balanced" or a dict of class to weight, not {class_weight!r}.')
    factors, strangers = dict[int, float](), list[Any]()
    for label, factor in class_weight.items():
        if not (isinstance(factor, Real) and 1e-100 < float(factor) < 1e100):
            raise PltreeError(
                f"class_weight gives {label!r} the weight {factor!r}. Use finite numbers above 0; "
                "to leave a class out, filter its rows."
            )
        if (index := class_position(census.classes, label)) is None:
            strangers.append(label)
        else:
            factors[index] = float(factor)
    # As in scikit-learn, a stranger is a slip unless every class has its weight. Then these rows only lack it.
    if strangers and len(factors) < len(census.classes):
        raise PltreeError(
            f"class_weight names {strangers[0]!r}, which is no class. The classes are {listing(census.classes)}."
        )
    return tuple(factors.get(index, 1.0) for index in range(len(census.classes)))


def class_position(classes: pl.Series, label: Any) -> int | None:
    """Of a class that is given as itself or by its name."""
    return next(
        (known.index(label) for known in (classes.to_list(), as_names(classes).to_list()) if label in known), None
    )


def _class_totals(shard: Shard, label: pl.Expr, share: pl.Expr, classes: int) -> list[int]:
    rows = shard.table.lazy().select(label=label, share=(share * 2.0**90).cast(pl.Int128))
    totals = rows.group_by("label").sum().collect()
    return table_of(classes, totals["label"], totals["share"]).to_list()
