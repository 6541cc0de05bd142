"""A tree as if / else-if / else chains, the shape in which expressions, Python and SQL all write it.

A node's largest branch comes last and continues its chain. So chains nest only log2(leaves) deep,
however deep the tree is, and recursion over them is safe.
"""

from collections.abc import Container
from dataclasses import dataclass

from pltree.tree.conditions import Condition, branch_condition
from pltree.tree.model import Model, Node

# Polars plans a when/then chain in quadratic time, so a long one is cut into pieces that `coalesce` joins.
LINKS_PER_PIECE = 32


@dataclass(frozen=True, slots=True)
class Link:
    """One branch of a node. The rows that meet its test, and no earlier link's, go on to `then`."""

    node: int
    test: Condition
    then: "Chain"
    meets_missing: bool  # False if a split further up has sent the feature's missing values another way


@dataclass(frozen=True, slots=True)
class Chain:
    links: tuple[Link, ...]
    otherwise: Node


def to_chain(model: Model, stop_at: Container[int] = ()) -> Chain:
    """The whole tree, or the part above the nodes in `stop_at`."""
    sizes: dict[int, int] = {}
    for node in reversed(model.nodes):
        sizes[node.id] = 1 if node.id in stop_at else sum(sizes[child] for child in node.children) or 1

    def chain(node: Node, present: frozenset[str]) -> Chain:
        links: list[Link] = []
        while (split := node.split) and node.id not in stop_at:
            below = [present if at == split.missing else present | {split.feature} for at in range(len(node.children))]
            last = max(reversed(range(len(node.children))), key=[sizes[child] for child in node.children].__getitem__)
            for at, child in enumerate(node.children):
                if at != last:
                    then = chain(model.node[child], below[at])
                    links.append(Link(node.id, branch_condition(split, at), then, split.feature not in present))
            node, present = model.node[node.children[last]], below[last]
        return Chain(tuple(links), node)

    return chain(model.root, frozenset())
