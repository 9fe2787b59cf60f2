"""Lead through a lesson: run a scene's code, set its pane up, and say its text."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, cast

from textual import events
from textual.content import Content

from tensorscope.core.errors import InputError
from tensorscope.learn import library
from tensorscope.learn.model import Place
from tensorscope.learn.reading import LessonFailure, Reading, expressions
from tensorscope.learn.settings import pane_and_settings
from tensorscope.learn.shortfall import Reason, shortfall
from tensorscope.learn.workspace import LessonWorkspace
from tensorscope.ui.guide import Move
from tensorscope.ui.pane import Pane
from tensorscope.ui.panes.learn import words
from tensorscope.ui.panes.learn.strip import LessonStrip

if TYPE_CHECKING:
    from tensorscope.ui.app import TensorscopeApp


class Tour:
    def __init__(self, pane: Pane) -> None:
        self.place: Place | None = None
        """Where the keys have led. The screen follows, and skips what a burst of keys has passed."""
        self.reading: Reading | None = None
        """What is on the screen."""
        self.last_place: Place | None = None
        self.failures: Sequence[LessonFailure] = ()
        self._pane = pane
        self._session = pane.shared.session
        self.workspace = LessonWorkspace(self._session, pane.shared.engine)
        self._strip: LessonStrip | None = None
        self._guess: str | None = None
        self._afresh = False
        self._borrowed: dict[Pane, tuple[Mapping[str, str], object]] = {}
        """The user's own fields and results, for each pane that the lesson has used."""
        self.unsaved_aside: list[str] = []
        """What those panes would have lost by quitting, before their results were set aside."""
        self._turn = asyncio.Lock()
        self._session.listeners.append(self._steps_changed)
        pane.shared.on_close.callback(self.workspace.clean_up)

    @property
    def _app(self) -> "TensorscopeApp":
        return cast("TensorscopeApp", self._pane.app)

    @property
    def earlier_statements(self) -> int:
        """How many of the workspace's statements come from the steps before this one."""
        return len(self.reading.place.earlier_statements(self.workspace.has_gpu)) if self.reading else 0

    async def go(self, place: Place | None) -> None:
        """None leaves the lesson."""
        self.place, self._guess, self.reading = place, None, None
        await self._follow()

    def start(self, place: Place | None, guess: str | None = None) -> None:
        self.place, self._guess = place, guess
        self.caption_strip()
        self._pane.attempt(self._follow_and_complain)

    def reread(self, place: Place) -> Place:
        """An edit that breaks the file is reported, and the lesson goes on as it was."""
        try:
            return library.reread(place)
        except InputError as error:
            self._pane.notify(str(error), severity="error", timeout=10)
            return place

    def move(self, where: Move) -> None:
        if self.place is None or where == "leave":
            self.start(None)
        elif where == "resume":
            self.reading, self._afresh = None, not self.workspace.is_untouched
            self.start(self.reread(self.place), self._guess)
        elif (onward := library.onward(self.reread(self.place), 1 if where == "forward" else -1)) or where == "forward":
            self.start(onward)

    def look_around(self) -> None:
        self._app.pane.enter()

    async def type_at_prompt(self, text: str) -> None:
        await self._app.open_pane("tensor", {})
        if prompt := self._app.focused:
            prompt.post_message(events.Paste(text))

    def choose(self, index: int) -> None:
        if self.place and self.place.asks and index < len(self.place.step.choices):
            self.start(replace(self.place, revealed=True), self.place.step.choices[index])

    async def _follow_and_complain(self) -> None:
        await self._follow()
        self.complain()

    def complain(self) -> None:
        """Tell of the first mistake in the scene, once."""
        if self.reading and self.failures:
            first, self.failures = self.failures[0], ()
            where = f"{self.reading.place.lesson.path.name}, line {first.line}"
            self._pane.notify(f"{where}: {first.message}", severity="error", timeout=10)

    async def _follow(self) -> None:
        async with self._turn:
            if self.place is None:
                await self._leave()
            elif self.reading is None or self.reading.place is not self.place:
                await self._show(self.place)

    async def _show(self, place: Place) -> None:
        if self._strip is None:
            if not await self.workspace.may_borrow():
                self.place = None
                return
            self._strip = LessonStrip(self)
            await self._app.main_screen.dock(self._strip)
            self.caption_strip()
        afresh, self._afresh, self.reading = self._afresh, False, None
        await self.workspace.set(place, afresh)
        if place is not self.place:
            return
        self.reading = reading = await self._read(place)
        self.last_place = place
        # A line that the learner has entered meanwhile may have made a claim false.
        failures = list(reading.failures(self.workspace.built)) if self.workspace.built == self._session.steps else []
        pane, settings = pane_and_settings(reading.scene)
        borrowed = await self._app.pane_named(pane)
        if borrowed not in self._borrowed:
            self.unsaved_aside += filter(None, [borrowed.unsaved_work()] if borrowed is not self._pane else [])
            self._borrowed[borrowed] = borrowed.current_settings(), borrowed.set_aside()
        try:
            await self._app.open_pane(pane, await self.workspace.picture(settings) if pane == "tensor" else settings)
        except InputError as error:
            failures.append(LessonFailure(reading.scene.pane_line, str(error)))
        self.failures = failures
        self._say(reading)

    async def _read(self, place: Place) -> Reading:
        scene = place.scene(self.workspace.has_gpu)
        return Reading(place, scene, await self.workspace.evaluate(expressions(place, scene)))

    def _say(self, reading: Reading, own: bool = False, reason: Reason = ()) -> None:
        if self._strip:
            lines = partial(words.lines, reading, guess=self._guess, own=own, reason=reason)
            self._strip.say(lines, len(reading.place.step.choices) if reading.place.asks else 0)

    def caption_strip(self) -> None:
        if self._strip and (place := self.place):
            strayed = bool(self.reading and self.reading.place is place and not self.workspace.is_untouched)
            lacks = " · needs a GPU: none here" * bool(place.step.without_gpu and not self.workspace.has_gpu)
            self._strip.caption(words.title(place) + lacks)
            has_output = any(step.error or step.output for step in self._session.steps[-1:])
            listening = self._app.main_screen.focused is self._strip or not (
                self.reading and self.reading.place is place
            )
            keys = words.keys(place, library.onward(place, 1), strayed, has_output, listening, self._strip.marked)
            self._strip.border_subtitle = Content.from_rich_text(keys, self._app.console)

    def _steps_changed(self) -> None:
        if self.reading and not (self._session.waiting or self._session.replaying):
            self.caption_strip()
            if self.reading.place.step.task and not self.reading.place.revealed:
                self._pane.attempt(self._mark_task)

    async def _mark_task(self) -> None:
        """A solved task shows the text that follows its solution, and keeps the learner's own work."""
        async with self._turn:
            place = self.place
            if not (place and place.step.task and not place.revealed and self._session.is_current):
                return
            solved = await self._read(replace(place, revealed=True))
            own = not self.workspace.is_untouched
            reason = await shortfall(place.step.task.code, self.workspace.evaluate) if own and not solved.solved else ()
            if solved.solved and self.place is place:
                self.place, self.reading = solved.place, solved
                self._say(solved, own=True)
            elif self.reading and self.place is place:
                self._say(self.reading, own, reason)

    async def _leave(self) -> None:
        if self._strip:
            self._strip = self.reading = None
            await self._app.main_screen.dock(None)
            await self._give_panes_back()
            await self._app.open_pane("learn", {})
            await self.workspace.give_back()

    async def _give_panes_back(self) -> None:
        self.unsaved_aside = []
        while self._borrowed:
            pane, (settings, results) = self._borrowed.popitem()
            if settings:
                with suppress(InputError):  # A field that was left with a mistake in it is marked again.
                    await pane.configure(settings)
            pane.restore(results)
