"""Show the working of a split, with the builder's own group-by and expressions."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import polars as pl

from pltree import source
from pltree.errors import PltreeError
from pltree.learn.encode.class_weights import ClassWeight
from pltree.learn.finish.assemble import as_model
from pltree.learn.finish.decode import decode_splits
from pltree.learn.frontier import Frontier
from pltree.learn.options import Bins, Options, criterion_with
from pltree.learn.prepare import Job, Prepared, encoded, prepare
from pltree.learn.roles import Columns, assign_roles, names_among
from pltree.learn.scan_table import scan_table
from pltree.learn.search.level import Search
from pltree.learn.search.splits import BinSplit
from pltree.learn.steer.steering import Steering
from pltree.learn.stopping import open_nodes
from pltree.learn.store.place import Place
from pltree.learn.store.rows import Rows
from pltree.report.wording import Wording
from pltree.tree.conditions import branch_condition
from pltree.tree.model import Algorithm, Criterion, Node, Task, ThresholdSplit


def split_table(
    data: source.Data,
    target: str | pl.Expr,
    feature: str,
    *,
    criterion: Criterion | None = None,
    task: Task | None = None,
    nominal: Columns = None,
    weight: str | None = None,
    class_weight: ClassWeight = None,
    exposure: str | None = None,
    max_bins: Bins | None = None,
) -> pl.LazyFrame:
    """The sorted scan of one feature: the counts on both sides of each `threshold`, and the `impurity` it leaves.

    For a nominal feature, there is a row of counts for each `value`. The result is a lazy query over `data`, so
    `explain()` shows the group-by and the cumulative sums. The call itself reads the rows once, to find the classes.

    >>> data = pl.DataFrame({"x": [1, 2, 4], "y": ["a", "a", "b"]})
    >>> split_table(data, "y", "x").select("threshold", pl.col("impurity").round(3)).collect().rows()
    [(1.5, 0.333), (3.0, 0.0)]
    """
    if not isinstance(feature, str):
        raise PltreeError(f"feature must be one column name, not {type(feature).__name__}. rank_splits takes several.")
    options = Options(algorithm="cart", criterion=criterion_with(exposure, criterion), max_bins=max_bins)
    columns = {"features": [feature], "nominal": nominal, "task": task, "weight": weight, "exposure": exposure}
    with _prepared(data, target, options, Steering(), class_weight, columns) as (frame, rows, prepared):
        return scan_table(frame, rows, prepared)


def rank_splits(
    data: source.Data,
    target: str | pl.Expr,
    *,
    features: Columns = None,
    exclude: Columns = None,
    nominal: Columns = None,
    task: Task | None = None,
    weight: str | None = None,
    class_weight: ClassWeight = None,
    exposure: str | None = None,
    positive: Any = None,
    monotone: dict[str, int] | None = None,
    round_to: dict[str, Any] | None = None,
    cuts: dict[str, Any] | None = None,
    algorithm: Algorithm = "cart",
    criterion: Criterion | None = None,
    multiway: bool | None = None,
    discretize: int | None = None,
    min_samples_leaf: float | None = None,
    max_bins: Bins | None = None,
) -> pl.DataFrame:
    """Each feature's best `split` and its `gain`, in the order that `fit` ranks them with the same options.

    >>> data = pl.DataFrame({"u": [1, 2, 1, 2], "v": [1, 2, 3, 4], "y": ["a", "a", "b", "b"]})
    >>> rank_splits(data, "y").select("split", "gain").rows()
    [('v <= 2', 0.5), ('u <= 1', 0.0)]
    """
    options = Options(
        algorithm=algorithm,
        criterion=criterion_with(exposure, criterion),
        multiway=multiway,
        discretize=discretize,
        min_samples_leaf=min_samples_leaf,
        max_bins=max_bins,
    )
    steering = Steering(positive=positive, monotone=monotone, round_to=round_to, cuts=cuts)
    columns = {"features": features, "exclude": exclude, "nominal": nominal, "task": task}
    columns |= {"weight": weight, "exposure": exposure}
    ranking = []
    with _prepared(data, target, options, steering, class_weight, columns) as (_, rows, prepared):
        root = Frontier.at_roots(encoded(rows, prepared), 1, prepared.plan)
        search = Search.of(root, open_nodes(root, prepared.plan), prepared.plan)
        splits = search.feature_splits() if search.nodes else []
        while splits:
            splits.remove(best := search.best_of(splits))
            ranking.append(_described(best, prepared))
    schema = {"feature": pl.String, "split": pl.String, "branches": pl.Int64}
    return pl.DataFrame(ranking, schema | dict.fromkeys(("threshold", "gain"), pl.Float64), orient="row")


@contextmanager
def _prepared(
    data: source.Data,
    target: str | pl.Expr,
    options: Options,
    steering: Steering,
    class_weight: ClassWeight,
    columns: dict[str, Any],
) -> Iterator[tuple[pl.LazyFrame, Rows, Prepared]]:
    with source.reading(data), ExitStack() as cleanup:
        frame = source.scan(
            data, nominal=names_among(columns["nominal"]), target=target if isinstance(target, str) else None
        )
        roles = steering.applied_to(
            assign_roles(frame.collect_schema(), target, **columns | {"task": options.task_for(columns["task"])})
        )
        place = Place()
        yield (
            frame,
            *prepare(place.rows(frame, roles, cleanup), Job(roles, options, place.budget, steering, class_weight)),
        )


def _described(found: BinSplit, prepared: Prepared) -> tuple[Any, ...]:
    (split,) = decode_splits([found], list(prepared.codebooks.values()), prepared.plan)
    branches, missing_rows, gain = found.branches, found.missing_rows, found.gain
    stump = as_model([Node(0, 1, 1.0, (), (), 0.0, missing_rows, split)], prepared)
    cuts = split.cuts if isinstance(split, ThresholdSplit) and stump.feature[split.feature].dtype.is_numeric() else ()
    text = f"each {'interval' if isinstance(split, ThresholdSplit) else 'value'} of {split.feature}"
    if branches == 2:
        text = Wording(stump, room=48, states_unseen=False).condition(branch_condition(split, 0))
    return split.feature, text, branches, float(cuts[0]) if len(cuts) == 1 else None, gain
