"""Where the shards live. Learning only ever asks each shard a question, or replaces it with its next state."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Protocol, TypeVar

import polars as pl

from pltree.learn.queries import Frame, run

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Shard:
    """Some consecutive rows. Each frame is in memory, or a scan of a file."""

    number: int
    values: Frame  # as read; after encoding, only the columns whose thresholds get sharpened
    codes: Frame = field(default_factory=pl.DataFrame)  # one column: every row's code for feature 0, then 1...
    outcomes: Frame = field(default_factory=pl.DataFrame)  # label or target, and weight
    places: Frame = field(default_factory=pl.DataFrame)  # `row`, its `node`, and if it is `held` out; once a tree
    roots: Frame = field(default_factory=pl.DataFrame)  # the first places, if the trees may be grown again
    height: int = 0

    def all_codes(self) -> pl.Series:
        return run(self.codes).to_series().rechunk()

    def frames(self) -> dict[str, Frame]:
        return {f.name: frame for f in fields(self) if isinstance(frame := getattr(self, f.name), Frame)}

    def __sizeof__(self) -> int:
        return int(sum(frame.estimated_size() for frame in self.frames().values() if isinstance(frame, pl.DataFrame)))


class Shards(Protocol):
    def __len__(self) -> int: ...

    def ask(self, question: Callable[[Shard], Answer]) -> Iterator[Answer]:
        """Each shard's answer, in the order of the rows."""


class Store(Shards, Protocol):
    def update(self, step: Callable[[Shard], Shard]) -> None:
        """Replace each shard with its next state."""


class Preview:
    """A store whose steps are not kept, but taken again for each question."""

    def __init__(self, shards: Shards, *steps: Callable[[Shard], Shard]) -> None:
        self.shards = shards
        self.steps = list(steps)

    def __len__(self) -> int:
        return len(self.shards)

    def ask(self, question: Callable[[Shard], Answer]) -> Iterator[Answer]:
        return self.shards.ask(partial(_after, self.steps, question))

    def update(self, step: Callable[[Shard], Shard]) -> None:
        self.steps.append(step)


def _after(steps: list[Callable[[Shard], Shard]], question: Callable[[Shard], Answer], shard: Shard) -> Answer:
    for step in steps:
        shard = step(shard)
    return question(shard)
