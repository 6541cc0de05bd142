"""What each row adds to the counts: its target and its weight, as integers.

A sum of floats depends on its order, so threads, files or workers could flip a tie between two splits. Weights and
amounts are therefore fixed-point numbers: Int64 where that keeps nine digits of the small ones, and else Int128.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from numbers import Real
from typing import Any

import polars as pl
from polars import col

from pltree.errors import PltreeError, listing
from pltree.learn.criteria import Criterion, SquaredError, Sums, Tweedie, criterion_for
from pltree.learn.options import ClassWeight
from pltree.learn.prepare.profile import Profile
from pltree.learn.queries import Dtype, collected
from pltree.tree.classes import class_position
from pltree.tree.model import Training

NINE_DIGITS = 2.0**30
ROOM_IN_64, ROOM_IN_128 = 2.0**61, 2.0**120  # bits, with some to spare for rounding and for differences


@dataclass(frozen=True)
class Response:
    criterion: Criterion
    training: Training  # which says what the weights mean
    classes: pl.Series  # empty for amounts
    amount: pl.Expr
    mass: pl.Expr | None  # what a row weighs, before its class's weight
    class_weights: tuple[float, ...] = ()
    training_rows: int = 0
    overall_mean: float = 0.0  # of a rate
    copies: float = 1.0  # of each independent row, on average
    least_dispersion: float = 0.0  # 1 for counts of events, which vary at least as Poisson's law says
    dtype: Dtype = pl.Int64
    weight_unit: tuple[float, float] = (1.0, 1.0)  # what the integer 1 stands for, in two factors that cannot underflow
    centre: float = 0.0  # is taken off every amount,
    zoom: float = 1.0  # which is then multiplied by this
    square_unit: float = 1.0

    @cached_property
    def is_weighted(self) -> bool:
        return self.mass is not None or bool(self.class_weights)

    @cached_property
    def are_cells(self) -> bool:
        """Whether each row is the total of a rating cell's events and exposure."""
        return self.training.weight_type == "frequency" and self.training.weight is None

    @cached_property
    def labels(self) -> int:
        """How many classes are counted apart. Two are not: they are the amounts 0 and 1."""
        return len(self.classes) if len(self.classes) > 2 else 1

    @cached_property
    def weight(self) -> str:
        """The column of a count matrix that holds its weights."""
        return "weight" if self.is_weighted else "rows"

    @cached_property
    def sums(self) -> list[str]:
        """And those that hold the target's sums."""
        return ["sum"] if self.labels == 1 else [f"class {label}" for label in range(self.labels)]

    @cached_property
    def counts(self) -> list[str]:
        """All those that a cumulative sum runs over."""
        return ["rows", *(["weight"] if self.is_weighted else []), *self.sums]

    @cached_property
    def summands(self) -> list[str]:
        """The columns of `encoded` that add up."""
        return [*(["weight"] if self.is_weighted else []), *(["sum"] if self.labels == 1 else [])]

    @cached_property
    def row_columns(self) -> list[str]:
        return [*self.summands, "label"] if self.labels > 1 else self.summands

    def by_row(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """Encoded rows with a column for each of many classes, in place of their `label`."""
        if self.labels == 1:
            return rows
        weight = col("weight") if self.is_weighted else pl.lit(1, pl.Int64)
        classes = {name: weight * (col("label") == at) for at, name in enumerate(self.sums)}
        return rows.with_columns(**classes).drop("label")

    def side(self, prefix: str = "") -> Sums:
        """The columns of a count matrix that start so, as a criterion takes them."""
        return _as_floats(prefix, self.weight, *self.sums)

    def encoded(self, table: pl.LazyFrame, *kept: str) -> pl.LazyFrame:
        """The `summands` of each row, its `label` among many classes or its `amount`, and the `kept` columns.

        A row weight stays too, as `cases`: how many usual rows it is worth.
        """
        is_regression, names = self.classes.is_empty(), [*kept, *self.summands]
        rows = (
            table.with_columns(amount=self.amount)
            if is_regression
            else table.with_columns(label=label_of(self.classes))
        )
        names += ["amount"] if is_regression else ["label"] if self.labels > 1 else []
        if self.training.weight is not None:
            rows, names = rows.with_columns(cases=col("weight") / self.training.mean_weight), [*names, "cases"]
        total = (col("amount") - self.centre) * self.zoom if is_regression else col("label")
        if self.is_weighted:
            large, small = self.weight_unit
            factor = pl.lit(pl.Series(self.class_weights)).gather("label") if self.class_weights else 1.0
            scaled = (pl.lit(1.0) if self.mass is None else self.mass) * (1 / large) * factor * (1 / small)
            rows, total = rows.with_columns(weight=self._fixed(scaled.clip(lower_bound=1.0))), total * col("weight")
        return rows.with_columns(sum=self._fixed(total)).select(names)

    @property
    def squares(self) -> pl.Expr:
        """Each encoded row's weighted square. Rounded up, since it serves only for an upper bound."""
        squares = col("sum").cast(pl.Float64) ** 2 * (1 / self.square_unit)
        return self._fixed(squares / col("weight") if self.is_weighted else squares) + 1

    def true_weight(self, weight: pl.Expr) -> pl.Expr:
        return weight.cast(pl.Float64) * self.weight_unit[1] * self.weight_unit[0]

    def true_classes(self, prefix: str = "") -> list[pl.Expr]:
        """Each class's weight in the columns of a count matrix that start so, without its class weight."""
        weight, *sums = (col(prefix + name) for name in (self.weight, *self.sums))
        classes = zip(
            sums if self.labels > 1 else [weight - sums[0], sums[0]],
            self.class_weights or (1.0,) * len(self.classes),
            strict=False,
        )
        weights = [self.true_weight(own) / factor for own, factor in classes]
        return [own.round() for own in weights] if self.mass is None and self.class_weights else weights

    def true_loss(self, loss: pl.Expr) -> pl.Expr:
        """From a loss for a unit of weight, as the criterion gives it, to the impurity or gain that users see."""
        root: float = self.zoom ** (-self.criterion.degree / 2)
        return loss * root * root / self.criterion.unit

    def _fixed(self, number: pl.Expr) -> pl.Expr:
        return number.cast(self.dtype, wrap_numerical=True)  # it fits, and the check would take four times as long


@lru_cache
def _as_floats(prefix: str, *names: str) -> Sums:
    weight, *sums = (col(prefix + name).cast(pl.Float64) for name in names)
    return Sums(weight, sums)


def encode_target(profile: Profile, training: Training, class_weights: tuple[float, ...], copies: float) -> Response:
    """Choose the finest units in which no sum can overflow."""
    roles, criterion = profile.roles, criterion_for(training.criterion, training.power)
    response = Response(
        criterion, training, profile.classes, roles.amount, roles.mass, class_weights, profile.count, copies=copies
    )
    is_regression = profile.task == "regression"
    if not (is_regression or response.is_weighted):
        return response

    # The size of each sum. Weights are measured against the heaviest, and amounts against their reach from a centre.
    lightest, heaviest, all_weight, weight = 1.0, 1.0, float(profile.count), pl.lit(1.0)
    if roles.mass is not None:
        lightest, heaviest = profile.extents["mass"].lowest, power_of_two(profile.extents["mass"].highest, -1020)
        weight = roles.mass * (1 / heaviest)
        (all_weight,) = profile.exact_sums(weight)
    most_weight = all_weight * max(class_weights, default=1.0)
    spans = [most_weight * (heaviest / lightest) / min(class_weights, default=1.0)]  # a sum over its smallest term
    if is_regression:
        low, high = profile.extents["amount"].lowest, profile.extents["amount"].highest
        centre = min(max(0.0, low), high) if isinstance(criterion, SquaredError) else 0.0  # so that no digit is lost
        reach = power_of_two(max(high - centre, centre - low), -800)
        offset = ((roles.amount - centre) * (1 / reach)).abs()
        totals = profile.exact_sums(weight * offset, weight * offset**2)
        mean_offset, mean_square = (max(total / all_weight, 2.0**-70) for total in totals)
        step = low if training.power == 2 else _usual_step(collected(profile.sample.select(roles.amount)).to_series())
        spans.append(profile.count * mean_offset * reach / step)

    # The narrowest integer that leaves the smallest term nine digits, and the units in which each sum just fits it.
    dtype, room = (pl.Int64, ROOM_IN_64) if max(spans) * NINE_DIGITS < ROOM_IN_64 else (pl.Int128, ROOM_IN_128)
    unit = power_of_two(most_weight) / room if response.is_weighted else 1.0
    response = replace(response, dtype=dtype, weight_unit=(heaviest, unit))
    if not is_regression:
        return response
    zoom = room / power_of_two(all_weight / unit * mean_offset) / reach
    square_unit = power_of_two(all_weight / unit * mean_square * (zoom * reach) ** 2) / room
    are_events = isinstance(criterion, Tweedie) and criterion.power == 1 and is_whole(profile.sample["target"])
    least = float(are_events and (roles.weight is None or training.weight_type == "frequency"))
    response = replace(response, centre=centre, zoom=zoom, square_unit=square_unit)
    return replace(response, least_dispersion=least, overall_mean=mean_offset * reach)


def label_of(classes: pl.Series) -> pl.Expr:
    """The position of each row's class."""
    if classes.dtype == pl.Boolean:
        return col("target").cast(pl.UInt32) * (len(classes) - 1)
    if classes.dtype == pl.String:
        return col("target").cast(pl.Enum(classes)).to_physical().cast(pl.UInt32)
    return pl.lit(classes.to_physical()).search_sorted(col("target").to_physical()).cast(pl.UInt32)


def weight_moments(profile: Profile) -> tuple[float, float]:
    """The mean weight, and Kish's design effect: how many rows tell as much as one would if all weighed the same."""
    if profile.roles.weight is None:
        return 1.0, 1.0
    scale = power_of_two(profile.extents["weight"].highest, -1020)
    total, squares = profile.exact_sums(col("weight") * (1 / scale), (col("weight") * (1 / scale)) ** 2)
    return total / profile.count * scale, max(profile.count * squares / total**2, 1.0)


def class_factors(class_weight: ClassWeight, profile: Profile) -> tuple[float, ...]:
    """The `class_weight` option as one factor for each class."""
    classes, roles = profile.classes, profile.roles
    if class_weight is None:
        return ()
    if profile.task == "regression":
        raise PltreeError("class_weight is for classification, and this is regression. Use weight to weigh rows.")
    if isinstance(class_weight, str) and class_weight == "balanced":
        label = label_of(classes)
        share = 1.0 if roles.mass is None else roles.mass * (1 / power_of_two(profile.extents["mass"].highest, -1020))
        totals = profile.exact_sums(*((label == at).cast(pl.Float64) * share for at in range(len(classes))))
        return tuple(math.fsum(totals) / len(totals) / max(total, 2.0**-90) for total in totals)
    if not isinstance(class_weight, Mapping):
        raise PltreeError(f'class_weight must be "balanced" or a dict of class to weight, not {class_weight!r}.')
    factors, strangers = dict[int, float](), list[Any]()
    for name, factor in class_weight.items():
        if not (isinstance(factor, Real) and 1e-100 < float(factor) < 1e100):
            raise PltreeError(
                f"class_weight gives {name!r} the weight {factor!r}. Use finite numbers above 0; "
                "to leave a class out, filter its rows."
            )
        if (position := class_position(classes, name)) is None:
            strangers.append(name)
        else:
            factors[position] = float(factor)
    # As in scikit-learn, a stranger is a slip unless every class has its weight. Then these rows only lack it.
    if strangers and len(factors) < len(classes):
        raise PltreeError(
            f"class_weight names {strangers[0]!r}, which is no class. The classes are {listing(classes)}."
        )
    return tuple(factors.get(position, 1.0) for position in range(len(classes)))


def is_whole(numbers: pl.Series) -> bool:
    floats = numbers.cast(pl.Float64)
    return bool((floats == floats.floor()).all())


def power_of_two(size: float, least_exponent: int = -1000) -> float:
    """The next one up. Dividing by it loses no digit."""
    return math.ldexp(1.0, min(max(math.frexp(size)[1], least_exponent), 1023))


def _usual_step(sample: pl.Series) -> float:
    """How far a quarter of the amounts that differ from the median lie from it."""
    steps = (sample - sample.quantile(0.5, "lower")).abs()
    return float(steps.filter(steps > 0).quantile(0.25, "lower") or math.inf)
