"""The list of steps, kept outside the engine so that it outlives a crash. Undo and recovery are replay."""

import ast
import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from tensorscope.core.errors import EngineLost, InputError, Interrupted, TensorscopeError
from tensorscope.core.filekinds import TextKind, text_kind_of
from tensorscope.core.kinds import Effect
from tensorscope.core.steps import script, statements
from tensorscope.core.steps.script import ScriptEntry
from tensorscope.core.text.files import as_path, read_source
from tensorscope.protocol.base import Engine, Request
from tensorscope.protocol.replay import ReplayFacts
from tensorscope.protocol.session import Reset, RunStep, TakeBack
from tensorscope.protocol.startup import Startup
from tensorscope.protocol.tensor import Step, StepError

SLOW_SECONDS = 3.0
Consent = Literal["run", "skip", "cancel"]
AskConsent = Callable[[Sequence[tuple[int, Step]]], Awaitable[Consent]]


@dataclass(frozen=True)
class StepSource:
    """The statements that a file or a command line stands for."""

    entries: tuple[ScriptEntry, ...] = ()
    script: str | None = None

    @classmethod
    def of_file(cls, path: Path, raw_dtype: str | None = None) -> "StepSource":
        if raw_dtype is None and text_kind_of(path) is TextKind.SCRIPT:
            return cls(tuple(script.load(read_source(path), str(path))), str(path))
        return cls((ScriptEntry(script.opening(str(path.absolute()), raw_dtype)),))

    @classmethod
    def of_code(cls, *texts: str) -> "StepSource":
        return cls(tuple(ScriptEntry(code) for text in texts for code in statements.split(text.replace("\r\n", "\n"))))

    @classmethod
    def of_startup(cls, startup: Startup) -> "StepSource":
        if startup.raw_dtype and not startup.file:
            raise InputError("--dtype needs a FILE to read")
        first = cls.of_file(as_path(startup.file), startup.raw_dtype) if startup.file else cls()
        return replace(first, entries=first.entries + cls.of_code(*startup.code).entries)


def failure_to_open(step: Step) -> InputError | None:
    return InputError(step.error.message) if step.error and script.opened_path(step.code) else None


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
        """Asked before steps that were slow or touched files run again."""
        self.preparation: Request[None] | None = None
        """Asked after every reset, so that what it sets up also holds after undo and after a crash."""
        self._engine = engine
        self._in_full = in_full
        self._undone: list[Step] = []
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

    async def work(self) -> None:
        """Bring the engine up to date, and run what is waiting."""
        async with self._turn:
            await self._catch_up()
            while self.waiting:
                step = await self._run(self.waiting[0], len(self.steps) + 1)
                self.steps.append(step)
                self.waiting.popleft()
                self._announce()
                await self._catch_up()

    def drop_waiting(self) -> None:
        """Set aside all but the running statement. Redo brings them back."""
        while len(self.waiting) > 1:
            self._undone.append(_not_run(self.waiting.pop().code, "It was set aside."))

    def forget_last(self) -> None:
        """Drop a step that is known to have changed nothing."""
        self.steps.pop()
        self._announce()

    async def undo(self) -> bool:
        """False when there was nothing to undo, or the user would rather not replay."""
        async with self._turn:
            if not self.steps:
                return False
            if self.steps[-1].replay.touched_caller:
                raise InputError("That step changed your program's tensors, and that cannot be undone.")
            if not (self.is_current and await self._engine.ask(TakeBack(len(self.steps)))):
                consent = await self._consent(self.steps[:-1])
                if consent == "cancel":
                    return False
                self._undone.append(self.steps.pop())
                await self._replay(consent)
            else:
                self._undone.append(self.steps.pop())
            self._announce()
            return True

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

    def _announce(self) -> None:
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
            kind = "KeyboardInterrupt" if isinstance(error, Interrupted) else "EngineLost"
            message = f"{error} The earlier steps were run again."
            return Step(entry.code, Effect.ERROR, error=StepError(kind, message), replay=ReplayFacts(replayable=False))

    async def _catch_up(self) -> None:
        if not self.is_current:
            await self._replay("run" if await self._consent(self.steps) == "run" else "skip")
            self._announce()

    async def _consent(self, steps: Sequence[Step]) -> Consent:
        costly = [(number, step) for number, step in enumerate(steps, 1) if _is_costly(step)]
        return await self.ask_consent(costly) if costly else "run"

    async def _replay(self, consent: Consent) -> None:
        self._built_after, self.replaying = None, bool(self.steps)
        self._announce()
        try:
            # Each loss marks one more step as not replayable, so this ends.
            while not self.is_current:
                self.device = await self._reset()
                if self.preparation:
                    await self._engine.ask(self.preparation)
                self._built_after = self._engine.losses
                for index, step in enumerate(self.steps):
                    if consent == "skip" and _is_costly(step):
                        self.steps[index] = _not_run(step.code, "It was skipped when the steps were run again.")
                    elif step.replay.replayable and not step.replay.touched_caller:
                        self.steps[index] = await self._run(ScriptEntry(step.code), index + 1)
                    if not self.is_current:
                        break
        finally:
            self.replaying = False

    async def _reset(self) -> str:
        try:
            return await self._engine.ask(Reset(self._script))
        except (EngineLost, Interrupted):
            # It may have died while idle; a second failure means that it cannot start.
            return await self._engine.ask(Reset(self._script))


def _is_costly(step: Step) -> bool:
    return (
        step.replay.replayable
        and not step.replay.touched_caller
        and (step.replay.seconds > SLOW_SECONDS or step.replay.touched_files)
    )


def _not_run(code: str, why: str) -> Step:
    return Step(code, Effect.ERROR, error=StepError("NotRun", why), replay=ReplayFacts(replayable=False))


def _entry(step: Step) -> ScriptEntry:
    tree = statements.parse(step.code)
    is_expression = bool(tree and tree.body and isinstance(tree.body[-1], ast.Expr))
    outcome: Literal["ran", "failed", "not run"] = (
        "not run" if not step.replay.replayable else "failed" if step.error else "ran"
    )
    return ScriptEntry(step.code, outcome, is_expression and step.tensor is not None)
