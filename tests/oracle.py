"""A brute-force check of a grown tree. It lists every split of every node, and shares no code with the learner."""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
import polars as pl

from pltree.tree.model import ThresholdSplit

SLACK = 1e-9  # of a node's impurity, by which two ways to compute a gain may differ
TIED = 1e-13  # and within which two gains are surely a tie


class Option(NamedTuple):
    feature: str
    branches: np.ndarray  # of each of the node's rows
    gain: float
    merit: float


def bits(shares):
    return -sum(share * math.log2(share) for share in shares if share > 0)


def plain_values(column):
    """With None for NaN, and integers for times."""
    column = column.to_physical() if column.dtype.is_temporal() else column
    return [None if value != value else value for value in column]


def branch_of(split, value):
    if value is None:
        return split.missing
    if isinstance(split, ThresholdSplit):
        return sum(value > cut for cut in split.cuts)
    return next((branch for branch, group in enumerate(split.groups) if value in group), split.other)


def same_partition(first, second):
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))


@dataclass
class Oracle:
    """It takes the options of `fit`, with no presets but C4.5's corrections."""

    data: pl.DataFrame
    target: str
    criterion: str
    algorithm: str = "cart"
    multiway: bool = False
    weight: str | None = None
    class_weight: dict | None = None
    exposure: str | None = None
    max_depth: int | None = None
    min_samples_leaf: int = 1
    min_gain: float = 0.0
    prune: str = "none"

    def __post_init__(self):
        data, labels = self.data, self.data[self.target].to_list()
        self.columns = {
            c.name: plain_values(c) for c in data if c.name not in (self.target, self.weight, self.exposure)
        }
        self.w = data[self.weight].to_numpy().astype(float) if self.weight else np.ones(data.height)
        self.w = self.w * [(self.class_weight or {}).get(label, 1.0) for label in labels]
        self.is_regression = self.criterion in ("squared_error", "poisson")
        self.y = np.array(labels, float) if self.is_regression else np.unique(labels, return_inverse=True)[1]
        if self.exposure:
            self.y, self.w = self.y / data[self.exposure].to_numpy(), self.w * data[self.exposure].to_numpy()
        self.is_c45 = self.algorithm == "c45"
        self.multiway = self.multiway or self.is_c45

    def shares(self, rows):
        return np.bincount(self.y[rows], self.w[rows], self.y.max() + 1) / self.w[rows].sum()

    def impurity(self, rows):
        if not self.is_regression:
            shares = self.shares(rows)
            return 1 - shares @ shares if self.criterion in ("gini", "twoing") else bits(shares)
        y, w = self.y[rows], self.w[rows] / self.w[rows].sum()
        if self.criterion == "squared_error":
            steps = y - y[0]
            return w @ (steps - w @ steps) ** 2
        return w[y > 0] @ (y[y > 0] * np.log(y[y > 0] / (w @ y)))

    def gain(self, rows, branches, impurity):
        """And the split information."""
        parts = [rows[branches == branch] for branch in range(branches.max() + 1)]
        sizes = [self.w[part].sum() / self.w[rows].sum() for part in parts]
        if self.criterion == "twoing":
            return math.prod(sizes) / 4 * abs(self.shares(parts[0]) - self.shares(parts[1])).sum() ** 2, bits(sizes)
        return impurity - sum(size * self.impurity(part) for size, part in zip(sizes, parts, strict=True)), bits(sizes)

    def is_ordered(self, name):
        dtype = self.data[name].dtype
        return dtype.is_numeric() or dtype.is_temporal() or (dtype == pl.Enum and not self.multiway)

    def partitions(self, name, rows):
        """Those of thresholds come in the order in which they win ties."""
        values, dtype = [self.columns[name][row] for row in rows], self.data[name].dtype
        seen = sorted(set(values) - {None}, key=dtype.categories.to_list().index if dtype == pl.Enum else None)
        rank = {value: at for at, value in enumerate([*seen, None])}
        ranks = np.array([rank[value] for value in values])
        present, missing = sorted(set(ranks)), ranks == len(seen)
        if self.is_ordered(name):
            for last in range(len(seen)):
                yield from [(ranks > last) & ~missing, ranks > last] if missing.any() else [ranks > last]
        elif not self.multiway:
            for size in range(1, len(present)):
                yield from (np.isin(ranks, right) for right in combinations(present[1:], size))
        elif large := [at for at in present if (ranks == at).sum() >= self.min_samples_leaf]:
            # Values too small for a branch join the heaviest. The first wins a tie, and missing values come first.
            large = sorted(large, key=lambda at: at < len(seen))
            heaviest = max(large, key=lambda at: self.w[rows][ranks == at].sum())
            yield np.array([large.index(at if at in large else heaviest) for at in ranks])

    def allows(self, name, branches):
        sizes = np.bincount(branches)
        if len(sizes) < 2 or not sizes.all():
            return False
        if not self.is_c45:
            return sizes.min() >= self.min_samples_leaf
        least = min(max(len(branches) / (10 * (self.y.max() + 1)), 2), 25) if self.is_ordered(name) else 2
        return (sizes >= least).sum() >= 2

    def options(self, rows):
        impurity, found = self.impurity(rows), []
        for name in self.columns:
            allowed = [b for part in self.partitions(name, rows) if self.allows(name, b := part.astype(int))]
            found += [(name, branches, *self.gain(rows, branches, impurity)) for branches in allowed]
        if self.is_c45:
            return self.quinlans(found, rows, impurity)
        is_ratio = self.criterion == "gain_ratio"
        rated = ((name, branches, gain / info if is_ratio else gain) for name, branches, gain, info in found)
        return [Option(*own, own[-1]) for own in rated if own[-1] >= self.min_gain - TIED or not self.min_gain]

    def quinlans(self, found, rows, impurity):
        """Each feature's split of the highest gain, less the bits that name its threshold, if that is above average."""
        best = []
        for name, values in self.columns.items():
            if own := [option for option in found if option[0] == name]:
                enough = max(gain for _, _, gain, _ in own) - TIED * impurity
                _, branches, gain, info = next(option for option in own if option[2] >= enough)
                known = np.array([values[row] is not None for row in rows])
                thresholds = len({option[1][known].sum() for option in own})
                best.append((name, branches, gain, info, gain - math.log2(thresholds) / len(rows)))
        best = [option for option in best if option[-1] > SLACK * impurity]
        average = sum(option[-1] for option in best) / max(len(best), 1) - TIED * impurity
        return [Option(name, b, net / info, net / info * (net >= average)) for name, b, _, info, net in best]

    def check(self, model, node=None, rows=None, slack=0.0):
        """Every node holds the right rows, and has the first of its best splits. `slack` is for every gain."""
        node, rows = (model.root, np.arange(self.data.height)) if node is None else (node, rows)
        impurity = self.impurity(rows)
        near = SLACK * abs(impurity) + slack + 1e-15
        assert node.rows == len(rows), (node, len(rows))
        assert abs(node.impurity - impurity) <= near, (node, impurity)
        is_open = model.depths[node.id] != self.max_depth and len(set(self.y[rows])) > 1
        options = self.options(rows) if is_open else []
        assert bool(node.split) == bool(options), (node, options[:1])
        if not options:
            return

        values = [self.columns[node.split.feature][row] for row in rows]
        branches = np.array([branch_of(node.split, value) for value in values])
        own = (at for at, option in enumerate(options) if option.feature == node.split.feature)
        at = next((at for at in own if same_partition(options[at].branches, branches)), None)
        assert at is not None, f"{node} is not allowed"
        best = max(options, key=lambda option: option.merit)
        assert options[at].merit >= best.merit - near, (node, best)
        assert abs(node.gain - options[at].gain) <= near, (node, options[at])
        assert node.missing_rows == values.count(None), node
        earlier = [o for o in options[:at] if o.feature != node.split.feature or self.is_ordered(o.feature)]
        assert slack or all(option.merit < best.merit - TIED * impurity for option in earlier), f"{node} lost a tie"
        for branch, child in enumerate(node.children):
            self.check(model, model.node[child], rows[branches == branch], slack)
