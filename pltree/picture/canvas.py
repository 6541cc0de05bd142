"""Figures that need no pyplot, keep to our own style, and can show any script. Importing this needs Matplotlib."""

import io
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pltree.atomic import FilePath, replacing
from pltree.errors import PltreeError, import_extra
from pltree.picture.palette import INK, LINE, MUTED, TRACK

import_extra("matplotlib", "plot")

from matplotlib import font_manager, style  # noqa: E402
from matplotlib.backends.backend_agg import FigureCanvasAgg  # noqa: E402
from matplotlib.figure import Figure  # noqa: E402

FORMATS = (".png", ".svg", ".pdf")
BASE_FONT = "DejaVu Sans"  # it comes with Matplotlib
DPI = 144
MOST_PIXELS, LONGEST_SIDE = 40e6, 30_000
STYLE: dict[str, Any] = {
    "text.parse_math": False,  # a `$` in a name is a dollar
    "text.color": INK,
    "axes.edgecolor": LINE,
    "axes.labelcolor": MUTED,
    "axes.labelpad": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "date.converter": "concise",
    "grid.color": TRACK,
    "legend.frameon": False,
    "xtick.color": LINE,
    "ytick.color": LINE,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
}


class Picture(Figure):
    """A notebook shows a plain Figure only once pyplot has been used."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=self.dpi)
        return image.getvalue(), {"width": round(self.get_figwidth() * 96)}


@contextmanager
def drawing(path: FilePath | None, texts: Iterable[str]) -> Iterator[Figure]:
    """Yield a figure whose fonts can show `texts`, and then save it if there is a path."""
    if path is not None and Path(path).suffix.lower() not in FORMATS:
        raise PltreeError(f"Cannot tell a picture's format from {str(path)!r}. End the name in .png, .svg or .pdf.")
    with style.context(["default", {**STYLE, "font.family": _families("".join(texts))}]):
        figure = Picture(dpi=DPI)
        FigureCanvasAgg(figure)
        yield figure
        width, height = figure.get_size_inches()
        figure.set_dpi(min(DPI, math.sqrt(MOST_PIXELS / (width * height)), LONGEST_SIDE / max(width, height)))
        if path is not None:
            with replacing(path) as draft:
                figure.savefig(draft, format=Path(path).suffix[1:].lower(), dpi=figure.dpi)


def _families(text: str) -> list[str]:
    """The base font, and then installed fonts for the characters that it lacks."""
    names = {font.name for font in font_manager.fontManager.ttflist if font.style == "normal" and font.weight == 400}
    # Emoji fonts hold bitmaps, which cannot be scaled, and the last resort draws only boxes.
    usable = (name for name in names if "Emoji" not in name and "Last Resort" not in name)
    families, lacking = [], set(map(ord, text + "a"))
    for name in [BASE_FONT, *sorted(usable, key=lambda name: ("Sans" not in name or "Mono" in name, name))]:
        font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=[name])))
        if covered := {code for code in lacking if font.get_char_index(code)}:
            families.append(name)
            lacking -= covered
        if not lacking:
            break
    return families
