"""Which way to count, by how many rows a cell will hold. `benchmarks/counting.py` shows what each way is worth."""

from functools import partial, reduce

import polars as pl

from pltree.learn.accelerate.histograms import Histograms, dense, histogram, plus, sparse
from pltree.learn.accelerate.runs import count_by_sorting
from pltree.learn.accelerate.subtraction import by_subtraction
from pltree.learn.counts import Request, added_up, count_by_group, in_order
from pltree.learn.frontier import Frontier
from pltree.learn.plan import Plan
from pltree.learn.queries import integers
from pltree.learn.store.rows import Rows, Shard

FEW_VALUES = 30_000  # rows times features, up to which the plain group-by is as quick as anything
_WORTH_HISTOGRAMS = 30_000
_WORTH_A_BATCH = 150_000
_DENSE = 1  # values for each cell


def histograms_of(frontier: Frontier, nodes: list[int], plan: Plan) -> Histograms:
    """Those of the nodes that have about a value for each cell, as many as there is room for."""
    rows = frontier.totals["rows"].to_list()
    large = [node for node in nodes if rows[node] * plan.features >= _DENSE * plan.node_cells]
    large_values = sum(rows[node] for node in large) * plan.features
    if large_values < _WORTH_HISTOGRAMS:
        return Histograms()
    if (len(nodes) - len(large)) * plan.node_cells < _WORTH_A_BATCH:  # then the rest may as well come along
        large = nodes
    elif large_values < _WORTH_A_BATCH:
        return Histograms()

    def count(counted: list[int]) -> Histograms:
        request = _request(integers(counted), range(plan.features), plan)
        question = partial(_dense_counts, request=request, only_rows=plan.outcomes.counts_only_rows)
        return Histograms.of(counted, reduce(plus, frontier.rows.ask(question)).get_columns())

    room = plan.budget.histogram_cells // plan.node_cells
    wanted = large if len(large) <= room else sorted(sorted(large, key=rows.__getitem__)[len(large) - room :])
    return by_subtraction(wanted, frontier.lineage, rows, frontier.above, count) if wanted else Histograms()


def counts_of(rows: Rows, nodes: pl.Series, features: range, histograms: Histograms, plan: Plan) -> pl.DataFrame:
    """The count matrix of some nodes, which either all have histograms or all lack them."""
    if nodes[0] not in histograms.places or len(features) < plan.features:
        return added_up(rows.ask(partial(_sparse_counts, request=_request(nodes, features, plan))))
    return sparse(histograms.of_nodes(nodes.to_list()))


def _request(nodes: pl.Series, features: range, plan: Plan) -> Request:
    return Request(nodes, features, plan.layout.size, plan.outcomes.labels, plan.outcomes.summands)


def _sparse_counts(shard: Shard, request: Request) -> pl.DataFrame:
    rows = request.rows_in(shard)
    if _suits_group_by(rows, request):
        return in_order(count_by_group(shard, rows, request))
    return count_by_sorting(shard, rows, request)


def _dense_counts(shard: Shard, request: Request, only_rows: bool) -> pl.DataFrame:
    rows = request.rows_in(shard)
    if only_rows:
        unpivoted = partial(request.unpivoted, shard, rows["row"], step=request.labels)
        is_second = rows["sum"] if request.labels == 1 else None
        return histogram(request.first_cells(rows), is_second, request.cells, unpivoted)
    count = count_by_group if _suits_group_by(rows, request) else count_by_sorting
    return dense(count(shard, rows, request), request.cells)


def _suits_group_by(rows: pl.DataFrame, request: Request) -> bool:
    values = rows.height * len(request.features)
    return values <= FEW_VALUES or values >= max(4 * request.cells, 100_000)
