"""What a page still needs from the engine, one request at a time and the most urgent first."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

from tensorscope.core.layout.strides import Index
from tensorscope.protocol.base import Request
from tensorscope.protocol.sources import Sources
from tensorscope.protocol.tensor import FindSources, FindUse, Read, Summarize
from tensorscope.render.tensor.heatmap import Heatmap
from tensorscope.render.tensor.page import Page
from tensorscope.render.tensor.picture import Picture
from tensorscope.render.tensor.scene import Scene

_MOVES = ((1, 0), (0, 1), (-1, 0), (0, -1))
_READ_AT_ONCE = 1 << 18


class Urgency(IntEnum):
    QUICK = 0
    """In sight, and so quick to get that a new picture waits for it."""
    SLOW = 1
    """In sight."""
    AHEAD = 2
    """For the places that the next key may go to."""


class Need(NamedTuple):
    request: Request[Any]
    take: Callable[[Any], None]
    urgency: Urgency


def next_need(page: Page, up_to: Urgency = Urgency.AHEAD) -> Need | None:
    scene = page.scene
    size = sum(picture.layout.numel for picture in (*scene.inputs, scene.result))
    kinds = [_in_sight(page, Urgency.QUICK if size <= _READ_AT_ONCE else Urgency.SLOW)]
    kinds += [_ahead(page)] * (up_to >= Urgency.AHEAD) + [_statistics(page)] * (up_to >= Urgency.SLOW)
    return next((need for needs in kinds for need in needs if need.urgency <= up_to), None)


def _in_sight(page: Page, of_computing: Urgency) -> Iterator[Need]:
    scene, result = page.scene, page.scene.result
    yield from _cells(result, result.missing(page.slots(result)), Urgency.QUICK)
    if scene.use_wanted:
        yield _use(scene)
    if result.show_cursor and scene.sources_here is None:
        yield _sources(scene, (result.index,), of_computing)
    for picture in page.pictures[:-1]:
        yield from _cells(picture, picture.missing(page.slots(picture)), Urgency.QUICK)
    for picture in reversed(page.pictures):
        if isinstance(plan := page.drawing(picture), Heatmap):
            for request in plan.requests.values():
                if request not in picture.blocks:
                    yield Need(request, partial(picture.add_blocks, request), of_computing)


def _cells(picture: Picture, slots: tuple[int, ...], urgency: Urgency) -> Iterator[Need]:
    if slots:
        yield Need(Read(picture.details.ref, slots), partial(picture.add_cells, slots), urgency)


def _sources(scene: Scene, indices: tuple[Index, ...], urgency: Urgency) -> Need:
    def take(found: dict[Index, Sources]) -> None:
        scene.add_sources(dict.fromkeys(indices, Sources(is_quick=False)) | found)

    return Need(FindSources(scene.result.details.ref, indices), take, urgency)


def _use(scene: Scene) -> Need:
    active, slot = scene.active, scene.active.slot

    def take(found: Index | str) -> None:
        if (scene.active, scene.active.slot) == (active, slot):
            scene.add_use(found)

    return Need(FindUse(active.details.ref, slot, scene.result.index), take, Urgency.SLOW)


def _ahead(page: Page) -> Iterator[Need]:
    """So that a move is drawn once, complete, without waiting for the engine."""
    scene, result = page.scene, page.scene.result
    plan, here = page.drawing(result), scene.sources_here
    if plan is None or scene.active is not result or not result.on_element or here is None:
        return
    near = dict.fromkeys(result.layout.nearest(plan.moved(*move)) for move in _MOVES)
    if scene.inputs and here.is_quick and (unknown := tuple(index for index in near if index not in scene.sources)):
        yield _sources(scene, unknown, Urgency.AHEAD)
    slots: dict[Picture, set[int]] = {each: set() for each in page.pictures if len(each.cells) < each.facts.slots}
    for index in near if slots else ():
        with _cursor_on(scene, index):
            for picture, wanted in slots.items():
                wanted.update(page.slots(picture))
    for picture, wanted in slots.items():
        yield from _cells(picture, picture.missing(wanted), Urgency.AHEAD)


@contextmanager
def _cursor_on(scene: Scene, index: Index) -> Iterator[None]:
    before = scene.result.index
    scene.result.go_to_index(index)
    scene.link()
    yield
    scene.result.go_to_index(before)
    scene.link()


def _statistics(page: Page) -> Iterator[Need]:
    for picture in reversed(page.pictures):
        if not picture.is_summarized:
            yield Need(Summarize(picture.details.ref, picture.statistics), picture.add_statistics, Urgency.SLOW)
