"""Classes: by the labels that users give, by the names that outputs show, and the decision that chooses among them."""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import polars as pl

from pltree.errors import PltreeError, listing
from pltree.tree.model import Decision, Model
from pltree.tree.values import to_series


def class_names(model: Model) -> list[str]:
    """The classes as Polars casts them to String."""
    return as_names(to_series(model.target.classes, model.target.dtype)).to_list()


def as_names(labels: pl.Series) -> pl.Series:
    # Polars has no cast from Duration to String.
    return labels.dt.to_string() if labels.dtype == pl.Duration else labels.cast(pl.String)


def class_index(model: Model, label: Any) -> int:
    """The position of a class, given as itself or by its name."""
    require_classes(model)
    labels = to_series(model.target.classes, model.target.dtype)
    if (position := class_position(labels, label)) is None:
        raise PltreeError(f"{label!r} is not a class of {model.target.name!r}. Choose from {listing(labels)}.")
    return position


def class_position(classes: pl.Series, label: Any) -> int | None:
    return next(
        (known.index(label) for known in (classes.to_list(), as_names(classes).to_list()) if label in known), None
    )


def positive_index(model: Model, positive: Any) -> int:
    """The position of the class of interest: the one given, else the one named in training, else the second of two."""
    if positive is not None:
        return class_index(model, positive)
    require_classes(model)
    if model.target.positive is not None:
        return model.target.classes.index(model.target.positive)
    if len(model.target.classes) != 2:
        raise PltreeError(f"Say which class is meant, with positive=. The classes are {listing(class_names(model))}.")
    return 1


def followed_class(model: Model, positive: Any = None) -> int | None:
    """The position of the class of interest, or None for regression and for many classes of which none is named."""
    is_implied = model.target.positive is not None or len(model.target.classes) == 2
    return positive_index(model, positive) if positive is not None or is_implied else None


def with_positive(model: Model, positive: Any) -> Model:
    """The model as if `positive`, where one is given, had been named in training."""
    if positive is None:
        return model
    at, features = class_index(model, positive), model.features
    if len(model.target.classes) == 2 and at != positive_index(model, None):  # the other class moves the other way
        features = tuple(replace(feature, monotone=-feature.monotone) for feature in features)
    return replace(model, target=replace(model.target, positive=model.target.classes[at]), features=features)


def require_classes(model: Model) -> None:
    if model.target.experiment:
        raise PltreeError(
            f"This tree predicts the effect of a treatment on {model.target.name!r}, so it has no classes or "
            "probabilities. To choose whom to treat, compare its prediction with the effect that would pay."
        )
    if model.target.task == "regression":
        raise PltreeError(
            f"This is a regression tree for {model.target.name!r}, so it has no classes or probabilities. "
            'Use its prediction, or fit with task="classification".'
        )


def decide(
    model: Model, *, threshold: float | None = None, costs: Mapping[Any, float] | None = None, positive: Any = None
) -> Model:
    """The model with a threshold or costs for `Model.prediction` to follow, in place of any earlier decision.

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
