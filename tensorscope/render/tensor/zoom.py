"""The scales at which a tensor can be drawn as dots. A dot is half a character, and so about square."""

import math
from dataclasses import dataclass, replace

from tensorscope.render.tensor.picture import Picture
from tensorscope.render.tensor.table import GAP, Table, slice_label

_FEWEST_DOTS = 8
"""Along a dim that has so many elements, however long the other dim is."""
_MOST_SLICES = 64
_MOST_MAGNIFIED = 8


@dataclass(frozen=True)
class Scale:
    table: Table
    block: tuple[int, int]
    """The rows and the columns of elements that become one."""
    gutter: int
    """Columns for the row numbers."""
    label_width: int
    high: int = 1
    wide: int = 1
    """How many dots high and wide each block is drawn."""
    across: int = 1
    down: int = 1
    """How many slices there is room for."""
    is_overlaid: bool = False
    """A block goes through all the slices."""

    @property
    def blocks(self) -> tuple[int, int]:
        return -(-self.table.rows // self.block[0]), -(-self.table.columns // self.block[1])

    @property
    def slice_size(self) -> tuple[int, int]:
        """In characters, with the line of its label."""
        rows, columns = self.blocks
        return max(columns * self.wide, self.label_width), 1 + math.ceil(rows * self.high / 2)

    def with_all_slices(self, width: int, height: int) -> "Scale | None":
        slice_width, slice_height = self.slice_size
        count, inner = self.table.slices, self.table.leading.shape[-1:]
        fit_across, fit_down = (width - self.gutter + GAP) // (slice_width + GAP), height // slice_height
        for across in (*inner, math.ceil(count / max(fit_down, 1))):
            if across <= fit_across and (down := math.ceil(count / across)) <= fit_down and count <= _MOST_SLICES:
                return replace(self, across=across, down=down)
        return None


def scales(picture: Picture, width: int, height: int) -> list[Scale]:
    """From one dot an element to the whole tensor."""
    key = ("scales", width, height)
    if key not in picture.drawn:
        make = _of_vector if picture.drawn_layout.rank < 2 else _of_slices
        picture.drawn[key] = make(picture, max(width, 8), max(height, 2))
    found: list[Scale] = picture.drawn[key]
    return found


def best(found: list[Scale]) -> Scale:
    """The whole tensor, unless its slices would be too small to tell much."""
    last = found[-1]
    is_coarse = last.is_overlaid or (last.block != (1, 1) and min(last.blocks) < 1.5 * _FEWEST_DOTS)
    return found[-2] if is_coarse and last.table.slices > 1 and len(found) > 1 else last


def _of_vector(picture: Picture, width: int, height: int) -> list[Scale]:
    count = picture.layout.numel
    gutter = len(str(count)) + 1
    room, rows = max(width - gutter, 1), 2 * (height - 1)
    for magnified in range(_MOST_MAGNIFIED, 0, -1):
        fold = 1 << max(room // magnified, 1).bit_length() - 1
        if magnified <= room and -(-count // fold) * magnified <= rows:
            break
    block = -(-count // (fold * (rows // magnified)))
    return [Scale(Table.of(picture.drawn_layout, fold * block), (1, block), gutter, 0, magnified, magnified)]


def _of_slices(picture: Picture, width: int, height: int) -> list[Scale]:
    table = Table.of(picture.drawn_layout)
    gutter = min(len(str(table.rows - 1)) + 1, width // 2)
    room = 2 * (height - 1), width - gutter
    label = len(slice_label(picture, table, table.slices - 1)) if table.slices > 1 else 0
    fit = max(-(-table.rows // room[0]), -(-table.columns // room[1]))
    # A matrix as narrow as an embedding table cannot keep its proportions anyway, so its short side gets more dots.
    is_narrow = table.slices == 1 and picture.channel is None and min(table.rows, table.columns) < _FEWEST_DOTS * fit
    fewest = max(_FEWEST_DOTS, room[0] * 2 // 3 * is_narrow)

    def scale(side: int, label_width: int = 0) -> Scale:
        most = (-(-size // min(fewest, dots)) for size, dots in zip((table.rows, table.columns), room, strict=True))
        # Where there is width to spare, a dot covers half as many columns as rows. An image keeps its proportions.
        across = side if picture.channel is not None else min(side, max(-(-side // 2), -(-table.columns // room[1])))
        rows, columns = (min(each, limit) for each, limit in zip((side, across), most, strict=True))
        return Scale(table, (rows, columns), gutter, label_width)

    def magnified(base: Scale) -> list[Scale]:
        """From the largest that fits. Single elements may be up to three times as wide as high, unless in an image."""
        (rows, columns), stretch = base.blocks, 3 if base.block[1] == 1 and picture.channel is None else 1
        widest = max(1, min(room[1] // columns, _MOST_MAGNIFIED))
        highest = max(1, min(room[0] // rows, widest))
        sizes = ((high, min(high * n, widest)) for high in range(highest, 0, -1) for n in range(stretch, 0, -1))
        return [replace(base, high=high, wide=wide) for high, wide in sizes]

    found = [scale(1 << n) for n in range((fit - 1).bit_length())] + magnified(scale(fit))[:1]
    if table.slices > 1:
        sizes = magnified(scale(fit, label))
        sizes += [scale(math.ceil(fit * 1.2**n), label) for n in range(1, 20)]
        every = next(filter(None, (each.with_all_slices(width, height) for each in sizes)), None)
        found.append(every or replace(found[-1], is_overlaid=True))
    return found
