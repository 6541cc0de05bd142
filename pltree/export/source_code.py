"""Just enough of a Python formatter to lay out calls and lists as Black and Ruff do."""

import keyword
import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

WIDTH = 88
INDENT = "    "


@dataclass(frozen=True)
class Brackets:
    """A call, list or dict: on one line if that fits, else with a line for each item."""

    opening: str
    items: "list[Code]"
    closing: str = ")"

    @cached_property
    def flat(self) -> str:
        return self.opening + ", ".join(map(flat, self.items)) + self.closing


@dataclass(frozen=True)
class Calls:
    """A chain of method calls: on one line if that fits, else with a line for each call."""

    calls: list[Brackets]

    @cached_property
    def flat(self) -> str:
        return "".join(call.flat for call in self.calls)


Code = str | Brackets | Calls


def flat(code: Code) -> str:
    return code if isinstance(code, str) else code.flat


def lay_out(code: Code, level: int = 0, before: str = "", after: str = "") -> list[str]:
    indent = INDENT * level
    line = f"{indent}{before}{flat(code)}{after}"
    if isinstance(code, str) or len(line) <= WIDTH:
        return [line]
    if isinstance(code, Brackets):
        comma = "" if len(code.items) == 1 and code.closing == ")" else ","
        inside = [line for item in code.items for line in lay_out(item, level + 1, after=comma)]
        return [f"{indent}{before}{code.opening}", *inside, f"{indent}{code.closing}{after}"]
    if before:
        return lay_out(Brackets("(", [code]), level, before, after)
    *first, last = code.calls
    return [*(line for call in first for line in lay_out(call, level)), *lay_out(last, level, after=after)]


def literal(value: object) -> str:
    if isinstance(value, float) and math.isinf(value):
        return f'float("{value}")'
    text = repr(value)
    if isinstance(value, str):
        return text if '"' in value else f'"{text[1:-1]}"'
    return text.replace("e+", "e")


class Names:
    """Hands out identifiers that resemble any text, each of them once."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._uses = dict.fromkeys([*reserved, *keyword.kwlist], 1)

    def new(self, text: str, fallback: str) -> str:
        words = re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", text))[:40].strip("_")
        stem = next(name for name in (words, f"{fallback}_{words}".rstrip("_"), fallback) if name.isidentifier())
        name = stem
        while name in self._uses:
            self._uses[stem] += 1
            name = f"{stem}_{self._uses[stem]}"
        self._uses[name] = 1
        return name
