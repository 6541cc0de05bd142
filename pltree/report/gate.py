"""Is a batch like the rows of training? `check` counts, in one streaming pass, and judges the counts.

A finding must be large enough to matter and too large for chance. The first keeps a batch of a hundred million
rows from failing on a trifle, and the second keeps one of a hundred rows from failing on its luck.

Distances are angles: a share p lies at asin(sqrt(p)). On that scale the noise of a sample is the same at every
share, so one limit serves them all. An angle of 0.15 leads from 0% to 2%, from 10% to 21% and from 50% to 65%.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real
from typing import Any, Literal, NamedTuple

import polars as pl
import polars.selectors as cs

from pltree.columns import column
from pltree.errors import PltreeError, SpoiledColumnsError, listing
from pltree.export.expression import leaf_expr
from pltree.export.scoring import MOST_NEAR_MISSES, read_batch, schema_problems, unseen_values
from pltree.formats import count, percent, printable
from pltree.report.drift import Values, ticks_per_day
from pltree.report.summary import short_rule
from pltree.source import Data, reading
from pltree.tree.conditions import step_to
from pltree.tree.model import CsvOptions, Feature, Model, Node, ThresholdSplit
from pltree.tree.values import Number, value_text
from pltree.tree.wording import ROOM, Wording

# The limits, as angles.
GAPS = 0.15  # missing and unseen values: from none to 2%
FILLED_GAPS = 0.3  # fewer missing values, as when they are filled with zeros: from 9% to none
FAR = 0.07  # numbers far outside training's range: from none to 0.5%
OUTSIDE = 0.2  # numbers outside it at all: from none to 4%
BULK = 0.45  # numbers beyond a percentile: from 1% to 27%, from 25% to 68% and from 50% to 89%
ONE_SIDED = 0.1  # numbers on one side of every cut: from 99% to all
SHIFT = 0.3  # the rows on a branch: from 50% to 78%. Over all leaves, a population stability index of about 0.36

# Chance alone fails a test of independent rows at most once in exp(12). The rows of a real day are not independent.
SURPRISE = 12.0
TRAINING_ERRORS = 3  # how many standard errors the shares of training may themselves be off

NEARLY_ALL = 0.9
MANY_UNSEEN = 0.05  # of a feature's values, for its splits to be bound to shift
MOST_YEARS = 5  # that dates may lie outside those of training, so that today is no date of birth
LEAST_MOVED = 0.01  # of the batch, for a feature's splits to have shifted or its dates to have run on
FEWEST_ROWS = 40  # in a node, for its branches to be told apart

IF_SEASONAL = " If it is meant to move, pass seasonal={!r}."


class Problem(NamedTuple):
    check: Literal["schema", "rows", "missing", "unseen", "range", "shift"]
    feature: str | None
    share: float | None
    training_share: float | None
    message: str


def _table(problems: list[Problem]) -> pl.DataFrame:
    dtypes = pl.String, pl.String, pl.Float64, pl.Float64, pl.String
    return pl.DataFrame(problems, dict(zip(Problem._fields, dtypes, strict=True)), orient="row")


@dataclass(frozen=True, repr=False, eq=False)
class Verdict:
    """Whether a batch is fit to score. It is true if `ok`.

    `problems` has a row for each finding: the `check` that made it, its `feature`, the `share` of the batch in
    question beside the `training_share`, and a `message`. `notes` name each test that was off.
    """

    rows: int
    problems: pl.DataFrame
    notes: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return self.problems.is_empty()

    def raise_if_failed(self) -> None:
        """Raise a `PltreeError` that lists the problems, if there are any."""
        if not self.ok:
            raise PltreeError(str(self))

    def to_dict(self) -> dict[str, Any]:
        """Everything as plain values that are valid JSON."""
        return {"ok": self.ok, "rows": self.rows, "problems": self.problems.to_dicts(), "notes": list(self.notes)}

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        batch = f"The batch of {count(self.rows, 'row')}" if self.rows else "The batch"
        failed = f"failed the check, with {count(self.problems.height, 'problem')}:"
        lines = [f"{batch} {'passed the check.' if self.ok else failed}"]
        lines += [f"  {check + ':':9}{printable(message)}" for check, *_, message in self.problems.rows()]
        return "\n".join([*lines, *(f"Note: {printable(note)}" for note in self.notes)])


class Test(NamedTuple):
    """A feature fails if the share of its values that are `hits` is further from `expected` than `limit`.

    The kinds "bulk" and "high bulk" are about moves within training's range. Dates "past the end" never fail.
    """

    feature: Feature
    kind: Literal["missing", "filled", "unseen", "stray", "past the end", "bulk", "high bulk"]
    words: str  # what the hits are; {0} to {6} stand for the feature's percentiles
    hits: pl.Expr  # null for a row that takes no part
    limit: float
    expected: float = 0.0
    excused: float = 0.0  # a share that is allowed besides
    least: float = 0.0  # a share below which it never fails
    example: pl.Expr | None = None  # the hits as text


class Result(NamedTuple):
    test: Test
    hits: int
    among: int
    example: str | None

    @property
    def share(self) -> float:
        return self.hits / max(self.among, 1)


def check(
    model: Model,
    data: Data,
    *,
    ignore: str | Iterable[str] = (),
    seasonal: str | Iterable[str] = (),
    tolerance: float = 1.0,
    csv: CsvOptions | None = None,
) -> Verdict:
    ignore, seasonal = _feature_names(model, "ignore", ignore), _feature_names(model, "seasonal", seasonal)
    if not isinstance(tolerance, Real) or not 0 < tolerance < math.inf:
        raise PltreeError(f"tolerance={tolerance!r} must be a number above 0. The usual is 1, and 2 allows more.")
    try:
        with reading(data):
            return _verdict(model, *read_batch(model, data, csv=csv), ignore, seasonal, tolerance)
    except SpoiledColumnsError as error:
        problem = Problem("schema", None, None, None, " ".join(str(error).split()))
        return Verdict(0, _table([problem]), ("No other test was run.",))


def _feature_names(model: Model, option: str, given: str | Iterable[str]) -> list[str]:
    """Those that the tree uses."""
    if not isinstance(given, Iterable):
        raise PltreeError(f"{option}= takes a feature's name or a list of them, not {given!r}.")
    names = [given] if isinstance(given, str) else list(given)
    if unknown := [name for name in names if name not in model.feature]:
        raise PltreeError(f"{option}= names {listing(unknown)}, but the features are {listing(model.feature, 100)}.")
    return [feature.name for feature in model.used_features if feature.name in names]


def _verdict(
    model: Model, rows: pl.LazyFrame, schema: pl.Schema, ignored: list[str], seasonal: list[str], tolerance: float
) -> Verdict:
    unfit = schema_problems(model, schema)
    features = [feature for feature in model.used_features if feature.name not in {*unfit, *ignored}]
    columns = [Values(feature, schema[feature.name]) for feature in features]
    tests = [test for values in columns for test in _tests(model, values)]
    # A gap where training had none is for the test on missing values. It would be taken for a shift as well.
    new_gaps = [values.missing for values in columns if not values.feature.missing_share]
    leaf = pl.lit(model.root.id) if unfit else leaf_expr(model, form="fastest")
    size, leaf_rows, results = _count(rows, pl.when(~pl.any_horizontal(False, *new_gaps)).then(leaf), tests)

    def features_with(kind: str, share: float) -> list[str]:
        return [result.test.feature.name for result in results if result.test.kind == kind and result.share > share]

    running_on, many_unseen = features_with("past the end", LEAST_MOVED), features_with("unseen", MANY_UNSEEN)
    exempt = {"bulk": seasonal, "high bulk": [*seasonal, *running_on]}
    found = {("schema", name): Problem("schema", name, None, None, message) for name, message in unfit.items()}
    for result in results:
        if result.test.feature.name not in exempt.get(result.test.kind, ()) and _fails(model, result, tolerance):
            problem = _problem(result)
            found.setdefault((problem.check, result.test.feature.name), problem)
    if features_with("unseen", MOST_NEAR_MISSES):  # worth a second pass
        found |= {("unseen", name): problem for name, problem in _near_misses(model, rows) if name not in ignored}

    problems, failed = list(found.values()), [name for _, name in found]  # which must not be blamed twice
    if not size:
        problems.append(Problem("rows", None, None, None, "It has no rows."))
    elif not unfit:
        free = {*ignored, *seasonal, *running_on, *many_unseen, *failed}
        problems += _shifts(model, leaf_rows, free, tolerance, schema)

    notes = {
        "Only the schema of {} was checked.": ignored,
        "Moves of {} within training's range were not checked.": seasonal,
        "The dates in {} run on past training's end, so a move to later ones was not checked.": running_on,
        "The splits on {} were not checked, since many values are new.": [n for n in many_unseen if n not in failed],
        **_not_recorded(model, features),
    }
    off = [note.format(listing(names, 100)) for note, names in notes.items() if names]
    if unfit:
        off.append("The leaves' shares cannot be checked until the schema is mended.")
    elif model.root.split and min(sum(leaf_rows.values()), _cases(model, model.root)) < FEWEST_ROWS and not problems:
        off.append(f"The leaves' shares were not checked. That takes {FEWEST_ROWS} rows, in the batch and in training.")
    return Verdict(size, _table(problems), tuple(off))


def _not_recorded(model: Model, features: Sequence[Feature]) -> dict[str, list[str]]:
    """Notes on the tests for which the model knows too little, each with the features that it is about."""
    numbers, training = [feature for feature in features if feature.kind == "continuous"], model.training
    return {
        "The model does not record the range of {}, so only its cuts were used, and strays pass. Fit it again.": [
            feature.name for feature in numbers if not feature.percentiles
        ],
        "The model does not record the gaps of {} in rows without a target, so more were allowed. Fit it again.": [
            f.name for f in features if training.rows_without_target and f.unlabelled_missing_share is None
        ],
        "Training was a table of counts, so the bulk of {} and the share of its gaps were not checked.": [
            f.name for f in features if training.weights_are_counts and (f in numbers or f.missing_share)
        ],
    }


def _count(rows: pl.LazyFrame, leaf: pl.Expr, tests: Sequence[Test]) -> tuple[int, dict[int, int], list[Result]]:
    """The number of rows, those in each leaf, and the result of each test."""
    hits = {f"hits {at}": test.hits for at, test in enumerate(tests)}
    examples = {f"example {at}": test.example for at, test in enumerate(tests) if test.example is not None}
    by_leaf = rows.with_columns(leaf=leaf, **hits, **examples).group_by("leaf")
    cells = by_leaf.agg(
        pl.len().cast(pl.Int64),
        cs.by_name(hits).as_expr().sum().cast(pl.Int64),
        cs.by_name(hits).as_expr().count().cast(pl.Int64).name.prefix("among "),
        *(pl.min(name) for name in examples),
    ).collect(engine="streaming")
    total = cells.select(pl.exclude("leaf", *examples).sum(), *map(pl.min, examples)).row(0, named=True)
    results = [
        Result(test, total[f"hits {at}"], total[f"among hits {at}"], total.get(f"example {at}"))
        for at, test in enumerate(tests)
    ]
    return total["len"], dict(cells.select("leaf", "len").drop_nulls().iter_rows()), results


def _fails(model: Model, result: Result, tolerance: float) -> bool:
    test, hits, usual = result.test, result.hits, result.test.expected
    if test.kind == "filled":
        hits, usual = result.among - hits, 1 - usual
    rows = model.effective_rows(model.root) if test.kind in ("missing", "filled") else _values_seen(model, test.feature)
    allowed = _highest(usual + test.excused, rows, test.limit * tolerance)
    return test.kind != "past the end" and result.share >= test.least and _exceeds(hits, result.among, allowed)


def _problem(result: Result) -> Problem:
    test, name, is_bulk = result.test, result.test.feature.name, result.test.kind in ("bulk", "high bulk")
    share, usual = ("none" if of == 0 else "all" if of == 1 else percent(of) for of in (result.share, test.expected))
    marks = test.feature.percentiles
    texts = (f"{mark:.7g}" if isinstance(mark, float) else value_text(mark, test.feature.dtype) for mark in marks)
    found = f"{name!r}: {share} of the values are {test.words.format(*texts)}"
    if test.kind == "unseen":
        return Problem("unseen", name, result.share, 0.0, f"{found}, such as {result.example!r}.")
    message = f"{found}, against {'at most ' * is_bulk}{usual} in training.{IF_SEASONAL.format(name) * is_bulk}"
    is_gap = test.kind in ("missing", "filled")
    return Problem("missing" if is_gap else "range", name, result.share, test.expected, message)


def _near_misses(model: Model, rows: pl.LazyFrame) -> Iterator[tuple[str, Problem]]:
    """`predict` refuses these in a batch of any size, so the gate does too."""
    for found in unseen_values(model, rows):
        if (share := found.near_misses / found.values) > MOST_NEAR_MISSES:
            given, known = next(iter(found.respellings.items()))
            message = (
                f"{found.feature!r}: {percent(share)} of the values are spelled otherwise than in training, "
                f"such as {given!r} for {known!r}."
            )
            yield found.feature, Problem("unseen", found.feature, share, 0.0, message)


def _tests(model: Model, values: Values) -> Iterator[Test]:
    """Those on one feature's values. Of several that fail one check, the first is the most telling."""
    feature = values.feature
    yield from _against_gaps(model, feature, values.missing)
    if feature.kind != "continuous":
        # New values turn up ever more rarely, so no more often than they did over the whole of training.
        new = len(feature.categories) / _values_seen(model, feature) if feature.kind == "nominal" else 0.0
        hits, example = pl.when(~values.missing).then(values.unseen), values.unseen_text
        yield Test(feature, "unseen", "ones that training never saw", hits, GAPS, excused=new, example=example)
        return
    if feature.percentiles:
        yield from _against_percentiles(model, values)
    if not model.training.weights_are_counts:
        yield from _against_cuts(model, values)


def _against_gaps(model: Model, feature: Feature, missing: pl.Expr) -> Iterator[Test]:
    """Rows without a target, such as cancelled flights, often lack other values too. A batch may have such rows."""
    labelled, unlabelled, training = feature.missing_share, feature.unlabelled_missing_share, model.training
    if training.weights_are_counts and labelled:  # the rows of such a table tell what occurs, but not how often
        yield Test(feature, "missing", "missing", missing, 0.0, labelled, excused=max(NEARLY_ALL - labelled, 0))
        return
    kept = model.root.rows / (model.root.rows + training.rows_without_target)
    possible = [0, 1] if unlabelled is None else [unlabelled]
    shares = [labelled, *(labelled * kept + share * (1 - kept) for share in possible)]
    usual = labelled if unlabelled is None else shares[-1]
    yield Test(feature, "missing", "missing", missing, GAPS, usual, excused=max(shares) - usual)
    yield Test(feature, "filled", "missing", missing, FILLED_GAPS, usual, excused=usual - min(shares))


def _against_percentiles(model: Model, values: Values) -> Iterator[Test]:
    feature, finite = values.feature, values._replace(finite_only=True)
    if values.dtype.is_float():
        infinite = feature.infinite_share / (1 - feature.missing_share)
        yield Test(feature, "stray", "infinite", column(feature.name).fill_nan(None).is_infinite(), FAR, infinite)
    below, above = finite.below, finite.above
    least, first, lower, _, upper, last, greatest = map(Fraction, feature.percentiles)

    a_year = Fraction(366 * ticks_per_day(feature.dtype) if _is_date(feature) else 0)
    reach = max(last - first or greatest - least, a_year)
    reach = min(reach, MOST_YEARS * a_year) if a_year else reach
    yield Test(feature, "stray", "far outside {0} to {6}", below(least - reach) | above(greatest + reach), FAR)
    outside, judged = below(least) | above(greatest), pl.lit(True)
    if _is_date(feature):
        yield Test(feature, "past the end", "after {6}", above(greatest), 0.0)
        outside, judged = below(least), ~above(greatest)
    yield Test(feature, "stray", "outside {0} to {6}", outside, OUTSIDE)
    if not model.training.weights_are_counts:
        yield Test(feature, "high bulk", "above the 99th percentile, {5}", above(last), BULK, 0.01)
        yield Test(feature, "high bulk", "above the upper quartile, {4}", above(upper), BULK, 0.25)
        for words, hits, share in (
            ("below the 1st percentile, {1}", below(first), 0.01),
            ("below the lower quartile, {2}", below(lower), 0.25),
            ("between the quartiles, {2} and {4}", above(lower) & below(upper), 0.5),
        ):
            yield Test(feature, "bulk", words, pl.when(judged).then(hits), BULK, share)


def _against_cuts(model: Model, values: Values) -> Iterator[Test]:
    """The splits tell, even without percentiles, that training had rows below the last cut and above the first."""
    feature, cuts = values.feature, list[Number]()
    below: dict[int, int] = {}  # for each node, how many of its rows must have been so
    above: dict[int, int] = {}
    for node in reversed(model.nodes):
        lows, highs = [below.pop(child) for child in node.children], [above.pop(child) for child in node.children]
        if isinstance(split := node.split, ThresholdSplit) and split.feature == feature.name:
            sizes = [model.node[child].rows for child in node.children]
            sizes[split.missing] -= node.missing_rows
            lows, highs = sizes[: len(split.cuts)] + lows[len(split.cuts) :], highs[:1] + sizes[1:]
            cuts += split.cuts
        below[node.id], above[node.id] = sum(lows), sum(highs)
    if not cuts:
        return
    above_first, above_last = values.above(min(cuts), slack=0), values.above(max(cuts), slack=0)
    if _is_date(feature) and not feature.percentiles:  # the last cut is all that is known of training's end
        yield Test(feature, "past the end", "later", above_last, 0.0)
    # Nearly all on one side is a fault only if the rest have also shrunk to a tenth.
    low, high = below[model.root.id] / model.root.rows, above[model.root.id] / model.root.rows
    yield Test(feature, "high bulk", "above every cut", above_last, ONE_SIDED, 1 - low, least=1 - low / 10)
    yield Test(feature, "bulk", "at or below every cut", ~above_first, ONE_SIDED, 1 - high, least=1 - high / 10)


def _values_seen(model: Model, feature: Feature) -> float:
    return max(1, model.effective_rows(model.root) * (1 - feature.missing_share))


def _is_date(feature: Feature) -> bool:
    return feature.kind == "continuous" and feature.dtype in (pl.Date, pl.Datetime)


def _shifts(
    model: Model, leaf_rows: Mapping[int, int], free: Collection[str], tolerance: float, schema: pl.Schema
) -> list[Problem]:
    """The splits of `free` features may send the batch any way.

    After weighted training, a batch may be like the rows or like the population that they stood for. But after a
    table of counts, only another such table may be like the rows.
    """
    rows: dict[int, int] = {}
    for node in reversed(model.nodes):
        rows[node.id] = sum(rows[child] for child in node.children) if node.split else leaf_rows.get(node.id, 0)
    by_rows, by_weight = {n.id: float(n.rows) for n in model.nodes}, {n.id: n.weight for n in model.nodes}
    if (weight := model.training.weight) is None:
        return _moved(model, rows, by_rows, free, tolerance)
    problems = _moved(model, rows, by_weight, free, tolerance)
    if model.training.weights_are_counts and weight not in schema and rows[model.root.id] > model.root.rows:
        return problems
    return problems and _moved(model, rows, by_rows, free, tolerance)


def _moved(
    model: Model, rows: Mapping[int, int], sizes: Mapping[int, float], free: Collection[str], tolerance: float
) -> list[Problem]:
    """The features whose splits go another way, or else a shift that only shows over the whole tree.

    Each node has `rows` in the batch and had one of `sizes` in training.
    """
    root, limit, wording = model.root, SHIFT * tolerance, Wording(model, room=ROOM)
    large = [node for node in model.nodes if node.split and min(_cases(model, node), rows[node.id]) >= FEWEST_ROWS]
    branches = sum(len(node.children) for node in large)
    expected = {root.id: 1.0}  # then the share of each tip of the large nodes
    moved: dict[str, float] = defaultdict(float)  # the rows that each feature sends another way
    beyond_limit: dict[str, list[tuple[float, int]]] = defaultdict(list)
    for node in large:
        assert node.split
        name, reach = node.split.feature, expected.pop(node.id)
        for child in node.children:
            usual = rows[child] / rows[node.id] if name in free else sizes[child] / sizes[node.id]
            expected[child], excess = reach * usual, rows[child] - rows[node.id] * usual
            moved[name] += max(excess, 0)
            if _exceeds(rows[child], rows[node.id], _highest(usual, model.effective_rows(node), limit), branches):
                beyond_limit[name].append((excess, child))

    problems = []
    for name, excesses in beyond_limit.items():
        if sum(excess for excess, _ in excesses) >= LEAST_MOVED * tolerance * rows[root.id]:
            parent = model.parent[child := max(excesses)[1]]
            share, usual = rows[child] / rows[parent], sizes[child] / sizes[parent]
            where, test = f" at node {parent}" * (parent != root.id), wording.condition(step_to(model, child).branch)
            message = (
                f"{name!r}: {percent(share)} of the rows{where} have {test}, against {percent(usual)} in training."
            )
            problems.append(Problem("shift", name, share, usual, message + IF_SEASONAL.format(name)))
    batch = [rows[tip] for tip in expected]
    training = [share * model.effective_rows(root) for share in expected.values()]
    if problems or not large or _angle_between(batch, training) <= limit or not _differ(batch, training):
        return problems
    shares, name = {tip: rows[tip] / rows[root.id] for tip in expected}, max(moved, key=moved.__getitem__)
    tip = max(expected, key=lambda tip: abs(shares[tip] - expected[tip]))
    message = (
        f"The leaves' shares have moved: {percent(shares[tip])} of the rows have "
        f"{short_rule(model, tip)}, against {percent(expected[tip])} expected. "
        f"The feature that moved most is {name!r}.{IF_SEASONAL.format(name)}"
    )
    return [Problem("shift", None, shares[tip], expected[tip], message)]


def _cases(model: Model, node: Node) -> float:
    """A row of a table of counts stands for many."""
    return max(node.rows, node.weight) if model.training.weights_are_counts else node.rows


def _highest(share: float, training_rows: float, angle: float) -> float:
    """The most that a share of training may grow to."""
    reach = angle + TRAINING_ERRORS / (2 * math.sqrt(training_rows))
    return math.sin(min(math.asin(math.sqrt(min(max(share, 0), 1))) + reach, math.pi / 2)) ** 2


def _exceeds(hits: int, rows: int, allowed: float, tests: int = 1) -> bool:
    """Whether so many hits show a share above `allowed`, by Chernoff's bound, which holds for a batch of any size."""
    if hits <= allowed * rows:
        return False
    surprise = _surprise(hits, rows * allowed) + _surprise(rows - hits, rows * (1 - allowed))
    return surprise > SURPRISE + math.log(tests)


def _angle_between(first: Sequence[float], second: Sequence[float]) -> float:
    """Bhattacharyya's angle between two sets of counts. Twice it, squared, is near the population stability index."""
    overlap = sum(math.sqrt(one * other) for one, other in zip(first, second, strict=True))
    return math.acos(min(overlap / math.sqrt(sum(first) * sum(second)), 1))


def _differ(first: Sequence[float], second: Sequence[float]) -> bool:
    """The G-test that two sets of counts have one source, with Laurent and Massart's bound on chi-squared."""
    share = sum(first) / (sum(first) + sum(second))
    statistic = 2 * sum(
        _surprise(one, share * (one + other)) + _surprise(other, (1 - share) * (one + other))
        for one, other in zip(first, second, strict=True)
    )
    freedom = len(first) - 1
    return statistic > freedom + 2 * math.sqrt(freedom * SURPRISE) + 2 * SURPRISE


def _surprise(found: float, expected: float) -> float:
    return found * math.log(found / expected) if found else 0.0
