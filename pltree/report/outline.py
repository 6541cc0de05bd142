"""The top of a tree, as much of it as a page or a picture can hold."""

from dataclasses import dataclass
from functools import cached_property

from pltree.errors import PltreeError
from pltree.report.formats import count
from pltree.tree.conditions import Step, steps_below
from pltree.tree.model import Model, Node


@dataclass(frozen=True)
class Outline:
    model: Model
    depth: int
    hidden_branches: frozenset[int] = frozenset()  # children of a root that has too many

    @cached_property
    def steps(self) -> list[Step]:
        """The nodes on show, depth first."""
        steps, stack = [], [Step(self.model.root, None, {})]
        while stack:
            steps.append(step := stack.pop())
            if shown := set(self.children(step.node)):
                stack.extend(reversed([below for below in steps_below(self.model, step) if below.node.id in shown]))
        return steps

    def children(self, node: Node) -> list[int]:
        if self.model.depths[node.id] >= self.depth:
            return []
        return [child for child in node.children if child not in self.hidden_branches]

    def hidden_leaves(self, node: Node) -> int:
        """How many leaves a node stands for, if the outline ends there and the tree does not."""
        return self._leaves_below[node.id] if node.split and not self.children(node) else 0

    def ending(self, node: Node) -> str:
        """A leaf's id, or how many leaves a cut hides, and whether a person made the node what it is."""
        hidden = self.hidden_leaves(node)
        place = f"… {count(hidden, 'leaf', 'leaves')}" if hidden else "" if node.split else f"leaf {node.id}"
        return ", ".join(filter(None, [place, origin_text(node)]))

    @property
    def note(self) -> str | None:
        """What was left out, if anything."""
        model = self.model
        if len(self.steps) == len(model.nodes):
            return None
        if self.hidden_branches:
            branches = len(model.root.children)
            cut = f"Cut to the {branches - len(self.hidden_branches):,} largest of the root's {branches:,} branches"
        else:
            cut = f"Cut at depth {self.depth:,} of {max(model.depths.values()):,}"
        return f"{cut}; the whole tree has {count(len(model.leaves), 'leaf', 'leaves')}."

    @cached_property
    def _leaves_below(self) -> dict[int, int]:
        below: dict[int, int] = {}
        for node in reversed(self.model.nodes):
            below[node.id] = sum(below[child] for child in node.children) or 1
        return below


def origin_text(node: Node) -> str:
    return "" if node.origin is None else f"{node.origin} split below" if node.split else node.origin


def outline(model: Model, max_depth: int | None = None, *, most_tips: int | None = None) -> Outline:
    """The deepest outline within both limits. A tip is a node with no child on show."""
    if max_depth is not None and (not isinstance(max_depth, int) or max_depth < 0):
        raise PltreeError(f"max_depth={max_depth!r} is not a depth. Give a whole number from 0 up, or None.")
    depth, tips, level = 0, 1, [model.root]
    while depth != max_depth and (parents := [node for node in level if node.children]):
        level = [model.node[child] for node in parents for child in node.children]
        tips += len(level) - len(parents)
        if most_tips is not None and tips > most_tips:
            if depth > 0:
                break
            smallest = sorted(level, key=lambda node: -node.rows)[most_tips:]
            return Outline(model, 1, frozenset(node.id for node in smallest))
        depth += 1
    return Outline(model, depth)
