"""The Layout panel: shape, strides, and what follows from them."""

from rich.text import Text

from tensorscope.core.text import units
from tensorscope.core.text.names import clip
from tensorscope.render.styles import CAUTION, GOOD, MUTED, STRONG
from tensorscope.render.tensor.picture import Picture
from tensorscope.render.text import dotted, plain, printable, wrapped

_LABEL_WIDTH = 8


def _table(picture: Picture) -> dict[str, list[str]]:
    layout = picture.layout
    return {
        "dim": [str(dim) for dim in range(layout.rank)],
        "axis": [clip(printable(name), 12) for name in picture.facts.axes],
        "shape": [str(size) for size in layout.shape],
        "stride": [str(stride) for stride in layout.stride],
        "bytes": [str(stride * picture.facts.itemsize) for stride in layout.stride],
    }


def _column_widths(table: dict[str, list[str]]) -> list[int]:
    return [max(len(row[dim]) for row in table.values() if row) for dim in range(len(table["dim"]))]


def _width_wanted(picture: Picture) -> int:
    table = _table(picture)
    return _LABEL_WIDTH + sum(width + 2 for width in _column_widths(table))


def panel_width(picture: Picture, whole: int) -> int:
    """With its frame. The strides come first, so the grid gives way to many or long ones."""
    usual = max(34, min(whole * 35 // 100, 42))
    return min(max(usual, _width_wanted(picture) + 2), max(usual, whole * 65 // 100))


def _rows(picture: Picture, width: int) -> dict[str, Text]:
    table = _table(picture)
    if _width_wanted(picture) > width:
        del table["bytes"]
    widths = _column_widths(table)
    gap = next((gap for gap in (3, 2) if _LABEL_WIDTH + sum(widths) + gap * len(widths) <= width), 1)
    styles = {"dim": MUTED, "axis": "magenta", "shape": STRONG, "stride": STRONG, "bytes": MUTED}
    return {
        label: Text.assemble(
            (f" {label}".ljust(_LABEL_WIDTH - 1), MUTED),
            ("".join(word.rjust(room + gap) for word, room in zip(row, widths, strict=True)), styles[label]),
        )
        for label, row in table.items()
        if row
    }


def _sentences(picture: Picture) -> dict[str, Text]:
    facts, relatives = picture.facts, picture.details.relatives
    grad = dotted(["requires_grad", plain(facts.grad_fn, MUTED)] if facts.requires_grad else [Text("no grad", MUTED)])
    if facts.layout is None:
        return {"bytes used": dotted([facts.device, grad])}
    order = Text("contiguous", GOOD) if facts.contiguous else Text("not contiguous", CAUTION)
    used = f"uses {units.size(facts.bytes_used)} of {units.size(facts.storage_bytes)}"
    lines = {
        "order": dotted([f"offset {facts.layout.offset}", order, Text(facts.memory_format, GOOD)]),
        "bytes used": dotted([used, facts.device]),
    }
    if not facts.numpy:
        lines["grad" if facts.requires_grad else "no grad"] = grad
    overlapping = [relative.name for relative in relatives if relative.overlaps]
    apart = [relative.name for relative in relatives if not relative.overlaps]
    if overlapping:
        lines["overlaps"] = plain(f"overlaps {units.listing(overlapping)}")
    if apart:
        lines["apart"] = plain(f"no element in common with {units.listing(apart)}", MUTED)
    if facts.note:
        lines["note"] = plain(facts.note, CAUTION)
    return lines


def lines(picture: Picture, width: int, height: int) -> list[Text]:
    """The least needed lines go first when the height is short."""
    rows = _rows(picture, width) if picture.facts.layout else {}
    if picture.facts.layout and not rows:
        rows = {"shape": Text(" 0-D: one element, no strides", MUTED)}
    parts = {label: [row] for label, row in rows.items()}
    parts["gap"] = [Text()] * bool(rows)
    parts |= {label: wrapped(text, width, indent=1) for label, text in _sentences(picture).items()}
    spare = ["gap", "no grad", "bytes", "apart", *(["dim"] * ("axis" in parts)), "overlaps", "dim", "grad", "note"]
    for label in [*spare, "bytes used", "axis"]:
        if sum(map(len, parts.values())) > height:
            parts.pop(label, None)
    return [line for part in parts.values() for line in part]
