"""A tensor, the cells fetched so far, and the one cursor that links its grid to its storage."""

from collections.abc import Iterable
from functools import lru_cache

from rich.text import Text

from tensorscope.core.layout.strides import Index, Layout
from tensorscope.protocol.tensor import LAST_RESULT, Cell, TensorDetails
from tensorscope.render.tensor.cells import value_width

_MOST_CELLS_KEPT = 50_000


@lru_cache(maxsize=4096)
def first_readers(layout: Layout, slot: int) -> list[Index]:
    """Enough to tell none from one from several."""
    return layout.readers(slot, most=2)


class Picture:
    def __init__(self, details: TensorDetails, title: str = "") -> None:
        self.details = details
        self.facts = details.facts
        self.layout = details.facts.layout or Layout((0,), (1,))
        self.name = "result" if details.name.partition(".")[0] == LAST_RESULT else details.name
        self.title = title or self.name
        self.cells: dict[int, Cell] = dict(details.sample)
        self.value_width = value_width(self.facts.as_read(cell.value) for cell in self.cells.values())
        self.index: Index = (0,) * self.layout.rank
        """The last element that the cursor was on."""
        self.slot = self.layout.offset if self.layout.numel else 0
        self.picked_dim = max(0, self.layout.rank - 3)
        """Which of the dims before the last two the [ and ] keys change."""
        self.show_cursor = True
        self.drawn: dict[object, list[Text]] = {}
        """Lines already drawn from these cells."""

    @property
    def on_element(self) -> bool:
        """False while the cursor is on a slot that the tensor does not read."""
        return self.layout.numel > 0 and self.layout.slot(self.index) == self.slot

    def go_to_index(self, index: Iterable[int]) -> None:
        if self.layout.numel:
            self.index = tuple(max(0, min(i, size - 1)) for i, size in zip(index, self.layout.shape, strict=True))
            self.slot = self.layout.slot(self.index)

    def go_to_slot(self, slot: int) -> None:
        self.slot = max(0, min(slot, self.facts.slots - 1))
        if not self.on_element and (readers := first_readers(self.layout, self.slot)):
            self.index = readers[0]

    def follow(self, before: "Picture") -> None:
        """Keep the cursor on its slot through a view, and on its index through a copy."""
        same_storage = (before.facts.storage, before.facts.itemsize) == (self.facts.storage, self.facts.itemsize)
        if before.layout.shape == self.layout.shape and (before.layout == self.layout or not same_storage):
            self.go_to_index(before.index)
        elif same_storage and first_readers(self.layout, before.slot):
            self.go_to_slot(before.slot)

    def missing(self, slots: Iterable[int]) -> tuple[int, ...]:
        return tuple({slot for slot in slots if slot not in self.cells}) if self.facts.layout else ()

    def add(self, cells: dict[int, Cell]) -> None:
        self.cells.update(cells)
        self.drawn.clear()

    def forget_if_large(self) -> None:
        if len(self.cells) > _MOST_CELLS_KEPT:
            self.cells.clear()

    def axis(self, dim: int) -> str:
        return self.facts.axes[dim] if self.facts.axes else ""
