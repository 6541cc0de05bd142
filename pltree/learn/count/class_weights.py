"""The `class_weight` option as one factor for each class."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, Literal

import polars as pl

from pltree.errors import PltreeError, listing
from pltree.learn.count.totals import count_totals
from pltree.learn.encode.statistics import Statistics
from pltree.learn.rows.store import Store

ClassWeight = Literal["balanced"] | Mapping[Any, float] | None


def class_factors(
    class_weight: ClassWeight, classes: pl.Series, store: Store, trees: int, statistics: Statistics
) -> tuple[float, ...]:
    if class_weight is None:
        return ()
    if not statistics.classes:
        raise PltreeError("class_weight is for classification, and this is regression. Use weight to weigh rows.")
    if isinstance(class_weight, str) and class_weight == "balanced":
        root = count_totals(store, trees, statistics, "gini").training.head(1)
        return tuple(1 / (statistics.classes * share) for share in root.select(statistics.means()).row(0))
    if not isinstance(class_weight, Mapping):
        raise PltreeError(f'class_weight must be "balanced" or a dict of class to weight, not {class_weight!r}.')
    labels, factors = classes.to_list(), [1.0] * statistics.classes
    names = [] if classes.dtype == pl.Duration else classes.cast(pl.String).to_list()
    for label, factor in class_weight.items():
        if label not in labels and label not in names:
            raise PltreeError(f"class_weight names {label!r}, which is no class. The classes are {listing(labels)}.")
        if not (isinstance(factor, Real) and 1e-100 < float(factor) < 1e100):
            raise PltreeError(
                f"class_weight gives {label!r} the weight {factor!r}. Use finite numbers above 0; "
                "to leave a class out, filter its rows."
            )
        factors[(labels if label in labels else names).index(label)] = float(factor)
    return tuple(factors)
