"""A node's figures in words, the same in printouts, pictures and the page: what was observed, and the estimate."""

from collections.abc import Sequence
from dataclasses import dataclass

from pltree.report import summary
from pltree.report.formats import amount, count, level_name, shorten
from pltree.report.rates import followed, in_training, is_poisson, rate_name
from pltree.report.tally import Tally
from pltree.tree.model import Model, Node

LONGEST_EVENT = 24
OBSERVED = ("weight", "events", "rate", "low", "high", "lift")


@dataclass(frozen=True)
class Reading:
    """The followed figure in one node, on the rows of training or on others."""

    model: Model
    node: Node
    estimate: float
    rows: int
    weight: float
    events: float | None
    rate: float | None  # None, like all that follows, if there are no rows
    low: float | None
    high: float | None
    lift: float | None

    @property
    def count(self) -> str:
        """`3 of 40`, or events in so much exposure, or for a mean just the rows."""
        if self.events is None:
            return count(self.rows, "row")
        return f"{amount(self.events)} {'in' if is_poisson(self.model) else 'of'} {amount(self.weight)}"

    @property
    def rate_text(self) -> str:
        return "-" if self.rate is None else summary.value_of(self.model, self.rate)

    @property
    def estimate_text(self) -> str:
        return summary.value_of(self.model, self.estimate)

    @property
    def interval(self) -> str:
        return "-" if self.low is None or self.high is None else self._span(self.low, self.high)

    @property
    def range(self) -> str:
        """From the node's lowest quantile to its highest."""
        quantiles = self.node.quantiles
        if len(quantiles) > 1:
            return self._span(quantiles[0], quantiles[-1])
        return summary.value_of(self.model, quantiles[0]) if quantiles else ""

    def _span(self, low: float, high: float) -> str:
        return f"{summary.value_of(self.model, low).removesuffix('%')} to {summary.value_of(self.model, high)}"


def readings(model: Model, nodes: Sequence[Node]) -> list[Reading]:
    """On the rows of training."""
    figures = in_training(model, followed(model, None, nodes)).select("estimate", *OBSERVED)
    return [
        Reading(model, node, estimate, node.rows, *observed)
        for node, (estimate, *observed) in zip(nodes, figures.iter_rows(), strict=True)
    ]


def readings_on(counted: Tally) -> dict[int, Reading]:
    """On other rows, for each leaf that has some with labels."""
    model = counted.model
    estimates = {leaf.id: leaf.estimate[at] for leaf, at in followed(model, None)}
    return {
        leaf: Reading(model, model.node[leaf], estimates[leaf], *observed)
        for leaf, *observed in counted.observed(None).select("leaf", "labelled", *OBSERVED).iter_rows()
    }


def columns(model: Model, found: Sequence[Reading]) -> list[tuple[str, list[str]]]:
    """The readings as a table: each heading with its cells."""
    made = []
    if not has_plain_counts(model):
        made.append(("rows", [f"{each.rows:,}" for each in found]))
    if rate_name(model) == "rate":
        made.append((count_heading(model), [each.count for each in found]))
    made.append((rate_heading(model), [each.rate_text for each in found]))
    made.append(("95% interval", [each.interval for each in found]))
    made.append(("estimate", [each.estimate_text for each in found]))
    if model.target.classes:
        made.append(("prediction", [summary.prediction_text(model, each.node) for each in found]))
    if model.target.quantiles:
        made.append((range_heading(model), [each.range for each in found]))
    return made


def has_plain_counts(model: Model) -> bool:
    """Whether the n of "k of n" is the number of rows."""
    return bool(model.target.classes) and model.training.weight is None


def count_heading(model: Model) -> str:
    weighted = "weighted" if model.training.weight is not None else "observed"
    if is_poisson(model):
        return f"{weighted} events" if model.training.exposure is None else "events in exposure"
    return f"{weighted} {shorten(summary.event_name(model) or '', LONGEST_EVENT)}".strip()


def rate_heading(model: Model) -> str:
    return "rate" if rate_name(model) == "rate" else "observed mean"


def range_heading(model: Model) -> str:
    levels = [level_name(level) for level in model.target.quantiles]
    return f"{levels[0]} to {levels[-1]} quantile" if len(levels) > 1 else f"{''.join(levels)} quantile"
