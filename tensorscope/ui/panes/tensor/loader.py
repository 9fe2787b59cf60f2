"""Decides which tensor the picture shows, and fetches what is in sight."""

import asyncio
from collections.abc import Awaitable, Callable
from itertools import takewhile

from tensorscope.core.errors import EngineLost
from tensorscope.protocol.session import Preview
from tensorscope.protocol.tensor import Inspect, Step, TensorDetails, TensorRef
from tensorscope.render.tensor.needs import Need, Urgency, next_need
from tensorscope.render.tensor.page import Page
from tensorscope.render.tensor.scene import Scene
from tensorscope.ui.pane import Pane
from tensorscope.ui.panes.tensor.variable_list import VariableList
from tensorscope.ui.panes.tensor.view import TensorView

_PREVIEW = TensorRef()
_LONGEST_TITLE = 24
_SECONDS_FOR_OUTPUT = 0.002
"""The thread that writes to the terminal cannot run while this one works."""


def _misses_a_name(step: Step) -> bool:
    return step.error is not None and step.error.type == "NameError"


class TensorLoader:
    def __init__(self, pane: Pane, view: TensorView, variables: VariableList, shown: Callable[[], None]) -> None:
        """`shown` is called once the picture has turned to another tensor."""
        self.ref: TensorRef | None = None
        """What is shown while no preview is."""
        self.details: TensorDetails | None = None
        """Of the same tensor."""
        self._shown = shown
        self._pane = pane
        self._shared = pane.shared
        self._view = view
        self._variables = variables
        self._seen: Step | None = None
        self._is_fetching = False

    def soon(self, work: Callable[[], Awaitable[object]], group: str | None = "picture") -> None:
        """Run a look in the background; the newest in a group wins."""

        async def look() -> None:
            try:
                await work()
            except EngineLost as error:
                # Recovering at once would look again, and could crash again for ever.
                self.ref = None
                self._pane.notify(f"{error} The steps will run again with the next line.", severity="error")

        if self._shared.session.is_current:
            self._pane.attempt(look, newest_of=group)

    def point_at(self, ref: TensorRef | None) -> None:
        self.ref = ref or self.ref
        self.soon(self._show_subject)

    def follow_new_steps(self) -> int:
        """Turn to the newest result, if there is one, and give the index of the step to select."""
        steps = self._shared.session.steps
        new = list(takewhile(lambda index: steps[index] is not self._seen, reversed(range(len(steps)))))
        self._seen, chosen = steps[-1] if steps else None, len(steps) - 1
        # When a script fails, the lines after the cause only miss its result.
        if new and _misses_a_name(steps[-1]):
            chosen = next((index for index in new if steps[index].error and not _misses_a_name(steps[index])), chosen)
        for index in new:
            if index <= chosen and ((step := steps[index]).has_picture or step.name):
                name = step.name or step.shown
                self.ref = TensorRef(name) if name else TensorRef(step=index + 1, stage=step.operand)
                break
        return chosen

    def ref_at(self, index: int, stage: int | None) -> TensorRef | None:
        """For a place in the steps. A step without a result shows the last one before it."""
        steps = self._shared.session.steps
        if stage is not None:
            return TensorRef(step=index + 1, stage=stage)
        number = next((n for n in range(min(index + 1, len(steps)), 0, -1) if steps[n - 1].has_picture), None)
        if number == len(steps) and (name := steps[-1].name or steps[-1].shown):
            return TensorRef(name)
        return TensorRef(step=number, stage=steps[number - 1].operand) if number else None

    async def refresh(self) -> None:
        """After the workspace has changed. If the subject is gone, the selected variable takes its place."""
        shown = self.ref is not None and await self._show(self.ref)
        await self._variables.reload(point_at=self.ref.name if self.ref else None)
        self._variables.mark(self._shared.current_tensor)
        if not shown:
            self.ref = TensorRef(self._variables.selected or "")
            if not await self._show(self.ref):
                self._shared.current_tensor = self.details = None
                self._view.show(None)

    async def preview(self, code: str) -> Step | None:
        """A half-typed line keeps the last preview on show, so that the picture does not flicker."""
        step = await self._shared.engine.ask(Preview(code)) if code else None
        if step and step.tensor:
            ending = code if len(code) <= _LONGEST_TITLE else "…" + code[1 - _LONGEST_TITLE :]
            await self._show(_PREVIEW, f"preview: {ending}")
        elif not code and self._view.scene and self._view.scene.result.details.ref == _PREVIEW:
            await self._show_subject()
        return step

    def fetch(self) -> None:
        """Fill the picture in, once what the last key changed is on screen."""
        if (scene := self._view.scene) is None:
            return
        if not self._shared.session.is_current:
            scene.link(is_engine_free=False)
            self._view.redraw()
        elif not self._is_fetching:
            self._is_fetching = True
            self.soon(self._fill_in, None)

    async def _fill_in(self) -> None:
        try:
            await asyncio.sleep(_SECONDS_FOR_OUTPUT)
            while self._shared.session.is_current and (page := self._view.page) and (need := self._next_need(page)):
                index = page.scene.active.index
                need.take(await self._shared.engine.ask(need.request))
                if need.urgency is not Urgency.AHEAD or page.scene.active.index != index:
                    self._view.redraw()
        finally:
            self._is_fetching = False

    def _next_need(self, page: Page) -> Need | None:
        return next_need(page, Urgency.AHEAD if self._view.has_focus else Urgency.SLOW)

    async def _show_subject(self) -> None:
        if not (self.ref and await self._show(self.ref)):
            await self.refresh()

    async def _show(self, ref: TensorRef, title: str = "") -> bool:
        details = await self._shared.engine.ask(Inspect(ref))
        if details is None:
            return False
        scene = Scene(details, title)
        if ref.step is not None:
            scene.result.title = f"step {ref.step}: {scene.result.name}"
        if self._view.scene:
            scene.follow(self._view.scene)
        page = self._view.page_for(scene)
        while need := next_need(page, Urgency.QUICK):
            need.take(await self._shared.engine.ask(need.request))
        if ref != _PREVIEW:
            self._shared.current_tensor = details.name if details.code else None
            self._variables.mark(self._shared.current_tensor)
            self.details = details
            self._shown()
        self._view.show(page)
        return True
