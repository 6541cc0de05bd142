"""Pruning against a search over every subtree."""

import math
import random
from dataclasses import replace
from itertools import product

import pytest
from tables import mixed_table

import pltree
from pltree.tree.model import PERCENTILES
from pltree.tree.pruning import best_splits


def subtrees(model, node):
    """The (leaves, loss) of every way to prune below a node."""
    found = [] if is_chosen(model, node) else [(1, model.loss(node))]
    if node.children:
        for parts in product(*(subtrees(model, model.node[child]) for child in node.children)):
            found.append((sum(leaves for leaves, _ in parts), sum(loss for _, loss in parts)))
    return found


def is_chosen(model, node):
    return bool(node.split and (node.origin or any(is_chosen(model, model.node[child]) for child in node.children)))


def with_nodes(tree, change, **fields):
    return pltree.Tree(replace(tree.model, nodes=tuple(map(change, tree.model.nodes)), **fields))


def loss(tree):
    return math.fsum(map(tree.model.loss, tree.model.leaves))


@pytest.fixture(scope="module", params=[("cart", 4, None), ("id3", 3, None), ("cart", 4, "edited")])
def tree(request):
    algorithm, depth, origin = request.param
    tree = pltree.fit(mixed_table(200), "kind", features=["x", "size", "count"], algorithm=algorithm, max_depth=depth)
    chosen = tree.model.parent[tree.model.leaves[-1].id], tree.model.leaves[0].id
    return with_nodes(tree, lambda node: replace(node, origin=origin) if node.id in chosen else node)


def test_max_leaves_keeps_the_best_subtree(tree):
    every = subtrees(tree.model, tree.model.root)
    for most in range(min(every)[0], tree.n_leaves + 1):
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
    assert all(tree.model.node[node.id].rows == node.rows for node in tree.prune(max_leaves=6).model.nodes)


def test_a_limit_is_required(tree):
    with pytest.raises(pltree.PltreeError, match="ccp_alpha or max_leaves"):
        tree.prune()


def test_a_chosen_split_outlasts_any_price_and_too_few_leaves_are_refused():
    tree = pltree.fit(mixed_table(200), "kind", features=["x"], algorithm="cart", max_depth=2)
    chosen = tree.model.parent[tree.model.leaves[-1].id]
    tree = with_nodes(tree, lambda node: replace(node, origin="dictated") if node.id == chosen else node)
    assert [node.id for node in tree.prune(ccp_alpha=math.inf).model.nodes if node.split] == [0, chosen]
    with pytest.raises(pltree.PltreeError, match=r"max_leaves to 3.*collapse"):
        tree.prune(max_leaves=2)


def test_quantiles_stay_and_the_values_of_features_no_longer_used_go():
    tree = pltree.fit(mixed_table(200), "x", features=["count"], algorithm="cart", max_depth=2)
    tree = with_nodes(
        tree,
        lambda node: replace(node, quantiles=(float(node.id),)),
        target=replace(tree.model.target, quantiles=(0.5,)),
        features=(replace(tree.model.features[0], percentiles=PERCENTILES),),
    )
    smaller = tree.prune(max_leaves=2).model
    assert [node.quantiles for node in smaller.nodes] == [(node.id,) for node in smaller.nodes]
    assert smaller.features[0].percentiles == PERCENTILES
    assert tree.prune(max_leaves=1).model.features[0].percentiles == ()


def largest_drops(parents, drops, added):
    """The plain knapsack: the largest drop for each number of added leaves."""
    tables = [{size: drop} if size else {} for size, drop in zip(added, drops, strict=True)]
    for node in reversed(range(len(parents))):
        tables[node][0] = 0
        if (parent := parents[node]) is not None:
            pairs = product(tables[parent].items(), tables[node].items())
            tables[parent] = dict(sorted((n + m, first + second) for (n, first), (m, second) in pairs))
    return tables[0]


@pytest.mark.parametrize(
    "draw", [lambda rng: rng.randint(-1, 3), lambda rng: rng.gauss(0.3, 1) ** 3], ids=["ties", "any"]
)
def test_the_knapsack_is_exact_with_negative_drops_and_wide_splits(draw):
    for rng in map(random.Random, range(60)):
        parents, added = [None], [0]
        for _ in range(rng.randint(0, 40)):
            node = rng.choice([node for node, size in enumerate(added) if not size])
            added[node] = rng.choice([1, 1, 1, 2, 5])
            parents += [node] * (added[node] + 1)
            added += [0] * (added[node] + 1)
        drops = [draw(rng) for _ in parents]
        table = largest_drops(parents, drops, added)
        for most in range(1, sum(added) + 3):
            kept = best_splits(parents, drops, added, most)
            assert all(added[node] and parents[node] in {None, *kept} for node in kept)
            assert sum(added[node] for node in kept) < most
            assert sum(drops[node] for node in kept) == pytest.approx(max(table[n] for n in table if n < most))
