"""Why two shapes do not broadcast or multiply, with the user's sizes."""

from collections.abc import Sequence
from itertools import combinations

Shape = tuple[int, ...]


def _clash(left: Shape, right: Shape) -> str:
    for back, (a, b) in enumerate(zip(reversed(left), reversed(right), strict=False), start=1):
        if a != b and 1 not in (a, b):
            return f"lined up from the right, dim -{back} has {a} against {b}. Sizes must be equal, or 1."
    return ""


def why_no_broadcast(shapes: Sequence[Shape]) -> str:
    for left, right in combinations(shapes, 2):
        if clash := _clash(left, right):
            return f"{left} and {right} do not broadcast: {clash}{_unsqueeze_hint(left, right)}"
    return ""


def _unsqueeze_hint(left: Shape, right: Shape) -> str:
    short, long = sorted((left, right), key=len)
    for added in range(1, len(long) - len(short) + 1):
        if not _clash(long, padded := short + (1,) * added):
            return f" As {padded}, through [...{', None' * added}], it would fit."
    return ""


def why_no_fit(target: Shape, source: Shape) -> str:
    """For a write, where only the source may grow."""
    grows = len(source) > len(target) or any(
        a == 1 != b for a, b in zip(reversed(target), reversed(source), strict=False)
    )
    if why := why_no_broadcast([target, source]):
        return why
    return f"A write cannot grow its target, and {source} does not fit into {target}." if grows else ""


def why_no_matmul(left: Shape, right: Shape) -> str:
    if not left or not right:
        return f"{left} @ {right}: a matmul needs at least one dim on each side; use * to scale."
    inner = right[-2] if len(right) > 1 else right[0]
    if left[-1] != inner:
        hint = ""
        if len(right) > 1 and right[-1] == left[-1]:
            hint = " Transposing the right side with .mT would fit."
        elif len(left) > 1 and left[-2] == inner:
            hint = " Transposing the left side with .mT would fit."
        place = "second to last" if len(right) > 1 else "only"
        return f"{left} @ {right}: the left's last dim, {left[-1]}, must equal the right's {place} dim, {inner}.{hint}"
    if clash := _clash(left[:-2], right[:-2]):
        return f"{left} @ {right}: the batch dims {left[:-2]} and {right[:-2]} do not broadcast: {clash}"
    return ""
