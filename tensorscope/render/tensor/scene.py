"""A result and the tensors beside it, linked by one cursor."""

from dataclasses import replace
from itertools import zip_longest

from tensorscope.core.layout.strides import Index
from tensorscope.protocol.sources import Sources
from tensorscope.protocol.tensor import Colouring, TensorDetails
from tensorscope.render.tensor.palette import Look
from tensorscope.render.tensor.picture import Picture

_MOST_SOURCES_KEPT = 256


class Scene:
    def __init__(self, details: TensorDetails, title: str = "") -> None:
        self.result = Picture(details, title)
        beside = [Picture(each) for each in details.beside]
        self.inputs = beside[: details.input_count]
        for picture in self.inputs:
            if picture.name == self.result.name:
                picture.title += " before"
        self.companions = beside[details.input_count :]
        """Of the result's shape, as a weight is to its gradient. Their cursor is on the same index."""
        self.active = self.result
        """The one that the keys move in."""
        self.in_storage = False
        self.is_alone = False
        """Whether the tensors beside the result are hidden."""
        self.sources: dict[Index, Sources] = {}
        self._are_sources_quick = True
        self.use_wanted = False
        """The cursor has moved in an input, and the result's has yet to follow."""
        self.no_use = ""
        """Why the result's cursor could not follow the one in an input."""
        self.set_colouring(details.colouring)
        self.link()

    @property
    def pictures(self) -> list[Picture]:
        """In the order that they are drawn."""
        return [self.result] if self.is_alone else [*self.companions, *self.inputs, self.result]

    @property
    def sources_here(self) -> Sources | None:
        """None while they are on their way."""
        return self.sources.get(self.result.index) if self.inputs and self.result.on_element else Sources()

    def set_look(self, look: Look) -> None:
        for picture in (*self.companions, *self.inputs, self.result):
            picture.set_look(look)

    def set_colouring(self, colouring: Colouring) -> None:
        self.set_look(replace(self.result.look, colouring=colouring))

    def add_sources(self, found: dict[Index, Sources]) -> None:
        if len(self.sources) > _MOST_SOURCES_KEPT:
            self.sources.clear()
        self.sources |= found
        self.link()

    def add_use(self, found: Index | str) -> None:
        self.use_wanted = False
        if isinstance(found, str):
            self.no_use = found
        else:
            self.result.go_to_index(found)
        self.link()

    def activate(self, picture: Picture, in_storage: bool = False) -> None:
        self.active, self.in_storage = picture, in_storage
        self.use_wanted, self.no_use = False, ""
        self.link()

    def cursor_moved(self) -> None:
        active = self.active
        if active in self.companions:
            self.result.go_to_index(active.index)
        self.use_wanted, self.no_use = active in self.inputs and active.slot not in active.lit_slots, ""
        self.link()

    def link(self, is_engine_free: bool = True) -> None:
        """Light the sources of the element under the cursor.

        If they are about to arrive, the last ones stay lit until then, so that the picture does not flicker.
        """
        for companion in self.companions:
            companion.go_to_index(self.result.index)
        found = self.sources_here
        self._are_sources_quick = found.is_quick if found else self._are_sources_quick
        for picture, part in zip_longest(self.inputs, found.parts[: len(self.inputs)] if found else ()):
            picture.show_cursor = picture is self.active
            if found or not (self._are_sources_quick and is_engine_free):
                picture.light(part)

    def follow(self, before: "Scene") -> None:
        """Keep the cursor, and what the user chose for this very tensor."""
        old, new = before.result, self.result
        new.follow(old)
        self.is_alone = before.is_alone
        self.in_storage = before.in_storage
        if (old.name, old.layout, old.facts.storage) == (new.name, new.layout, new.facts.storage):
            new.channel, new.zoom = old.channel, old.zoom
            new.draw_along(*old.order[-2:])
            if old.look.colouring is not old.details.colouring:
                self.set_colouring(old.look.colouring)
        self.link()
