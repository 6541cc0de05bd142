"""What a split gains, as expressions over the sums on its two sides. A new criterion goes here.

A criterion is a *loss*: what it costs to give a set of rows one estimate. A split gains the node's loss less that of
its branches. Losses and gains are totals, so the impurity that users see is a loss divided by its weight.

- For classes, subclass `ForClasses` and write `loss`. That is all that `cart` needs. The default also asks for `nat`,
  and the inherited one is right for losses like Gini's.
- For amounts, subclass `ForAmounts` and write `row_loss` and `bounds`.

Then list it in `criterion_for`, under a name that you add to `Criterion` in `tree/model.py`. To test it
against brute force, add its impurity to `tests/oracle.py`, and its name to the lists in `tests/learn/`.

The expressions read these columns about the node that is split: `node_impurity`, `node_mean` and `node_lowest`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl
from polars import col

from pltree.tree.model import Criterion as Name

TINY = 1e-200  # makes 0 / 0 and 0 log 0 zero. As NaN, they would sort ahead of every real gain


@dataclass(frozen=True)
class Sums:
    """Some rows, by their total `weight` and the `sums` of their target.

    Amounts have one sum. So have two classes: the weight of the second. More classes have one each.
    """

    weight: pl.Expr
    sums: list[pl.Expr]

    @property
    def classes(self) -> list[pl.Expr]:
        """The weight of each class."""
        return self.sums if len(self.sums) > 1 else [(self.weight - self.sums[0]).abs(), self.sums[0]]

    @property
    def mean(self) -> pl.Expr:
        return self.sums[0] / (self.weight + TINY)

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.weight + other.weight, [a + b for a, b in zip(self.sums, other.sums, strict=True)])

    def __sub__(self, other: "Sums") -> "Sums":
        return Sums(self.weight - other.weight, [a - b for a, b in zip(self.sums, other.sums, strict=True)])


@dataclass(frozen=True)
class Cut:
    """The two sides of the cut after a bin, and that `bin`, which is the last part of the left side."""

    left: Sums
    right: Sums
    bin: Sums
    edge_gain: pl.Expr  # the higher of the gains at the bin's two edges
    scatter: pl.Expr  # of amounts: the bin's summed squared error


class Criterion(ABC):
    degree = 0.0  # the loss grows as this power of the amounts
    unit = 1.0  # the loss that users see as 1

    @abstractmethod
    def branch_gain(self, branch: Sums, node: Sums) -> pl.Expr:
        """How much better a branch predicts its rows than the node does. A split gains the sum over its branches."""

    @abstractmethod
    def bounds(self, cut: Cut, node: Sums) -> list[pl.Expr]:
        """No cut *inside* the bin gains more than any one of these, unless an edge does. The quickest comes first."""

    def nat(self, node: Sums, loss: pl.Expr, effective_rows: pl.Expr) -> pl.Expr:
        """The gain that amounts to one nat of log-likelihood: twice what a split gains by luck alone."""
        return 2 * loss / effective_rows / max(len(node.sums) - 1, 1)

    def gain(self, left: Sums, right: Sums, node: Sums) -> pl.Expr:
        return self.branch_gain(left, node) + self.branch_gain(right, node)

    def gain_without(self, part: Sums, cut: Cut, node: Sums) -> pl.Expr:
        """If this part of the bin went right."""
        return self.gain(cut.left - part, cut.right + part, node)


class ForClasses(Criterion):
    @abstractmethod
    def loss(self, rows: Sums) -> pl.Expr:
        """Their impurity times their weight. The impurity must be concave in the classes' shares, and 0 if pure.

        The weight may be 0, and rounding may leave a class's a little below that.
        """

    def branch_gain(self, branch: Sums, node: Sums) -> pl.Expr:
        return branch.weight * col("node_impurity") - self.loss(branch)

    def bounds(self, cut: Cut, node: Sums) -> list[pl.Expr]:
        if len(node.sums) > 1:
            return self.many_class_bounds(cut, node)
        first, second = cut.bin.classes  # at best, the cut parts the bin's two classes
        parts = Sums(first, [pl.lit(0.0)]), Sums(second, [second])
        return [pl.max_horizontal(self.gain_without(part, cut, node) for part in parts)]

    def many_class_bounds(self, cut: Cut, node: Sums) -> list[pl.Expr]:
        """At best, the bin's rows add nothing to the loss of either side."""
        return [self.gain(cut.left - cut.bin, cut.right, node) + cut.bin.weight * col("node_impurity")]


class Gini(ForClasses):
    def loss(self, rows: Sums) -> pl.Expr:
        if len(rows.sums) == 1:
            return 2 * rows.mean * rows.classes[0]
        return rows.weight - total(count**2 for count in rows.classes) / (rows.weight + TINY)

    def many_class_bounds(self, cut: Cut, node: Sums) -> list[pl.Expr]:
        """The largest class's weight serves as a scatter too, since no class can stray by more than it has."""
        scatter = pl.min_horizontal(self.loss(cut.bin), pl.max_horizontal(cut.bin.classes))
        return [cauchy_schwarz(cut, node, cut.edge_gain, scatter)]


class Entropy(ForClasses):
    unit = math.log(2)  # users see bits

    def loss(self, rows: Sums) -> pl.Expr:
        return -total(_log_ratio(count, rows.weight) for count in rows.classes)

    def nat(self, node: Sums, loss: pl.Expr, effective_rows: pl.Expr) -> pl.Expr:
        return node.weight / effective_rows

    def many_class_bounds(self, cut: Cut, node: Sums) -> list[pl.Expr]:
        """Fix the weights of the two sides as they are in the middle of the bin, which can only raise the gain.

        Then each class does best by going left or right as a whole, whatever the others do.
        """
        left, right = cut.left.weight - cut.bin.weight / 2, cut.right.weight + cut.bin.weight / 2
        tilt = (left / right).log()
        best_cases = (
            pl.max_horizontal(
                _x_log_x(on_left) + _x_log_x(on_right),
                _x_log_x((on_left - inside).abs()) + _x_log_x(on_right + inside) + inside * tilt,
            )
            for on_left, on_right, inside in zip(cut.left.sums, cut.right.sums, cut.bin.sums, strict=True)
        )
        sides = cut.left.weight * left.log() + cut.right.weight * right.log()
        return [node.weight * (col("node_impurity") + 1e-12) + pl.sum_horizontal(best_cases) - sides]


class Twoing(Gini):
    """Gini's gain, with the classes gathered in the two groups that suit the split best, and halved."""

    def branch_gain(self, branch: Sums, node: Sums) -> pl.Expr:
        pairs = zip(branch.classes, node.classes, strict=True)
        surplus = total((own - branch.weight / node.weight * whole).abs() for own, whole in pairs) / 2
        return surplus**2 / (branch.weight + TINY)

    def nat(self, node: Sums, loss: pl.Expr, effective_rows: pl.Expr) -> pl.Expr:
        return super().nat(node, loss, effective_rows) / 2

    def many_class_bounds(self, cut: Cut, node: Sums) -> list[pl.Expr]:
        return [cauchy_schwarz(cut, node, cut.edge_gain, cut.bin.weight / 4)]


class ForAmounts(Criterion):
    @abstractmethod
    def row_loss(self, amount: pl.Expr, estimate: pl.Expr) -> pl.Expr:
        """For a unit of weight. It must be a loss that the mean minimises: a Bregman divergence."""

    def branch_gain(self, branch: Sums, node: Sums) -> pl.Expr:
        return branch.weight * self.row_loss(branch.mean, col("node_mean"))


class SquaredError(ForAmounts):
    degree = 2.0

    def row_loss(self, amount: pl.Expr, estimate: pl.Expr) -> pl.Expr:
        return (amount - estimate) ** 2

    def bounds(self, cut: Cut, node: Sums) -> list[pl.Expr]:
        return [cauchy_schwarz(cut, node, cut.edge_gain, cut.scatter)]


class Tweedie(ForAmounts):
    """Half the deviance of amounts whose variance grows as a `power` of their mean: 1 is Poisson, and 2 is Gamma."""

    def __init__(self, power: float) -> None:
        self.power, self.degree = power, 2 - power

    def row_loss(self, amount: pl.Expr, estimate: pl.Expr) -> pl.Expr:
        if self.power == 1:
            return _log_ratio(amount, estimate) - amount + estimate
        ratio = amount / (estimate + TINY)
        if self.power == 2:
            return ratio - 1 - (ratio + TINY).log()
        degree = self.degree
        return estimate**degree * (degree * (ratio - 1) + 1 - ratio**degree) / (degree * (1 - degree))

    def bounds(self, cut: Cut, node: Sums) -> list[pl.Expr]:
        # The deviance is at most a multiple of the squared error, and that multiple is largest at the lowest amount.
        lowest, mean, squared = col("node_lowest"), col("node_mean"), SquaredError()
        at_edges = pl.max_horizontal(squared.gain(cut.left, cut.right, node), squared.gain_without(cut.bin, cut, node))
        by_squares = (
            cauchy_schwarz(cut, node, at_edges, cut.scatter) * self.row_loss(lowest, mean) / (mean - lowest) ** 2
        )
        # The parts of the bin that can go right lie in a hexagon, and a convex gain peaks at one of its corners.
        weight, (amount,) = cut.bin.weight, cut.bin.sums
        stray = pl.min_horizontal((cut.scatter * weight).sqrt() / 2, amount)
        shift, none = weight * stray / (amount + TINY), pl.lit(0.0)
        corners = [(none, stray), (weight - shift, amount), (weight, amount - stray), (shift, none)]
        gains = (self.gain_without(Sums(moved, [part]), cut, node).fill_nan(math.inf) for moved, part in corners)
        is_inner = (cut.left.weight > weight) & (cut.right.weight > 0)
        return [by_squares, pl.when(is_inner).then(pl.max_horizontal(gains)).otherwise(math.inf)]


def criterion_for(name: Name, power: float | None = None) -> Criterion:
    """The gain ratio has entropy's gain. The scan divides that by the split information."""
    if name in ("poisson", "gamma", "tweedie"):
        return Tweedie(power or 1.0)
    criteria = {
        "gini": Gini,
        "entropy": Entropy,
        "gain_ratio": Entropy,
        "twoing": Twoing,
        "squared_error": SquaredError,
    }
    return criteria[name]()  # type: ignore[abstract]


def split_information(branch: pl.Expr, node: pl.Expr) -> pl.Expr:
    """What a branch of this weight adds to the entropy of the branches' sizes, in bits."""
    return -_log_ratio(branch, node) / node / math.log(2)


def cauchy_schwarz(cut: Cut, node: Sums, edge_gain: pl.Expr, scatter: pl.Expr) -> pl.Expr:
    """The bound for a gain that is a squared distance, given the bin's summed squared error.

    Inside the bin, the left sum strays from the straight line between the edges by at most sqrt(scatter * p * q), with
    p and q the bin's shares on each side. The denominator of the gain is at least as large as on that line.
    """
    left, right, inside = cut.left.weight, cut.right.weight, cut.bin.weight
    balance = (left * right).sqrt() + ((left - inside) * (right + inside)).sqrt()
    stray = inside * scatter.abs() * node.weight / (balance**2 + inside**2)
    return (edge_gain.abs().sqrt() + stray.sqrt()) ** 2


def total(terms: Iterable[pl.Expr]) -> pl.Expr:
    """Added in a fixed order. That of `sum_horizontal` depends on the threads, and so would its last digit."""
    first, *others = terms
    half = len(others) // 2
    return total([first, *others[:half]]) + total(others[half:]) if others else first


def _log_ratio(count: pl.Expr, whole: pl.Expr) -> pl.Expr:
    return count * (count / (whole + TINY) + TINY).log()


def _x_log_x(count: pl.Expr) -> pl.Expr:
    return count * (count + TINY).log()
