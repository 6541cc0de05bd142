"""A fitted tree as frozen data, with real thresholds and category values. Exports depend on this alone.

The model file has these very fields, in this order, and a value in it must suit the field's annotation.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Literal

import polars as pl
from msgspec import Meta

from pltree.tree.values import Number, Value

Kind = Literal["continuous", "ordinal", "nominal"]
Task = Literal["classification", "regression"]
Algorithm = Literal["auto", "cart", "id3", "c45"]
Criterion = Literal["gini", "entropy", "gain_ratio", "twoing", "squared_error", "poisson", "tweedie", "gamma"]
Origin = Literal["dictated", "edited"]
WeightType = Literal["frequency", "sampling", "precision"]

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Sign = Annotated[int, Meta(ge=-1, le=1)]
Share = Annotated[float, Meta(ge=0, le=1)]
Positive = Annotated[float, Meta(gt=0)]
NonNegative = Annotated[float, Meta(ge=0)]
Unbounded = Annotated[float, "may be infinite"]

MAX_DEPTH = 10_000
MAX_CLASSES = 1_000
MAX_CATEGORIES = 2_000_000
MAX_NODES = 2_000_000
TIE = 1e-12
PERCENTILES = (0, 1, 25, 50, 75, 99, 100)


@dataclass(frozen=True, slots=True)
class Feature:
    name: str
    kind: Kind
    dtype: pl.DataType  # as in training, except that Categorical is recorded as String
    missing_share: Share = field(default=0.0, kw_only=True)  # of the training rows
    categories: tuple[Value, ...] = ()  # an ordinal's levels, or what training saw of a nominal that a split uses
    # The `PERCENTILES` of the finite training values of a continuous feature that a split uses. The inner ones come
    # from a sample, which depends on the order of the rows, so they take no part in `==`.
    percentiles: tuple[Number, ...] = field(default=(), compare=False)
    infinite_share: Share = 0.0  # of the training rows
    monotone: Sign = 0  # 1 if the estimate may never fall as the feature rises, -1 if it may never rise
    round_to: str | None = None  # thresholds are multiples of this step, such as "500", "0.1" or "1mo"
    cuts: tuple[Number, ...] = ()  # if any, the only thresholds allowed
    unlabelled_missing_share: Share | None = None  # of the rows that were left out for having no target, if any


@dataclass(frozen=True, slots=True)
class Decision:
    """How a class is chosen from the estimates: by a `threshold` or by `costs`."""

    positive: Value | None = None  # the class that the threshold is about, and that wins a tie
    threshold: Share | None = None  # from this estimate up, `positive` is predicted
    costs: tuple[Positive, ...] = ()  # of getting each class wrong; they take the place of class weights


@dataclass(frozen=True, slots=True)
class Experiment:
    """Makes a regression tree an effect tree: it predicts the target's mean when treated, less that when not."""

    treatment: str  # the column, or the expression in words
    is_expression: bool = False
    sql: str | None = None  # that expression as it was given on the command line
    is_binary: bool = False  # whether the outcome is 0 or 1, so that its means are rates
    classes: tuple[str, ...] = ()  # their names, if the target has classes
    positive: str | None = None  # the one that counts as 1
    given: pl.Expr | None = field(default=None, compare=False)  # finds each row's arm, and cannot be saved


@dataclass(frozen=True, slots=True)
class Target:
    name: str
    task: Task
    dtype: pl.DataType
    classes: tuple[Value, ...] = ()
    class_weights: tuple[float, ...] = ()  # one for each class, or none
    expression: str | None = None  # for display, if the target was an expression and not a column
    sql: str | None = None  # that expression as it was given on the command line
    positive: Value | None = None  # the class of interest, if one was named
    quantiles: tuple[Annotated[float, Meta(gt=0, lt=1)], ...] = ()  # the rising levels that each node keeps
    decision: Decision | None = None
    experiment: Experiment | None = None
    given: pl.Expr | None = field(default=None, compare=False)  # the expression itself, which cannot be saved


@dataclass(frozen=True, slots=True)
class ThresholdSplit:
    """Branch i takes the values in (cuts[i - 1], cuts[i]], and branch len(cuts) those above every cut.

    `missing` may be len(cuts) + 1, a branch of its own. With no cuts, that asks "missing or not".
    """

    feature: str
    cuts: tuple[Number, ...]
    missing: Count


@dataclass(frozen=True, slots=True)
class CategorySplit:
    """Branch i takes the values in groups[i]. A value in no group, rare or never seen, takes branch `other`.

    A group is empty if its branch holds only missing or rare values.
    """

    feature: str
    groups: tuple[tuple[Value, ...], ...]
    missing: Count
    other: Count
    multiway: bool = False  # one value a branch


Split = ThresholdSplit | CategorySplit


@dataclass(frozen=True, slots=True)
class Arm:
    """The outcomes of a node's treated rows, or of its control rows."""

    rows: Count  # with frequency weights, their sum
    weight: NonNegative
    mean: float
    variance: NonNegative
    effective_rows: NonNegative


@dataclass(frozen=True, slots=True)
class Node:
    """`weight`, `counted` and `estimate` follow the row weights but not the class weights, so rates stay true.

    With exposure, `weight` is the node's total exposure, and `counted` its events for one unit of it.
    """

    id: Count
    rows: Count
    weight: float
    counted: tuple[float, ...]  # each class's share of the weight, or the mean alone
    estimate: tuple[float, ...]  # what the node predicts: `counted`, shrunk towards its ancestors
    impurity: Unbounded
    missing_rows: Count = 0  # how many of the node's rows lacked the split's feature
    split: Split | None = None
    gain: Unbounded | None = None
    children: tuple[Count, ...] = ()  # node ids, one for each branch
    origin: Origin | None = None  # set if a person chose this split, or made this node a leaf
    quantiles: tuple[float, ...] = ()  # one for each of the target's levels
    effective_rows: NonNegative | None = None  # Kish's count, where the weights are sampling weights
    dispersion: Positive = 1.0  # of a rate: its variance is this, times the rate to the `power`, over the `weight`
    arms: tuple[Arm, ...] = ()  # control and treated, of the rows that had no part in choosing the node's rule


@dataclass(frozen=True, slots=True)
class Validation:
    """How the tree's size and shrinkage were chosen."""

    method: str  # in words, such as "5 random folds"
    loss: Unbounded  # Brier score, mean squared error or mean deviance on the held-out rows
    shrinkage: Unbounded
    baseline: Unbounded | None = None  # the same loss for a tree of one leaf


@dataclass(frozen=True, slots=True)
class CsvOptions:
    """How the CSV files of training were spelled. The names are those of `scan_csv`."""

    null_values: tuple[str, ...] = ()
    decimal_comma: bool = False
    thousands: str | None = None
    date_format: tuple[str, ...] = ()
    encoding: str | None = None
    separator: str | None = None
    skip_rows: Count | None = None
    has_header: bool | None = None


@dataclass(frozen=True, slots=True)
class Training:
    algorithm: Algorithm
    criterion: Criterion
    weight: str | None = None
    rows_without_target: Count = 0
    rows_without_weight: Count = 0  # zero weight
    ignored: tuple[tuple[str, str], ...] = ()  # (column, reason)
    validation: Validation | None = None
    exposure: str | None = None
    rows_without_exposure: Count = 0  # zero exposure and no events
    weights_are_counts: bool = False  # whether a weight stands for so many observed rows
    design_effect: Annotated[float, Meta(ge=1)] = 1.0  # how many of the rows tell as much as one independent row
    mean_weight: Positive = 1.0  # of the rows used
    shrinkage: NonNegative = 0.0  # of the estimates, in rows; kept so that an edit can shrink as training did
    notes: tuple[str, ...] = ()  # sentences for the summary, about what a reader should check
    # These two tell where the rows came from, so they take no part in `==`.
    csv: CsvOptions | None = field(default=None, compare=False)
    title_lines: Count = field(default=0, compare=False)  # lines above the headers of those files
    weight_type: WeightType | None = None
    # Of the deviance: 1 for Poisson, 2 for Gamma. A Poisson model of version 2 has None.
    power: Annotated[float, Meta(ge=1, le=2)] | None = None
    next_node_id: Count = field(default=0, compare=False)  # above that of every node that pruning or an edit removed

    @property
    def is_rate(self) -> bool:
        """Whether the tree predicts an amount for one unit of exposure, and is judged by its deviance."""
        return self.criterion in ("poisson", "tweedie", "gamma")


@dataclass(frozen=True)
class Model:
    target: Target
    features: tuple[Feature, ...]
    nodes: tuple[Node, ...]  # depth first, so a parent comes before its children; pruning leaves gaps in the ids
    training: Training

    @property
    def root(self) -> Node:
        return self.nodes[0]

    @cached_property
    def node(self) -> dict[int, Node]:
        return {node.id: node for node in self.nodes}

    @cached_property
    def feature(self) -> dict[str, Feature]:
        return {feature.name: feature for feature in self.features}

    @cached_property
    def parent(self) -> dict[int, int]:
        return {child: node.id for node in self.nodes for child in node.children}

    @cached_property
    def depths(self) -> dict[int, int]:
        depths = {self.root.id: 0}
        for node in self.nodes[1:]:
            depths[node.id] = depths[self.parent[node.id]] + 1
        return depths

    @cached_property
    def leaves(self) -> tuple[Node, ...]:
        return tuple(node for node in self.nodes if node.split is None)

    @cached_property
    def leaf_spans(self) -> dict[int, range]:
        """For each node, the positions among the `leaves` of those at or below it."""
        spans = {leaf.id: range(position, position + 1) for position, leaf in enumerate(self.leaves)}
        for node in reversed(self.nodes):
            if node.children:
                spans[node.id] = range(spans[node.children[0]].start, spans[node.children[-1]].stop)
        return spans

    @cached_property
    def used_features(self) -> tuple[Feature, ...]:
        used = {node.split.feature for node in self.nodes if node.split}
        return tuple(feature for feature in self.features if feature.name in used)

    def path(self, node_id: int) -> Iterator[tuple[Node, int]]:
        """The (ancestor, branch taken) pairs from the root down to a node."""
        steps = []
        while node_id in self.parent:
            above = self.node[self.parent[node_id]]
            steps.append((above, above.children.index(node_id)))
            node_id = above.id
        return reversed(steps)

    def mass(self, node: Node) -> float:
        """The node's weight as the criterion saw it, class weights included."""
        if not self.target.class_weights:
            return node.weight
        return node.weight * sum(s * w for s, w in zip(node.counted, self.target.class_weights, strict=True))

    def effective_rows(self, node: Node) -> float:
        """How many independent rows the node's statistics rest on."""
        if node.effective_rows is not None:
            return node.effective_rows
        return node.weight if self.training.weights_are_counts else node.rows / self.training.design_effect

    def loss(self, node: Node) -> float:
        """What the node would add, as a leaf, to the tree's impurity."""
        return node.impurity * self.mass(node) / self.mass(self.root)

    def prediction(self, node: Node) -> Value:
        """The mean, or the class that the decision chooses: by default the likeliest after class weights."""
        target, decision = self.target, self.target.decision or Decision()
        if target.task == "regression":
            return node.estimate[0]
        weights = decision.costs or target.class_weights or [1.0] * len(target.classes)
        chances = dict(zip(target.classes, node.estimate, strict=True))
        scores = {label: chances[label] * weight for label, weight in zip(target.classes, weights, strict=True)}
        if decision.threshold is not None and decision.positive is not None:
            if chances[decision.positive] >= decision.threshold * (1 - TIE):
                return decision.positive
            del scores[decision.positive]
        enough = max(scores.values()) * (1 - TIE)
        best = [label for label, score in scores.items() if score >= enough]
        return decision.positive if decision.positive is not None and decision.positive in best else best[0]
