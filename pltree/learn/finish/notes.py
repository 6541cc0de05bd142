"""What the summary tells its reader to check, where the rows alone cannot say what is right."""

import polars as pl

from pltree.errors import listing
from pltree.learn.encode.outliers import FEW_EVENTS, rows_with
from pltree.learn.encode.table import Table
from pltree.learn.encode.unfit import SURE_TIES, absent_ties, follows_rows
from pltree.learn.finish.excess import training_loss
from pltree.learn.prepare import Prepared
from pltree.report.formats import figure
from pltree.tree.model import Feature, Model, Validation
from pltree.tree.pruning import loss_drop

WHOLE_TREE = 0.8  # of the drop in impurity
UNEVEN = 10  # a design effect that is worth telling of


def about_columns(model: Model, prepared: Prepared) -> list[str]:
    found = []
    if names := prepared.codes_as_text:
        found.append(
            f"Whole numbers stored as text were taken as categories, in {listing(names, 5)}. "
            "Cast those that are amounts to numbers; name those that are codes in nominal=."
        )
    drops, sample = dict.fromkeys(model.feature, 0.0), prepared.survey.sample
    for node in model.nodes:
        if node.split:
            drops[node.split.feature] += loss_drop(model, node)
    most = WHOLE_TREE * sum(drops.values())
    for name, feature in prepared.features.items():
        is_whole_tree = drops[feature.name] > most
        if is_whole_tree and feature.kind == "continuous" and (sign := _sign_of_an_id(feature, sample[name])):
            found.append(
                f"{feature.name!r} {sign}, and makes almost the whole tree. If the rows were sorted by "
                "the target before it was filled in, it will predict nothing: pass it as exclude=, or as order_by=."
            )
    return found


def about_rows(model: Model, prepared: Prepared) -> list[str]:
    """Of a tree that has its true weights."""
    found, name, root = [], model.training.weight, model.root
    if prepared.repeats.differing and prepared.plan.settings.sizes_itself:
        found.append(
            "The rows come in groups that share the target, as a customer's orders do, so the tree was sized for new "
            "groups. If the same ones will come again, as on a timetable, pass a column of row numbers as group_by=."
        )
    if prepared.uncapped:
        found.append(about_cap(prepared.uncapped, prepared.census.largest_weight))
    elif prepared.plan.settings.sizes_itself and model.training.design_effect >= UNEVEN * prepared.repeats.copies:
        found.append(
            f"The weights in {name!r} are so uneven that the {root.rows:,} rows tell as much as "
            f"{model.evidence(root):,.0f} equal ones, which keeps the tree small. For a larger one, cap them."
        )
    return found


def about_cap(uncapped: Table, cap: float) -> str:
    return (
        f"A few rows outweigh the others: {uncapped.roles.weight!r} reaches {uncapped.census.largest_weight:.10g}. "
        f"They count in full in their own leaves' estimates, and as {cap:.6g} in all else. Check them."
    )


def about_outliers(model: Model, table: Table) -> list[str]:
    """Names the target that makes half of all squared error."""
    if model.training.criterion == "poisson":
        return [
            f"Some rows have over {FEW_EVENTS:.0f} events, at a rate far above the others'. These outliers were kept "
            "from choosing the splits, but they move their leaves' rates. Check them."
        ]
    census, root = table.census, model.root
    farthest = max(census.lowest, census.highest, key=lambda amount: abs(amount - root.counted[0]))
    first, count, weight = rows_with(farthest, table)
    share = weight * (farthest - root.counted[0]) ** 2 / (root.impurity * root.weight)
    if share < 0.5:
        return []
    if count == 1:
        return [
            f"Row {first:,} (from 0, among the rows used) has the target {farthest:.10g}, an outlier with {share:.0%} "
            "of all squared error. It was kept from choosing the splits, but it moves the means. Check it."
        ]
    advice = "They move the means. If that marks a missing value, set it to null."
    is_explained = training_loss(model) < root.impurity / 2
    found = f"{count:,} rows have the target {farthest:.10g}, outliers with {share:.0%} of all squared error."
    return [] if is_explained else [f"{found} {advice}"]


def about_loss(within: Validation | None, whole: Validation | None) -> list[str]:
    """The held-out loss `within` the fences and the cap, where what they cut off makes most of the `whole`."""
    if not (within and within.baseline and whole and whole.loss > 2 * within.loss):
        return []
    return [
        f"Outliers make most of the held-out loss. With them drawn in, as they were to choose the size, it is "
        f"{figure(within.loss)}, against {figure(within.baseline)} with no model."
    ]


def _sign_of_an_id(feature: Feature, values: pl.Series) -> str | None:
    if follows_rows(values):
        return "follows the row order"
    never_repeats = feature.dtype.is_numeric() and absent_ties(values) >= SURE_TIES
    return "has whole numbers that never repeat" if never_repeats else None
