"""`pltree.fit`: the stages of learning, one after the other."""

from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import polars as pl

from pltree import source
from pltree.atomic import FilePath
from pltree.columns import column
from pltree.errors import PltreeError
from pltree.fitted import Tree
from pltree.learn.encode.class_weights import ClassWeight
from pltree.learn.finish.heavy_tails import retried
from pltree.learn.finish.last_steps import GivenRows, finished
from pltree.learn.finish.sizing import sized_tree
from pltree.learn.options import Bins, Options, Pruning, criterion_with
from pltree.learn.prepare import Folding, Job, encoded, prepare
from pltree.learn.progress import progress_bar
from pltree.learn.roles import Columns, assign_roles, names_among
from pltree.learn.steer.dictate import Start, starting_tree
from pltree.learn.steer.steering import Steering
from pltree.learn.store.place import Place, unchanging
from pltree.tree.model import Algorithm, Criterion, Task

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
    exposure: str | None = None,
    positive: Any = None,
    monotone: Mapping[str, int] | None = None,
    round_to: Mapping[str, Any] | None = None,
    cuts: Mapping[str, Collection[Any]] | None = None,
    start: Start = None,
    quantiles: Collection[float] | None = None,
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
    """Grow a decision tree that predicts `target` from the other columns of `data`.

    With no options, the tree's size is chosen by validation, and ids and rare values are kept from winning.
    docs/reference.md has every option in full.

    Parameters
    ----------
    data
        A Polars or pandas frame, a PyArrow table or dataset, or a path, glob or folder, or a list of paths.
    target
        A column name, or an expression, whose source columns are then no features.
    features, exclude, nominal
        Names or selectors: the columns to use, to leave out, and to treat as categories whatever their dtype.
    task
        Needed only if the target holds integers other than 0 and 1.
    weight, class_weight
        A column of row weights; "balanced" or a dict of class to factor.
    exposure
        A column such as years insured. The target is then a count, and the tree predicts its rate by Poisson loss.
    positive
        The class of interest, which rates, metrics and exports then default to.
    monotone, round_to, cuts
        For each feature named: 1 if the prediction may never fall as it rises, or -1; a step of which its thresholds
        are multiples; a list of the only thresholds allowed.
    start
        The splits to grow below: a feature, `(feature, at)` or a `Tree`.
    quantiles
        For a regression, the levels at which each leaf keeps a quantile that is calibrated on held-out rows.
    algorithm
        A preset for the options below. For each of them, None means the preset's choice.
    criterion, multiway, discretize, max_bins, lookahead
        How a split is chosen.
    max_depth, max_leaves, min_samples_split, min_samples_leaf, min_gain, prune, ccp_alpha
        How large the tree may be. A float `min_samples_*` is a share of the rows.
    validation, order_by, group_by, seed
        What `prune="cv"` holds out: a given frame, the latest rows, whole groups or, by default, random folds.
    memory_limit, temp_dir, client
        Where the encoded rows live: in memory, on disk or on a Dask cluster. None of them changes the tree.
    progress
        By default, a long fit shows a bar in a terminal or a notebook.

    Examples
    --------
    >>> data = pl.DataFrame({"income": [60, 85, 95, 100], "owns": ["no", "no", "no", "yes"]})
    >>> tree = fit(data, "owns", algorithm="cart")
    >>> pl.DataFrame({"income": [97, 98]}).select(tree.expr()).to_series().to_list()
    ['no', 'yes']
    """
    options = Options(
        algorithm=algorithm,
        criterion=criterion_with(exposure, criterion),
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
    steering = Steering(positive=positive, monotone=monotone, round_to=round_to, cuts=cuts, quantiles=quantiles)
    folding = _folding(options, bool(steering.levels()), validation=validation, order_by=order_by, group_by=group_by)
    place = Place(memory_limit, temp_dir, client)
    with progress_bar(progress) as report, ExitStack() as cleanup, source.reading(data), unchanging(data, place):
        frame = source.scan(data, nominal=names_among(nominal), target=target if isinstance(target, str) else None)
        origin = source.origin_of(frame)
        roles = assign_roles(
            frame.collect_schema(),
            target,
            features=features,
            exclude=exclude,
            nominal=nominal,
            task=options.task_for(task),
            weight=weight,
            exposure=exposure,
            fold_by=group_by if order_by is None else order_by,
        )
        roles = steering.applied_to(roles)
        job = Job(roles, options, place.budget, steering, class_weight, folding)
        given = None if validation is None else GivenRows.checked(validation, roles, origin.csv, place)
        if order_by is not None:
            source.require_order(frame, column(order_by))

        report(0.0, "Reading")
        rows = place.rows(frame, roles, cleanup, rereadable=source.is_files(data) and not origin.streamed)
        report(0.1, "Encoding")
        rows, prepared = prepare(rows, replace(job, start=starting_tree(start, rows, job)))
        prepared = replace(
            prepared, training=replace(prepared.training, csv=origin.csv, title_lines=origin.title_lines)
        )
        # Only outliers need the rows as they were read again.
        as_read, rows = rows if prepared.fences or prepared.tight else None, encoded(rows, prepared)
        sized = sized_tree(rows, prepared, given.within(prepared) if given else None, report)
        del rows
        if as_read is not None:
            sized = retried(sized, prepared, as_read, given, report)
        model = finished(sized, prepared, as_read, given)
    return Tree(model, roles.target if roles.target_text else None)


def _folding(options: Options, has_quantiles: bool, **given: object) -> Folding | None:
    names = [name for name, value in given.items() if value is not None]
    if len(names) > 1:
        raise PltreeError(f"{' and '.join(names)} each say what to validate on. Give one of them.")
    if options.pruning != "cv" and not has_quantiles:
        if names:
            raise PltreeError(
                f'{names[0]} says what prune="cv" validates on. Pass prune="cv", or leave {names[0]} out.'
            )
        return None
    foldings: dict[str, Folding] = {"validation": "given", "order_by": "latest", "group_by": "groups"}
    return foldings[names[0]] if names else "random"
