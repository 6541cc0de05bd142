"""The tree as a nested when/then. Every row meets every test, so time follows the number of leaves."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import polars as pl

from pltree.export.chains import LINKS_PER_PIECE, Chain, Link


class Question(NamedTuple):
    """A condition for `when`. A row that gives null counts as false, so some tests are shorter the other way round."""

    condition: pl.Expr
    opposite: bool = False  # the rows that take the branch are those for which the condition is not true


def when_then(
    chain: Chain,
    ask: Callable[[Link], Question],
    answers: Mapping[int, pl.Expr],
    ready: Mapping[int, pl.Expr] | None = None,
) -> pl.Expr:
    """The answer of the node at which the row leaves the chain. `ready` replaces what follows some of its links."""
    pieces = []
    rest = answers[chain.otherwise.id]
    for start in reversed(range(0, len(chain.links), LINKS_PER_PIECE)):
        for at, link in reversed(list(enumerate(chain.links[start : start + LINKS_PER_PIECE], start))):
            condition, opposite = ask(link)
            branch = ready[at] if ready and at in ready else when_then(link.then, ask, answers)
            yes, no = (rest, branch) if opposite else (branch, rest)
            rest = pl.when(condition).then(yes).otherwise(no)
        pieces.append(rest)
        rest = pl.lit(None)
    return pl.coalesce(reversed(pieces)) if len(pieces) > 1 else next(iter(pieces), rest)


def literals(values: pl.Series) -> list[pl.Expr]:
    """Each test copies its rows' answers, so these take the narrowest dtype that prints as the values do."""
    if values.dtype.base_type() in (pl.String, pl.Categorical):
        values = values.cast(pl.String).cast(pl.Enum(values.cast(pl.String).unique(maintain_order=True)))
    elif values.dtype.is_integer() or values.dtype.is_temporal():
        values = values.to_physical().shrink_dtype()
    return [pl.lit(value, values.dtype) for value in values]
