"""A tree as if / else-if / else chains, the shape in which expressions, Python and SQL all write it.

A node's largest branch comes last and continues its chain. So chains nest only log2(leaves) deep,
however deep the tree is, and recursion over them is safe.
"""

from collections.abc import Container
from dataclasses import dataclass

from pltree.tree.conditions import Condition, Step, steps_below
from pltree.tree.model import Model, Node

# Polars plans a when/then chain in quadratic time, so a long one is cut into pieces that `coalesce` joins.
LINKS_PER_PIECE = 32


@dataclass(frozen=True, slots=True)
class Link:
    """One branch of a node. The rows that meet its test, and no earlier link's, go on to `then`."""

    node: int
    test: Condition
    then: "Chain"


@dataclass(frozen=True, slots=True)
class Chain:
    links: tuple[Link, ...]
    otherwise: Node


def to_chain(model: Model, stop_at: Container[int] = ()) -> Chain:
    """The whole tree, or the part above the nodes in `stop_at`."""
    sizes: dict[int, int] = {}
    for node in reversed(model.nodes):
        sizes[node.id] = 1 if node.id in stop_at else sum(sizes[child] for child in node.children) or 1

    def chain(node: Node) -> Chain:
        links: list[Link] = []
        while node.split and node.id not in stop_at:
            last = max(reversed(node.children), key=sizes.__getitem__)
            for child, test, _ in steps_below(model, Step(node, None, {})):
                if test and child.id != last:
                    links.append(Link(node.id, test, chain(child)))
            node = model.node[last]
        return Chain(tuple(links), node)

    return chain(model.root)
