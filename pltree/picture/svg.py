"""A scene as inline SVG, which needs no Matplotlib."""

from pltree.picture.markup import Html, tag
from pltree.picture.scene import Box, Lettering, Scene, Stroke, Words
from pltree.report.formats import width

# These fonts share their widths. Those below are near enough, in ems, and err on the wide side.
FONTS = "Helvetica, Arial, 'Liberation Sans', sans-serif"
WIDTHS = {
    **dict.fromkeys("ABCDEFGHJKLNOPQRSTUVXYZ&", 0.72),
    **dict.fromkeys("ijlIft .,:;'|!/[]·", 0.28),
    **dict.fromkeys('r-(){}"', 0.34),
    **dict.fromkeys("mwMW%@…", 0.92),
}
USUAL_WIDTH, BOLD = 0.57, 1.08
ANCHORS = {"left": "start", "center": "middle", "right": "end"}


def measure(text: str, lettering: Lettering) -> float:
    ems = sum(WIDTHS.get(char) or USUAL_WIDTH * width(char) for char in text)
    return ems * lettering.size * (BOLD if lettering.weight == "bold" else 1)


def to_svg(scene: Scene, label: str) -> Html:
    """It shrinks to fit the page, and the style sheet says how far it may grow."""
    shapes = [_box(shape) if isinstance(shape, Box) else _stroke(shape) for shape in scene.shapes]
    return tag(
        "svg",
        *shapes,
        *map(_words, scene.words),
        viewBox=f"-2 0 {scene.width + 4:.0f} {scene.height + 2:.0f}",
        style=f"--width:{scene.width:.0f}pt",
        font_family=FONTS,
        role="img",
        aria_label=label,
    )


def _box(box: Box) -> Html:
    place = {"x": box.x, "y": box.y, "width": box.width, "height": box.height, "rx": box.radius}
    edge = {"stroke": box.edge, "stroke_width": 0.8} if box.edge else {}
    return tag("rect", **{key: round(at, 1) for key, at in place.items()}, fill=box.fill, **edge, **_dashes(box))


def _stroke(stroke: Stroke) -> Html:
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in stroke.points)
    looks = {"stroke": stroke.colour, "stroke_width": round(stroke.width, 1), "stroke_linejoin": "round"}
    return tag("polyline", points=points, fill="none", **looks, **_dashes(stroke))


def _dashes(shape: Box | Stroke) -> dict[str, str]:
    return {"stroke_dasharray": "3 2"} if shape.dashed else {}


def _words(words: Words) -> Html:
    lettering = words.lettering
    looks = {"font_size": lettering.size, "font_weight": lettering.weight, "fill": lettering.colour}
    place = {"x": round(words.x, 1), "y": round(words.baseline, 1), "text_anchor": ANCHORS[words.align]}
    return tag("text", words.text, **place, **looks)
