"""Decides which tensor the scope shows, and fetches the cells that are in sight."""

from collections.abc import Awaitable, Callable
from itertools import takewhile

from tensorscope.core.errors import EngineLost
from tensorscope.protocol.session import Preview
from tensorscope.protocol.tensor import Inspect, Read, Step, TensorRef
from tensorscope.render.tensor.picture import Picture
from tensorscope.ui.pane import Pane
from tensorscope.ui.panes.tensor.variable_list import VariableList
from tensorscope.ui.panes.tensor.view import TensorView

_PREVIEW = TensorRef()
_LONGEST_TITLE = 24


def _misses_a_name(step: Step) -> bool:
    return step.error is not None and step.error.type == "NameError"


class TensorLoader:
    def __init__(self, pane: Pane, view: TensorView, variables: VariableList) -> None:
        self.ref: TensorRef | None = None
        """What is shown while no preview is."""
        self._pane = pane
        self._shared = pane.shared
        self._view = view
        self._variables = variables
        self._seen: Step | None = None

    def soon(self, work: Callable[[], Awaitable[object]], group: str = "picture") -> None:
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
            if index <= chosen and ((step := steps[index]).name or step.operand is not None):
                self.ref = TensorRef(step.name) if step.name else TensorRef(step=index + 1, stage=step.operand)
                break
        return chosen

    def ref_at(self, index: int, stage: int | None) -> TensorRef | None:
        """For a place in the steps. A step without a result shows the last one before it."""
        steps = self._shared.session.steps
        if stage is not None:
            return TensorRef(step=index + 1, stage=stage)
        number = next((n for n in range(index + 1, 0, -1) if steps[n - 1].has_picture), None)
        if number == len(steps) and steps[-1].name:
            return TensorRef(steps[-1].name)
        return TensorRef(step=number, stage=steps[number - 1].operand) if number else None

    async def refresh(self) -> None:
        """After the workspace has changed. If the subject is gone, the selected variable takes its place."""
        shown = self.ref is not None and await self._show(self.ref)
        await self._variables.reload(point_at=self.ref.name if self.ref else None)
        if not shown:
            self.ref = TensorRef(self._variables.selected or "")
            if not await self._show(self.ref):
                self._shared.current_tensor = None
                self._view.show(None)

    async def preview(self, code: str) -> Step | None:
        """A half-typed line keeps the last preview on show, so that the picture does not flicker."""
        step = await self._shared.engine.ask(Preview(code)) if code else None
        if step and step.tensor:
            ending = code if len(code) <= _LONGEST_TITLE else "…" + code[1 - _LONGEST_TITLE :]
            await self._show(_PREVIEW, f"preview: {ending}")
        elif not code and self._view.picture and self._view.picture.details.ref == _PREVIEW:
            await self._show_subject()
        return step

    async def fill_in(self) -> None:
        if picture := self._view.picture:
            await self._fetch(picture)
            self._view.redraw()

    async def _show_subject(self) -> None:
        if not (self.ref and await self._show(self.ref)):
            await self.refresh()

    async def _show(self, ref: TensorRef, title: str = "") -> bool:
        details = await self._shared.engine.ask(Inspect(ref))
        if details is None:
            return False
        picture = Picture(details, title)
        if ref.step is not None:
            picture.title = f"step {ref.step}: {picture.name}"
        if self._view.picture:
            picture.follow(self._view.picture)
        await self._fetch(picture)
        if ref != _PREVIEW:
            self._shared.current_tensor = details.name if details.code else None
        self._view.show(picture)
        return True

    async def _fetch(self, picture: Picture) -> None:
        picture.forget_if_large()
        if slots := self._view.missing(picture):
            picture.add(await self._shared.engine.ask(Read(picture.details.ref, slots)))
