"""What text and pictures say about a model as a whole, and about a node's outcome."""

import math

from pltree.report.formats import amount, count, figure, formula, percent, printable, shorten
from pltree.report.rates import followed_class, is_poisson
from pltree.report.tables import importances
from pltree.tree.model import Feature, Model, Node
from pltree.tree.values import Value, value_text

TOP_FEATURES = 5
MOST_NAMES = 8


def target_name(model: Model) -> str:
    """The column or alias, else the expression."""
    name, text = model.target.name, model.target.expression
    if text is not None and not text.endswith(f'.alias("{name}")'):
        name = formula(text)
    return printable(shorten(name, 80))


def title(model: Model, given: str | None = None) -> str:
    if given is not None:
        return printable(str(given))
    kind = "Poisson" if is_poisson(model) else model.target.task.capitalize()
    return f"{kind} tree for {target_name(model)}"


def size(model: Model) -> str:
    return f"{count(len(model.leaves), 'leaf', 'leaves')}, depth {max(model.depths.values()):,}"


def facts(model: Model, top_features: int = TOP_FEATURES) -> list[tuple[str, str]]:
    """Headings with a line each: how the tree was trained, and on what."""
    training, target = model.training, model.target
    lines = [("Rows", _rows(model)), ("Method", f"{training.algorithm}, {training.criterion}")]
    if target.class_weights:
        pairs = zip(target.classes[:MOST_NAMES], target.class_weights, strict=False)
        weights = [f"{weight:.3g} for {class_text(model, label)}" for label, weight in pairs]
        lines.append(("Class weights", f"{_some(weights, len(target.classes))}; they move predictions, not rates"))
    if validation := training.validation:
        loss = f"{loss_name(model)} {figure(validation.loss)}"
        if validation.baseline is not None:
            loss += f", against {figure(validation.baseline)} with no model"
        lines.append(("Size", f"validated on {printable(validation.method)} ({loss})"))
    lines += _steering(model)
    for reason in dict.fromkeys(reason for _, reason in training.ignored):
        names = [printable(name) for name, why in training.ignored if why == reason]
        lines.append(("Ignored", f"{_some(names[:MOST_NAMES], len(names))} ({printable(reason)})"))
    top = importances(model).head(top_features).rows()
    if shares := [f"{printable(name)} {share:.0%}" for name, share in top if share >= 0.005]:
        lines.append(("Top features", ", ".join(shares)))
    return lines + [("Note", printable(note)) for note in training.notes]


def loss_name(model: Model) -> str:
    if is_poisson(model):
        return "Poisson deviance"
    return "mean squared error" if model.target.task == "regression" else "Brier score"


def class_text(model: Model, label: Value) -> str:
    """A class stands alone and not in a sentence, so it needs no quotes."""
    return printable(label) if isinstance(label, str) and label.strip() else value_text(label, model.target.dtype)


def event_name(model: Model) -> str | None:
    """The class of interest, in words that can follow a rate: "12% late", "30% bad", "5% grade = 1"."""
    if (at := followed_class(model)) is None:
        return None
    label, name = model.target.classes[at], target_name(model)
    if isinstance(label, bool):
        return name if label else f"not {name}" if name.isidentifier() else f"not ({name})"
    text = class_text(model, label)
    return text if isinstance(label, str) and any(map(str.isalpha, label)) else f"{name} = {text}"


def subject(model: Model) -> str:
    """What the figures at the nodes are."""
    name, exposure = target_name(model), model.training.exposure
    if is_poisson(model):
        return f"rate of {name} per {'row' if exposure is None else f'unit of {printable(exposure)}'}"
    if not model.target.classes:
        return f"mean of {name}"
    if (at := followed_class(model)) is None:
        return "share of rows in the predicted class"
    return f"share of rows where {name} is {shorten(class_text(model, model.target.classes[at]), 48)}"


def value_of(model: Model, value: float) -> str:
    """A rate, a mean or a quantile."""
    if model.target.classes:
        return percent(value)
    if is_poisson(model):
        return figure(value, 10 * model.root.counted[0]) if value > model.root.counted[0] / 10 else f"{value:.2g}"
    # Rounded by the target's spread, so that means of 1000000001 and 1000000002 still differ.
    return figure(value, math.sqrt(max(model.root.impurity, 0)))


def prediction_text(model: Model, node: Node) -> str:
    return class_text(model, model.prediction(node)) if model.target.classes else value_of(model, node.estimate[0])


def _steering(model: Model) -> list[tuple[str, str]]:
    """What a person decided, and not the rows."""
    lines = []
    for sign, verb in ((1, "falls"), (-1, "rises")):
        if names := [printable(feature.name) for feature in model.features if feature.monotone == sign]:
            lines.append(("Monotone", f"the estimated {subject(model)} never {verb} with higher {', '.join(names)}"))
    if limits := [_allowed_cuts(feature) for feature in model.features if feature.cuts or feature.round_to]:
        lines.append(("Cuts", "; ".join(limits)))
    for origin in ("dictated", "edited"):
        chosen = [node for node in model.nodes if node.origin == origin]
        places = [
            f"the split on {printable(node.split.feature)} at node {node.id}"
            if node.split
            else f"node {node.id} made a leaf"
            for node in chosen[:MOST_NAMES]
        ]
        if chosen:
            lines.append((origin.capitalize(), _some(places, len(chosen))))
    return lines


def _allowed_cuts(feature: Feature) -> str:
    if not feature.cuts:
        steps = "in steps of" if feature.dtype.is_temporal() else "at multiples of"
        return f"{printable(feature.name)} {steps} {printable(feature.round_to or '')}"
    cuts = [value_text(cut, feature.dtype) for cut in feature.cuts[:MOST_NAMES]]
    return f"{printable(feature.name)} at {_some(cuts, len(feature.cuts))}"


def _rows(model: Model) -> str:
    training = model.training
    used = f"{model.root.rows:,} used"
    if training.weight is not None:
        used += f", weighted by {printable(training.weight)}"
    if training.exposure is not None:
        events, exposure = amount(model.root.weight * model.root.counted[0]), amount(model.root.weight)
        used += f", with {events} events in {exposure} of exposure ({printable(training.exposure)})"
    causes = {
        "a missing target": training.rows_without_target,
        "zero weight": training.rows_without_weight,
        "no exposure": training.rows_without_exposure,
    }
    left_out = [f"{rows:,} left out for {cause}" for cause, rows in causes.items() if rows]
    skipped = [f"{count(training.title_lines, 'title line')} above the header skipped"] * bool(training.title_lines)
    return ", ".join([used, *(left_out or ["none left out"]), *skipped])


def _some(shown: list[str], total: int) -> str:
    return ", ".join(shown) + (f" and {total - len(shown):,} more" if total > len(shown) else "")
