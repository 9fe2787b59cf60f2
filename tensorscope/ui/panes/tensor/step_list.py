"""The steps, with the selected one opened. Only those in sight are drawn, however many there are."""

from itertools import islice
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message

from tensorscope.protocol.tensor import Step
from tensorscope.render.styles import MUTED
from tensorscope.render.tensor import steps
from tensorscope.session import Session
from tensorscope.ui.widgets.canvas import Canvas

Line = tuple[Text, int | None, int | None]
"""With the step and the stage that a click on it selects."""
_MOST_WAITING_SHOWN = 3


class StepList(Canvas, can_focus=True):
    PLACE = "Steps"
    DEFAULT_CSS = "StepList { width: 1fr; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "step(-1)", "select", tooltip="show the step before or after, as it was", key_display="↑↓"),
        Binding("down,j", "step(1)", show=False),
        Binding("right,l", "stage(1)", "stages", tooltip="show each operation inside the step", key_display="←→"),
        Binding("left,h", "stage(-1)", show=False),
        Binding("home", "step(-1000000000)", show=False),
        Binding("end", "step(1000000000)", show=False),
        Binding("pagedown", "read_on(1)", "scroll a long step", show=False),
        Binding("pageup", "read_on(-1)", show=False),
        Binding("e", "edit", "edit", tooltip="copy the step to the prompt"),
    ]

    class Selected(Message):
        pass

    class Edit(Message):
        pass

    def __init__(self, session: Session) -> None:
        super().__init__(self._lines, "Steps")
        self._session = session
        self.index = -1
        self.stage: int | None = None
        self.opened = False
        """Show the table of stages even when space is short."""
        self._skipped = 0
        self._shown: list[Line] = []

    def select(self, index: int, stage: int | None = None) -> None:
        self.index, self.stage, self._skipped = min(max(index, 0), len(self._session.steps) - 1), stage, 0
        self.redraw()

    def height_wanted(self, width: int, spare: int) -> int:
        """With `spare` lines to be had cheaply, the step opens further."""
        return len(self._selected_block(width, spare)) + len(self._waiting(width))

    @property
    def step(self) -> Step | None:
        return self._session.steps[self.index] if self._has_selection else None

    @property
    def width_wanted(self) -> int:
        return steps.table_width(self.step) if self.step else 0

    @property
    def has_a_mistake(self) -> bool:
        return self.step is not None and bool(self.step.error or self.step.hints)

    def action_step(self, by: int) -> None:
        self._choose(self.index + by, None)

    def action_stage(self, by: int) -> None:
        if count := len(self._session.steps[self.index].stages) if self._has_selection else 0:
            # One place past the last stage stands for the step as a whole.
            place = ((count if self.stage is None else self.stage) + by) % (count + 1)
            self._choose(self.index, None if place == count else place)

    def action_read_on(self, by: int) -> None:
        width, height = self.size
        most = len(self._selected_block(width, height)) - height
        self._skipped = max(0, min(self._skipped + by * max(1, height - 1), most))
        self.redraw()

    def action_edit(self) -> None:
        if self._has_selection:
            self.post_message(self.Edit())

    def on_click(self, event: events.Click) -> None:
        if (at := event.get_content_offset(self)) is not None and at.y < len(self._shown):
            _, index, stage = self._shown[at.y]
            if index is not None:
                self._choose(index, stage)

    def on_mouse_scroll_down(self) -> None:
        self.action_step(1)

    def on_mouse_scroll_up(self) -> None:
        self.action_step(-1)

    @property
    def _has_selection(self) -> bool:
        return 0 <= self.index < len(self._session.steps)

    def _choose(self, index: int, stage: int | None) -> None:
        self.select(index, stage)
        self.post_message(self.Selected())

    def _selected_block(self, width: int, height: int) -> list[Line]:
        """The fullest form that fits. An opened step is always in full, and scrolls."""
        if not self._has_selection:
            return []
        index, step = self.index, self._session.steps[self.index]

        def own(texts: list[Text]) -> list[Line]:
            return [(text, index, None) for text in texts]

        headline, details = (
            own([steps.step_line(step, index + 1, width, selected=True)]),
            own(steps.details(step, width)),
        )

        def stages() -> list[Line]:
            table = enumerate(steps.stage_table(step, width, self.stage), start=-1)
            return [(text, index, n if 0 <= n < len(step.stages) else None) for n, text in table]

        if self.has_focus or self.opened or self.stage is not None:
            inside = own(steps.code_lines(step)) + stages()
            return headline + (details + inside if step.error else inside + details)
        chain = own(steps.chain(step))
        # A model's call has hundreds of stages, and drawing them only to find that they do not fit slows every key.
        for form in (stages() if len(step.stages) < height and steps.worth_opening(step) else chain, chain):
            if len(headline + form + details) <= height:
                return headline + form + details
        return headline + chain + own(steps.details(step, width, terse=True))

    def _block(self, index: int, width: int) -> list[Line]:
        step = self._session.steps[index]
        return [(line, index, None) for line in steps.brief(step, index + 1, width)]

    def _waiting(self, width: int) -> list[Line]:
        session, first = self._session, len(self._session.steps) + 1
        running = first if session.device and not session.replaying else 0
        return [
            (
                steps.headline(entry.code, n, Text(f"{'running…' if n == running else 'waiting':<16}", MUTED), width),
                None,
                None,
            )
            for n, entry in enumerate(islice(session.waiting, _MOST_WAITING_SHOWN), first)
        ]

    def _lines(self, width: int, height: int) -> list[Text]:
        count = len(self._session.steps)
        lines = self._selected_block(width, height)
        waiting = self._waiting(width)
        if waiting and self.index >= count - 1:
            lines = (lines + waiting)[-height:]
        elif height == 1 and self._has_selection and (step := self._session.steps[self.index]).output:
            lines = [(steps.one_line(step, self.index + 1, width, selected=True), self.index, None)]
        elif len(lines) > height:
            at = next((y for y, line in enumerate(lines) if self.stage is not None and line[2] == self.stage), 0)
            first = self._skipped or max(0, min(at - height // 2, len(lines) - height))
            more = len(lines) - first - height
            lines = lines[first : first + height]
            if more > 0 and height > 2 and self.stage is None:
                how = "pgdn" if self.has_focus else "ctrl+t"
                lines[-1] = (Text(f"{' ' * steps.INDENT}… {more + 1:,} more lines ({how})", MUTED), None, None)
        before, after = min(self.index, count) - 1, self.index + 1
        while len(lines) < height and (before >= 0 or after < count):
            if after < count:
                lines += self._block(after, width)[: height - len(lines)]
                after += 1
            if before >= 0 and len(lines) < height:
                lines[:0] = self._block(before, width)[: height - len(lines)]
                before -= 1
        self._shown = lines
        return [line for line, _, _ in lines]
