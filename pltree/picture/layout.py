"""Where the nodes of a diagram go, from left to right."""

from collections.abc import Mapping, Sequence

Contour = list[tuple[float, float]]  # a subtree's left and right edge at each level, measured from its root's centre


def centres(children: Mapping[int, Sequence[int]], widths: Mapping[int, float], gap: float) -> dict[int, float]:
    """Each node's centre, with the left edge at 0. `children` lists every node, parents first.

    As Reingold and Tilford have it, each subtree slides left until it comes within `gap` of its elder siblings at
    some level, and a parent sits midway over its children.
    """
    contours: dict[int, Contour] = {}
    offsets: dict[int, float] = {}
    for node in reversed(list(children)):
        below: Contour = []
        shifts = []
        for child in children[node]:
            contour = contours.pop(child)
            shift = max((right + gap - left for (_, right), (left, _) in zip(below, contour, strict=False)), default=0)
            moved = [(left + shift, right + shift) for left, right in contour]
            shared = [(left, right) for (left, _), (_, right) in zip(below, moved, strict=False)]
            below = shared + below[len(shared) :] + moved[len(shared) :]
            shifts.append(shift)
        middle = shifts[-1] / 2 if shifts else 0
        offsets.update((child, shift - middle) for child, shift in zip(children[node], shifts, strict=True))
        half = widths[node] / 2
        contours[node] = [(-half, half), *((left - middle, right - middle) for left, right in below)]

    ((root, contour),) = contours.items()
    placed = {root: -min(left for left, _ in contour)}
    for node in children:
        placed.update((child, placed[node] + offsets[child]) for child in children[node])
    return placed
