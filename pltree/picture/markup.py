"""HTML elements in which users' text stays text."""

from collections.abc import Collection, Iterable, Sequence
from html import escape


class Html(str):
    """Markup. Any other string is text, which `tag` escapes."""


def tag(name: str, /, *content: str, **attributes: object) -> Html:
    """An element; write `class` as `class_`, and `font-size` as `font_size`."""
    listed = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"' for key, value in attributes.items()
    )
    inside = "".join(part if isinstance(part, Html) else escape(part) for part in content)
    return Html(f"<{name}{listed}>{inside}</{name}>")


def table(head: Sequence[str], rows: Iterable[Sequence[str]], words: Collection[int] = (0,)) -> Html:
    """`words` are the columns that hold text and not figures."""

    def line(cell: str, texts: Sequence[str]) -> Html:
        cells = (tag(cell, text, class_="words") if at in words else tag(cell, text) for at, text in enumerate(texts))
        return tag("tr", *cells)

    return tag("table", tag("thead", line("th", head)), tag("tbody", *(line("td", row) for row in rows)))


def note(*sentences: str | None) -> Html:
    text = " ".join(filter(None, sentences))
    return tag("p", text, class_="muted") if text else Html()
