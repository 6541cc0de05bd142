"""Names, figures and tables as text for people."""

import math
import re
import unicodedata
from collections.abc import Sequence


def printable(text: str) -> str:
    """Spell out control characters, so that a name can neither steer a terminal nor break a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def formula(expression: str) -> str:
    """`delay > 15`, where Polars writes `[(col("delay")) > (dyn int: 15)]`, with or without an alias after it."""
    text = re.sub(r'dyn (int|float): |\.alias\("[^"]*"\)$', "", expression)
    text = re.sub(r'col\("([^"]*)"\)', r"\1", text)
    if operation := re.fullmatch(r"\[\(([^()]*)\) (\S+) \(([^()]*)\)\]", text):
        text = " ".join(operation.groups())
    return text.replace("([", "(").replace("])", ")")


def percent(share: float) -> str:
    """To one decimal, or finer where that would pass for none or all."""
    margin = min(share, 1 - share)
    decimals = min(6, -math.floor(math.log10(margin)) - 1) if 1e-12 < margin < 0.001 else 1
    return f"{share:.{decimals}%}"


def figure(value: float, scale: float | None = None) -> str:
    """Rounded to four digits of `scale`, which is the value's own size unless given."""
    scale = abs(scale or value)
    if not (scale and math.isfinite(scale) and math.isfinite(value)):
        return f"{value:g}"
    decimals = 3 - math.floor(math.log10(scale))
    if -12 < decimals < 9:
        return f"{value:z,.{max(decimals, 0)}f}"
    leading = math.floor(math.log10(abs(value) or scale))
    return f"{value:.{min(17, max(1, leading + decimals + 1))}g}"


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def shorten(text: str, most: int) -> str:
    """Cut from the middle, since long names often differ only at the end."""
    tail = most // 3
    return text if len(text) <= most else f"{text[: most - tail - 1]}…{text[-tail:]}"


def width(text: str) -> int:
    """In a terminal's columns, where Hangul and Chinese take two each."""
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF") for char in text)


def table(rows: Sequence[Sequence[str]], align: str, widest: int = 80) -> str:
    """Cells in columns; `align` has a "<" or ">" for each. A cell wider than `widest` pushes only its own row."""
    widths = [max((w for w in map(width, column) if w <= widest), default=0) for column in zip(*rows, strict=True)]

    def pad(cell: str, room: int, side: str) -> str:
        gap = " " * (room - width(cell))
        return cell + gap if side == "<" else gap + cell

    return "\n".join("  ".join(map(pad, row, widths, align)).rstrip() for row in rows)
