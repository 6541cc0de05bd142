"""Splits that policy dictates.

Each row's leaf in the starting tree is encoded as one more nominal feature, which is never searched. A dictated split
is then a split on that feature, so it needs no thresholds of its own, and validation trees take it as given.
"""

from dataclasses import dataclass

from pltree.learn.encode.layout import Layout
from pltree.learn.lineage import Lineage
from pltree.learn.search.splits import BinSplit, Members
from pltree.learn.steer.monotone import direction
from pltree.tree.model import Model


@dataclass(frozen=True)
class Dictation:
    """Its methods deal in the nodes of a level whose split is dictated, each with the id of its node in the `tree`."""

    tree: Model | None
    layout: Layout  # whose last feature is the position of a row's leaf among the tree's
    rising: int  # as for `Layout.of`

    @property
    def is_given(self) -> bool:
        return self.tree is not None

    def at_roots(self, trees: int) -> dict[int, int]:
        return dict.fromkeys(range(trees), self.tree.root.id) if self.tree else {}

    def below(self, dictated: dict[int, int], lineage: Lineage) -> dict[int, int]:
        if not (dictated and self.tree):
            return {}
        nodes = self.tree.node
        ids = {
            at: nodes[dictated[parent]].children[branch]
            for at, (parent, branch) in enumerate(zip(lineage.parents, lineage.branches, strict=True))
            if parent in dictated
        }
        return {at: node for at, node in ids.items() if nodes[node].split}

    def splits(self, dictated: dict[int, int]) -> list[BinSplit]:
        assert self.tree
        tree, feature, splits = self.tree, len(self.layout.features) - 1, []
        first_bin = self.layout.features[feature].first + 1
        for number, node in ((number, tree.node[own]) for number, own in dictated.items()):
            spans = enumerate(tree.leaf_spans[child] for child in node.children)
            members = Members(
                [first_bin + leaf for leaf in tree.leaf_spans[node.id]],
                [branch for branch, span in spans for _ in span],
            )
            split = BinSplit(number, feature, 0.0, 0.0, 1.0, 0, 0, 0, members=members, branches=len(node.children))
            splits.append(split._replace(direction=direction(tree, node) * self.rising))
        return splits
