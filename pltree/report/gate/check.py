"""Count what the tests ask for, in one streaming pass, and give the verdict."""

import math
from collections.abc import Iterable, Iterator, Sequence
from numbers import Real
from typing import Any

import polars as pl

from pltree.errors import PltreeError, SpoiledColumnsError, listing
from pltree.export.expression import leaf_expr
from pltree.export.scoring import MOST_NEAR_MISSES, read_batch, schema_problems, unseen_values
from pltree.report.formats import percent
from pltree.report.gate import values
from pltree.report.gate.shift import Shift
from pltree.report.gate.verdict import PROBLEM_COLUMNS, Problem, Verdict
from pltree.source import Data, reading
from pltree.tree.model import CsvOptions, Feature, Model

MANY_UNSEEN = 0.05


def check(
    model: Model, data: Data, *, ignore: str | Iterable[str] = (), tolerance: float = 1.0, csv: CsvOptions | None = None
) -> Verdict:
    ignored = _ignored(model, ignore)
    if not isinstance(tolerance, Real) or not 0 < tolerance < math.inf:
        raise PltreeError(f"tolerance={tolerance!r} must be a number above 0. The usual is 1, and 2 allows more.")
    try:
        with reading(data):
            return _verdict(model, *read_batch(model, data, csv=csv), ignored, tolerance)
    except SpoiledColumnsError as error:
        problem = Problem("schema", None, None, None, " ".join(str(error).split()))
        return Verdict(0, pl.DataFrame([problem], PROBLEM_COLUMNS, orient="row"))


def _verdict(model: Model, rows: pl.LazyFrame, schema: pl.Schema, ignored: list[str], tolerance: float) -> Verdict:
    unfit = schema_problems(model, schema)
    problems = [Problem("schema", name, None, None, message) for name, message in unfit.items()]
    features = [feature for feature in model.used_features if feature.name not in {*unfit, *ignored}]
    tests = [test for feature in features for test in values.tests(model, feature, schema[feature.name], tolerance)]
    leaf_rows, counts = _count(rows, pl.lit(model.root.id) if unfit else leaf_expr(model, form="fastest"), tests)

    size = sum(leaf_rows.values())
    if not size:
        problems.append(Problem("rows", None, None, None, "It has no rows."))
    problems += _failures(tests, counts, size)
    unseen = _unseen_shares(tests, counts, size)
    if max(unseen.values(), default=0) > MOST_NEAR_MISSES:  # worth a second pass
        misspelled = {
            problem.feature: problem for problem in _near_misses(model, rows) if problem.feature not in ignored
        }
        problems = [p for p in problems if p.check != "unseen" or p.feature not in misspelled] + list(
            misspelled.values()
        )
    if size and not unfit:
        # New values all go one way, so they must shift a split. A feature that has failed would be blamed twice.
        free = {
            *ignored,
            *(name for name, share in unseen.items() if share > MANY_UNSEEN),
            *(problem.feature or "" for problem in problems),
        }
        free |= {feature.name for feature in features if values.moves_on(feature)}
        problems += _shift(model, leaf_rows, free, tolerance)
    return Verdict(size, pl.DataFrame(problems, PROBLEM_COLUMNS, orient="row"), _notes(features, bool(unfit)))


def _ignored(model: Model, ignore: str | Iterable[str]) -> list[str]:
    names = [ignore] if isinstance(ignore, str) else list(ignore)
    if unknown := [name for name in names if name not in model.feature]:
        raise PltreeError(
            f"ignore= names {listing(unknown)}, but the tree's features are {listing(model.feature, 100)}."
        )
    return names


def _count(rows: pl.LazyFrame, leaf: pl.Expr, tests: Sequence[values.Test]) -> tuple[dict[int, int], dict[str, Any]]:
    """The rows in each leaf, and for each test its `hits`, what they are `among`, and an `example`."""
    columns: dict[str, pl.Expr] = {}
    totals: dict[str, pl.Expr] = {}
    homes: dict[int, str] = {}  # tests share what they count among, which is then counted once
    wanted = {}
    for at, test in enumerate(tests):
        for part, of_rows in {"hits": test.hits, "among": test.among, "example": test.example}.items():
            if of_rows is not None:
                name = wanted[f"{part} {at}"] = homes.setdefault(id(of_rows), f"{part} {at}")
                columns[name], totals[name] = (
                    of_rows,
                    pl.min(name) if part == "example" else pl.sum(name).cast(pl.Int64),
                )
    query = rows.with_columns(leaf=leaf, **columns).group_by("leaf").agg(rows=pl.len().cast(pl.Int64), **totals)
    cells = query.collect(engine="streaming")
    found = cells.select(pl.len(), **totals).row(0, named=True)
    return dict(cells.select("leaf", "rows").iter_rows()), {key: found[name] for key, name in wanted.items()}


def _failures(tests: Sequence[values.Test], counts: dict[str, Any], size: int) -> list[Problem]:
    """The first failure of each check on each feature."""
    found: dict[tuple[str, str], Problem] = {}
    for at, test in enumerate(tests):
        hits, among = counts[f"hits {at}"], counts.get(f"among {at}", size)
        if test.fails(hits, among):
            found.setdefault((test.check, test.feature), test.problem(hits / among, counts.get(f"example {at}")))
    return list(found.values())


def _unseen_shares(tests: Sequence[values.Test], counts: dict[str, Any], size: int) -> dict[str, float]:
    """Of each feature's values that are not missing."""
    missing = {test.feature: counts[f"hits {at}"] for at, test in enumerate(tests) if test.words == "missing"}
    unseen = {test.feature: counts[f"hits {at}"] for at, test in enumerate(tests) if test.check == "unseen"}
    return {name: rows / (size - missing[name]) for name, rows in unseen.items() if rows}


def _near_misses(model: Model, rows: pl.LazyFrame) -> Iterator[Problem]:
    """`predict` refuses these in a batch of any size, so the gate does too."""
    for found in unseen_values(model, rows):
        if (share := found.near_misses / found.values) > MOST_NEAR_MISSES:
            given, known = next(iter(found.respellings.items()))
            message = (
                f"{found.feature!r}: {percent(share)} of the values are spelled otherwise than in training, "
                f"such as {given!r} for {known!r}."
            )
            yield Problem("unseen", found.feature, share, 0.0, message)


def _shift(model: Model, leaf_rows: dict[int, int], free: set[str], tolerance: float) -> list[Problem]:
    """After weighted training, a batch may be like the rows or like the population that they stood for."""
    problems = Shift(model, leaf_rows, free, tolerance).problems()
    if problems and model.training.weight is not None:
        return problems if Shift(model, leaf_rows, free, tolerance, by_weight=True).problems() else []
    return problems


def _notes(features: Sequence[Feature], unfit: bool) -> tuple[str, ...]:
    notes = ["The leaves' shares cannot be checked until the schema is mended."] * unfit
    if names := [feature.name for feature in features if feature.kind == "continuous" and not feature.percentiles]:
        notes.append(
            f"The model does not record the range of {listing(names, 8)}, so only its cuts were used. "
            "Fit it again for the whole check."
        )
    return tuple(notes)
