"""The list of steps, kept outside the engine so that it outlives a crash. Undo and recovery are replay."""

import ast
import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse
from pathlib import Path
from typing import Literal

from tensorscope.core.errors import EngineLost, InputError, Interrupted, TensorscopeError, log_notice
from tensorscope.core.filekinds import TextKind, text_kind_of
from tensorscope.core.kinds import Effect
from tensorscope.core.steps import script, statements
from tensorscope.core.steps.notebook import read_notebook
from tensorscope.core.steps.script import ScriptEntry
from tensorscope.core.text.files import as_path, read_source
from tensorscope.core.text.units import listing
from tensorscope.protocol.base import Engine, Request
from tensorscope.protocol.replay import ReplayFacts, Risk
from tensorscope.protocol.session import Reset, RunStep, TakeBack
from tensorscope.protocol.startup import Startup
from tensorscope.protocol.tensor import Step, StepError

Consent = Literal["run", "skip", "cancel"]
AskConsent = Callable[[Sequence[tuple[int, Step]]], Awaitable[Consent]]
_INTERRUPT = KeyboardInterrupt.__name__


@dataclass(frozen=True)
class StepSource:
    """The statements that a file or a command line stands for."""

    entries: tuple[ScriptEntry, ...] = ()
    script: str | None = None
    notices: tuple[str, ...] = ()
    """On what the file holds besides."""

    @classmethod
    def of_file(cls, path: Path, raw_dtype: str | None = None) -> "StepSource":
        kind = None if raw_dtype else text_kind_of(path)
        if kind is TextKind.SCRIPT:
            return cls(tuple(script.load(read_source(path), str(path))), str(path))
        if kind is TextKind.NOTEBOOK:
            notebook = read_notebook(path)
            return cls(cls.of_code(*notebook.cells).entries, str(path), notebook.notices)
        return cls((ScriptEntry(script.opening(str(path.absolute()), raw_dtype)),))

    @classmethod
    def of_code(cls, *texts: str) -> "StepSource":
        return cls(tuple(ScriptEntry(code) for text in texts for code in statements.split(text.replace("\r\n", "\n"))))

    @classmethod
    def of_startup(cls, startup: Startup) -> "StepSource":
        """The script's arguments come among the code, and have to be set before the script runs."""
        if startup.raw_dtype and not startup.file:
            raise InputError("--dtype needs a FILE to read")
        file = cls.of_file(as_path(startup.file), startup.raw_dtype) if startup.file else cls()
        arguments = cls.of_code(*filter(script.gives_arguments, startup.code))
        if arguments.entries and not file.script:
            raise InputError(f"only a script takes arguments, and {startup.file} is not one")
        code = cls.of_code(*filterfalse(script.gives_arguments, startup.code))
        return replace(file, entries=arguments.entries + file.entries + code.entries)


def failure_to_open(step: Step) -> InputError | None:
    return InputError(step.error.message) if step.error and script.opened_path(step.code) else None


def risky_steps(steps: Sequence[Step]) -> list[tuple[int, Step]]:
    """Those for which a replay would lose or repeat something, with their numbers."""
    return [(number, step) for number, step in enumerate(steps, 1) if step.replay.risk()]


async def without_asking(steps: Sequence[tuple[int, Step]]) -> Consent:
    return "run"


class Session:
    def __init__(self, engine: Engine, in_full: bool = False) -> None:
        self.steps: list[Step] = []
        self.waiting: deque[ScriptEntry] = deque()
        """Entered and not yet finished; the first is running."""
        self.device = ""
        """Empty until the engine has answered once."""
        self.replaying = False
        self.unsaved = False
        """Whether the user has typed a step since the last save."""
        self.listeners: list[Callable[[], None]] = []
        self.ask_consent: AskConsent = without_asking
        """Asked before a replay that would lose or repeat something."""
        self.tell: Callable[[str], None] = log_notice
        self.keep: Callable[[Sequence[ScriptEntry]], None] = lambda entries: None
        """Given the user's own steps whenever they change, once some are unsaved."""
        self.put_aside: list[Step] | None = None
        """The user's own steps, while a lesson's take their place."""
        self.preparation: Request[None] | None = None
        """Asked after every reset, so that what it sets up also holds after undo and after a crash."""
        self._engine = engine
        self._in_full = in_full
        self._undone: list[Step] = []
        self._typed_in_lessons: list[ScriptEntry] = []
        self._stopping = False
        self._script: str | None = None
        self._built_after: int | None = None
        """The engine's count of losses when its variables were last built from the steps."""
        self._turn = asyncio.Lock()

    @property
    def is_current(self) -> bool:
        """Whether the engine holds what the steps made."""
        return self._built_after == self._engine.losses

    def enter(self, source: StepSource) -> None:
        """Queue statements; `work` runs them."""
        if source.script and not self.steps and not self.is_current:
            self._script = source.script
        self.waiting.extend(source.entries)
        self._undone.clear()
        for notice in source.notices:
            self.tell(notice)

    def enter_own(self, source: StepSource) -> None:
        """Queue what the user has typed, and keep a copy before it can hang or crash."""
        self.enter(source)
        if self.put_aside is not None:
            self._typed_in_lessons += (ScriptEntry(entry.code, "not run") for entry in source.entries)
        self.unsaved = True
        self.keep(self.own_entries())

    async def work(self) -> None:
        """Bring the engine up to date, and run what is waiting."""
        async with self._turn:
            await self._catch_up()
            while self.waiting:
                step = await self._run(self.waiting[0], len(self.steps) + 1)
                self.steps.append(step)
                self.waiting.popleft()
                # JSON has no entry for the step that opens a file.
                for notice in step.notices if self._in_full and script.opened_path(step.code) else ():
                    self.tell(notice)
                self._announce()
                await self._catch_up()

    def drop_waiting(self, but: int = 1) -> None:
        """Set aside all but the running statement. Redo brings them back."""
        while len(self.waiting) > but:
            self._undone.append(_not_run(self.waiting.pop().code, "It was set aside."))

    def stop_replay(self) -> None:
        """Before its next step. The engine's interrupt only reaches a step that is running."""
        self._stopping = True

    def forget_last(self) -> None:
        """Drop a step that is known to have changed nothing."""
        self.steps.pop()
        self._announce()

    async def undo(self) -> Step | None:
        """Gives the step that was undone. None when there was none, or the user would rather not replay."""
        async with self._turn:
            if not self.steps:
                return None
            step = self.steps[-1]
            if step.replay.touched_caller:
                raise InputError("That step changed something in your program, and that cannot be undone.")
            left_nothing = not (step.replay.replayable or step.replay.holds_unrepeatable_work)
            is_back = self.is_current and (await self._engine.ask(TakeBack(len(self.steps))) or left_nothing)
            consent = "run" if is_back else await self._consent(risky_steps(self.steps[:-1]))
            if consent == "cancel":
                return None
            self._undone.append(self.steps.pop())
            if is_back:
                self._announce()
            else:
                await self._replay(consent)
            return step

    async def redo(self) -> bool:
        if not self._undone:
            return False
        self.waiting.append(ScriptEntry(self._undone.pop().code))
        await self.work()
        return True

    async def start_over(self, source: StepSource, steps: Sequence[Step] = ()) -> list[Step]:
        """Replace everything by earlier `steps` and then `source`. Gives back the steps that were replaced."""
        async with self._turn:
            replaced, self.steps, self._built_after = self.steps, list(steps), None
            self.waiting.clear()
            self.enter(source)
        await self.work()
        return replaced

    def entries(self) -> list[ScriptEntry]:
        return [*map(_entry, self.steps), *self.waiting]

    def own_entries(self) -> list[ScriptEntry]:
        """Without a lesson's steps. What was typed in one is kept as text, since it needs the lesson's variables."""
        own = self.entries() if self.put_aside is None else map(_entry, self.put_aside)
        return [*own, *self._typed_in_lessons]

    def _announce(self) -> None:
        if self.unsaved and not (self.waiting or self.replaying):
            self.keep(self.own_entries())
        for listener in self.listeners:
            listener()

    async def _run(self, entry: ScriptEntry, number: int) -> Step:
        if entry.outcome == "not run":
            return _not_run(entry.code, "It did not finish before, so it was not run again.")
        try:
            return await self._engine.ask(RunStep(entry.code, number, self._in_full))
        except TensorscopeError as error:
            # Lost, or stopped while taking stock: either way its variables can no longer be trusted.
            self._built_after = None
            kind = _INTERRUPT if isinstance(error, Interrupted) else "EngineLost"
            message = f"{error} The earlier steps were run again."
            return Step(entry.code, Effect.ERROR, error=StepError(kind, message), replay=ReplayFacts(replayable=False))

    async def _catch_up(self) -> None:
        if not self.is_current:
            # Work that cannot be repeated has gone with the variables, so there is nothing to ask about it.
            risky = [pair for pair in risky_steps(self.steps) if pair[1].replay.runs_again]
            await self._replay("run" if await self._consent(risky) == "run" else "skip")

    async def _consent(self, risky: Sequence[tuple[int, Step]]) -> Consent:
        return await self.ask_consent(risky) if risky else "run"

    async def _replay(self, consent: Consent) -> None:
        """After an interrupt it raises Interrupted, and leaves the steps as they were for the next try."""
        self._built_after, self.replaying, self._stopping = None, bool(self.steps), False
        self._announce()
        try:
            # Each loss marks one more step as not replayable, so this ends.
            while not self.is_current:
                self.device = await self._reset()
                if self.preparation:
                    await self._engine.ask(self.preparation)
                self._built_after = self._engine.losses
                for index in range(len(self.steps)):
                    await self._run_again(index, consent)
                    if not self.is_current:
                        break
        except Interrupted:
            self._built_after = None
            if self.replaying:
                self.drop_waiting(but=0)
                self.tell("Stopped. Your steps are all kept, and will run again with the next line.")
            raise
        finally:
            self.replaying = False
            self._announce()

    async def _run_again(self, index: int, consent: Consent) -> None:
        step = self.steps[index]
        facts, risk = step.replay, step.replay.risk()
        if self._stopping:
            raise Interrupted("Interrupted.")
        if risk is Risk.LOSES_WORK:
            lost = replace(step, replay=replace(facts, holds_unrepeatable_work=False))
            self.steps[index] = _with_notice(lost, "What it made was lost when the steps were run again.")
        elif risk and consent == "skip":
            self.steps[index] = _not_run(step.code, "It was skipped when the steps were run again.")
        elif facts.runs_again:
            changed, started = facts.changed_files(), time.monotonic()
            again = await self._run(ScriptEntry(step.code), index + 1)
            if again.error and again.error.type == _INTERRUPT:
                # One that now hangs counts as slow, so the next replay offers to skip it.
                seconds = max(facts.seconds, time.monotonic() - started)
                self.steps[index] = replace(step, replay=replace(facts, seconds=seconds))
                raise Interrupted("Interrupted.")
            told = f"{listing(changed)} changed after this step first ran, so its results may be different now."
            self.steps[index] = _with_notice(again, told) if changed and not facts.touched_files else again

    async def _reset(self) -> str:
        try:
            return await self._engine.ask(Reset(self._script))
        except (EngineLost, Interrupted):
            # It may have died while idle; a second failure means that it cannot start.
            return await self._engine.ask(Reset(self._script))


def _with_notice(step: Step, notice: str) -> Step:
    return replace(step, notices=(*step.notices, notice))


def _not_run(code: str, why: str) -> Step:
    return Step(code, Effect.ERROR, error=StepError("NotRun", why), replay=ReplayFacts(replayable=False))


def _entry(step: Step) -> ScriptEntry:
    tree = statements.parse(step.code) if step.tensor else None
    is_expression = bool(tree and tree.body and isinstance(tree.body[-1], ast.Expr))
    outcome: Literal["ran", "failed", "not run"] = (
        "not run" if not step.replay.replayable else "failed" if step.error else "ran"
    )
    return ScriptEntry(step.code, outcome, is_expression)
