"""The result of `Tree.check`."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import polars as pl

from pltree.errors import PltreeError
from pltree.report.formats import count, printable

PROBLEM_COLUMNS = {
    "check": pl.String,
    "feature": pl.String,
    "share": pl.Float64,
    "training_share": pl.Float64,
    "message": pl.String,
}


class Problem(NamedTuple):
    check: Literal["schema", "rows", "missing", "unseen", "range", "shift"]
    feature: str | None
    share: float | None
    training_share: float | None
    message: str


@dataclass(frozen=True, repr=False, eq=False)
class Verdict:
    """Whether a batch is fit to score. It is true if `ok`.

    `problems` has a row for each finding: the `check` that made it, its `feature`, the `share` of the batch in
    question beside the `training_share`, and a `message`. `notes` say what could not be checked.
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
        outcome = (
            "passed the check." if self.ok else f"failed the check, with {count(self.problems.height, 'problem')}:"
        )
        problems = [
            f"  {check + ':':9}{printable(message)}" for check, message in self.problems["check", "message"].rows()
        ]
        return "\n".join([f"{batch} {outcome}", *problems, *(f"Note: {printable(note)}" for note in self.notes)])
