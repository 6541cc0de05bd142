"""`pltree.fit`: the stages of learning, one after the other."""

from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING

import polars as pl

from pltree import source
from pltree.atomic import FilePath
from pltree.errors import PltreeError
from pltree.fitted import Tree
from pltree.learn.class_weights import ClassWeight
from pltree.learn.cluster import cluster_store
from pltree.learn.decoding import decode_tree, renumbered
from pltree.learn.error_pruning import prune_by_errors
from pltree.learn.forest import Forest
from pltree.learn.given_rows import check_validation, held_totals
from pltree.learn.memory import Budget, memory_budget
from pltree.learn.options import Bins, Options, Pruning
from pltree.learn.prepare import Folding, Prepared, prepare
from pltree.learn.progress import Report, progress_bar
from pltree.learn.roles import Columns, Roles, assign_roles, names_among
from pltree.learn.store import Store, local_store
from pltree.learn.validation import choose_size
from pltree.tree import pruning
from pltree.tree.model import Algorithm, Criterion, Model, Task, Validation

if TYPE_CHECKING:
    from distributed import Client


def fit(
    data: source.Data,
    target: str | pl.Expr,
    *,
    features: Columns = None,
    exclude: Columns = None,
    nominal: Columns = None,
    task: Task | None = None,
    weight: str | None = None,
    class_weight: ClassWeight = None,
    algorithm: Algorithm = "auto",
    criterion: Criterion | None = None,
    multiway: bool | None = None,
    discretize: int | None = None,
    max_depth: int | None = None,
    max_leaves: int | None = None,
    min_samples_split: float | None = None,
    min_samples_leaf: float | None = None,
    min_gain: float | None = None,
    max_bins: Bins | None = None,
    prune: Pruning | None = None,
    ccp_alpha: float | None = None,
    validation: source.Data = None,
    order_by: str | None = None,
    group_by: str | None = None,
    memory_limit: int | str | None = None,
    temp_dir: FilePath | None = None,
    client: "Client | None" = None,
    lookahead: bool | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Tree:
    """Grow a decision tree that predicts `target` from the other columns of `data`."""
    options = Options(
        algorithm=algorithm,
        criterion=criterion,
        multiway=multiway,
        discretize=discretize,
        max_depth=max_depth,
        max_leaves=max_leaves,
        min_samples_split=min_samples_split,
        min_samples_leaf=min_samples_leaf,
        min_gain=min_gain,
        max_bins=max_bins,
        prune=prune,
        ccp_alpha=ccp_alpha,
        lookahead=lookahead,
        seed=seed,
    )
    folding = _folding(options, validation=validation, order_by=order_by, group_by=group_by)
    budget = memory_budget(memory_limit)
    with source.reading(data), progress_bar(progress) as report:
        frame = source.scan(data, nominal=names_among(nominal))
        roles = assign_roles(
            frame.collect_schema(),
            target,
            features=features,
            exclude=exclude,
            nominal=nominal,
            task=task,
            weight=weight,
            fold_by=group_by if order_by is None else order_by,
        )
        given = None if validation is None else check_validation(validation, roles)
        report(0.0, "Reading")
        with _store(data, frame, roles.select(frame), budget, temp_dir, client) as store:
            report(0.1, "Encoding")
            prepared = prepare(store, roles, options, budget, class_weight, folding)
            forest = _grow(prepared, report)
        report(0.95, "Pruning")
        model = _pruned(forest, prepared, roles, given)
    return Tree(replace(model, nodes=renumbered(model.nodes)), roles.target if roles.target_text else None)


def _pruned(forest: Forest, prepared: Prepared, roles: Roles, given: pl.LazyFrame | None) -> Model:
    model, options, statistics = decode_tree(forest, prepared), prepared.options, prepared.grower.rules.statistics
    validation = None
    if options.pruning == "error_based":
        model = prune_by_errors(model)
    elif prepared.folds or given is not None:
        held = forest.held if given is None else held_totals(given, model, roles, statistics)
        shrink = options.algorithm == "auto"
        choice = choose_size(forest.nodes, held, statistics, shrink=shrink, max_leaves=options.max_leaves)
        model = choice.apply(model, statistics)
        validation = Validation(
            prepared.folds.method if prepared.folds else "the given rows", choice.loss, choice.shrinkage
        )
    model = pruning.prune(model, ccp_alpha=options.ccp_alpha or 0.0, max_leaves=options.max_leaves)
    return replace(model, training=replace(model.training, validation=validation))


def _folding(options: Options, **given: object) -> Folding | None:
    names = [name for name, value in given.items() if value is not None]
    if len(names) > 1:
        raise PltreeError(f"{' and '.join(names)} each say what to validate on. Give one of them.")
    if options.pruning != "cv":
        if names:
            raise PltreeError(
                f'{names[0]} says what prune="cv" validates on. Pass prune="cv", or leave {names[0]} out.'
            )
        return None
    if "validation" in names:
        return None
    return "latest" if "order_by" in names else "groups" if "group_by" in names else "random"


def _store(
    data: source.Data,
    frame: pl.LazyFrame,
    rows: pl.LazyFrame,
    budget: Budget,
    temp_dir: FilePath | None,
    client: "Client | None",
) -> AbstractContextManager[Store]:
    def file_rows() -> int:
        return int(frame.select(pl.len()).collect().item())

    if client is None:
        return local_store(rows, budget, temp_dir, file_rows if source.is_files(data) else None)
    if not source.is_files(data):
        raise PltreeError(
            "With a client, the workers read the rows themselves, so data must be Parquet files that they can all "
            "reach. Write the frame with sink_parquet, and pass the path."
        )
    return cluster_store(client, rows, file_rows(), budget)


def _grow(prepared: Prepared, report: Report) -> Forest:
    levels, deepest = [], prepared.grower.stops.max_depth
    report(0.25, "Growing level 1")
    for level in prepared.grower.grow():
        levels.append(level)
        settled = 1 - int(level.nodes.filter("open")["rows"].sum()) / int(levels[0].nodes["rows"].sum())
        by_depth = len(levels) / (deepest + 1 if deepest is not None else len(levels) + 20)
        report(0.25 + 0.7 * max(settled, by_depth), f"Growing level {len(levels) + 1}")
    return Forest.of(levels)
