"""What a row must be like to take a branch, or to follow a whole path."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pltree.tree.model import Model, Node, Split, ThresholdSplit
from pltree.tree.values import Number, Value


@dataclass(frozen=True, slots=True)
class Interval:
    """The values in (low, high], where None is no bound, and missing values if `missing`."""

    feature: str
    missing: bool
    low: Number | None = None
    high: Number | None = None
    empty: bool = False  # no value at all, as on a branch for missing values alone


@dataclass(frozen=True, slots=True)
class Categories:
    """These values or, if `negated`, all others, seen in training or not. Also missing values if `missing`."""

    feature: str
    missing: bool
    values: frozenset[Value]
    negated: bool = False
    # If negated, those of the other values that the split itself met and placed. They matter only to the wording.
    named: frozenset[Value] = field(default=frozenset(), compare=False)


Condition = Interval | Categories


class Step(NamedTuple):
    node: Node
    branch: Condition | None  # the test that leads here from the parent; None at the root
    path: dict[str, Condition]  # every test from the root down, merged by feature


def walk(model: Model) -> Iterator[Step]:
    """Every node in the model's order, with the conditions that lead to it."""
    waiting = {model.root.id: Step(model.root, None, {})}
    for node in model.nodes:
        step = waiting.pop(node.id)
        yield step
        waiting.update((child.node.id, child) for child in steps_below(model, step))


def step_to(model: Model, node: int) -> Step:
    """One node, with the conditions that lead to it."""
    step = Step(model.root, None, {})
    for _, branch in model.path(node):
        step = list(steps_below(model, step))[branch]
    return step


def steps_below(model: Model, step: Step) -> Iterator[Step]:
    """The node's children, in the order of its branches."""
    split = step.node.split
    if split is None:
        return
    above = step.path.get(split.feature)
    for branch, child in enumerate(step.node.children):
        own = branch_condition(split, branch)
        merged = own if above is None else both(above, own)
        # A branch repeats no bound from above, but nor does it claim values that went another way up there.
        shown = replace(own, missing=merged.missing) if isinstance(own, Interval) else merged
        yield Step(model.node[child], shown, step.path | {split.feature: merged})


def branch_condition(split: Split, branch: int) -> Condition:
    missing = branch == split.missing
    if isinstance(split, ThresholdSplit):
        if branch > len(split.cuts):
            return Interval(split.feature, missing, empty=True)
        low = split.cuts[branch - 1] if branch > 0 else None
        high = split.cuts[branch] if branch < len(split.cuts) else None
        return Interval(split.feature, missing, low, high)
    if branch == split.other:
        elsewhere = frozenset(value for index, group in enumerate(split.groups) if index != branch for value in group)
        return Categories(split.feature, missing, elsewhere, negated=True, named=frozenset(split.groups[branch]))
    return Categories(split.feature, missing, frozenset(split.groups[branch]))


def both(first: Condition, second: Condition) -> Condition:
    missing = first.missing and second.missing
    if isinstance(first, Interval) and isinstance(second, Interval):
        low = max((bound for bound in (first.low, second.low) if bound is not None), default=None)
        high = min((bound for bound in (first.high, second.high) if bound is not None), default=None)
        return Interval(first.feature, missing, low, high, first.empty or second.empty)
    assert isinstance(first, Categories) and isinstance(second, Categories), "a feature has one kind of split"
    if first.negated and second.negated:
        excluded = first.values | second.values
        return Categories(first.feature, missing, excluded, negated=True, named=second.named - excluded)
    listed, other = (second, first) if first.negated else (first, second)
    values = listed.values - other.values if other.negated else listed.values & other.values
    return Categories(first.feature, missing, values)
