"""What changed: between two trees for the rows of one frame, and between two periods for one tree."""

from dataclasses import dataclass, replace
from typing import Any

import polars as pl
from polars import col

from pltree.errors import PltreeError, listing
from pltree.export.expression import leaf_expr, node_predictions
from pltree.export.scoring import (
    check_schema,
    feature_dtypes,
    require_exact_spelling,
    scorable,
    suspicion,
    unseen_values,
)
from pltree.formats import count, percent, printable, table
from pltree.report import summary
from pltree.report.rates import followed
from pltree.report.rules import leaf_rules
from pltree.report.tally import Tally, Weight, Weighting, tally, weight_dtypes, weighting
from pltree.source import Data, reading
from pltree.source.labels import Truth
from pltree.tree.classes import as_names, class_names, followed_class, positive_index, with_positive
from pltree.tree.model import Model

PRINTED_MOVES, PRINTED_LEAVES = 3, 5
CHANGE, SHARE = col("change"), col("share")


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """The result of `Tree.compare`. Its `str` is a short summary.

    `moves` has a row for each pair of leaves that share rows, the weightiest first: by `share` times `change`, which
    is the other tree's estimate less this one's.
    """

    rows: int
    moves: pl.DataFrame
    mean_change: float
    mean_absolute_change: float
    changed_share: float | None  # of the rows, whose predicted class is another; None for regression
    features_added: tuple[str, ...]
    features_dropped: tuple[str, ...]
    summary: str = ""

    def to_dict(self) -> dict[str, Any]:
        """Everything as plain values that are valid JSON."""
        return {**vars(self), "moves": self.moves.to_dicts()}

    def __repr__(self) -> str:
        return self.summary


def compare(model: Model, other: Model, data: Data, *, positive: Any, weight: Weight) -> Comparison:
    _require_alike(model, other)
    if positive is None and model.target.positive is None and other.target.positive is not None:
        named = class_names(other)[other.target.classes.index(other.target.positive)]
        positive = named if named in class_names(model) else None
    followed_class(model, positive)  # a wrong class is refused before the rows are read
    pairs, scales = _pairs(model, other, data, weight)
    moves = _moves(model, other, pairs, positive).with_columns(scales.stated())

    flipped = col("prediction") != col("other_prediction")
    ours, theirs = ([feature.name for feature in each.used_features] for each in (model, other))
    found = Comparison(
        rows=int(moves["rows"].sum()),
        moves=moves,
        mean_change=moves.select(SHARE.dot(CHANGE)).item(),
        mean_absolute_change=moves.select(SHARE.dot(CHANGE.abs())).item(),
        changed_share=moves.select((SHARE * flipped).sum()).item() if model.target.classes else None,
        features_added=tuple(name for name in theirs if name not in ours),
        features_dropped=tuple(name for name in ours if name not in theirs),
    )
    return replace(found, summary=_comparison_text(with_positive(model, positive), other, found, scales))


def _require_alike(model: Model, other: Model) -> None:
    if (model.target.experiment is None) != (other.target.experiment is None):
        raise PltreeError(
            "One tree predicts an effect, and the other an outcome. Fit both with treatment=, or neither."
        )
    if model.target.task != other.target.task:
        raise PltreeError(
            f"A {model.target.task} tree cannot be compared with a {other.target.task} tree. Fit both with one task=."
        )
    if model.target.classes and not set(class_names(model)) & set(class_names(other)):
        raise PltreeError(
            f"The trees have no class in common: one has {listing(class_names(model))}, and the other "
            f"{listing(class_names(other))}. Fit both on the same labels."
        )


def _pairs(model: Model, other: Model, data: Data, weight: Weight) -> tuple[pl.DataFrame, Weighting]:
    """The `rows` and `share` of each `leaf` and `other_leaf`, in one streaming pass."""
    rows, schema = scorable(model, data, {**weight_dtypes(model, weight), **feature_dtypes(other)})
    check_schema(other, schema)
    scales = weighting(model, schema, weight)
    located = rows.with_columns(
        leaf=leaf_expr(model, form="fastest"),
        other_leaf=leaf_expr(other, form="fastest"),
        suspicion=suspicion(model),
        other_suspicion=suspicion(other),
        **scales.columns(schema),
    )
    query = located.group_by(col("leaf", "other_leaf").cast(pl.Int64)).agg(
        pl.sum("suspicion", "other_suspicion"),
        rows=pl.len().cast(pl.Int64),
        share=(col("row_weight") * col("exposure")).sum(),
        **{name: fault.any() for name, fault in scales.faults.items()},
    )
    with reading(data):
        pairs = query.collect(engine="streaming")
        for each, name in ((model, "suspicion"), (other, "other_suspicion")):
            if pairs[name].sum() > 0:
                require_exact_spelling(unseen_values(each, rows))
    scales.refuse_faults(pairs)
    if not pairs["share"].sum():
        raise PltreeError("There is no row to compare the trees on: the frame is empty, or its weights are all zero.")
    return pairs.select("leaf", "other_leaf", "rows", SHARE / SHARE.sum()), scales


def _moves(model: Model, other: Model, pairs: pl.DataFrame, positive: Any) -> pl.DataFrame:
    """Classes are matched by name. With many, and none of interest, both estimates are of this tree's prediction."""
    names = class_names(model) if model.target.classes else [""]
    theirs = {name: at for at, name in enumerate(class_names(other) if other.target.classes else [""])}
    position = {leaf.id: at for leaf, at in followed(model, positive)}
    lines = []
    for leaf, other_leaf in pairs.select("leaf", "other_leaf").iter_rows():
        name = names[position[leaf]]
        other_estimate = other.node[other_leaf].estimate[theirs[name]] if name in theirs else 0.0
        lines.append((model.node[leaf].estimate[position[leaf]], other_estimate, name))
    schema = {"estimate": pl.Float64, "other_estimate": pl.Float64, "class": pl.String}
    moves = (
        pairs.hstack(pl.DataFrame(lines, schema, orient="row"))
        .join(_leaves(model), "leaf")
        .join(_leaves(other).rename(lambda name: f"other_{name}"), "other_leaf")
        .with_columns(change=col("other_estimate") - col("estimate"))
        .sort(SHARE * CHANGE.abs(), "rows", "leaf", "other_leaf", descending=[True, True, False, False])
    )
    columns = ["leaf", "rule", "other_leaf", "other_rule", "rows", "share", "estimate", "other_estimate", "change"]
    return moves.select(*columns, *["class", "prediction", "other_prediction"] * bool(model.target.classes))


def _leaves(model: Model) -> pl.DataFrame:
    return leaf_rules(model).with_columns(as_names(node_predictions(model, model.leaves)))


def _comparison_text(model: Model, other: Model, found: Comparison, scales: Weighting) -> str:
    def change_text(change: float) -> str:
        text = summary.value_of(model, abs(change)).removeprefix("+")
        return f"{text.removesuffix('%')} points" if model.target.classes else text

    before, after = found.moves.select(SHARE.dot("estimate").alias("before"), SHARE.dot("other_estimate")).row(0)
    lines = [("Size", f"{summary.size(model)} -> {summary.size(other)}")]
    if summary.target_name(model) != summary.target_name(other):
        lines.append(("Target", f"{summary.target_name(model)} -> {summary.target_name(other)}"))
    decisions = [summary.decision_text(each) or "none" for each in (model, other)]
    if decisions[0] != decisions[1]:
        lines.append(("Decision", " -> ".join(decisions)))
    features = {"added": found.features_added, "dropped": found.features_dropped}
    changes = [f"{verb} {printable(listing(names, summary.MOST_NAMES))}" for verb, names in features.items() if names]
    lines.append(("Features", "; ".join(changes) or "the same"))
    means = f"{summary.value_of(model, before)} -> {summary.value_of(model, after)}"
    lines.append(("Estimate", f"{means} on average ({summary.subject(model)})"))
    lines.append(("Change", f"{change_text(found.mean_absolute_change)} for the average row, up or down"))
    if found.changed_share is not None:
        lines.append(("Predictions", f"{percent(found.changed_share)} get another class"))
    parts = [f"Compared on {count(found.rows, 'row')}{scales.words}", summary.facts_text(lines)]

    moved = found.moves.filter(CHANGE != 0)
    if moved.is_empty():
        return "\n".join([*parts, "", "Every row has the same estimate as before."])
    parts.append(f"\nThe weightiest of {count(moved.height, 'move')}:")
    for move in moved.head(PRINTED_MOVES).iter_rows(named=True):
        estimates = " -> ".join(summary.value_of(model, move[name]) for name in ("estimate", "other_estimate"))
        of_class = f" {printable(move['class'])}" if model.target.classes and followed_class(model) is None else ""
        parts.append(f"  {estimates}{of_class} for {count(move['rows'], 'row')} ({percent(move['share'])})")
        for word, tree, leaf in (("from", model, move["leaf"]), ("to  ", other, move["other_leaf"])):
            parts.append(f"    {word} leaf {leaf}: {summary.short_rule(tree, leaf)}")
    return "\n".join(parts)


@dataclass(frozen=True, repr=False, eq=False)
class Change:
    """The result of `Tree.explain_change`. Its `str` is a short ranked account.

    `leaves` has each rule's rows, share and rate in both periods, and its `mix`, `rate` and `total`, the largest first.
    """

    before: float
    after: float
    total: float
    mix: float
    rate: float
    leaves: pl.DataFrame
    summary: str = ""

    def to_dict(self) -> dict[str, Any]:
        """Everything as plain values that are valid JSON."""
        return {**vars(self), "leaves": self.leaves.to_dicts()}

    def __repr__(self) -> str:
        return self.summary


def explain_change(model: Model, before: Data, after: Data, *, positive: Any, target: Truth, weight: Weight) -> Change:
    """Why a rate or a mean moved between two periods, by Kitagawa's decomposition over the leaves.

    The figure is the sum of each leaf's share times its rate. The part of its change that comes from the shares is the
    `mix`, and the rest is the `rate`. Each is taken with the other at the mean of the two periods, so they add up.
    """
    model = with_positive(model, positive)
    if model.target.classes:
        positive_index(model, None)  # among many classes, one must be named
    leaves, tallies = leaf_rules(model), list[Tally]()
    for period, data in (("before", before), ("after", after)):
        try:
            tallies.append(tally(model, data, target=target, weight=weight))
        except PltreeError as error:
            raise PltreeError(f"In the rows of {period}: {error}") from error
        own = tallies[-1].observed().with_columns(share=col("weight") / pl.sum("weight"))
        leaves = leaves.hstack(own.select(col("rows", "share", "rate").name.suffix(f"_{period}")))
    if tallies[0].weighting != tallies[1].weighting:
        raise PltreeError(f"Only one period has the weights {model.training.weight!r}. Add them, or pass weight=False.")

    old_share, new_share = col("share_before"), col("share_after")
    # A leaf that one period lacks is given the other's rate, so its whole part is mix.
    old, new = pl.coalesce("rate_before", "rate_after", 0.0), pl.coalesce("rate_after", "rate_before", 0.0)
    first, last = leaves.select(first=old_share.dot(old), last=new_share.dot(new)).row(0)
    # A leaf that grows raises the figure only if it lies above it. The shares' changes sum to 0, so no sum is altered.
    mix = (new_share - old_share) * ((old + new) / 2 - (first + last) / 2)
    leaves = leaves.with_columns(mix=mix, rate=(new - old) * (old_share + new_share) / 2)
    leaves = leaves.with_columns(total=col("mix") + col("rate"))
    leaves = leaves.sort(col("total").abs(), descending=True, maintain_order=True)
    found = Change(first, last, last - first, float(leaves["mix"].sum()), float(leaves["rate"].sum()), leaves)
    return replace(found, summary=_change_text(model, found, tallies[0].weighting.words))


def _change_text(model: Model, found: Change, weighting: str) -> str:
    def signed(change: float) -> str:
        return summary.with_sign(change, summary.value_of(model, abs(change)))

    def moved(*values: float | None) -> str:
        return " -> ".join("-" if value is None else summary.value_of(model, value) for value in values)

    rows = f"{found.leaves['rows_before'].sum():,} -> {found.leaves['rows_after'].sum():,}{weighting}"
    facts = [
        ("Rows", rows),
        ("Mix", f"{signed(found.mix)}, from rows moving between the leaves"),
        ("Rate", f"{signed(found.rate)}, from changes within the leaves"),
    ]
    heading = f"The {summary.subject(model)}: {moved(found.before, found.after)} ({signed(found.total)})"
    lines = [["total", "mix", "rate", "share", "within", ""]]
    for leaf in found.leaves.head(PRINTED_LEAVES).iter_rows(named=True):
        shares = f"{percent(leaf['share_before'])} -> {percent(leaf['share_after'])}"
        rule = f"leaf {leaf['leaf']}: {summary.short_rule(model, leaf['leaf'])}"
        parts = [signed(leaf[name]) for name in ("total", "mix", "rate")]
        lines.append([*parts, shares, moved(leaf["rate_before"], leaf["rate_after"]), rule])
    if (rest := found.leaves.slice(PRINTED_LEAVES)).height:
        sums = rest.select("total", "mix", "rate").sum().row(0)
        lines.append([*map(signed, sums), "", "", f"{count(rest.height, 'other leaf', 'other leaves')}, in .leaves"])
    return f"{heading}\n{summary.facts_text(facts)}\n\n{table(lines, '>>>>><')}"
