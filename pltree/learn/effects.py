"""`fit(treatment=)`: a tree of who responds to a treatment that was given at random.

No row shows its own effect, since it is in one arm only. But if a share p of the rows is treated (t = 1), then

    y * (t - p) / (p * (1 - p))

has the effect as its mean in any group of rows, so an ordinary regression tree can learn it (Athey and Imbens, 2016).
It is far less noisy once y is rid of the overall effect, and of what a first tree predicts without knowing the arm.

Splits are chosen where the effect looks largest, which flatters them. So a third of the rows is kept back from all of
this, and each node's arms are observed on those alone.
"""

import math
from dataclasses import replace
from functools import partial
from itertools import accumulate

import polars as pl
from polars import col

from pltree.columns import is_text, refuse_bad_arms
from pltree.errors import PltreeError, listing
from pltree.formats import formula
from pltree.learn.finish.recount import recounted
from pltree.learn.options import Options
from pltree.learn.prepare.checks import copies_of_each_row, weight_type_of
from pltree.learn.prepare.folds import FOLDS, Folds, choose_folds
from pltree.learn.prepare.profile import Profile, describe
from pltree.learn.prepare.response import label_of, power_of_two
from pltree.learn.problem import leaf_positions, with_training
from pltree.learn.progress import Report
from pltree.learn.queries import loaded
from pltree.learn.roles import Roles
from pltree.learn.store.budget import Budget
from pltree.learn.store.rows import Shard
from pltree.learn.train import train
from pltree.tree.classes import as_names, class_position
from pltree.tree.model import Arm, Experiment, Feature, Model, Target, Task, Training
from pltree.tree.monotone import made_monotone
from pltree.tree.pruning import keep_splits

ARM_ROWS = 50  # that a leaf should have of the smaller arm
EFFECT_NATS = 2  # what the splits must save in validation
UNEVEN_NATS = 10  # a tree that saves so much in predicting the arm shows that it was not given at random
FIXED_POINT = 2**90  # sums of integers do not depend on the order of the rows
TREATED, OUTCOME = col("treated"), col("target")

NO_DIFFERENCE = (
    "No difference found between groups in the effect, so the tree is one leaf. "
    "That does not show that there is none: a small difference takes many rows to find."
)
COPIES = "Many rows look like copies of others. Rows are taken as independent, so drop any copies and fit again."
ONLY_VALIDATED = "a row says so little about its effect that only the default's validation keeps out chance splits"
AT_RANDOM = "rows are taken as independent, and a random third of them is kept back"
REFUSALS = {
    **dict.fromkeys(["algorithm", "prune", "ccp_alpha"], f"{ONLY_VALIDATED}. max_leaves= limits the size"),
    **dict.fromkeys(["validation", "order_by"], f"{AT_RANDOM}. evaluate tests the tree on other rows"),
    "group_by": f"{AT_RANDOM}. If whole groups were treated, make one row of each",
    "criterion": "an effect is a difference of means, which only squared error estimates",
    "exposure": "an effect is a difference of means. Make the rate the target, and the exposure the weight",
    "class_weight": "it would distort the rates that are compared",
    "quantiles": "no row shows its own effect, so effects have no quantiles. rules() has each leaf's interval",
    "start": "splits that were chosen by looking at these rows would spoil the intervals. cuts= limits the thresholds",
}


def refuse_options(**given: object) -> None:
    for name, value in given.items():
        if value is not None:
            raise PltreeError(f"Leave {name}= out. It does not go with treatment=, because {REFUSALS[name]}.")


def outcome_roles(roles: Roles, task: Task | None, positive: object) -> Roles:
    """Numbers and Booleans are averaged as they are. Only text, or a target with a named class, has classes."""
    if task == "regression" and positive is not None:
        raise PltreeError('positive names a class, and task="regression" has none. Leave one of them out.')
    has_classes = is_text(roles.target_dtype) or positive is not None
    return replace(roles, task=task or ("classification" if has_classes else "regression"))


def effect_tree(profile: Profile, options: Options, budget: Budget, report: Report) -> Model:
    roles, target = profile.roles, _target(profile, options.positive)
    assert target.experiment
    profile = _with_numeric_outcome(profile, target.experiment)
    weight_type = None if roles.weight is None else weight_type_of(profile, options, [*roles.columns, "treated"])
    has_copies = weight_type != "frequency" and (copies_of_each_row(profile) or 1) > 1
    options = replace(options, positive=None, weight_type=weight_type, clips=False, finds_copies=has_copies)
    rough = Options(
        weight_type=weight_type, max_bins=32, lookahead=False, clips=False, finds_copies=has_copies, seed=options.seed
    )

    # Keep a third back, and compare the arms on the rest.
    profile = _with_kept_weight(profile, options, target.experiment)
    rest = describe(profile.rows.map(_not_kept), profile.roles)
    [(control, treated)] = _arms(rest, None, rest.roles.mass, options)
    _require_both_arms(target.experiment, control.rows, treated.rows)
    _require_random_arms(profile, rough, budget)
    share, overall = treated.weight / (treated.weight + control.weight), treated.mean - control.mean

    # Learn what the outcome would be anyway, and then the effect from what is left of it.
    report(0.15, "Modelling the outcome")
    untreated = OUTCOME - overall * TREATED
    usual = train(_unconstrained(rest.with_columns(target=untreated)), rough, budget)
    signal = overall + (untreated - col("usual")) * (TREATED - share) / (share * (1 - share))
    profile = replace(profile, rows=profile.rows.map(partial(_with_usual, model=usual, roles=profile.roles)))
    signals = profile.with_columns(target=signal)
    rest = describe(signals.rows.map(_not_kept), profile.roles)
    least_rows = options.min_samples_leaf or math.ceil(ARM_ROWS * rest.count / min(control.rows, treated.rows))
    options = replace(options, min_samples_leaf=least_rows, lookahead=bool(options.lookahead))
    chosen = train(rest, options, budget, report=report)
    if _nats_saved(chosen, rest, options) < EFFECT_NATS:
        chosen = replace(keep_splits(chosen, ()), training=chosen.training)

    could_split = options.max_depth != 0 and options.max_leaves != 1
    notes = [NO_DIFFERENCE] * (could_split and not chosen.root.split) + [COPIES] * has_copies
    return with_training(_measured(chosen, profile, signals, options, target), notes=tuple(notes))


def _target(profile: Profile, positive: object) -> Target:
    roles, classes = profile.roles, profile.classes
    if isinstance(roles.treatment, str):
        experiment = Experiment(roles.treatment)
    else:
        experiment = Experiment(formula(str(roles.treatment)), is_expression=True, given=roles.treatment)
    if classes.is_empty():
        is_binary = profile.summary(OUTCOME.cast(pl.Float64).is_in([0.0, 1.0]).all()).to_series().all()
        experiment = replace(experiment, is_binary=is_binary)
    else:
        position = 1 if positive is None and len(classes) == 2 else class_position(classes, positive)
        if position is None:
            raise PltreeError(
                f"An effect is on a number, or on the rate of one class. Say which class of {roles.target_name!r} "
                f"with positive=, or cast it to a number. The classes are {listing(classes)}."
            )
        names = tuple(as_names(classes))
        experiment = replace(experiment, is_binary=True, classes=names, positive=names[position])
    return Target(
        roles.target_name, "regression", roles.target_dtype, expression=roles.target_text, experiment=experiment
    )


def _with_numeric_outcome(profile: Profile, experiment: Experiment) -> Profile:
    outcome = OUTCOME
    if experiment.positive is not None:
        outcome = label_of(profile.classes) == experiment.classes.index(experiment.positive)
    roles = replace(profile.roles, task="regression", target_dtype=pl.Float64())
    numeric = replace(profile, roles=roles, task="regression", classes=pl.Series(dtype=pl.Float64))
    return numeric.with_columns(target=outcome.cast(pl.Float64))


def _with_kept_weight(profile: Profile, options: Options, experiment: Experiment) -> Profile:
    """Adds how much of each row's weight is `kept` back. That is all or nothing, unless the row stands for many."""
    counts = profile.summary(*(TREATED.eq_missing(arm).sum().cast(pl.Int64).alias(str(arm)) for arm in (0, 1)))
    control, treated = counts.sum().row(0)
    refuse_bad_arms(experiment.treatment, profile.count - control - treated)
    _require_both_arms(experiment, control, treated)
    # Rows are numbered within their arm, so that a third of each is kept.
    starts = [list(accumulate(counts[str(arm)], initial=arm * FOLDS * control)) for arm in (0, 1)]
    folds = _folds(profile, replace(options, seed=(options.seed or 0) + 1))
    kept = folds.held_out[0].cast(pl.Float64)
    kept = kept if folds.count or profile.roles.mass is None else kept * profile.roles.mass
    return replace(profile, rows=profile.rows.map(partial(_with_kept, starts=starts, kept=kept)))


def _with_kept(shard: Shard, starts: list[list[int]], kept: pl.Expr) -> Shard:
    control, treated = (starts[arm][shard.number] + (TREATED == arm).cast(pl.Int64).cum_sum() - 1 for arm in (0, 1))
    numbered = loaded(shard.table).with_columns(position=pl.when(TREATED == 1).then(treated).otherwise(control))
    return replace(shard, table=numbered.with_columns(kept=kept).drop("position"))


def _not_kept(shard: Shard) -> Shard:
    table = loaded(shard.table)
    if "weight" not in table:
        return replace(shard, table=table.filter(kept=0))
    return replace(shard, table=table.with_columns(col("weight") - col("kept")).filter(col("weight") > 0))


def _with_usual(shard: Shard, model: Model, roles: Roles) -> Shard:
    table, estimates = loaded(shard.table), pl.Series([leaf.estimate[0] for leaf in model.leaves])
    return replace(shard, table=table.with_columns(usual=pl.lit(estimates).gather(leaf_positions(table, model, roles))))


def _unconstrained(profile: Profile) -> Profile:
    """The user's directions and round thresholds are about the effect, and not about the trees that help to find it."""
    features = tuple(Feature(own.name, own.kind, own.dtype, own.categories) for own in profile.roles.features)
    return replace(profile, roles=replace(profile.roles, features=features))


def _require_both_arms(experiment: Experiment, control: int, treated: int) -> None:
    if not (control and treated):
        raise PltreeError(
            f"The treatment {experiment.treatment!r} leaves the {'treated' if control else 'control'} arm empty, or "
            "nearly so. An effect compares treated rows with others, so give rows of both, each with a target."
        )


def _require_random_arms(profile: Profile, options: Options, budget: Budget) -> None:
    arms = _unconstrained(profile.with_columns(target=TREATED))
    model = train(arms, replace(options, max_depth=4), budget)
    if model.root.split and _nats_saved(model, arms, options) > UNEVEN_NATS:
        name, shares = model.root.split.feature, [model.node[child].counted[0] for child in model.root.children]
        raise PltreeError(
            f"The treatment was not given evenly at random: by {name!r}, the treated share is {min(shares):.0%} in "
            f"some rows and {max(shares):.0%} in others. The arms would differ even if it did nothing. If each row's "
            "chance of treatment is known, pass weight= with one over the chance of the row's own arm. "
            f"If {name!r} was measured after the treatment, pass exclude={[name]!r}."
        )


def _folds(profile: Profile, options: Options) -> Folds:
    training = Training("auto", "squared_error", profile.roles.weight, weight_type=options.weight_type)
    folds = choose_folds(profile, options, training, may_be_copies=False)
    assert folds
    return folds


def _nats_saved(model: Model, profile: Profile, options: Options) -> float:
    """The log-likelihood that the splits gained on the held-out rows, if errors are normal."""
    validation = model.training.validation
    if not (model.root.split and validation and validation.baseline):
        return 0.0
    held_rows = model.effective_rows(model.root) * len(_folds(profile, options).held_out) / FOLDS
    return held_rows / 2 * math.log(validation.baseline / validation.loss) if validation.loss else math.inf


def _measured(chosen: Model, profile: Profile, signals: Profile, options: Options, target: Target) -> Model:
    """Estimates come from all rows, and arms from those kept back. But nothing chose the root, so it has all."""
    used = {feature.name: profile.with_values(feature) for feature in chosen.used_features}
    features = tuple(profile.with_shares(used.get(feature.name, feature)) for feature in chosen.features)
    model = made_monotone(recounted(replace(chosen, features=features), signals))
    arms = _arms(profile, None, profile.roles.mass, options)
    arms += _arms(profile, model, col("kept"), options)[1:] if model.root.split else []
    most = 1.0 if target.experiment and target.experiment.is_binary else math.inf
    nodes = (
        replace(
            node,
            arms=pair,
            estimate=(min(max(node.estimate[0], -most), most),),
            # Each node keeps its loss, so that pruning too is blind to the rows kept back.
            impurity=chosen.loss(before) * model.root.weight / node.weight,
            gain=before.gain,
        )
        for node, before, pair in zip(model.nodes, chosen.nodes, arms, strict=True)
    )
    return replace(model, target=target, nodes=tuple(nodes))


def _arms(profile: Profile, model: Model | None, weight: pl.Expr | None, options: Options) -> list[tuple[Arm, ...]]:
    """The control and the treated arm in each node of the model, or else in all rows."""
    outcomes, weight = profile.extents["target"], pl.lit(1.0) if weight is None else weight
    heaviest = power_of_two(profile.extents["weight"].highest if profile.roles.weight else 1.0)
    centre = profile.sample["target"].quantile(0.5, "lower") or 0.0  # so that squares lose no digits
    reach = power_of_two(outcomes.highest - outcomes.lowest)
    share, offset = weight / heaviest, (OUTCOME - centre) / reach
    terms = {f"sum_{times}_{power}": share**times * offset**power for times in (1, 2) for power in (0, 1, 2)}
    sums = pl.concat(profile.rows.ask(partial(_sums, model=model, roles=profile.roles, terms=terms)))

    def arm(leaves: range, treated: int) -> Arm:
        own = sums.filter(col("leaf").is_between(leaves.start, leaves.stop, "left"), treated=treated)
        # Each sum is taken with the weights, and again with their squares.
        total, offsets, squares, total_2, offsets_2, squares_2 = (sum(own[name]) / FIXED_POINT for name in terms)
        if not total:
            return Arm(0, 0.0, 0.0, 0.0, 0.0)
        rows, mass, bias = sum(own["rows"]), total * heaviest, offsets / total
        mean = min(max(centre + reach * bias, outcomes.lowest), outcomes.highest)
        variance, effective = max(squares / total - bias**2, 0.0), float(rows)
        if options.weight_type == "frequency":
            rows, effective = round(mass), mass
        elif options.weight_type == "sampling":  # Kish's count, or less if the heavy rows vary most
            scatter = (squares_2 - 2 * bias * offsets_2 + bias**2 * total_2) / variance if variance else 0.0
            effective = total**2 / max(total_2, scatter, total**2 / rows)
        return Arm(rows, mass, mean, variance * reach**2, effective)

    spans = [range(1)] if model is None else [model.leaf_spans[node.id] for node in model.nodes]
    return [(arm(leaves, 0), arm(leaves, 1)) for leaves in spans]


def _sums(shard: Shard, model: Model | None, roles: Roles, terms: dict[str, pl.Expr]) -> pl.DataFrame:
    table = loaded(shard.table)
    fixed = {name: (term * float(FIXED_POINT)).cast(pl.Int128) for name, term in terms.items()}
    rows = table.with_columns(leaf=0 if model is None else leaf_positions(table, model, roles), **fixed)
    return rows.filter(col("sum_1_0") > 0).group_by("leaf", "treated").agg(col(*terms).sum(), rows=pl.len())
