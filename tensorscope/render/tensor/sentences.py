"""What is said of the element under the cursor: its arithmetic, its slot, and how its sources lie in memory."""

from tensorscope.core.text import units
from tensorscope.core.text.names import clip
from tensorscope.protocol.sources import LitPart
from tensorscope.render.styles import CAUTION, KEY, MUTED, STRONG
from tensorscope.render.tensor import cells
from tensorscope.render.tensor.lines import Line, first_that_fits, words
from tensorscope.render.tensor.picture import Picture, subscript
from tensorscope.render.tensor.scene import Scene


def _element(picture: Picture) -> str:
    return clip(picture.name, 24) + subscript(picture.index)


def working(scene: Scene, width: int) -> Line:
    """Such as `c[1, 1] = 3×1 + 4×5 + 5×9 = 68`."""
    result, found = scene.result, scene.sources_here
    if scene.no_use:
        return [words(f" {_element(scene.active)}", STRONG), words(f" · {scene.no_use}", CAUTION)]
    element, cell = words(f" {_element(result)}", STRONG), result.cells.get(result.slot)
    value = None if cell is None else result.facts.as_read(cell.value)
    equals = [] if value is None else [words(" = "), words(cells.rounded(value), KEY)]
    if found is None:
        return [element, *equals]
    if found.why:
        return [element, *equals, words(" · Not followed. ", CAUTION), words(found.why)]
    if found.working == (_element(result),):
        return [element, *equals, words(", as it was before", MUTED)]
    read = [
        f"{units.count(len(part.slots))} of {picture.name}"
        for picture, part in zip(scene.inputs, found.parts, strict=False)
        if part.slots
    ]
    counted = words(f" · made from {units.listing(read)}" if read else " · reads no input", MUTED)
    spelled = [[element, words(f" = {text}"), *equals] for text in found.working if [words(text, KEY)] != equals[1:]]
    return first_that_fits([*spelled, [element, *equals, counted]], width)


def _terms(picture: Picture) -> list[str]:
    strides = (str(stride) if stride >= 0 else f"({stride})" for stride in picture.layout.stride)
    return [f"{i}×{stride}" for i, stride in zip(picture.index, strides, strict=True)]


def formula(picture: Picture, width: int) -> Line:
    """Such as `y[1, 2] → 0 + 1×1 + 2×4 = slot 9`."""
    if not picture.facts.layout or not picture.facts.slots:
        return []
    slot, cell = picture.slot, picture.cells.get(picture.slot)
    holds = words(
        "" if cell is None or cell.value is None else f" holds {cells.exact(cell.value, picture.facts.dtype)}"
    )
    place, byte = words(f"slot {slot}", KEY), words(f" (byte {slot * picture.facts.itemsize})", MUTED)
    if not picture.on_element:
        return [words(" "), place, byte, holds, words(f" · {clip(picture.name, 24)} does not read it", MUTED)]
    element, terms = words(f" {_element(picture)}", STRONG), [str(picture.layout.offset), *_terms(picture)]
    spellings: tuple[tuple[str, Line], ...] = ((" + ", [byte, holds]), (" + ", [holds]), ("+", [holds]), ("+", []))
    choices = [[element, words(f" → {plus.join(terms)} = "), place, *extra] for plus, extra in spellings]
    return first_that_fits([*choices, [element, words(" → "), place, holds]], width)


def short_formula(picture: Picture, width: int) -> Line:
    place = words(f"slot {picture.slot}", KEY)
    terms = [str(picture.layout.offset)] * bool(picture.layout.offset) + _terms(picture)
    sums = [[words(f"{plus.join(terms)} = "), place] for plus in (" + ", "+") if terms and picture.on_element]
    return first_that_fits([*sums, [place]], width)


def access(part: LitPart) -> str:
    """How the lit slots lie in their storage."""
    runs, count = part.slots.runs, len(part.slots)
    if count <= 1:
        again = f", read {units.count(part.repeats)} times" if part.repeats > 1 else ""
        return f"1 slot{again or ' read'}" if count else "not read"
    if len(runs) > 1:
        return f"{units.count(count)} read in {units.count(len(runs))} runs"
    step = runs[0].step
    return "read side by side" if step == 1 else f"read {units.count(step)}{' slots' * (step < 1000)} apart"
