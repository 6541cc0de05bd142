"""Why a rate or a mean moved between two periods, by Kitagawa's decomposition over the leaves.

The figure is the sum of each leaf's share times its rate. The part of its change that comes from the shares is the
`mix`, and the rest is the `rate`. Each is taken with the other at the mean of the two periods, so nothing is left over.
"""

from dataclasses import dataclass, replace
from typing import Any

import polars as pl
from polars import col

from pltree.errors import PltreeError
from pltree.formats import count, percent, table
from pltree.report import summary
from pltree.report.rules import leaf_rules
from pltree.report.tally import Tally, Weight, tally
from pltree.source import Data
from pltree.source.labels import Truth
from pltree.tree.classes import positive_index, with_positive
from pltree.tree.conditions import step_to
from pltree.tree.model import Model
from pltree.tree.wording import ROOM, Wording

PRINTED_LEAVES = 5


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
    model = with_positive(model, positive)
    if model.target.classes:
        positive_index(model, None)  # among many classes, one must be named
    leaves, tallies = leaf_rules(model), list[Tally]()
    for period, data in (("before", before), ("after", after)):
        try:
            tallies.append(tally(model, data, target=target, weight=weight))
        except PltreeError as error:
            raise PltreeError(f"In the rows of {period}: {error}") from error
        own = tallies[-1].observed(None).select("leaf", "rate", rows="labelled", share=col("weight") / pl.sum("weight"))
        own = own.select("leaf", col("rows", "share", "rate").name.suffix(f"_{period}"))
        leaves = leaves.join(own, "leaf", "left", maintain_order="left")
    if tallies[0].weighting != tallies[1].weighting:
        raise PltreeError(f"Only one period has the weights {model.training.weight!r}. Add them, or pass weight=False.")

    leaves = leaves.with_columns(col("^(rows|share)_.*$").fill_null(0))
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
    return replace(found, summary=_summary(model, found, tallies[0].weighting.words))


def _summary(model: Model, found: Change, weighting: str) -> str:
    def signed(change: float) -> str:
        return summary.with_sign(change, summary.value_of(model, abs(change)))

    def moved(*values: float | None) -> str:
        return " -> ".join("-" if value is None else summary.value_of(model, value) for value in values)

    rows = f"{found.leaves['rows_before'].sum():,} -> {found.leaves['rows_after'].sum():,}{weighting}"
    facts = [
        ("Rows:", rows),
        ("Mix:", f"{signed(found.mix)}, from rows moving between the leaves"),
        ("Rate:", f"{signed(found.rate)}, from changes within the leaves"),
    ]
    heading = f"The {summary.subject(model)}: {moved(found.before, found.after)} ({signed(found.total)})"
    wording, lines = Wording(model, room=ROOM), [["total", "mix", "rate", "share", "within", ""]]
    for leaf in found.leaves.head(PRINTED_LEAVES).iter_rows(named=True):
        shares = f"{percent(leaf['share_before'])} -> {percent(leaf['share_after'])}"
        rule = f"leaf {leaf['leaf']}: {wording.rule(step_to(model, leaf['leaf']).path.values())}"
        parts = [signed(leaf[name]) for name in ("total", "mix", "rate")]
        lines.append([*parts, shares, moved(leaf["rate_before"], leaf["rate_after"]), rule])
    if (rest := found.leaves.slice(PRINTED_LEAVES)).height:
        sums = rest.select("total", "mix", "rate").sum().row(0)
        lines.append([*map(signed, sums), "", "", f"{count(rest.height, 'other leaf', 'other leaves')}, in .leaves"])
    return f"{heading}\n{table(facts, '<<')}\n\n{table(lines, '>>>>><')}"
