"""`pltree.fit`: check the options, read the rows, and hand them to `train.py`."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import polars as pl

from pltree import source
from pltree.atomic import FilePath
from pltree.columns import column, is_text
from pltree.errors import PltreeError, require_columns
from pltree.fitted import Tree
from pltree.learn.effects import effect_tree, outcome_roles, refuse_options
from pltree.learn.finish.recount import Given, profile_for
from pltree.learn.options import ClassWeight, Folding, MaxBins, Options, Pruning, criterion_with
from pltree.learn.prepare.constraints import with_constraints
from pltree.learn.prepare.profile import Profile, describe
from pltree.learn.progress import progress_bar
from pltree.learn.roles import Columns, Roles, assign_roles, names_among
from pltree.learn.steer import Start, starting_tree
from pltree.learn.store import Place, unchanging
from pltree.learn.train import train
from pltree.tree.model import Algorithm, Criterion, CsvOptions, Model, Task, WeightType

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
    weight_type: WeightType | None = None,
    class_weight: ClassWeight = None,
    exposure: str | None = None,
    treatment: str | pl.Expr | None = None,
    positive: Any = None,
    monotone: Mapping[str, int] | None = None,
    round_to: Mapping[str, Any] | None = None,
    cuts: Mapping[str, Collection[Any]] | None = None,
    start: Start = None,
    quantiles: Collection[float] | None = None,
    algorithm: Algorithm = "auto",
    criterion: Criterion | None = None,
    power: float | None = None,
    multiway: bool | None = None,
    discretize: int | None = None,
    max_depth: int | None = None,
    max_leaves: int | None = None,
    min_samples_split: float | None = None,
    min_samples_leaf: float | None = None,
    min_gain: float | None = None,
    max_bins: MaxBins | None = None,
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
    weight_type
        What a weight means: so many equal rows ("frequency"), a row's share of a population ("sampling"), or how
        exact its target is ("precision"). Without it, the rows decide between the first two.
    exposure
        A column such as years insured. The target is then a count, or with "gamma" or "tweedie" an amount, and the tree
        predicts it for one unit.
    treatment
        A Boolean column or expression: which rows were treated, at random. The tree then predicts the treatment's
        effect, which is the target's mean among the treated less that among the others.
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
    criterion, power, multiway, discretize, max_bins, lookahead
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
    if treatment is not None:
        refuse_options(
            algorithm=None if algorithm == "auto" else algorithm,
            criterion=None if criterion == "squared_error" else criterion,
            prune=None if prune == "cv" else prune,
            ccp_alpha=ccp_alpha,
            exposure=exposure,
            class_weight=class_weight,
            quantiles=quantiles,
            start=start,
            validation=validation,
            order_by=order_by,
            group_by=group_by,
        )
    options = Options(
        algorithm=algorithm,
        criterion=criterion_with(exposure, criterion),
        power=power,
        weight_type=weight_type,
        class_weight=class_weight,
        positive=positive,
        quantiles=quantiles,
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
        held_out=_held_out(validation=validation, order_by=order_by, group_by=group_by),
        seed=seed,
    )
    if options.held_out and not options.folding:
        raise PltreeError(
            'validation, order_by and group_by say what prune="cv" validates on. Pass prune="cv", or leave them out.'
        )
    place = Place(memory_limit, temp_dir, client)
    with progress_bar(progress) as report, ExitStack() as cleanup, unchanging(data, place):
        with source.reading(data):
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
                treatment=treatment,
            )
            roles = roles if treatment is None else outcome_roles(roles, task, positive)
            roles = with_constraints(roles, monotone, round_to, cuts)
            given = None if validation is None else _given_rows(validation, roles, origin.csv, place)
            if order_by is not None:
                source.require_order(frame, column(order_by))
            report(0.0, "Reading")
            profile = describe(place.rows(frame, roles, cleanup, source.is_files(data) and not origin.streamed), roles)
        report(0.1, "Encoding")
        if treatment is None:
            dictated = starting_tree(start, profile, options, place.budget)
            model = train(profile, options, place.budget, dictated, given, report)
        else:
            model = effect_tree(profile, options, place.budget, report)
    training = replace(model.training, csv=origin.csv, title_lines=origin.title_lines)
    predicted = replace(model.target, given=roles.target if roles.target_text else None)
    return Tree(replace(model, target=predicted, training=training))


def _held_out(**given: object) -> Folding | None:
    names = [name for name, value in given.items() if value is not None]
    if len(names) > 1:
        raise PltreeError(f"{' and '.join(names)} each say what to validate on. Give one of them.")
    foldings: dict[str, Folding] = {"validation": "given", "order_by": "latest", "group_by": "groups"}
    return foldings[names[0]] if names else None


def _given_rows(data: source.Data, roles: Roles, csv: CsvOptions | None, place: Place) -> Given:
    """Refuse unfit rows now, rather than after the tree has grown. Later they are read as scoring reads them."""
    with source.reading(data):
        frame = source.scan(data, dtypes={feature.name: feature.dtype for feature in roles.features}, csv=csv)
        needed = sorted(name for name in roles.sources if name is not None)
        require_columns(needed, frame.collect_schema().names(), "needed in validation")
        dtype = frame.select(roles.target).collect_schema().dtypes()[0]
    if is_text(dtype) != is_text(roles.target_dtype) and csv is None:
        raise PltreeError(
            f"In validation, the target must be {roles.target_dtype} as in training, not {dtype}. Cast it first."
        )

    @contextmanager
    def given(model: Model) -> Iterator[Profile]:
        try:
            with profile_for(
                replace(model, training=replace(model.training, csv=csv)), data, roles.target, place
            ) as profile:
                if profile.task == "regression" and model.training.is_rate and profile.extents["amount"].lowest < 0:
                    raise PltreeError(f"{roles.target_name!r} is below 0 in some rows. Mend them.")
                yield profile
        except PltreeError as error:
            raise PltreeError(f"In validation: {error}") from error

    return given
