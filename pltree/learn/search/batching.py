"""How much of a level is searched at once: what suits the cache, keeps all threads busy and fits in memory."""

from collections.abc import Container, Sequence

from pltree.learn.plan import Plan
from pltree.learn.queries import stretches
from pltree.learn.search.batch import Batch
from pltree.learn.threads import threads

_WORTH_THREADS = 300_000  # cells


def batches(nodes: list[int], rows: Sequence[int], dense: Container[int], plan: Plan) -> list[list[int]]:
    """Rising nodes, which either all have a `dense` count matrix or all lack one. `rows` covers the whole level."""
    groups = [node for node in nodes if node in dense], [node for node in nodes if node not in dense]
    costs = [_node_costs([rows[node] for node in group], plan) for group in groups]
    total, size = sum(map(sum, costs)), float(plan.budget.batch_cells)
    if total > _WORTH_THREADS:  # as many for each thread
        size = total / (-(-total // (size * threads())) * threads()) + 1
    most_nodes = max(2**31 // plan.node_cells, 1)  # so that their cells are numbered in 32 bits
    parts = [
        group[part.start : part.stop]
        for group, cost in zip(groups, costs, strict=True)
        for part in stretches(cost, size)
    ]
    return [part[start : start + most_nodes] for part in parts for start in range(0, len(part), most_nodes)]


def _node_costs(rows: list[int], plan: Plan) -> list[float]:
    """Such that a batch's usual cells suit the cache, and its worst fit in memory."""
    per_row, most = map(sum, plan.usual_costs)
    costs = [min(size * per_row, most) for size in rows]
    if plan.worst_costs == plan.usual_costs:
        return costs
    per_row, most = (sum(own) * plan.budget.batch_cells / plan.budget.most_cells for own in plan.worst_costs)
    return [max(cost, min(size * per_row, most)) for cost, size in zip(costs, rows, strict=True)]


def feature_shares(batch: Batch) -> list[range]:
    """All features at once, unless a single node's matrix is too large."""
    if batch.nodes.height > 1:
        return [range(batch.plan.features)]
    rows = batch.nodes["rows"][0]
    costs = [min(per_row * rows, most) for per_row, most in zip(*batch.plan.worst_costs, strict=True)]
    return stretches(costs, batch.plan.budget.most_cells)
