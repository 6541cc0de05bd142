"""The places at which a person says to split, from their words to the values that a model holds."""

import datetime as dt
import math
from collections.abc import Iterable
from decimal import Decimal, InvalidOperation
from typing import Any

import polars as pl

from pltree.errors import PltreeError, listing
from pltree.learn.encode.class_weights import class_position
from pltree.learn.encode.grids import is_on_grid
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
        return ThresholdSplit(feature.name, (as_cut(at, feature),), 1)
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
