"""What a person asks of the thresholds and directions, from their words to the values that a model holds.

Where thresholds must be round or come from a list, they form a *grid*. Each value is then replaced by the number of
the lowest allowed threshold that it does not exceed. The search splits those numbers as it would any feature, so it
sees the allowed thresholds and no others.
"""

import datetime as dt
import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from numbers import Real
from typing import Any

import polars as pl

from pltree.errors import PltreeError, listing
from pltree.learn.roles import Roles
from pltree.tree.classes import class_position
from pltree.tree.model import CategorySplit, Feature, Split, ThresholdSplit
from pltree.tree.values import Number, to_series, value_text

_FAR = 2**52  # infinite values count as so many steps away
_WIDEST = 10**20  # step
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9, "d": 86400 * 10**9}


def has_grid(feature: Feature) -> bool:
    return bool(feature.cuts or feature.round_to)


def grid_numbers(feature: Feature, values: pl.Expr) -> pl.Expr:
    """Of a column as `Roles.select` gives it."""
    if feature.dtype.is_float():
        return _of_floats(feature, values.cast(pl.Float64).fill_nan(None))
    if _is_calendar(feature):
        return _period_ends(feature, values)
    whole = values.to_physical().cast(pl.Int128)
    if feature.cuts:
        edges = [max(min(math.floor(Fraction(cut) * _scale(feature)), 2**127 - 1), -(2**127)) for cut in feature.cuts]
        return pl.when(whole.is_not_null()).then(pl.lit(pl.Series(edges, dtype=pl.Int128)).search_sorted(whole))
    step = _step(feature) * _scale(feature)
    return ((whole + _lead(feature)) * pl.lit(step.denominator, pl.Int128) - 1) // pl.lit(step.numerator, pl.Int128) + 1


def on_grid(feature: Feature, below: pl.Series, above: pl.Series) -> list[Number]:
    """An allowed threshold between each two grid numbers: the middle one, or the lowest of a calendar."""
    if _is_calendar(feature):
        return below.to_list()
    cuts = []
    for low, high in zip(below, above, strict=True):
        number = high - 1 if low == -_FAR else low if high == _FAR else max((low + high - 1) // 2, low)
        cuts.append(feature.cuts[min(number, len(feature.cuts) - 1)] if feature.cuts else _multiple(feature, number))
    return cuts


def is_on_grid(feature: Feature, cut: Number) -> bool:
    if feature.cuts:
        return cut in feature.cuts
    if _is_calendar(feature):
        return bool(pl.select(grid_numbers(feature, pl.lit(cut, pl.Int64))).item() == cut)
    return not feature.round_to or _multiple(feature, round(Fraction(cut) / _step(feature))) == cut


def as_float(number: float, feature: Feature) -> float:
    """A threshold as a Polars filter takes it: on a Float32 column, 0.3 means the Float32 nearest to 0.3."""
    return float(pl.Series([number]).cast(feature.dtype).item()) if feature.dtype.is_float() else number


def require_step(feature: Feature) -> None:
    """Refuse a `round_to` that does not suit the feature."""
    try:
        is_whole = _is_calendar(feature) or not feature.dtype.is_temporal() or _step(feature).denominator == 1
        suits = _is_calendar(feature) or (is_whole and Fraction(1, _WIDEST) <= _step(feature) <= _WIDEST)
    except (ValueError, KeyError, ArithmeticError):
        suits = False
    if not suits:
        wanted = (
            'a timedelta, or text such as "7d" or "1mo", in whole units of the column'
            if feature.dtype.is_temporal()
            else "a number above 0, from 1e-20 to 1e20"
        )
        raise PltreeError(
            f"round_to gives {feature.name!r} the step {feature.round_to}. For {feature.dtype}, give {wanted}."
        )


def _of_floats(feature: Feature, values: pl.Expr) -> pl.Expr:
    if feature.cuts:
        cuts = pl.Series([float(cut) for cut in feature.cuts])
        return pl.when(values.is_not_null()).then(pl.lit(cuts).search_sorted(values))
    step = _step(feature)
    nearest = (values / float(step)).round().clip(-_FAR, _FAR)
    # A true division, since Polars multiplies by the inverse of a constant, and 3 * 0.1 is not 0.3.
    threshold = nearest * float(step.numerator) / (nearest * 0.0 + float(step.denominator))
    threshold = threshold.cast(feature.dtype).cast(pl.Float64)  # as a filter on the column would take it
    return (nearest + (values > threshold)).clip(-_FAR, _FAR).cast(pl.Int64)


def _is_calendar(feature: Feature) -> bool:
    """Whether the steps differ in length. In a time zone, days do too."""
    step = re.fullmatch(r"[1-9]\d*([a-z]+)", feature.round_to or "")
    units = ("w", "mo", "q", "y", "d") if getattr(feature.dtype, "time_zone", None) else ("w", "mo", "q", "y")
    return feature.dtype in (pl.Date, pl.Datetime) and step is not None and step[1] in units


def _period_ends(feature: Feature, values: pl.Expr) -> pl.Expr:
    """A period ends on its last day, or at its last instant. Midnight belongs to the period that it starts."""
    step = str(feature.round_to)
    return values.cast(feature.dtype).dt.truncate(step).dt.offset_by(step).to_physical().cast(pl.Int64) - 1


def _lead(feature: Feature) -> int:
    """How many units before a multiple of the step a threshold lies."""
    return int(feature.dtype == pl.Datetime)


def _step(feature: Feature) -> Fraction:
    """In the units of the model's cuts."""
    dtype, text = feature.dtype, str(feature.round_to)
    if not dtype.is_temporal():
        return Fraction(Decimal(text))
    count = text.rstrip("".join(_NANOSECONDS))
    unit = "d" if dtype == pl.Date else getattr(dtype, "time_unit", "ns")
    return Fraction(int(count) * _NANOSECONDS[text.removeprefix(count)], _NANOSECONDS[unit])


def _scale(feature: Feature) -> int:
    return int(10**feature.dtype.scale) if isinstance(feature.dtype, pl.Decimal) else 1


def _multiple(feature: Feature, number: int) -> Number:
    cut = number * _step(feature) - _lead(feature)
    if feature.dtype.is_decimal():
        return Decimal(str(feature.round_to)) * number
    return cut.numerator if cut.denominator == 1 and not feature.dtype.is_float() else as_float(float(cut), feature)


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
