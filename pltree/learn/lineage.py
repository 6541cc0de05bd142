"""What the nodes of a level have from above."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TypeVar

import polars as pl

from pltree.learn.search.splits import BinSplit

Value = TypeVar("Value")


@dataclass(frozen=True)
class Children:
    """How the children of some splits are numbered.

    Where all splits have two branches, all left children come first. Two filters then keep the rows in order of node.
    """

    branches: list[int]  # of each split
    firsts: Sequence[int]  # each split's first child
    step: int  # from a child to its next sibling

    @classmethod
    def of(cls, splits: Sequence[BinSplit]) -> "Children":
        branches = [split.branches for split in splits]
        if max(branches) == 2:
            return cls(branches, range(len(splits)), len(splits))
        return cls(branches, list(accumulate(branches[:-1], initial=0)), 1)

    @property
    def count(self) -> int:
        return self.firsts[-1] + (self.branches[-1] - 1) * self.step + 1

    @property
    def are_pairs(self) -> bool:
        return self.count == 2 * self.step

    def inherit(self, values: list[Value]) -> list[Value]:
        """For each child, the value of its split."""
        if self.are_pairs:
            return values * 2
        return [value for value, count in zip(values, self.branches, strict=True) for _ in range(count)]


@dataclass(frozen=True)
class Lineage:
    """Each list has an item for each node."""

    trees: list[int]  # 0 is the one to keep, and the others are for validation
    parents: list[int]  # their numbers in the level above
    branches: list[int]
    siblings: Sequence[int | None]  # the other child of a split in two
    merits: list[float]  # of the split that made it
    unpaid: list[int]  # how many splits in a row above it did not cover their charge
    weakest: list[float]  # the least gain on its path, as a total
    bounds: list[tuple[float, float]]  # on its mean, which monotone features set

    def __len__(self) -> int:
        return len(self.trees)

    @classmethod
    def of_roots(cls, count: int) -> "Lineage":
        zeros, endless, unbounded = [0] * count, [math.inf] * count, [(-math.inf, math.inf)] * count
        return cls(list(range(count)), zeros, zeros, [None] * count, endless, zeros, endless, unbounded)

    def repeated(self, times: int) -> "Lineage":
        return Lineage(*(list(column) * times for column in vars(self).values()))

    def below(self, splits: Sequence[BinSplit], children: Children, units: list[float], means: pl.Series) -> "Lineage":
        """Of the splits' children. `units` are from this level's totals, and `means` from the children's."""
        inherit, step, nodes = children.inherit, children.step, [split.node for split in splits]
        if children.are_pairs:
            branches, siblings = [0] * step + [1] * step, list[int | None]([*range(step, 2 * step), *range(step)])
        else:
            branches = [branch for count in children.branches for branch in range(count)]
            of_children = enumerate(zip(branches, inherit(children.branches), strict=True))
            siblings = [child + 1 - 2 * branch if count == 2 else None for child, (branch, count) in of_children]

        bounds = inherit([self.bounds[node] for node in nodes])
        for split, first in zip(splits, children.firsts, strict=True):
            if split.direction and split.branches == 2:  # the two sides may not cross the middle between their means
                low, high = bounds[first]
                middle = min(max((means[first] + means[first + step]) / 2, low), high)
                bounds[first], bounds[first + step] = [(low, middle), (middle, high)][:: split.direction]
        return Lineage(
            trees=inherit([self.trees[node] for node in nodes]),
            parents=inherit(nodes),
            branches=branches,
            siblings=siblings,
            merits=inherit([split.merit for split in splits]),
            unpaid=inherit([self.unpaid[split.node] + 1 if split.merit < 0 else 0 for split in splits]),
            weakest=inherit([min(self.weakest[split.node], split.gain * units[split.node]) for split in splits]),
            bounds=bounds,
        )
