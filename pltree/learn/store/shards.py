"""The rows, as shards. Learning only ever asks each shard a question, or maps it to its next state."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Protocol, TypeVar

import polars as pl

from pltree.learn.queries import Frame
from pltree.learn.threads import in_parallel

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Shard:
    """Some consecutive rows: first as they were read, then encoded."""

    number: int
    table: Frame = field(default_factory=pl.DataFrame)  # as read, or a scan; empty once encoded
    height: int = 0  # of the table that was encoded
    codes: pl.DataFrame = field(default_factory=pl.DataFrame)  # one column: each row's bin for feature 0, then 1...
    keys: pl.DataFrame = field(default_factory=pl.DataFrame)  # likewise their order keys, where bins may be opened
    # The rows in the nodes of the present level, sorted by `node`: their `row` in the table, and `Outcomes.columns`.
    training: pl.DataFrame = field(default_factory=pl.DataFrame)
    held: pl.DataFrame = field(default_factory=pl.DataFrame)  # the same for the rows that validation holds out

    @cached_property
    def all_bins(self) -> pl.Series:
        return self.codes.to_series()

    def bins(self, feature: int) -> pl.Series:
        return self.all_bins.slice(feature * self.height, self.height)

    def with_columns(self, columns: dict[str, pl.Expr]) -> "Shard":
        return replace(self, table=self.table.with_columns(**columns))

    def frames(self) -> dict[str, Frame]:
        return {f.name: frame for f in fields(self) if isinstance(frame := getattr(self, f.name), Frame)}

    def __sizeof__(self) -> int:
        return int(sum(frame.estimated_size() for frame in self.frames().values() if isinstance(frame, pl.DataFrame)))


class Rows(Protocol):
    """Immutable, so a split can be tried and forgotten."""

    def ask(self, question: Callable[[Shard], Answer]) -> Iterator[Answer]:
        """Each shard's answer, in the order of the rows."""

    def map(self, step: Callable[[Shard], Shard]) -> "Rows":
        """The rows after a step."""


@dataclass(frozen=True)
class MemoryRows:
    shards: Sequence[Shard]

    def ask(self, question: Callable[[Shard], Answer]) -> Iterator[Answer]:
        return in_parallel(question, self.shards)

    def map(self, step: Callable[[Shard], Shard]) -> "MemoryRows":
        return MemoryRows(list(self.ask(step)))
