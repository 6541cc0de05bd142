"""The analyst's constraints, checked and written into the features that they concern."""

import datetime as dt
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation
from numbers import Real
from typing import Any

import polars as pl

from pltree.errors import PltreeError, listing
from pltree.learn.encode.class_weights import class_position
from pltree.learn.encode.grids import is_on_grid, require_step
from pltree.learn.roles import Roles
from pltree.tree.model import CategorySplit, Feature, Split, ThresholdSplit
from pltree.tree.values import Number, Value, to_series, to_values


@dataclass(frozen=True, kw_only=True)
class Steering:
    """As given to `fit`."""

    positive: Any = None
    monotone: Mapping[str, int] | None = None
    round_to: Mapping[str, Any] | None = None
    cuts: Mapping[str, Collection[Any]] | None = None
    quantiles: Collection[float] | None = None

    def applied_to(self, roles: Roles) -> Roles:
        named = {feature.name: feature for feature in roles.features}
        for name, direction in _by_feature("monotone", self.monotone, named, ("continuous", "ordinal")):
            if isinstance(direction, bool) or direction not in (1, -1, 0):
                raise PltreeError(
                    f"monotone gives {name!r} the direction {direction!r}. Use 1 for rising or -1 for falling."
                )
            named[name] = replace(named[name], monotone=int(direction))
        for name, step in _by_feature("round_to", self.round_to, named, ("continuous",)):
            named[name] = replace(named[name], round_to=_step_text(step))
            require_step(named[name])
        for name, cuts in _by_feature("cuts", self.cuts, named, ("continuous",)):
            if named[name].round_to:
                raise PltreeError(f"round_to and cuts both choose the thresholds of {name!r}. Give it one of them.")
            if not (given := _several(cuts)):
                raise PltreeError(
                    f"cuts gives {name!r} no threshold. List some, or leave the column out with exclude=."
                )
            named[name] = replace(named[name], cuts=tuple(sorted({as_cut(cut, named[name]) for cut in given})))
        steered = {name for option in (self.monotone, self.round_to, self.cuts) for name in option or ()}
        return replace(roles, features=tuple(named.values()), named=roles.named | steered)

    def positive_index(self, classes: pl.Series, target: str) -> int | None:
        if self.positive is None:
            return None
        if classes.is_empty():
            raise PltreeError(
                'positive names a class, and this is regression. Leave it out, or pass task="classification".'
            )
        if (index := class_position(classes, self.positive)) is None:
            raise PltreeError(
                f"positive={self.positive!r} is not a class of {target!r}. Choose from {listing(classes)}."
            )
        return index

    def levels(self) -> tuple[float, ...]:
        given = [] if self.quantiles is None else _several(self.quantiles)
        if not all(isinstance(level, Real) and 0 < float(level) < 1 for level in given):
            raise PltreeError(
                f"quantiles must be numbers between 0 and 1, such as [0.05, 0.95], not {self.quantiles!r}."
            )
        return tuple(sorted(set(map(float, given))))


def split_at(feature: Feature, at: Any) -> Split:
    """The split that a person names: by a threshold, an ordinal's last level on the left, or the values there.

    Missing and other values take the second branch, until the rows show which is the heavier.
    """
    if feature.kind == "continuous":
        if isinstance(at, Collection) and not isinstance(at, str):
            raise PltreeError(
                f"{feature.name!r} is continuous, so give one threshold, not a list. "
                "To list its values, name it in nominal=."
            )
        return ThresholdSplit(feature.name, (as_cut(at, feature),), 1)
    given = _several(at)
    try:
        values = to_values(pl.Series([value for value in given if value is not None]).cast(_plain(feature.dtype)))
    except (TypeError, ValueError, pl.exceptions.PolarsError):
        values = given
    if strangers := [value for value in values if value not in feature.categories]:
        known = to_series(feature.categories, _plain(feature.dtype))
        raise PltreeError(f"{feature.name!r} has no value {listing(strangers)}. Choose from {listing(known)}.")
    if feature.kind == "ordinal" and isinstance(at, str):
        values = list(feature.categories[: feature.categories.index(at) + 1])
    left = set(values)
    groups = (tuple(v for v in feature.categories if v in left), tuple(v for v in feature.categories if v not in left))
    return CategorySplit(feature.name, groups, 0 if None in given else 1, 1)


def require_allowed(split: Split, feature: Feature) -> None:
    """Refuse a split that a person chose if it goes against the feature's thresholds or order."""
    for cut in split.cuts if isinstance(split, ThresholdSplit) else ():
        if not is_on_grid(feature, cut):
            allowed = f"one of {listing(feature.cuts)}" if feature.cuts else f"a multiple of {feature.round_to}"
            raise PltreeError(
                f"A threshold of {feature.name!r} must be {allowed}, and {cut} is not. Choose such a one."
            )
    if isinstance(split, ThresholdSplit):
        is_in_order = len(split.cuts) + (split.missing > len(split.cuts)) <= 1
    else:
        is_in_order = len(split.groups) == 2 and split.groups[0] + split.groups[1] == feature.categories
    if feature.monotone and not is_in_order:
        raise PltreeError(
            f"{feature.name!r} is monotone, so a split must cut it once, into its lower and its higher values."
        )


def as_cut(given: Any, feature: Feature) -> Number:
    """A user's threshold, as the model holds it."""
    dtype, value = feature.dtype, given.item() if getattr(given, "ndim", None) == 0 else given
    try:
        if dtype.is_temporal():
            return _temporal_cut(value, dtype)
        number = Decimal(str(value))
        if number.is_finite() and math.isfinite(number):
            is_whole = dtype.is_integer() and number == number.to_integral_value()
            return number if dtype.is_decimal() else int(number) if is_whole else float(number)
    except (TypeError, ValueError, InvalidOperation, pl.exceptions.PolarsError):
        pass
    wanted = 'such a value, or text as in "2024-01-31"' if dtype.is_temporal() else "a finite number"
    raise PltreeError(f"{given!r} is no threshold for {feature.name!r}, which is {dtype}. Give {wanted}.")


def _temporal_cut(value: Any, dtype: pl.DataType) -> int:
    if isinstance(value, str):
        value = (dt.time if dtype == pl.Time else dt.datetime).fromisoformat(value)
    if not isinstance(value, {pl.Time: dt.time, pl.Duration: dt.timedelta}.get(dtype.base_type(), dt.date)):
        raise TypeError
    series = pl.Series([value])
    if isinstance(dtype, pl.Datetime) and getattr(value, "tzinfo", None) is None:  # a time on the column's own clock
        series = series.cast(pl.Datetime(dtype.time_unit)).dt.replace_time_zone(dtype.time_zone)
    return int(series.cast(dtype).to_physical().item())


def _step_text(step: Any) -> str:
    if not isinstance(step, dt.timedelta):
        return str(step).removesuffix(".0")
    units = {
        "d": dt.timedelta(days=1),
        "h": dt.timedelta(hours=1),
        "m": dt.timedelta(minutes=1),
        "s": dt.timedelta(seconds=1),
        "us": dt.timedelta.resolution,
    }
    return next(f"{step // size}{unit}" for unit, size in units.items() if not step % size)


def _by_feature(option: str, given: Any, features: dict[str, Feature], kinds: tuple[str, ...]) -> list[tuple[str, Any]]:
    if given is not None and not isinstance(given, Mapping):
        raise PltreeError(f"{option} must be a dict with a feature's name for each key, not {given!r}.")
    for name in given or ():
        require_feature(option, name, features)
        if (kind := features[name].kind) not in kinds:
            fix = "Cast it to a number or a date" + (
                ", or to an Enum of its values in order" if "ordinal" in kinds else ""
            )
            raise PltreeError(
                f"{option} is for {' and '.join(kinds)} features, and {name!r} is {kind}. "
                f"{fix}, or take it out of {option}."
            )
    return list(given.items()) if given else []


def require_feature(option: str, name: object, features: Collection[str]) -> None:
    if name not in features:
        raise PltreeError(f"{option} names {name!r}, which is no feature. The features are {listing(features, 100)}.")


def _several(given: Any) -> list[Value]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _plain(dtype: pl.DataType) -> pl.DataType:
    return pl.String() if dtype == pl.Enum else dtype
