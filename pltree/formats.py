"""Names, figures and tables as text for people."""

import math
import re
import textwrap
import unicodedata
from collections.abc import Sequence

# Anything but Latin letters, punctuation and the lines of a printed tree.
_MAYBE_WIDE_OR_COMBINING = re.compile("[^\x00-\u02ff\u2010-\u2027\u2500-\u257f]")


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
    """To one decimal, or finer: to two digits of a rare share, and so that none passes for all."""
    decimals = 1
    if 1e-12 < share < 0.00995:
        decimals = -math.floor(math.log10(share)) - 1
    elif 1e-12 < 1 - share < 0.001:
        decimals = -math.floor(math.log10(1 - share)) - 2
    return f"{share:z.{min(decimals, 7)}%}"


def level_name(level: float) -> str:
    return f"{level * 100:.6g}%"


def amount(value: float) -> str:
    """A count that weights may have made fractional."""
    is_whole = abs(value) >= 1000 or abs(value - round(value)) < 1e-9 * max(1, abs(value))
    return f"{value:z,.0f}" if is_whole else f"{value:.1f}" if abs(value) >= 10 else f"{value:.3g}"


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


def wrapped(text: str, length: int) -> list[str]:
    """Lines that break neither a word nor a set phrase."""
    if len(text) <= length:
        return [text]
    text = re.sub(r"… [\d,]+ more| [*†]+$|: \d", lambda words: words[0].replace(" ", "\xa0"), text)
    lines = textwrap.wrap(text, length, break_on_hyphens=False, break_long_words=False)
    return [line.replace("\xa0", " ") for line in lines]


def width(text: str) -> int:
    """In a terminal's columns, where Hangul and Chinese take two each."""
    if not _MAYBE_WIDE_OR_COMBINING.search(text):
        return len(text)
    return sum(0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF") for char in text)


def table(rows: Sequence[Sequence[str]], align: str) -> str:
    """Cells in columns; `align` has a "<" or ">" for each. A cell wider than 80 pushes only its own row."""
    widths = [max((w for w in map(width, column) if w <= 80), default=0) for column in zip(*rows, strict=True)]

    def pad(cell: str, room: int, side: str) -> str:
        gap = " " * (room - width(cell))
        return cell + gap if side == "<" else gap + cell

    return "\n".join("  ".join(map(pad, row, widths, align)).rstrip() for row in rows)
