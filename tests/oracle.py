"""A brute-force check of a grown tree. It lists every split of every node, and shares no code with the learner."""

import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import polars as pl

from pltree.tree.model import ThresholdSplit

SLACK = 1e-9  # of a node's impurity, by which two ways to compute a gain may differ
TIED = 1e-13  # and within which two gains are surely a tie
POWERS = {"squared_error": 0, "poisson": 1, "tweedie": 1.5, "gamma": 2}


def bits(counts):
    shares = counts / counts.sum(-1, keepdims=True)
    return -(shares * np.log2(np.where(shares > 0, shares, 1))).sum(-1)


def deviance(y, mean, power):
    """Halved, but for the squared error."""
    if power == 0:
        return (y - mean) ** 2
    if power == 1:
        return y * np.log(np.where(y > 0, y, mean) / mean) - y + mean
    if power == 2:
        return y / mean - np.log(y / mean) - 1
    first, second = 1 - power, 2 - power
    return y**second / (first * second) - y * mean**first / first + mean**second / second


def same_partition(first, second):
    return len(np.unique(first * 10**6 + second)) == len(np.unique(first)) == len(np.unique(second))


class Column:
    """Its `values` in order, with integers for times, and each row's rank among them. Missing values rank last."""

    def __init__(self, column):
        plain = column.to_physical() if column.dtype.is_temporal() else column
        cells = [None if value != value else value for value in plain.to_list()]
        key = column.dtype.categories.to_list().index if column.dtype == pl.Enum else None
        self.dtype, self.values = column.dtype, sorted(set(cells) - {None}, key=key)
        rank = {value: at for at, value in enumerate([*self.values, None])}
        self.ranks, self.gap = np.array([rank[value] for value in cells]), len(self.values)

    def branches(self, split, rows):
        if isinstance(split, ThresholdSplit):
            starts = [bisect_right(self.values, cut) for cut in split.cuts]
            of_values = np.searchsorted(starts, np.arange(self.gap), "right")
        else:
            listed = {value: branch for branch, group in enumerate(split.groups) for value in group}
            of_values = [listed.get(value, split.other) for value in self.values]
        return np.append(of_values, split.missing).astype(int)[self.ranks[rows]]


@dataclass
class Splits:
    """All those of one feature in one node. Thresholds come in the order in which they win ties."""

    branches: Callable  # from the number of a split to the branch of each row
    sizes: np.ndarray  # the rows of each split and branch
    gain: np.ndarray
    information: np.ndarray
    score: np.ndarray  # -inf where a split is not allowed


@dataclass
class Oracle:
    """It takes the options of `fit`, with no presets but C4.5's corrections."""

    data: pl.DataFrame
    target: str
    criterion: str
    algorithm: str = "cart"
    power: float | None = None
    multiway: bool = False
    weight: str | None = None
    class_weight: dict | None = None
    exposure: str | None = None
    monotone: dict = field(default_factory=dict)
    max_depth: int | None = None
    min_samples_leaf: int = 1
    min_gain: float = 0.0
    prune: str = "none"

    def __post_init__(self):
        data, labels = self.data, self.data[self.target].to_list()
        features = (c for c in data if c.name not in (self.target, self.weight, self.exposure) and c.n_unique() > 1)
        self.columns = {column.name: Column(column) for column in features}
        self.w = data[self.weight].to_numpy().astype(float) if self.weight else np.ones(data.height)
        self.w = self.w * [(self.class_weight or {}).get(label, 1.0) for label in labels]
        self.power, self.is_regression = self.power or POWERS.get(self.criterion), self.criterion in POWERS
        self.y = np.array(labels, float) if self.is_regression else np.unique(labels, return_inverse=True)[1]
        if self.exposure:
            self.y, self.w = self.y / data[self.exposure].to_numpy(), self.w * data[self.exposure].to_numpy()
        self.is_c45 = self.algorithm == "c45"
        self.multiway = self.multiway or self.is_c45

    def outcomes(self, rows):
        """A column for each class, or one for the amount."""
        y = self.y[rows, None]
        return y == np.arange(self.y.max() + 1) if not self.is_regression else y if self.power else y - y[0]

    def of_classes(self, shares):
        return 1 - (shares**2).sum(-1) if self.criterion in ("gini", "twoing") else bits(shares)

    def impurity(self, rows):
        y, w = self.outcomes(rows), self.w[rows] / self.w[rows].sum()
        if (y == y[0]).all():
            return 0.0
        return w @ deviance(y, w @ y, self.power)[:, 0] if self.is_regression else self.of_classes(w @ y)

    def is_ordered(self, name):
        dtype = self.columns[name].dtype
        return dtype.is_numeric() or dtype.is_temporal() or (dtype == pl.Enum and not self.multiway)

    def partitions(self, name, sums, has_gaps):
        """From the `sums` of each value, those of each split and branch, and a function that gives the branches."""
        at, known = np.arange(len(sums)), len(sums) - has_gaps
        if self.is_ordered(name):
            below, above = sums[:known].cumsum(0), np.vstack([sums[1:known][::-1].cumsum(0)[::-1], 0 * sums[:1]])
            if not has_gaps:
                return np.stack([below, above], 1), lambda split: at > split
            sides = np.stack([below + sums[-1], above[:known], below, above[:known] + sums[-1]], 1)
            return sides.reshape(-1, 2, sums.shape[1]), lambda split: np.where(at < known, at > split // 2, split % 2)
        if self.multiway:
            # Values too small for a branch join the heaviest. The first wins a tie, and missing values come first.
            large = [value for value in np.roll(at, int(has_gaps)) if sums[value, 0] >= self.min_samples_leaf] or [0]
            heaviest = max(large, key=lambda value: sums[value, 1])
            ways = np.array([[large.index(value if value in large else heaviest) for value in at]])
        else:
            ways = np.array([(0, *way) for way in product((0, 1), repeat=len(sums) - 1)])
        return np.stack([(ways == branch) @ sums for branch in range(max(ways.max(), 1) + 1)], 1), ways.__getitem__

    @np.errstate(divide="ignore", invalid="ignore")  # an empty branch, which is not allowed
    def splits(self, name, rows):
        column, w = self.columns[name], self.w[rows, None]
        seen, value = np.unique(column.ranks[rows], return_inverse=True)
        of_rows = np.hstack([np.ones_like(w), w, w * self.outcomes(rows)])
        sums = np.stack([np.bincount(value, own) for own in of_rows.T], 1).astype(np.longdouble)
        parts, way = self.partitions(name, sums, seen[-1] == column.gap)
        parts, mean = parts.astype(float), sums[:, 2:].sum(0).astype(float) / w.sum()
        sizes, shares, means = parts[..., 0], parts[..., 1] / w.sum(), parts[..., 2:] / parts[..., 1:2]
        if self.is_regression:
            gain = (shares * deviance(means, mean, self.power)[..., 0]).sum(1)
        elif self.criterion == "twoing":
            gain = shares.prod(1) / 4 * abs(means[:, 0] - means[:, 1]).sum(1) ** 2
        else:
            gain = self.of_classes(mean) - (shares * self.of_classes(means)).sum(1)
        score = gain / bits(shares) if self.criterion == "gain_ratio" and not self.is_c45 else gain

        allowed = sizes.min(1) >= self.min_samples_leaf
        if self.is_c45:
            least = min(max(len(rows) / (10 * len(mean)), 2), 25) if self.is_ordered(name) else 2
            allowed &= (sizes >= least).sum(1) >= 2
        if self.min_gain:
            allowed &= score >= self.min_gain - TIED
        if name in self.monotone:
            is_missing_or_not = np.arange(len(gain)) == len(gain) - 1
            allowed &= (self.monotone[name] * (means[:, 1, -1] - means[:, 0, -1]) >= 0) | is_missing_or_not
        score = np.where(allowed, score, -np.inf)
        return Splits(lambda split: way(split)[value].astype(int), sizes, score, bits(shares), score)

    def options(self, rows):
        found = {name: self.splits(name, rows) for name in self.columns}
        found = {name: own for name, own in found.items() if np.isfinite(own.score).any()}
        return self.quinlans(found, rows) if self.is_c45 else found

    def quinlans(self, found, rows):
        """Each feature's split of the highest gain, less the bits that name its threshold, if that is above average."""
        impurity, best = self.impurity(rows), {}
        for name, own in found.items():
            has_gaps = self.is_ordered(name) and self.columns[name].gap in self.columns[name].ranks[rows]
            thresholds = len(np.unique(np.flatnonzero(np.isfinite(own.gain)) // (1 + has_gaps)))
            at = np.argmax(own.gain >= own.gain.max() - TIED * impurity)
            if (net := own.gain[at] - math.log2(thresholds) / len(rows)) > SLACK * impurity:
                best[name] = at, net
        average = sum(net for _, net in best.values()) / max(len(best), 1) - TIED * impurity
        for name, (at, net) in best.items():
            own = found[name]
            own.gain = np.where(np.arange(len(own.gain)) == at, net / own.information[at], -np.inf)
            own.score = own.gain if net >= average else own.gain.clip(max=0)
        return {name: found[name] for name in best}

    def check(self, model, node=None, rows=None, slack=0.0):
        """Every node holds the right rows, and has the first of its best splits. `slack` is for every gain."""
        node, rows = (model.root, np.arange(self.data.height)) if node is None else (node, rows)
        impurity = self.impurity(rows)
        near = SLACK * abs(impurity) + slack + 1e-15
        assert node.rows == len(rows), (node, len(rows))
        assert abs(node.impurity - impurity) <= near, (node, impurity)
        is_open = model.depths[node.id] != self.max_depth and np.ptp(self.y[rows]) > 0
        options = self.options(rows) if is_open else {}
        best = {name: own.score.max() for name, own in options.items()}
        assert bool(node.split) == bool(options), (node, best)
        if not options:
            return

        name, most = node.split.feature, max(best.values())
        assert name in options, f"{node} is not allowed"
        column, own = self.columns[name], options[name]
        branches, ranks = column.branches(node.split, rows), column.ranks[rows]
        alike = np.flatnonzero(np.isfinite(own.score) & (own.sizes == (branches == 0).sum()).any(1))
        at = next((at for at in alike if same_partition(own.branches(at), branches)), None)
        assert at is not None, f"{node} is not allowed"
        assert own.score[at] >= most - near, (node, best)
        assert abs(node.gain - own.gain[at]) <= near, (node, own.gain[at])
        assert node.missing_rows == (ranks == column.gap).sum(), node
        earlier = [*list(best.values())[: list(best).index(name)], *own.score[: at * self.is_ordered(name)]]
        assert slack or max(earlier, default=-np.inf) < most - TIED * impurity, f"{node} lost a tie"
        if column.dtype == pl.Float64 and node.split.cuts:
            low = column.values[ranks[(branches == 0) & (ranks < column.gap)].max()]
            high = column.values[ranks[branches == 1].min()]
            assert math.isinf(high - low) or math.isclose(node.split.cuts[0], low / 2 + high / 2), (node, low, high)
        for branch, child in enumerate(node.children):
            self.check(model, model.node[child], rows[branches == branch], slack)
