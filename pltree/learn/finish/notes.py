"""What the summary tells its reader to check, where the rows alone cannot say what is right."""

import polars as pl

from pltree.errors import listing
from pltree.learn.prepare.checks import MANY_VALUES, numbers_among
from pltree.learn.problem import Problem
from pltree.tree.model import Model
from pltree.tree.pruning import loss_drop

WHOLE_TREE = 0.8  # of the drop in impurity
IN_ORDER = 0.99  # of the steps from row to row
UNEVEN = 10  # a design effect that is worth telling of
MANY_COPIES = 1.5  # and likewise of each row
FEWEST_GROUPS, GROUP_ROWS = 20, 1.8


def about(model: Model, problem: Problem) -> list[str]:
    checks = (_one_leaf, _text_numbers, _row_order, _groups, _copies, _weights) if problem.plan.settings.guarded else ()
    return [note for check in checks if (note := check(model, problem))]


def caveats(model: Model) -> str:
    """What the validation trees' loss does not cover."""
    is_monotone = any(feature.monotone for feature in model.used_features)
    dictated = ", with the dictated splits taken on trust" if model.root.origin else ""
    return dictated + (", before leaves were pooled to be monotone" if is_monotone else "")


def _one_leaf(model: Model, problem: Problem) -> str | None:
    settings = problem.plan.settings
    may_split = problem.plan.searched and model.root.impurity and settings.max_depth != 0 and settings.max_leaves != 1
    if model.root.split or not (settings.sizes_itself and may_split):
        return None
    may_be_totals = model.training.exposure and model.training.weight_type is None
    advice = ' If each row is the total of a rating cell, pass weight_type="frequency".' if may_be_totals else ""
    return "No split clearly beat no model on the held-out rows, so the tree is one leaf." + advice


def _columns(problem: Problem) -> dict[str, pl.Series]:
    """The sampled values of the features that were searched."""
    profile, names = problem.profile, (problem.plan.features[at].feature.name for at in problem.plan.searched)
    return {name: profile.sample[profile.roles.column(name)] for name in names}


def _text_numbers(model: Model, problem: Problem) -> str | None:
    texts = {name: values.unique() for name, values in _columns(problem).items() if values.dtype == pl.String}
    many = {
        name: values
        for name, values in texts.items()
        if len(values) > MANY_VALUES and name not in problem.profile.roles.declared_nominal
    }
    if not (names := [name for name, values in many.items() if numbers_among(values)[0] > 0.9 * len(values)]):
        return None
    return (
        f"Whole numbers stored as text were taken as categories, in {listing(names, 5)}. "
        "Cast those that are amounts to numbers; name those that are codes in nominal=."
    )


def _row_order(model: Model, problem: Problem) -> str | None:
    drops = dict.fromkeys(model.feature, 0.0)
    for node in model.nodes:
        if node.split:
            drops[node.split.feature] += loss_drop(model, node)
    name = max(drops, key=drops.__getitem__)
    if drops[name] <= WHOLE_TREE * sum(drops.values()) or model.feature[name].kind != "continuous":
        return None
    values = problem.profile.sample[problem.profile.roles.column(name)]
    steps = int((values[1:] > values[:-1]).sum()), int((values[1:] < values[:-1]).sum())
    if sum(steps) < 10 or max(steps) < IN_ORDER * sum(steps):
        return None
    return (
        f"{name!r} follows the row order, and makes almost the whole tree. If the rows were sorted by "
        "the target before it was filled in, it will predict nothing: pass it as exclude=, or as order_by=."
    )


def _groups(model: Model, problem: Problem) -> str | None:
    """Whether new subjects are meant, or the same ones later, is not in the data."""
    if problem.options.folding != "random" or model.training.weight_type == "frequency":
        return None
    for feature in model.features:
        values = problem.profile.sample[problem.profile.roles.column(feature.name)]
        stretches = 1 + int(values[1:].ne_missing(values[:-1]).sum())
        are_groups = FEWEST_GROUPS <= stretches <= len(values) / GROUP_ROWS and stretches == values.n_unique()
        if are_groups and not values.dtype.is_float():
            return (
                f"Rows with one value of {feature.name!r} lie together. If those are subjects, and the tree is for new "
                f"ones, pass group_by={feature.name!r}; if it is for later rows, pass their time as order_by=."
            )
    return None


def _copies(_model: Model, problem: Problem) -> str | None:
    if (copies := problem.plan.response.copies) < MANY_COPIES:
        return None
    return (
        f"Each row occurs {copies:.2g} times on average, and equal rows were taken for copies of one. "
        'If they are separate observations, pass weight_type="frequency".'
    )


def _weights(model: Model, problem: Problem) -> str | None:
    training, root = model.training, model.root
    if not problem.plan.settings.sizes_itself or training.design_effect < UNEVEN * problem.plan.response.copies:
        return None
    return (
        f"The weights in {training.weight!r} are so uneven that the {root.rows:,} rows tell as much as "
        f"{model.effective_rows(root):,.0f} equal ones, which keeps the tree small. Check the largest. If they say "
        'how precise each row is, pass weight_type="precision".'
    )
