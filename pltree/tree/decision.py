"""A cut-off or costs as a user gives them, checked, and saved in the model. `Model.prediction` follows them."""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

from pltree.errors import PltreeError, listing
from pltree.tree.classes import class_index, class_names, followed_class, positive_index, require_classes, with_positive
from pltree.tree.model import Decision, Model


def decide(
    model: Model, *, threshold: float | None = None, costs: Mapping[Any, float] | None = None, positive: Any = None
) -> Model:
    """It replaces any earlier decision.

    The class of interest becomes the one that a threshold is about or, if none was named, the dearest to miss.
    """
    require_classes(model)
    if (threshold is None) == (costs is None):
        raise PltreeError("A decision takes either threshold= or costs=. Give one of them, as in threshold=0.25.")
    if costs is not None:
        by_class = _by_class(model, costs)
        if positive is None and model.target.positive is None and by_class.count(max(by_class)) == 1:
            positive = class_names(model)[by_class.index(max(by_class))]
        model, at = with_positive(model, positive), followed_class(model, positive)
        decision = Decision(None if at is None else model.target.classes[at], costs=by_class)
    elif _is_number(threshold) and threshold is not None and 0 <= threshold <= 1:
        label = model.target.classes[at := positive_index(model, positive)]
        model, decision = with_positive(model, class_names(model)[at]), Decision(label, float(threshold))
    else:
        raise PltreeError(f"threshold={threshold!r} is no probability. Give a number from 0 to 1.")
    return replace(model, target=replace(model.target, decision=decision))


def _by_class(model: Model, costs: Mapping[Any, float]) -> tuple[float, ...]:
    names = class_names(model)
    if not isinstance(costs, Mapping):
        raise PltreeError(f"costs={costs!r} is no dict. Give one with a cost for each of {listing(names)}.")
    for label, cost in costs.items():
        if not (_is_number(cost) and 0 < cost < math.inf):
            raise PltreeError(f"The cost of getting {label!r} wrong is {cost!r}. Give a finite number above 0.")
    found = {class_index(model, label): float(cost) for label, cost in costs.items()}
    if not len(found) == len(costs) == len(names):
        raise PltreeError(f"There are costs for {listing(costs) or 'no class'}. Give one for each of {listing(names)}.")
    return tuple(found[at] for at in range(len(names)))


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
