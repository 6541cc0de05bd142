"""Pruning against a search over every subtree."""

import math
from itertools import product

import pytest
from tables import mixed_table

import pltree


def subtrees(model, node):
    """The (leaves, loss) of every way to prune below a node."""
    found = [(1, model.loss(node))]
    if node.children:
        for parts in product(*(subtrees(model, model.node[child]) for child in node.children)):
            found.append((sum(leaves for leaves, _ in parts), sum(loss for _, loss in parts)))
    return found


def loss(tree):
    return math.fsum(map(tree.model.loss, tree.model.leaves))


@pytest.fixture(scope="module", params=[("cart", 4), ("id3", 3)])
def tree(request):
    algorithm, depth = request.param
    return pltree.fit(mixed_table(200), "kind", features=["x", "size", "count"], algorithm=algorithm, max_depth=depth)


def test_max_leaves_keeps_the_best_subtree(tree):
    every = subtrees(tree.model, tree.model.root)
    for most in range(1, tree.n_leaves + 1):
        pruned = tree.prune(max_leaves=most)
        assert pruned.n_leaves <= most
        assert loss(pruned) == pytest.approx(min(loss for leaves, loss in every if leaves <= most))


def test_each_step_of_the_path_has_the_lowest_cost(tree):
    every = subtrees(tree.model, tree.model.root)
    for alpha, leaves, impurity in tree.pruning_path().iter_rows():
        pruned = tree.prune(ccp_alpha=alpha)
        assert (pruned.n_leaves, loss(pruned)) == (leaves, pytest.approx(impurity))
        assert impurity + alpha * leaves == pytest.approx(min(loss + alpha * n for n, loss in every))


def test_node_ids_are_kept(tree):
    assert all(tree.model.node[node.id].rows == node.rows for node in tree.prune(max_leaves=4).model.nodes)


def test_a_limit_is_required(tree):
    with pytest.raises(pltree.PltreeError, match="ccp_alpha or max_leaves"):
        tree.prune()
