"""Classes by the labels that users give, and by the names that outputs show."""

from dataclasses import replace
from typing import Any

import polars as pl

from pltree.errors import PltreeError, listing
from pltree.tree.model import Model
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
