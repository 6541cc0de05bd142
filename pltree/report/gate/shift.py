"""The tests on where rows land: the shares of the leaves, and the shares of each split's branches."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from pltree.report.formats import percent
from pltree.report.gate.chance import angle_between, differ, exceeds, highest
from pltree.report.gate.verdict import Problem
from pltree.report.wording import ROOM, Wording
from pltree.tree.conditions import step_to
from pltree.tree.model import Model, Node

# The tolerances, as angles.
LEAVES = 0.25  # about a population stability index of 0.25, the usual mark of a major shift
BRANCHES = 0.3  # from 50% to 78%, or from 9% to none

LEAST_MOVED = 0.01  # of the batch, for one feature's splits to matter
FEWEST_ROWS = 40  # in a node, for its branches to be told apart


@dataclass(frozen=True)
class Shift:
    model: Model
    leaf_rows: Mapping[int, int]  # of the batch
    free: Collection[str]  # features whose splits may send the batch any way
    tolerance: float
    by_weight: bool = False  # whether to expect the shares of training's weight, and not those of its rows

    def problems(self) -> list[Problem]:
        """The features whose splits go another way, or else a shift that only shows over the whole tree."""
        return list(self._by_feature()) or list(self._overall())

    def _by_feature(self) -> Iterator[Problem]:
        tested = [node for node in self._large_nodes if node.split and node.split.feature not in self.free]
        branches = sum(len(node.children) for node in tested)
        found: dict[str, list[tuple[float, int]]] = defaultdict(list)
        for node in tested:
            assert node.split
            rows = self._rows[node.id]
            excesses = [
                (self._rows[child] - rows * self._share(child), child)
                for child in node.children
                if exceeds(
                    self._rows[child], rows, highest(self._share(child), node.rows, BRANCHES * self.tolerance), branches
                )
            ]
            found[node.split.feature] += excesses
        for feature, excesses in found.items():
            if sum(moved for moved, _ in excesses) >= LEAST_MOVED * self.tolerance * self._rows[self.model.root.id]:
                yield self._branch_problem(feature, max(excesses)[1])

    def _branch_problem(self, feature: str, child: int) -> Problem:
        parent = self.model.parent[child]
        share, expected = self._rows[child] / self._rows[parent], self._share(child)
        test = Wording(self.model, room=ROOM).condition(step_to(self.model, child).branch)
        rows = "the rows" if parent == self.model.root.id else f"the rows at node {parent}"
        message = f"{feature!r}: {percent(share)} of {rows} have {test}, against {percent(expected)} in training."
        return Problem("shift", feature, share, expected, message)

    def _overall(self) -> Iterator[Problem]:
        root = self.model.root
        expected = {root.id: 1.0}  # then of each tip of the large nodes
        for node in self._large_nodes:
            assert node.split
            share, rows = expected.pop(node.id), self._rows[node.id]
            as_found = node.split.feature in self.free
            expected |= {
                child: share * (self._rows[child] / rows if as_found else self._share(child)) for child in node.children
            }
        batch, training = [self._rows[tip] for tip in expected], [share * root.rows for share in expected.values()]
        if angle_between(batch, training) > LEAVES * self.tolerance and differ(batch, training):
            shares = {tip: self._rows[tip] / self._rows[root.id] for tip in expected}
            moved = sum(max(shares[tip] - expected[tip], 0) for tip in expected)
            tip = max(expected, key=lambda tip: abs(shares[tip] - expected[tip]))
            rule = Wording(self.model, room=ROOM).rule(step_to(self.model, tip).path.values())
            message = (
                f"The leaves' shares have moved by {percent(moved)} of the rows. Most of all, {percent(shares[tip])} "
                f"have {rule}, against {percent(expected[tip])} in training."
            )
            yield Problem("shift", None, shares[tip], expected[tip], message)

    def _share(self, child: int) -> float:
        """Of its parent, in training."""
        node, parent = self.model.node[child], self.model.node[self.model.parent[child]]
        return node.weight / parent.weight if self.by_weight else node.rows / parent.rows

    @cached_property
    def _rows(self) -> dict[int, int]:
        """The batch's rows in every node."""
        rows: dict[int, int] = {}
        for node in reversed(self.model.nodes):
            rows[node.id] = (
                sum(rows[child] for child in node.children) if node.split else self.leaf_rows.get(node.id, 0)
            )
        return rows

    @cached_property
    def _large_nodes(self) -> list[Node]:
        """The nodes that split enough rows, in training and in the batch, to be judged. Parents come first."""
        return [node for node in self.model.nodes if node.split and min(node.rows, self._rows[node.id]) >= FEWEST_ROWS]
