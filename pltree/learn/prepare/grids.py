"""Features whose thresholds must be round, or come from a list.

Each value is replaced by the number of the lowest allowed threshold that it does not exceed. The search then splits
those numbers as it would any feature, so it sees the allowed thresholds and no others.
"""

import math
import re
from decimal import Decimal
from fractions import Fraction

import polars as pl

from pltree.errors import PltreeError
from pltree.tree.model import Feature
from pltree.tree.values import Number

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
