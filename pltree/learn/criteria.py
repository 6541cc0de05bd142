"""What a split gains, as expressions over the sums on its two sides. A new criterion goes here.

A branch has a `weight` and a `sum`. For a mean, which two classes are too, that is the sum of the target. For many
classes it is the sum of each class's `term`. Gains are totals over the node's weight, in fixed-point units.

A criterion's `bounds` say how much any cut *inside* a bin could gain, so that only bins that could win are opened.
"""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import polars as pl

from pltree.tree.model import Criterion as Name

TINY = 1e-200  # makes 0 / 0 and 0 log 0 zero. As NaN, they would sort ahead of every real gain

LEFT_WEIGHT, LEFT_SUM = pl.col("left_weight"), pl.col("left_sum")
RIGHT_WEIGHT, RIGHT_SUM = pl.col("right_weight"), pl.col("right_sum")
BIN_WEIGHT, BIN_SUM, GAIN = pl.col("bin_weight"), pl.col("bin_sum"), pl.col("gain")
GAIN_BEFORE = pl.col("gain_before")  # at the cut on the other side of the bin
NODE_MASS, NODE_MEAN = pl.col("node_mass"), pl.col("node_mean")  # the node's weight as a float, and its sum over that


class Criterion(ABC):
    scale: ClassVar[float] = 1.0  # of the gains here, over the gain that users see
    degree: ClassVar[int] = 2  # a gain grows as this power of the target

    @abstractmethod
    def branch_gain(self, weight: pl.Expr, total: pl.Expr) -> pl.Expr:
        """How much better a branch predicts its rows than the node does. A split gains the sum over its branches."""

    def gain(self, is_weighted: bool) -> pl.Expr:
        """Of a cut."""
        return self.branch_gain(LEFT_WEIGHT, LEFT_SUM) + self.branch_gain(RIGHT_WEIGHT, RIGHT_SUM)

    @abstractmethod
    def bounds(self) -> list[pl.Expr]:
        """No cut inside the bin to the left of a cut gains more than the largest of these, or than at its edges."""

    def loose_bounds(self) -> list[pl.Expr]:
        """Quicker ones to try first. Each holds by itself, and at the edges too."""
        return []


class ForMeans(Criterion):
    """Its bound holds for any gain that is convex in the sums. Such a gain peaks at a corner, where the bin's rows
    have only the node's lowest and highest target, and all those of one kind go right."""

    def bounds(self) -> list[pl.Expr]:
        highs, total = self._highs()
        return [self._gain_without(highs, total), self._gain_without(BIN_WEIGHT - highs, BIN_SUM - total)]

    def stray(self) -> pl.Expr:
        """How far the left sum may stray, inside the bin, from the straight line between its edges."""
        highs, total = self._highs()
        return total - highs * BIN_SUM / BIN_WEIGHT

    def divergence(self, weight: pl.Expr, mean: pl.Expr) -> pl.Expr:
        """A branch's part of the gain, in a form that grows with its weight and its distance from the node's mean."""
        return self.branch_gain(weight, weight * mean)

    def _highs(self) -> tuple[pl.Expr, pl.Expr]:
        """The weight and the sum of the bin's rows with the highest target."""
        return BIN_SUM, BIN_SUM

    def _gain_without(self, weight: pl.Expr, total: pl.Expr) -> pl.Expr:
        """If so much moved from the left to the right."""
        left = self.branch_gain(LEFT_WEIGHT - weight, LEFT_SUM - total)
        return left + self.branch_gain(RIGHT_WEIGHT + weight, RIGHT_SUM + total)


def cauchy_schwarz(scatter: pl.Expr) -> pl.Expr:
    """The bound for a gain that is a squared distance, given the bin's summed squared error.

    Inside the bin, the left sum strays from the straight line between the edges by at most sqrt(scatter * p * q), with
    p and q the bin's shares on each side. The denominator of the gain is at least as large as on that line.
    """
    balances = (LEFT_WEIGHT * RIGHT_WEIGHT).sqrt() + ((LEFT_WEIGHT - BIN_WEIGHT) * (RIGHT_WEIGHT + BIN_WEIGHT)).sqrt()
    stray = BIN_WEIGHT * scatter.abs() * NODE_MASS / (balances.pow(2) + BIN_WEIGHT.pow(2))
    return (pl.max_horizontal(GAIN, GAIN_BEFORE).abs().sqrt() + stray.sqrt()).pow(2)


def _log_ratio(count: pl.Expr, expected: pl.Expr) -> pl.Expr:
    return count * (count / (expected + TINY) + TINY).log()


class Squared(ForMeans):
    """The gain is the squared step from the node's mean to a branch's, for each of its rows."""

    def branch_gain(self, weight: pl.Expr, total: pl.Expr) -> pl.Expr:
        return (total - weight * NODE_MEAN).pow(2) / (weight + TINY)

    def gain(self, is_weighted: bool) -> pl.Expr:
        """A very light right side would be lost in the rounding of the left."""
        return super().gain(is_weighted) if is_weighted else self._from_left(LEFT_WEIGHT, LEFT_SUM, RIGHT_WEIGHT)

    def _gain_without(self, weight: pl.Expr, total: pl.Expr) -> pl.Expr:
        return self._from_left(LEFT_WEIGHT - weight, LEFT_SUM - total, RIGHT_WEIGHT + weight)

    def _from_left(self, left: pl.Expr, total: pl.Expr, right: pl.Expr) -> pl.Expr:
        """Both branches' gain in half the steps, as their sums are equally far from what the node's mean gives."""
        return (total - left * NODE_MEAN).pow(2) * NODE_MASS / (left * right + TINY)


class TwoClassGini(Squared):
    scale = 0.5


class TwoClassTwoing(TwoClassGini):
    scale = 1.0


class TwoClassEntropy(ForMeans):
    scale = math.log(2)

    def branch_gain(self, weight: pl.Expr, total: pl.Expr) -> pl.Expr:
        return _log_ratio(total, weight * NODE_MEAN) + _log_ratio(weight - total, weight * (1 - NODE_MEAN))

    def loose_bounds(self) -> list[pl.Expr]:
        """The gain is at most the chi-squared statistic, which takes no logarithm."""
        excess = (LEFT_SUM - LEFT_WEIGHT * NODE_MEAN).abs() + BIN_WEIGHT
        variance = (LEFT_WEIGHT - BIN_WEIGHT) * RIGHT_WEIGHT * NODE_MEAN * (1 - NODE_MEAN)
        return [excess.pow(2) * NODE_MASS / variance]


class ForAmounts(ForMeans):
    @abstractmethod
    def row_loss(self, amount: pl.Expr, mean: pl.Expr) -> pl.Expr:
        """Its mean over a node's rows is the node's impurity."""


class SquaredError(Squared, ForAmounts):
    _scatter = pl.col("squares") * pl.col("square_unit") - BIN_SUM.pow(2) / BIN_WEIGHT

    def bounds(self) -> list[pl.Expr]:
        return [cauchy_schwarz(self._scatter)]

    def stray(self) -> pl.Expr:
        return (self._scatter.abs() * BIN_WEIGHT).sqrt() / 2

    def row_loss(self, amount: pl.Expr, mean: pl.Expr) -> pl.Expr:
        return (amount - mean).pow(2)


class Poisson(ForAmounts):
    """Half the Poisson deviance, as in scikit-learn. The weight is the exposure, and the sum the events."""

    degree = 1

    def branch_gain(self, weight: pl.Expr, total: pl.Expr) -> pl.Expr:
        return _log_ratio(total, weight * NODE_MEAN)

    def row_loss(self, amount: pl.Expr, mean: pl.Expr) -> pl.Expr:
        return _log_ratio(amount, mean) - amount + mean

    def divergence(self, weight: pl.Expr, mean: pl.Expr) -> pl.Expr:
        return weight * self.row_loss(mean, NODE_MEAN)

    def _highs(self) -> tuple[pl.Expr, pl.Expr]:
        low, high = pl.col("node_lowest"), pl.col("node_highest")
        highs = (BIN_SUM - BIN_WEIGHT * low) / (high - low + TINY)
        return highs, highs * high


class ManyClasses(Criterion):
    @abstractmethod
    def term(self, share: pl.Expr) -> pl.Expr:
        """What a class adds to a branch's sum, by its share of the whole node. It is at most 1 in size."""

    def bin_terms(self, whole: pl.Expr) -> pl.Expr:
        """The summed terms of one bin's classes, as shares of a `whole`."""
        return (pl.col("weights").cast(pl.List(pl.Float64)) / whole).list.eval(self.term(pl.element())).list.sum()


class Gini(ManyClasses):
    def term(self, share: pl.Expr) -> pl.Expr:
        return share.pow(2)

    def branch_gain(self, weight: pl.Expr, total: pl.Expr) -> pl.Expr:
        return total / (weight + TINY) - weight * NODE_MEAN

    def bounds(self) -> list[pl.Expr]:
        """The largest class's weight serves as a scatter too, since no class can stray by more than it has."""
        scatter = BIN_WEIGHT * (1 - self.bin_terms(BIN_WEIGHT))
        return [cauchy_schwarz(pl.min_horizontal(scatter, pl.col("weights").cast(pl.List(pl.Float64)).list.max()))]


class Entropy(ManyClasses):
    scale, degree = math.log(2), 1

    def term(self, share: pl.Expr) -> pl.Expr:
        return share * (share + TINY).log()

    def branch_gain(self, weight: pl.Expr, total: pl.Expr) -> pl.Expr:
        return total - _log_ratio(weight, NODE_MASS) - weight * NODE_MEAN

    def bounds(self) -> list[pl.Expr]:
        """The gain has a convex part for each class, and a concave part for the sizes of the two sides.

        Put its tangent at the bin's middle in place of the concave part. Then each class does best by going left or
        right as a whole, whatever the others do. `class_sums` adds up what they can win by going right, as the `swing`.
        """
        left, right = LEFT_WEIGHT - BIN_WEIGHT / 2, RIGHT_WEIGHT + BIN_WEIGHT / 2
        return [GAIN + _log_ratio(LEFT_WEIGHT, left) + _log_ratio(RIGHT_WEIGHT, right) + pl.col("swing")]


class Twoing(Gini):
    """Its sum, on either side, is how much weight would have to change class for the left to mirror the node."""

    def branch_gain(self, weight: pl.Expr, total: pl.Expr) -> pl.Expr:
        return total.pow(2) / (weight + TINY)

    def bounds(self) -> list[pl.Expr]:
        return [cauchy_schwarz(BIN_WEIGHT / 4)]


_FOR_MEANS: dict[Name, Criterion] = {
    "squared_error": SquaredError(),
    "poisson": Poisson(),
    "gini": TwoClassGini(),
    "twoing": TwoClassTwoing(),
    "entropy": TwoClassEntropy(),
}
_FOR_MANY_CLASSES: dict[Name, Criterion] = {"gini": Gini(), "twoing": Twoing(), "entropy": Entropy()}


def criterion_for(name: Name, classes: int) -> Criterion:
    """The gain ratio is entropy's gain over the split information, which `scan` divides it by."""
    return (_FOR_MANY_CLASSES if classes > 2 else _FOR_MEANS)["entropy" if name == "gain_ratio" else name]


def gini_term(share: pl.Expr) -> pl.Expr:
    return share * (1 - share)


def entropy_term(share: pl.Expr) -> pl.Expr:
    """In bits."""
    return share * (share + TINY).log() * (-1 / math.log(2))


def impurity_term(name: Name, share: pl.Expr) -> pl.Expr:
    """What a class with this share adds to a node's impurity."""
    return gini_term(share) if name in ("gini", "twoing") else entropy_term(share)
