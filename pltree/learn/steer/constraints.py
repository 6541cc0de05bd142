"""What a person asks of the thresholds and directions, from their words to the values that a model holds."""

import datetime as dt
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from decimal import Decimal, InvalidOperation
from numbers import Real
from typing import Any

import polars as pl

from pltree.errors import PltreeError, listing
from pltree.learn.prepare.grids import as_float, is_on_grid, require_step
from pltree.learn.roles import Roles
from pltree.tree.classes import class_position
from pltree.tree.model import CategorySplit, Feature, Split, ThresholdSplit
from pltree.tree.values import Number, to_series, value_text


def named_split(feature: Feature, at: Any) -> Split:
    """By a threshold, an ordinal's last level on the left, or the values there. All else takes the second branch."""
    if feature.kind == "continuous":
        if not is_threshold(feature, at):
            raise PltreeError(
                f"{feature.name!r} is continuous, so give one threshold, not a list. "
                "To list its values, name it in nominal=."
            )
        cut = as_cut(at, feature)
        starts_period = feature.dtype == pl.Datetime and feature.round_to and is_on_grid(feature, cut - 1)
        return ThresholdSplit(feature.name, (cut - 1 if starts_period else cut,), 1)
    known, given = to_series(feature.categories, feature.dtype), several(at)
    places = set[int]()
    for value in (value for value in given if value is not None):
        if (place := class_position(known, value)) is None:
            raise PltreeError(f"{feature.name!r} has no value {value!r}. Choose from {listing(known)}.")
        places.update(range(place + 1) if is_threshold(feature, at) else [place])
    left = tuple(value for place, value in enumerate(feature.categories) if place in places)
    right = tuple(value for place, value in enumerate(feature.categories) if place not in places)
    return CategorySplit(feature.name, (left, right), missing=0 if None in given else 1, other=1)


def is_threshold(feature: Feature, at: Any) -> bool:
    return feature.kind != "nominal" and not _is_list(at)


def several(given: Any) -> list[Any]:
    return list(given) if _is_list(given) else [given]


def _is_list(given: Any) -> bool:
    return isinstance(given, Iterable) and not isinstance(given, str)


def require_allowed(split: Split, feature: Feature) -> None:
    """Refuse a split that a person chose if it goes against the feature's thresholds or order."""
    for cut in split.cuts if isinstance(split, ThresholdSplit) else ():
        if not is_on_grid(feature, cut):
            allowed = ", ".join(value_text(own, feature.dtype) for own in feature.cuts[:20])
            allowed = f"one of {allowed}" if feature.cuts else f"a whole step of {feature.round_to}"
            raise PltreeError(
                f"{value_text(cut, feature.dtype)} is not an allowed threshold of {feature.name!r}. "
                f"Give {allowed}, or fit with other {'cuts' if feature.cuts else 'round_to'}."
            )
    if isinstance(split, ThresholdSplit):
        is_in_order = len(split.cuts) + (split.missing > len(split.cuts)) <= 1
    else:
        is_in_order = len(split.groups) == 2 and split.groups[0] + split.groups[1] == feature.categories
    if feature.monotone and not is_in_order:
        raise PltreeError(
            f"{feature.name!r} is monotone, so a split must cut it once, into its lower and its higher values. "
            "Give one threshold, or the last level that goes left."
        )


def as_cut(given: Any, feature: Feature) -> Number:
    """A user's threshold, as the model holds it."""
    dtype, value = feature.dtype, given.item() if getattr(given, "ndim", None) == 0 else given  # NumPy's scalars
    try:
        if dtype.is_temporal():
            return _temporal_cut(value, dtype)
        number = Decimal(str(value))
        if number.is_finite() and math.isfinite(number):
            is_whole = dtype.is_integer() and number == number.to_integral_value()
            return number if dtype.is_decimal() else int(number) if is_whole else as_float(float(number), feature)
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


def with_constraints(
    roles: Roles,
    monotone: Mapping[str, int] | None = None,
    round_to: Mapping[str, Any] | None = None,
    cuts: Mapping[str, Collection[Any]] | None = None,
) -> Roles:
    """Check them, and write them into the features that they concern."""
    named = {feature.name: feature for feature in roles.features}
    for name, direction in _by_feature("monotone", monotone, named, ("continuous", "ordinal")):
        if isinstance(direction, bool) or not isinstance(direction, Real) or direction not in (1, -1, 0):
            raise PltreeError(
                f"monotone gives {name!r} the direction {direction!r}. Use 1 for rising or -1 for falling."
            )
        named[name] = replace(named[name], monotone=int(float(direction)))
    for name, step in _by_feature("round_to", round_to, named, ("continuous",)):
        named[name] = replace(named[name], round_to=_step_text(step))
        require_step(named[name])
    for name, listed in _by_feature("cuts", cuts, named, ("continuous",)):
        if named[name].round_to:
            raise PltreeError(f"round_to and cuts both choose the thresholds of {name!r}. Give it one of them.")
        if not (given := several(listed)):
            raise PltreeError(f"cuts gives {name!r} no threshold. List some, or leave the column out with exclude=.")
        named[name] = replace(named[name], cuts=tuple(sorted({as_cut(cut, named[name]) for cut in given})))
    steered = {name for option in (monotone, round_to, cuts) for name in option or ()}
    return replace(roles, features=tuple(named.values()), named=roles.named | steered)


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
    if not isinstance(name, str) or name not in features:
        raise PltreeError(f"{option} names {name!r}, which is no feature. The features are {listing(features, 100)}.")
